"""Shows an observer every operator that eager code calls, before it runs.

MindSpore has no hook for that. Its JitContext hears of a call only afterwards, too late for a
change in place, and not of Tensor methods at all. So each entry point is wrapped while
``entry_points`` is entered. Pinned by tests/gradients/test_nested_gradients.py.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any, Protocol

import mindspore as ms
from mindspore import Tensor, ops

from ..spec import Function
from . import autograd, rules, source, writes
from .observer import OperatorCall, observed_by, state, unobserved
from .patches import Patch, Patches
from .private import IS_2_7, EagerExecutor, Jit, find, require

_FEATURE = "nested gradients in PyNative mode"
_METHODS = find("mindspore.common._tensor_cpp_method:tensor_cpp_methods", _FEATURE)
_OVERLOADS = find("mindspore.ops:functional_overload", _FEATURE)
_INNER_PRIMITIVES = find("mindspore.ops.auto_generate:pyboost_inner_prim", _FEATURE)
_Vmap = find("mindspore.ops.composite:_Vmap", _FEATURE)
_RecomputeCell = find("mindspore.common.recompute:_RecomputeCell", _FEATURE)
_CellHook = find("mindspore.ops.operations._inner_ops:CellBackwardHook", _FEATURE)
# The primitives of these modules launch a kernel. Others, such as a constexpr, are plain Python.
_KERNEL_MODULES = (
    ".gen_ops_prim",
    ".ops_def",
    ".custom_ops",
    ".array_ops",
    ".math_ops",
    ".nn_ops",
    "._grad_ops",
    ".comm_ops",
)
# The CPU runs these primitives in PyNative mode only.
_IN_GRAPHS = {"Narrow": ops.narrow, **({"TransposeExtView": ops.swapaxes} if IS_2_7 else {})}


class Observer(Protocol):
    opens_graphs: bool
    has_gap: bool

    def operator(self, call: OperatorCall) -> Any:
        """Runs the call, and returns its result."""

    def with_rule(self, call: OperatorCall, run: Function, rule: Function) -> Any:
        """Returns ``run()``, whose gradients are ``rule(arguments, result, cotangents)``."""

    def mapped(self, function: Function, in_axes: Any, out_axes: Any) -> Function:
        """Stands in for ``mindspore.vmap``."""


_numbers = itertools.count()


def compiled_unobserved(function: Function) -> Function:
    """``function`` as a graph that no observer sees, and no gradient in progress."""
    names = ", ".join(inspect.signature(function).parameters)
    own = source.function([names], f"return function({names})", function=function)
    # MindSpore logs a warning when two jit functions have one name and one source.
    own.__name__ = f"unobserved{next(_numbers)}"
    compiled = ms.jit(own)

    def run(*operands: Any) -> Any:
        with autograd.outside_autograd(), observed_by(None):
            return compiled(*operands)

    return run


def _observed(handle: Function) -> Function:
    """Makes a patch of ``handle(observer, original, *arguments, **keywords)``."""

    def replace(original: Function) -> Function:
        @functools.wraps(original)
        def entry(*arguments: Any, **keywords: Any) -> Any:
            if state.observer is None:
                return original(*arguments, **keywords)
            return handle(state.observer, original, *arguments, **keywords)

        return entry

    return replace


def _opened(handle: Function) -> Function:
    """As ``_observed``, for compiled code that ``handle`` would run in another way."""

    def unless_kept(
        observer: Observer, original: Function, /, *arguments: Any, **keywords: Any
    ) -> Any:
        if observer.opens_graphs:
            return handle(observer, original, *arguments, **keywords)
        observer.has_gap = True
        return unobserved(original, *arguments, **keywords)

    return _observed(unless_kept)


def handled_by(handle: Function) -> Function:
    """Makes a patch of ``handle(original, *arguments, **keywords)``, for observed threads."""
    return _observed(lambda _, /, *arguments, **keywords: handle(*arguments, **keywords))


def _cell_hooks(observer: Observer, _: Any, primitive: Any, given: Any) -> Any:
    """The identity that carries a Cell's backward hooks, on its operands and then on its results.

    MindSpore's own takes every second gradient for that of the operands. A nested gradient also
    reaches the operands alone, and would leave it out of step for good.
    """
    cell, hooks = primitive.cell, primitive.hook_dict()
    is_pre_hook = primitive is cell._cell_backward_pre_hook
    opened = vars(observer).setdefault("cells_entered", {})
    is_result = is_pre_hook or id(primitive) in opened
    noted = opened.pop(id(primitive), []) if is_result else opened.setdefault(id(primitive), [])
    items = given if isinstance(given, tuple) else (given,)
    tensors = [item for item in items if isinstance(item, Tensor)]

    def rule(*operands: Any) -> tuple:
        gradients = operands[-1] if isinstance(operands[-1], tuple) else operands[-1:]
        if is_result and not is_pre_hook:
            noted[:] = [gradients]
        elif is_pre_hook or noted:
            of_results = [] if is_pre_hook else [noted.pop()]
            for hook in hooks.values():
                changed = hook(cell, gradients, *of_results)
                changed = gradients if changed is None else changed
                gradients = changed if isinstance(changed, tuple) else (changed,)
        return gradients

    if not tensors:
        return given
    copies = iter(rules.when_eager(lambda *x: rules.copied(x), rule)(*tensors))
    items = tuple(next(copies) if isinstance(item, Tensor) else item for item in items)
    return items if isinstance(given, tuple) else items[0]


def _python_rule(primitive: Any) -> Function | None:
    if isinstance(primitive, ops.InsertGradientOf):
        return lambda operands, result, cotangents: (primitive.f(cotangents),)
    if isinstance(primitive, ops.Custom) and primitive.bprop:
        return lambda operands, result, cotangents: primitive.bprop(*operands, result, cotangents)
    return None


def _primitive(observer: Observer, original: Function, primitive: Any, /, *a: Any, **k: Any) -> Any:
    run, rule = functools.partial(unobserved, original, primitive), _python_rule(primitive)
    if rule:
        call = OperatorCall(primitive.name, primitive, run, a, k)
        return observer.with_rule(call, functools.partial(run, *a, **k), rule)
    name = getattr(primitive, "name", None) or type(primitive).__name__[len("_Pyboost") : -4]
    return observer.operator(OperatorCall(name, _IN_GRAPHS.get(name, primitive), run, a, k))


def _method(name: str, observer: Observer, original: Function, /, *a: Any, **k: Any) -> Any:
    return observer.operator(OperatorCall(name, None, original, a, k))


def _overload(
    name: str, observer: Observer, original: Function, own: Any, /, *a: Any, **k: Any
) -> Any:
    run = functools.partial(original, own)
    return observer.operator(OperatorCall(name, getattr(_OVERLOADS, name), run, a, k))


def _cell_with_bprop(
    observer: Observer,
    original: Function,
    executor: Any,
    cell: Any,
    output: Any,
    /,
    *a: Any,
    **k: Any,
) -> Any:
    given, weights = (*a, *k.values()), tuple(getattr(cell, "internal_params", ()))

    def rule(operands: tuple, result: Any, cotangents: Any) -> Any:
        gradients = cell.bprop(*operands[: len(given)], result, cotangents)
        gradients = tuple(gradients) if isinstance(gradients, (tuple, list)) else (gradients,)
        by_weight: dict[int, Any] = {}
        if len(gradients) == 2 and isinstance(gradients[1], dict):
            by_weight = {id(weight): gradient for weight, gradient in gradients[1].items()}
            gradients = gradients[0] if isinstance(gradients[0], tuple) else gradients[:1]
        return (*gradients, *(by_weight.get(id(weight)) for weight in weights))

    run = functools.partial(original, executor, cell, output, *a, **k)
    call = OperatorCall(type(cell).__name__, None, None, given + weights, {})
    return observer.with_rule(call, run, rule)


def _function_with_backward(observer: Observer, apply: Function, kind: Any, /, *a: Any) -> Any:
    contexts = []
    # The one method that is handed the context.
    inherited = getattr(autograd.Differentiable, "setup_context", None)
    method = "forward" if getattr(kind, "setup_context", None) == inherited else "setup_context"
    own = getattr(kind, method)

    def noting(context: Any, *others: Any) -> Any:
        contexts.append(context)
        return own(context, *others)

    def run() -> Any:
        with Patches("function context", lambda: [(kind, method, lambda _: staticmethod(noting))]):
            return unobserved(apply, kind, *a)

    def rule(operands: tuple, result: Any, cotangents: Any) -> Any:
        given = cotangents if isinstance(cotangents, tuple) else (cotangents,)
        gradients = kind.backward(contexts[0], *given)
        return gradients if isinstance(gradients, tuple) else (gradients,)

    call = OperatorCall(kind.__name__, kind.apply, functools.partial(apply, kind), a, {})
    return observer.with_rule(call, run, rule)


def _jit(observer: Observer, original: Function, executor: Any, /, *a: Any, **k: Any) -> Any:
    """A jit function runs as its Python, but for the transform of ``ops.jet``, which has none."""
    if executor.fn.__name__ != "after_taylor_grad":
        return executor.fn(*a, **k)
    run = functools.partial(unobserved, original, executor)
    return observer.operator(OperatorCall("jet", executor.fn, run, a, k))


def _vmap(
    observer: Observer, _: Any, own: Any, fn: Any, in_axes: Any = 0, out_axes: Any = 0
) -> Any:
    return observer.mapped(fn, in_axes, out_axes)


def _without_recompute(observer: Observer, _: Any, cell: Any, /, *a: Any, **k: Any) -> Any:
    """Its bprop works only once, and a nested gradient needs it twice."""
    k.pop("save_rng_state", None)
    return cell.net(*a, **k)


def _subclasses(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)


def is_mindspores_python(method: Any) -> bool:
    """Such a method does its work through other calls, which are observed."""
    return getattr(method, "__globals__", {}).get("__name__", "").startswith("mindspore.")


def _entry_points() -> Iterator[Patch]:
    require(_METHODS, _OVERLOADS, _INNER_PRIMITIVES)
    writes.watch()  # First, because those patches outlast these.
    kinds = {
        kind for kind in _subclasses(ops.Primitive) if kind.__module__.endswith(_KERNEL_MODULES)
    }
    kinds.add(ops.Primitive)
    kinds |= {kind for name, kind in vars(_INNER_PRIMITIVES).items() if name.startswith("_Pyboost")}
    for kind in kinds:
        if "__call__" in vars(kind):
            yield kind, "__call__", _observed(_primitive)
    for name in (*_METHODS, "__getitem__", "__setitem__", "assign_value_cpp"):
        if not is_mindspores_python(getattr(Tensor, name)):
            yield Tensor, name, _observed(functools.partial(_method, name))
    observed_setter = _observed(functools.partial(_method, "data"))
    yield Tensor, "data", lambda data: property(data.__get__, observed_setter(data.__set__))
    for attribute, instance in vars(sys.modules[_OVERLOADS.__name__]).items():
        name = attribute[1:].removesuffix("_instance")
        if attribute.endswith("_instance") and hasattr(_OVERLOADS, name):
            yield type(instance), "__call__", _observed(functools.partial(_overload, name))
    yield _CellHook, "__call__", _observed(_cell_hooks)
    yield EagerExecutor, "call_custom_bprop", _observed(_cell_with_bprop)
    observed_apply = _observed(_function_with_backward)
    yield (
        autograd.Differentiable,
        "apply",
        lambda apply: classmethod(observed_apply(apply.__func__)),
    )
    yield Jit, "__call__", _opened(_jit)
    yield _Vmap, "__call__", _opened(_vmap)
    yield _RecomputeCell, "__call__", _opened(_without_recompute)


entry_points = Patches("observer", _entry_points)
