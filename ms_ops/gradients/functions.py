"""The gradient functions. In a graph, and at first order, they are MindSpore's own."""

from __future__ import annotations

import functools
from typing import Any

import mindspore as ms
from mindspore import ops

from ..compat import compiles, source
from ..compat.compiles import OurGradient, may_omit_arguments
from ..compat.eager import is_recording
from ..compat.tracing import Constant
from ..spec import Function
from . import nested, proof
from .pullbacks import InnerPullback, OutermostPullback
from .rules import use_rules


def _with_rules(traced: bool) -> bool:
    use_rules()
    compiles.outside_any_compile(functools.partial(proof.require, grad))
    return traced


# Returns whether its caller is being compiled.
is_traced = Constant("ms_ops_gradient_is_traced", _with_rules)


def _nestable(stock: Function) -> Function:
    def eager(arguments: tuple, keywords: dict[str, Any]) -> Any:
        with nested.inner_gradients_recorded():
            return stock(*nested.safe_operands(arguments), **keywords)

    def gradient(*arguments: Any, **keywords: Any) -> Any:
        if is_traced():
            return stock(*arguments, **keywords)
        return eager(arguments, keywords)

    return gradient


def _write_gradient_of_some_arguments(most: int) -> Function:
    """Writes ``(make, fn, options) -> a gradient whose call may leave out optional arguments``.

    It differentiates a function of exactly the arguments that it gets. The compiler loses such a
    closure unless it is defined right there.
    """
    lines = ["def gradient(*arguments, **keywords):"]
    for count in range(most + 1):
        names = "".join(f"a{number}, " for number in range(count))
        lines += [f"    def of{count}({names}):", f"        return fn({names}**keywords)"]
    each = source.as_tuple(f"of{count}" for count in range(most + 1))
    lines += [
        "    cotangents = len(options[4:])",
        f"    return make({each}[len(arguments) - cotangents], *options)(*arguments)",
    ]
    return source.function(["make", "fn", "options"], *lines, "return gradient")


# No operator has more arguments.
_gradient_of_some_arguments = _write_gradient_of_some_arguments(12)


def _gradient_function(make: Function, fn: Any, options: tuple) -> Function:
    if not is_traced():
        return _nestable(make(fn, *options))
    if may_omit_arguments():
        return _gradient_of_some_arguments(make, fn, options)
    return make(fn, *options)


def grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Function:
    """``mindspore.grad``, with the same arguments and results, but right when it is nested.

    In PyNative mode, a gradient that is itself being differentiated runs ``fn`` once, eagerly, and
    differentiates the operators that it saw. So ``fn`` may be any Python.

    Raises:
        RuntimeError: The gradient is nested, and an operator has no derivative of that order. The
            message names the operator and the line that calls it.

    Examples:
        >>> def cubes(x):
        ...     return x.tile((2,)) ** 3
        >>> ms_ops.grad(ms_ops.grad(cubes))(ms.Tensor([1.0, 2.0])).tolist()
        [12.0, 24.0]
    """
    options: tuple = (grad_position, weights, has_aux, return_ids)
    # MindSpore 2.7 has no sens_param here.
    options = options + (True,) if sens_param else options
    return _gradient_function(ms.grad, fn, options)


def value_and_grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Function:
    """``mindspore.value_and_grad``, made right when it is nested as :func:`grad` is."""
    options: tuple = (grad_position, weights, has_aux, return_ids)
    options = options + (True,) if sens_param else options
    return _gradient_function(ms.value_and_grad, fn, options)


class GradOperation(ops.GradOperation, OurGradient):
    """``mindspore.ops.GradOperation``, made right when it is nested as :func:`grad` is."""

    def __init__(
        self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False
    ) -> None:
        super().__init__(get_all, get_by_list, sens_param)
        _with_rules(False)

    def __call__(self, fn: Any, weights: Any = None) -> Function:
        return _nestable(super().__call__(fn, weights))


def _eager_vjp(fn: Any, inputs: tuple, weights: Any, has_aux: bool) -> tuple:
    with nested.inner_gradients_recorded():
        kind = InnerPullback if is_recording() else OutermostPullback
        eager = kind(fn, nested.safe_operands(inputs), weights, has_aux)

    def pullback(*cotangents: Any) -> Any:
        if is_traced():
            return ms.vjp(fn, *inputs, weights=weights, has_aux=has_aux)[1](*cotangents)
        return eager(*cotangents)

    result = eager.result
    if not has_aux:
        return result, pullback
    return result[0], pullback, result[1] if len(result) == 2 else result[1:]


def vjp(fn: Any, *inputs: Any, weights: Any = None, has_aux: bool = False) -> tuple:
    """``mindspore.vjp``, made right when it is nested as :func:`grad` is.

    Examples:
        >>> def pulled(x):
        ...     _, pullback = ms_ops.vjp(lambda x: ms.ops.cat([x, x]) ** 3, x)
        ...     return pullback(ms.ops.ones(4))[0]
        >>> ms_ops.grad(pulled)(ms.Tensor([1.0, 2.0])).tolist()
        [12.0, 24.0]
    """
    if is_traced():
        return ms.vjp(fn, *inputs, weights=weights, has_aux=has_aux)
    if ms.get_context("mode") == ms.GRAPH_MODE:
        return ms.vjp(fn, *inputs, weights=weights, has_aux=has_aux)
    return _eager_vjp(fn, inputs, weights, has_aux)
