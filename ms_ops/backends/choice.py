"""Which back end serves a call."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from mindspore import _c_expression

from . import akg, native

NAMES = ("auto", "native", "akg", "primitives")

# mindspore.get_context would take a quarter as long as a whole small call.
_device = functools.partial(
    _c_expression.MSContext.get_instance().get_param, _c_expression.ms_ctx_param.device_target
)
# So would os.environ.get, which raises and catches an error when the variable is not set.
_environment, _VARIABLE = vars(os.environ)["_data"], os.environ.encodekey("MS_OPS_BACKEND")


class BackendError(ValueError, RuntimeError):
    """A back end that was asked for by name cannot serve the call."""


class Request(NamedTuple):
    """The ``backend`` argument of a call, and the state of the process that decides it."""

    argument: Any
    default: str
    device: str
    traced: bool  # the call becomes part of a graph
    onnx: bool  # and that graph is for ONNX export


# Open use_backend blocks, oldest first, as (thread, name, identity).
_blocks: list[tuple[int, str, object]] = []


def _block_default() -> str | None:
    # MindSpore traces parts of a graph on threads of its own, so a block covers other threads too.
    blocks = _blocks.copy()
    own = [block for block in blocks if block[0] == threading.get_ident()]
    return (own or blocks)[-1][1] if blocks else None


def _exporting_onnx() -> bool:
    # MindSpore says what a compile is for only in its call, which may be on another thread.
    stacks = (traceback.walk_stack(frame) for frame in sys._current_frames().values())
    compiles = (
        frame for stack in stacks for frame, _ in stack if frame.f_code.co_name == "compile"
    )
    return any(str(frame.f_locals.get("phase")).startswith("export.onnx") for frame in compiles)


def circumstances(traced: bool) -> tuple[str, str, bool, bool]:
    """The fields of a Request after its argument, as they are now."""
    variable = os.environ["MS_OPS_BACKEND"] if _VARIABLE in _environment else None
    default = (_blocks and _block_default()) or variable or "auto"
    return default, _device(), traced, traced and _exporting_onnx()


def require_name(op: str, name: Any, source: str = "'backend'") -> None:
    """Raises unless ``name`` is the name of a back end."""
    if not (isinstance(name, str) and name in NAMES):
        error = ValueError if isinstance(name, str) else TypeError
        raise error(f"For '{op}', the {source} must be one of {NAMES}, but got {name!r}.")


def obstacle(name: str, device: str) -> str | None:
    """Why the back end cannot run in this process, or None if it can."""
    if name == "primitives":
        return None
    if device != "CPU":
        return f"it runs on CPU only, and the device is {device}"
    return native.obstacle() if name == "native" else akg.obstacle()


def resolve(op: str, wish: Request, akg_obstacle: str | None = "it has no such kernel") -> str:
    """The back end for a call. One that was named is returned or refused, never replaced."""
    if wish.argument is None:
        name = wish.default
        require_name(op, name, "variable MS_OPS_BACKEND")
    else:
        name = wish.argument
        require_name(op, name)
    if wish.onnx and name in ("native", "akg"):
        raise BackendError(
            f"For '{op}', the backend '{name}' cannot go into ONNX. Use backend='primitives'."
        )
    if wish.onnx:
        return "primitives"
    if name == "auto":
        reason = obstacle("native", wish.device)
        if reason and wish.device == "CPU":
            _warn_once(reason)
        return "primitives" if reason else "native"
    reason = (akg_obstacle if name == "akg" else None) or obstacle(name, wish.device)
    if reason:
        other = "primitives" if obstacle("native", wish.device) else "native"
        raise BackendError(
            f"For '{op}', the backend '{name}' cannot serve this call: {reason}. "
            f"Use backend='{other}'."
        )
    return name


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"ms_ops is using its slower 'primitives' back end, because {reason}. "
        "Set MS_OPS_BACKEND=primitives to accept that and silence this message.",
        RuntimeWarning,
        stacklevel=1,
    )


@functools.cache
def _key_graphs_by_default() -> None:
    """Makes MindSpore keep one compiled graph for each default.

    It finds a compiled graph by the arguments alone, so a Cell that ran or was exported before
    a ``use_backend`` block would silently keep its old back end. There is no public hook.
    """

    def extend(executor: Any) -> None:
        original = executor.generate_arguments_key

        def generate_arguments_key(*args: Any) -> Any:
            key, name = original(*args), _block_default()
            return key if name is None else f"{key}_ms_ops_{name}"

        executor.generate_arguments_key = generate_arguments_key

    extend(_c_expression.GraphExecutor_)
    extend(_c_expression.JitExecutor_)


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Sets the default back end inside a ``with`` block.

    A Cell or ``jit`` function is compiled once for each default that it runs under. The block
    also covers threads that have no block of their own.

    Args:
        name: ``"auto"``, ``"native"``, ``"akg"`` or ``"primitives"``.

    Examples:
        >>> with ms_ops.use_backend("primitives"):
        ...     ms_ops.relu(ms.Tensor([-1.0, 2.0])).asnumpy().tolist()
        [0.0, 2.0]
    """
    require_name("use_backend", name, "'name'")
    _key_graphs_by_default()
    block = (threading.get_ident(), name, object())
    _blocks.append(block)
    try:
        yield
    finally:
        _blocks.remove(block)
