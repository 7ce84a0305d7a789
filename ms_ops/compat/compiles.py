"""What ms_ops does round each of MindSpore's compiles. Pinned by tests/gradients/test_rules.py."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from mindspore import nn

from ..spec import Function
from . import augmented, autograd, bprops, hidden, ir, scopes, substitutes
from .patches import Patch, Patches, for_good
from .private import COMPILERS, EagerExecutor, parser, require
from .tracing import Constant

_FEATURE = "higher derivatives of MindSpore's own operators"
_WRONG_COUNT = "The parameters number of the function is"


@dataclasses.dataclass
class _Compile:
    """What is learnt while a graph is traced. If it comes too late, the graph is compiled again."""

    has_our_gradient: bool = False
    missed_a_substitute: bool = False
    omits_arguments: bool = False
    has_loaded_kernel: bool = False
    has_float16_cell: bool = False
    afterwards: Function | None = None


class _State:
    current: _Compile | None = None
    # Whether a graph has been compiled that has not yet run. An eager gradient of it compiles too.
    has_new_graph = False
    # See audit_graphs.
    audit: Function | None = None
    is_auditing = False
    # Whether every graph counts as one with a gradient of ours.
    is_ours_everywhere = False


class OurGradient:
    """A base class. A graph that names an instance has a gradient of ours."""


def note_our_gradient() -> None:
    if _State.current:
        _State.current.has_our_gradient = True


def outside_any_compile(action: Function) -> None:
    """Calls ``action()`` now, or else when the compile in progress has ended."""
    if _State.current:
        _State.current.afterwards = action
    else:
        action()


def count_every_graph_as_ours() -> None:
    _State.is_ours_everywhere = True


def _is_ours(traced: bool = True) -> bool:
    return not _State.current or _State.current.has_our_gradient


# In a rule: whether it serves one of our gradient functions.
is_our_gradient = Constant("ms_ops_is_our_gradient", _is_ours)
# In a rule: whether any gradient function of ours has been used in this process.
was_ours_used = Constant("ms_ops_was_ours_used", lambda _: _State.audit is not None)
# Whether a gradient in this graph must let its call leave out optional arguments. MindSpore's own
# does not, but a gradient that does cannot be mapped. So a compile is tried first with False.
may_omit_arguments = Constant(
    "ms_ops_may_omit_arguments", lambda _: bool(_State.current and _State.current.omits_arguments)
)


def _has_loaded_kernel() -> bool:
    return bool(_State.current and _State.current.has_loaded_kernel)


def _no_rule_for_custom(attributes: dict | None) -> None:
    """Only a loaded ops.Custom has no attributes to show."""
    if _State.current and attributes is None:
        _State.current.has_loaded_kernel = True


def _wants_substitute() -> bool:
    if _State.current and not _State.current.has_our_gradient:
        _State.current.missed_a_substitute = True
    return _is_ours()


def _noting_gradients(original: Function) -> Function:
    def resolve(*arguments: Any) -> Any:
        found = original(*arguments)
        if isinstance(found, OurGradient):
            note_our_gradient()
        return found

    return resolve


def _noting_cells(original: Function) -> Function:
    """The compiler asks for the key of each Cell before it reads that Cell's source."""

    def key(value: Any) -> Any:
        if _State.current and isinstance(value, nn.Cell) and value.get_flags().get("fp16"):
            _State.current.has_float16_cell = True
        return original(value)

    return key


def has_float16_cell() -> bool:
    return bool(_State.current and _State.current.has_float16_cell)


_tracing = Patches(
    "tracing",
    lambda: [
        substitutes.when_traced(_wants_substitute),
        (parser, "resolve_symbol", _noting_gradients),
        (parser, "get_object_key", _noting_cells),
    ],
)


@contextlib.contextmanager
def _compiling() -> Iterator[_Compile]:
    is_ours = _State.is_ours_everywhere or autograd.is_under_our_gradient()
    outer, _State.current = _State.current, _Compile(is_ours)
    try:
        with _tracing:
            yield _State.current
    finally:
        _State.current = outer


def _attempt(compile_graph: Function, *arguments: Any) -> Any:
    def once() -> Any:
        with scopes.closed_afterwards(), bprops.listed():
            return compile_graph(*arguments)

    try:
        return hidden.until_rules_fit(once)
    except RuntimeError as error:
        if "Custom's bprop not defined" in str(error) and _has_loaded_kernel():
            raise RuntimeError(
                "A MindIR keeps no backward rule for an ops.Custom, as the 'native' back end has: "
                "Custom's bprop not defined. To differentiate a loaded model of ms_ops's "
                "operators, export it inside ms_ops.use_backend('primitives')."
            ) from error
        raise


def _before_autodiff(executor: Any, original: Function, *arguments: Any) -> str:
    """Compiles again, for the text of an early stage. The last may have lost a whole derivative."""
    renamed = [f"{x}.ms_ops_audit" if isinstance(x, str) else x for x in arguments]
    with autograd.outside_autograd():
        texts = ir.dumps(lambda: _attempt(original, executor, *renamed), "_type_inference_")
    executor.del_net_res(None, {x for x in renamed if isinstance(x, str)})
    return texts[0]


def _compile(executor: Any, original: Function, *arguments: Any) -> Any:
    with _compiling() as current:
        try:
            result = _attempt(original, executor, *arguments)
        except TypeError as error:
            if not current.has_our_gradient or _WRONG_COUNT not in str(error):
                raise
            current.omits_arguments, current.missed_a_substitute = True, False
            result = _attempt(original, executor, *arguments)
        if current.has_our_gradient and current.missed_a_substitute:
            executor.del_net_res(None, {x for x in arguments if isinstance(x, str)})
            result = _attempt(original, executor, *arguments)
        if _State.audit and not _State.is_auditing:
            _audit(_State.audit, executor, original, *arguments)
    if current.afterwards:
        outside_any_compile(current.afterwards)
    _State.has_new_graph = True
    return result


def _audit(audit: Function, executor: Any, original: Function, *arguments: Any) -> None:
    _State.is_auditing = True
    try:
        built_in, eager_orders = bprops.still_built_in(), autograd.gradients_in_progress()
        if built_in:
            found = ir.nodes_with_orders(_before_autodiff(executor, original, *arguments))
            audit((node, n + eager_orders) for node, n in found if node.name in built_in)
    finally:
        _State.is_auditing = False


@scopes.closed_afterwards()
def _run_graph(executor: Any, original: Function, *arguments: Any) -> Any:
    if not _State.has_new_graph:
        return original(executor, *arguments)
    _State.has_new_graph = False
    with _compiling(), bprops.listed():
        return original(executor, *arguments)


def _listed() -> Iterator[Patch]:
    for compiler in COMPILERS:
        yield compiler, "compile", functools.partial(functools.partialmethod, _compile)
    yield EagerExecutor, "grad_jit", functools.partial(functools.partialmethod, _run_graph)


_NEEDED = (bprops.getters, EagerExecutor, parser, *COMPILERS, *augmented.TABLES.values())


def prepare() -> None:
    """Call once, on import."""
    if all(_NEEDED):
        for_good("compiles", _listed())
        augmented.declare()
        bprops.register("Custom", _no_rule_for_custom)


def audit_graphs(audit: Function) -> None:
    """From now on, ``audit`` sees the nodes whose built-in rule could not be replaced.

    It gets pairs of a node and how often it is differentiated.
    """
    require(*_NEEDED)
    _State.audit = audit
