"""Which back end serves a call."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..backends import akg, cann, library, native, primitives
from ..backends.call import PlannedCall
from ..backends.cpp import CppKernel
from ..compat import context, graph_cache
from ..spec import BackendError, Target
from ..version import __version__

BACKENDS = {"native": native, "akg": akg, "primitives": primitives, "cann": cann}
NAMES = ("auto", *BACKENDS)


class Request(NamedTuple):
    """The back end that a call asks for, and where the call will run."""

    name: Any
    origin: str  # of the name, as an error words it
    target: Target

    @property
    def named(self) -> Any:
        """The call's own ``backend`` argument, for the operators that it is made of."""
        return self.name if self.origin == ARGUMENT else None

    @property
    def is_binding(self) -> bool:
        """Whether the call fails if the back end cannot serve it."""
        return self.name != "auto" and self.origin != _PREFERENCE


ARGUMENT, _VARIABLE = "'backend'", "variable MS_OPS_BACKEND"
_BLOCK, _PREFERENCE = "use_backend block", "preferred back end"


class _Block(NamedTuple):
    thread: int
    name: str
    binding: bool
    flush_subnormals: bool
    identity: object


# Open use_backend blocks, oldest first.
_blocks: list[_Block] = []
# The back ends that were named to Cells, which MindSpore's compile cache cannot see.
named_to_cells: set[str] = set()


# The back end that an operator hands on: by thread, or under None while it is traced.
_handed_on: dict[int | None, str] = {}


def _default(thread: int) -> tuple[str, str, bool]:
    """The default back end of a thread, its origin, and whether its block flushes subnormals."""
    blocks = _blocks.copy()
    if not blocks:
        return os.environ.get("MS_OPS_BACKEND") or "auto", _VARIABLE, False
    own = [block for block in blocks if block.thread == thread]
    block = (own or blocks)[-1]
    return block.name, _BLOCK if own and block.binding else _PREFERENCE, block.flush_subnormals


def request_fields(argument: Any, eager: bool, may_flush: bool = True) -> tuple:
    """A Request and its Target as one flat tuple, which is cheaper to make and to hash.

    An unset variable takes a microsecond to read, so each is read only if it matters.
    """
    thread, onnx = (threading.get_ident(), False) if eager else context.compile_in_progress()
    if argument is None and _handed_on:
        argument = _handed_on.get(thread if eager else None)
    name, origin, flush = _default(thread) if argument is None or _blocks else ("", "", False)
    if argument is not None:
        name, origin = argument, ARGUMENT
    flush = may_flush and (flush or os.environ.get("MS_OPS_FLUSH_SUBNORMALS") == "1")
    return name, origin, context.device(), eager, onnx, flush


@contextlib.contextmanager
def handed_on(name: str, eager: bool) -> Iterator[None]:
    """Each operator inside that names no back end behaves as if it named this one."""
    key = threading.get_ident() if eager else None
    outer, _handed_on[key] = _handed_on.get(key), name
    try:
        yield
    finally:
        if outer is None:
            del _handed_on[key]
        else:
            _handed_on[key] = outer


def request_from(fields: tuple) -> Request:
    return Request(fields[0], fields[1], Target(*fields[2:]))


def require_name(op: str, name: Any, origin: str = ARGUMENT) -> None:
    """Raises unless ``name`` is the name of a back end."""
    if not (isinstance(name, str) and name in NAMES):
        error = ValueError if isinstance(name, str) else TypeError
        raise error(f"For '{op}', the {origin} must be one of {NAMES}, but got {name!r}.")


def unavailable_reason(name: str, kernel: Any, call: PlannedCall) -> str | None:
    """Why the back end cannot serve the call with this kernel, or None if it can."""
    if kernel is None:
        return "it has no such kernel"
    if call.target.onnx and name != "primitives":
        return "it cannot go into ONNX"
    return BACKENDS[name].unavailable_reason(kernel, call)


