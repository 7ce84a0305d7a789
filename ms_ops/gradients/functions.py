"""The three gradient functions. In a graph, and at first order, they are MindSpore's own."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import ops

from ..compat.eager import is_recording
from ..compat.tracing import is_traced
from ..spec import Function
from . import compiled
from .capture import Capture, Writer


class _Recipe(NamedTuple):
    """How MindSpore makes a gradient: ``make(fn, *options)``."""

    make: Any
    identity: Hashable  # of `make`
    options: tuple

    def key(self, capture: Capture) -> Hashable:
        return self.identity, capture.lift(self.options, "weights", movable=False).key

    def expression(self, writer: Writer, function: str) -> str:
        options = "".join(f", {writer.name(option)}" for option in self.options)
        return f"{writer.name(self.make)}({function}{options})"


def _nestable(stock: Function, fn: Any, make: Any, identity: Hashable, options: tuple) -> Function:
    def eager(arguments: tuple, keywords: dict[str, Any]) -> Any:
        if is_recording():
            return compiled.run(gradient, arguments, keywords)
        return stock(*arguments, **keywords)

    def gradient(*arguments: Any, **keywords: Any) -> Any:
        if is_traced():
            return stock(*arguments, **keywords)
        return eager(arguments, keywords)

    gradient.gradient_of = _Recipe(make, identity, options), fn  # type: ignore[attr-defined]
    return gradient


def grad(
    fn: Any,
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Function:
    """``mindspore.grad``, with the same arguments and results, but right when it is nested.

    In PyNative mode, a gradient that is itself being differentiated is compiled. Tensors that
    ``fn`` captures become arguments of that graph, so they keep their gradients.

    Raises:
        RuntimeError: The gradient is nested, and ``fn`` does not compile.
        ValueError: It is nested, and a Cell or other object holds a tensor that needs a gradient.

    Examples:
        >>> def cubes(x):
        ...     return x.tile((2,)) ** 3
        >>> ms_ops.grad(ms_ops.grad(cubes))(ms.Tensor([1.0, 2.0])).tolist()
        [12.0, 24.0]
    """
    options: tuple = (grad_position, weights, has_aux, return_ids)
    # MindSpore 2.7 has no sens_param here.
    options = options + (True,) if sens_param else options
    stock = ms.grad(fn, *options)
    return stock if is_traced() else _nestable(stock, fn, ms.grad, "grad", options)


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
    stock = ms.value_and_grad(fn, *options)
    if is_traced():
        return stock
    return _nestable(stock, fn, ms.value_and_grad, "value_and_grad", options)


class GradOperation(ops.GradOperation):
    """``mindspore.ops.GradOperation``, made right when it is nested as :func:`grad` is."""

    def __call__(self, fn: Any, weights: Any = None) -> Function:
        flags = self.get_all, self.get_by_list, self.sens_param
        options = (weights,) if self.get_by_list else ()
        return _nestable(super().__call__(fn, weights), fn, self, flags, options)
