"""Gives MindSpore's graph compiler backward rules for its own primitives.

A rule that is built in wins over a registered one unless ``MS_DEV_USE_PY_BPROP`` lists its
primitive. MindSpore reads that variable once, at the process's first compiled gradient. So it is
set around each call that may be that one, and never stays where a child process would inherit it.
Pinned by tests/test_rules.py.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any, Callable

from mindspore import nn, ops

from ..spec import agree
from . import context, precision, scopes
from .eager import is_recording
from .private import find

_FEATURE = "higher derivatives of MindSpore's own operators"
_getters = find("mindspore.ops._grad_experimental.grad_base:bprop_getters", _FEATURE)
_dump = find("mindspore._c_expression:dump_func_graph", _FEATURE)
_Eager = find("mindspore.ops.primitive:_pynative_executor.__class__", _FEATURE)
_COMPILERS = [
    find(f"mindspore._c_expression:{name}", _FEATURE) for name in ("GraphExecutor_", "JitExecutor_")
]
# (name, attributes) -> a primitive that its class's checks never see, as the built-in rules make.
with_attributes = find("mindspore.ops.primitive:_get_primitivec", _FEATURE)

_VARIABLE = "MS_DEV_USE_PY_BPROP"
Function = Callable[..., Any]
# For each primitive whose built-in rule is replaced: on which devices.
_replaced: dict[str, tuple[str, ...]] = {}

# The text of each loaded graph. It is taken early, because a compile erases the shapes.
_loaded: weakref.WeakKeyDictionary[nn.GraphCell, str] = weakref.WeakKeyDictionary()


class _Listing:
    # Whether MindSpore has asked for a replacement, and so has read the list.
    was_read = False
    # The replacements that the list may lack, because it was written for another device.
    left_out: frozenset[str] = frozenset()
    # Whether a graph has been compiled that has not yet run. An eager gradient of it compiles too.
    has_new_graph = False
    # The text of that graph, if it is to be differentiated eagerly and has not been audited.
    forward: str | None = None
    # See audit_graphs.
    audit: Function | None = None


def register(name: str, getter: Function, replaces: tuple[str, ...] = ()) -> None:
    """``getter(attributes)`` returns the bprop. It is handed None where MindSpore hides them.

    ``replaces`` has the devices on which it takes the place of a built-in rule.
    """

    def get(primitive: Any) -> Function | None:
        _Listing.was_read |= bool(replaces)
        if name in _Listing.left_out:
            # MindSpore asks only for what is listed, so it read the list of this name's device.
            _Listing.left_out = frozenset()
        if isinstance(primitive, str):
            return getter(None)
        attributes = {**primitive.attrs, **primitive.get_attr_dict()}
        return getter({k: v for k, v in attributes.items() if not k.endswith("put_names")})

    if not _getters:
        return
    _getters[name] = get
    # MindSpore's own rules in Python are filed under their class too.
    if hasattr(ops, name) and id(getattr(ops, name)) in _getters:
        _getters[id(getattr(ops, name))] = get
    if replaces:
        _replaced[name] = replaces


def loaded_attributes(name: str, shapes: tuple) -> dict[str, Any] | None:
    """Those of a primitive in a loaded MindIR, by the shapes of its first operand and result."""
    shape = r".*?(\([-\d, ]*\))"
    # A constant operand is printed whole, so a node may span lines before the one with its types.
    head = rf"= {name}\((?:.*\n(?! +: ))*?.*primitive_attrs: \{{(.*?)\}}.*"
    node = re.compile(rf"{head}\n +: {shape}.* -> {shape}")
    found = set()
    for graph in list(_loaded.values()):
        for text, *sizes in node.findall(graph):
            seen = (tuple(map(int, re.findall(r"-?\d+", x))) for x in sizes)
            if all(map(agree, seen, shapes)):
                found.add(frozenset(_parsed(text).items()))
    if len(found) > 1:
        raise RuntimeError(
            f"ms_ops cannot tell apart the loaded graph's {name} operators of the shapes {shapes}. "
            "Differentiate that graph in a process that does not import ms_ops."
        )
    return dict(found.pop()) if found else None


def _parsed(text: str) -> dict[str, Any]:
    attributes = {}
    for name, value in re.findall(r'(\w+): (\w*\(.*?\)+|\[.*?\]|".*?")', text):
        value = re.sub(r"Bool\((\d)\)", lambda match: str(match[1] == "1"), value)
        value = re.sub(r"(F\d+)\((-?\d+)\)", r"\1(\2.0)", value)
        with contextlib.suppress(ValueError, SyntaxError):  # Lists of bare names are not needed.
            parsed = ast.literal_eval(re.sub(r"[IUF]\d+\((.*?)\)", r"\1", value))
            attributes[name] = tuple(parsed) if isinstance(parsed, list) else parsed
    return attributes


@contextlib.contextmanager
def _listed() -> Iterator[None]:
    own, device = os.environ.get(_VARIABLE), context.device()
    names = [name for name, devices in _replaced.items() if device in devices]
    _Listing.left_out |= _replaced.keys() - names
    os.putenv(_VARIABLE, ",".join(filter(None, [own, *names])))
    try:
        yield
    finally:
        if own is None:
            os.unsetenv(_VARIABLE)
        else:
            os.putenv(_VARIABLE, own)


def _maybe_built_in() -> set[str]:
    """The primitives whose rule should be replaced on this device, with no sign that it is."""
    device = context.device()
    names = _Listing.left_out if _Listing.was_read else _replaced
    return {name for name in names if device in _replaced[name]}


@precision.cells_noted()
@scopes.closed_afterwards()
def _compile(executor: Any, original: Function, *arguments: Any) -> Any:
    with contextlib.nullcontext() if _Listing.was_read else _listed():
        result = original(executor, *arguments)
    _Listing.has_new_graph, _Listing.forward = True, None
    if _Listing.audit and _maybe_built_in():
        text = _dump(executor.get_func_graph(next(x for x in arguments if isinstance(x, str))))
        _Listing.audit(text, _maybe_built_in(), False)
        _Listing.forward = text if is_recording() else None
    return result


@scopes.closed_afterwards()
def _run_graph(executor: Any, original: Function, *arguments: Any) -> Any:
    if not _Listing.has_new_graph:
        return original(executor, *arguments)
    forward, _Listing.has_new_graph, _Listing.forward = _Listing.forward, False, None
    with contextlib.nullcontext() if _Listing.was_read else _listed():
        result = original(executor, *arguments)
    if forward and _Listing.audit:
        _Listing.audit(forward, _maybe_built_in(), True)
    return result


def _noting(original: Function) -> Function:
    @functools.wraps(original)
    def initialise(cell: nn.GraphCell, *arguments: Any, **keywords: Any) -> None:
        original(cell, *arguments, **keywords)
        _loaded[cell] = _dump(cell.graph)

    return initialise


def prepare() -> None:
    """Call once, on import."""
    if _getters and _dump and _Eager and all(_COMPILERS):
        for compiler in _COMPILERS:
            compiler.compile = functools.partialmethod(_compile, compiler.compile)
        _Eager.grad_jit = functools.partialmethod(_run_graph, _Eager.grad_jit)
        nn.GraphCell.__init__ = _noting(nn.GraphCell.__init__)
        cells = (x for x in gc.get_objects() if issubclass(type(x), nn.GraphCell))
        _loaded.update((cell, _dump(cell.graph)) for cell in cells)


def audit_graphs(audit: Function) -> None:
    """Calls ``audit(text, names, is_forward)`` for each graph that may use the built-in rules of
    the primitives ``names``.

    MindSpore does not show the backward graph of an eager gradient. There ``is_forward`` is True,
    and the text is that of the graph which was differentiated.
    """
    if not (_getters and _dump):
        raise RuntimeError((_dump if _getters else _getters).message)
    _Listing.audit = staticmethod(audit)