def resolve(request: Request, kernels: Any, call: PlannedCall) -> str:
    """The back end for a call. ``kernels`` has an attribute for each back end, as an Op does."""
    reason = None
    if request.name != "auto":
        reason = unavailable_reason(request.name, getattr(kernels, request.name), call)
        if reason is None:
            return request.name
    lack = unavailable_reason("native", kernels.native, call)
    automatic = "primitives" if lack else "native"
    if lack and kernels.primitives is None:
        raise BackendError(
            f"For '{call.name}', the kernel cannot serve this call: {lack}. The operator has no "
            "'primitives' to run in its place."
        )
    if request.is_binding:
        raise BackendError(
            f"For '{call.name}', the backend '{request.name}' cannot serve this call: {reason}. "
            f"Use backend='{automatic}'."
        )
    if lack and kernels.native and call.target.device == "CPU" and not call.target.onnx:
        _warn_once(lack, call.name if isinstance(kernels.native, CppKernel) else None)
    return automatic


@functools.cache
def _warn_once(reason: str, users_operator: str | None) -> None:
    message = (
        f"ms_ops is using its slower 'primitives' back end, because {reason}. "
        "Set MS_OPS_BACKEND=primitives to accept that and silence this message."
    )
    if users_operator:
        message = f"For '{users_operator}', {message}"
    else:
        message += " MS_OPS_FLUSH_SUBNORMALS=1 makes its ReLU operators as fast as MindSpore's own."
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _block_key() -> str | None:
    name, origin, flush = _default(threading.get_ident())
    return None if origin == _VARIABLE else f"{name}_{origin == _BLOCK}_{flush}"


def _compile_cache_key() -> str:
    path = None if library.unusable_reason() else library.library_path()
    # The times of the files stand for an upgrade that keeps its version number.
    built = [os.stat(file).st_mtime_ns for file in (__file__, path) if file]
    settings = request_fields(None, eager=True)
    return repr((__version__, path, built, settings, sorted(named_to_cells)))


def is_unseen_by_compile_cache(request: Request) -> bool:
    """Whether only a function's argument names the back end, so that no key can hold it."""
    seen = {"auto", _default(threading.get_ident())[0], *named_to_cells}
    return request.origin == ARGUMENT and request.name not in seen


# A replayed graph calls nothing of ours, so this cannot wait for a first call.
if graph_cache.compile_cache_is_on():
    graph_cache.key_compile_cache_by(_compile_cache_key)


@contextlib.contextmanager
def use_backend(name: str, *, flush_subnormals: bool = False) -> Iterator[None]:
    """Sets the default back end inside a ``with`` block.

    A Cell or ``jit`` function is compiled once for each default that it runs under. The block
    also covers threads that have no block of their own, for the calls that it can serve.

    Args:
        name: ``"auto"``, ``"native"``, ``"akg"``, ``"primitives"`` or ``"cann"``.
        flush_subnormals: Lets the ReLU operators treat subnormal inputs as zero, as MindSpore's
            own do. On a CPU's ``primitives`` that is much faster.

    Examples:
        >>> with ms_ops.use_backend("primitives"):
        ...     ms_ops.relu(ms.Tensor([-1.0, 2.0])).asnumpy().tolist()
        [0.0, 2.0]
    """
    require_name("use_backend", name, "'name'")
    if not isinstance(flush_subnormals, bool):
        raise TypeError(
            f"For 'use_backend', the 'flush_subnormals' must be a bool, "
            f"but got {flush_subnormals!r}."
        )
    with default_backend(name, binding=True, flush_subnormals=flush_subnormals):
        yield


@contextlib.contextmanager
def default_backend(name: str, *, binding: bool, flush_subnormals: bool = False) -> Iterator[None]:
    """A block that is not ``binding`` leaves the calls that it cannot serve to ``auto``."""
    graph_cache.key_graphs_by(_block_key)
    block = _Block(threading.get_ident(), name, binding, flush_subnormals, object())
    _blocks.append(block)
    try:
        yield
    finally:
        _blocks.remove(block)
