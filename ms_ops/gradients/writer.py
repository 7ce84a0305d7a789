"""Writes recorded steps as the source of a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat import context, observing, source, tensors
from ..compat.observer import OperatorCall
from ..compat.private import kernels
from ..compat.rules import are_static
from ..spec import FLOATS, INDICES, Function
from ..trace.steps import Step, Value
from ..trace.writer import CallWriter
from .graphs import Graph

_PLAIN = frozenset({int, bool, str, bytes, type(None), type(...)})
_MOST_SIZES = 16
# A primitive of this module has no state but its attributes.
_GENERATED = kernels.Abs.__module__
# For an operator and the place of an integer tensor: whether its values shape the result.
_size_operands: dict[tuple[str, int], bool] = {}


def frozen(value: Any, kept: list[Any]) -> Any:
    """A key that is equal only for constants that a graph cannot tell apart."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if isinstance(value, (tuple, list)):
        return kind, *[frozen(item, kept) for item in value]
    if isinstance(value, dict):
        return kind, *[(key, frozen(item, kept)) for key, item in value.items()]
    if isinstance(value, (float, complex, slice, np.generic, ms.Type)):
        return kind, repr(value)
    if isinstance(value, Tensor):
        return frozen(value.asnumpy(), kept)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, ops.Primitive):
        return kind, frozen(value.attrs if kind.__module__ == _GENERATED else vars(value), kept)
    kept.append(value)
    return id(value)


def _may_vary(item: Any) -> bool:
    """An extent of 0 or 1 decides how a tensor broadcasts, and -0.0 equals 0.0."""
    if type(item) is tuple:
        return any(map(_may_vary, item))
    if type(item) is float:
        return item != 0 and math.isfinite(item)
    return type(item) is int and abs(item) > 1


class Writer(CallWriter):
    """A Value that none of the steps computes becomes an operand.

    Args:
        varying: The Values that are computed again. So an index or a mask is the one that was seen.
        parameters: For each of the steps' Python numbers, which parameter stands for it, or None
            if it is a constant. Without this list, the lines have a blank for each number.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        varying: set[Value],
        parameters: Sequence[int | None] | None = None,
    ) -> None:
        super().__init__()
        self.numbers: list[int | float] = []
        self.lines: list[str] = []
        self._varying, self._parameters = varying, parameters
        for step in steps:
            self._write(step)

    def function(self, result: str, **helpers: Any) -> Function:
        """Of the operands, and then the parameters. It returns the expression ``result``."""
        count = len({*(self._parameters or ())} - {None})
        names = [f"a{n}" for n in range(len(self.operands))] + [f"s{n}" for n in range(count)]
        own = {k: c.function if isinstance(c, Graph) else c for k, c in self.constants.items()}
        lines = *self.lines, f"return {result}"
        return source.function(names, *lines, cast=tensors.cast, **own, **helpers)

    def plain(self, item: Any) -> str:
        item = item.item() if isinstance(item, np.generic) else item
        if not _may_vary(item):
            return self.constant(item)
        self.numbers.append(item)
        if self._parameters is None:
            return type(item).__name__
        parameter = self._parameters[len(self.numbers) - 1] if self._parameters else None
        return self.constant(item) if parameter is None else f"s{parameter}"

    def _argument(self, place: int, item: Any) -> str:
        if type(item) is not Value or isinstance(self._step.call.callee, Graph):
            return self.expression(item)
        (shape, dtype), step = item.spec, self._step
        if dtype in INDICES and item not in self._varying and math.prod(shape) <= _MOST_SIZES:
            # As an operand, a size or a padding would make the graph's shapes dynamic.
            is_size = _holds_sizes(step, place)
            return (
                self.constant(Tensor(item.tensor.asnumpy().copy()))
                if is_size
                else self.expression(item)
            )
        # Mixed precision casts the operands where no observer sees it, so go by the result.
        wanted = step.outputs[0].spec.dtype
        is_cast = dtype != wanted and dtype in FLOATS and wanted in FLOATS
        if is_cast and not (place and "Norm" in step.operator):
            return f"cast({self.expression(item)}, {self.constant(wanted)})"
        return self.expression(item)

    def arguments(self, call: OperatorCall) -> list[str]:
        return [self._argument(place, item) for place, item in enumerate(call.arguments)]

    def callee(self, callee: Any) -> str:
        """A primitive is made anew in the graph if one of its own arguments is a parameter."""
        if type(callee).__module__ != _GENERATED:
            return self.constant(callee)
        own = callee.init_attrs
        if not any(map(_may_vary, own.values())) or callee.attrs.keys() != own.keys():
            return self.constant(callee)
        first = len(self.numbers)
        given = ", ".join(f"{key}={self.expression(value)}" for key, value in own.items())
        used = (self._parameters or ())[first : len(self.numbers)]
        if self._parameters is not None and all(parameter is None for parameter in used):
            return self.constant(callee)
        return f"{self.constant(type(callee))}({given})"

    def _write(self, step: Step) -> None:
        self._step, result = step, f"r{len(self.lines)}"
        self.lines.append(f"{result} = {self.call(step.call)}")
        self._name(step.result, result)

    def _name(self, result: Any, expression: str) -> None:
        if type(result) is Value and result in self._varying:
            self.names[result] = expression
        elif isinstance(result, (tuple, list)):
            for n, item in enumerate(result):
                self._name(item, f"{expression}[{n}]")


def _holds_sizes(step: Step, place: int) -> bool:
    """Asks the compiler whether it knows the result's shape without this operand's values."""
    if not context.computes_values():
        return False
    if (step.call.name, place) not in _size_operands:
        _size_operands[step.call.name, place] = False
        alone = Writer([step], set(step.outputs), ())
        results = source.as_tuple(alone.names[x] for x in step.outputs)
        question = alone.function(f"are_static({results})", are_static=are_static)
        try:
            is_static = observing.compiled_unobserved(question)(*(x.tensor for x in alone.operands))
        except (RuntimeError, TypeError, ValueError):
            is_static = False
        _size_operands[step.call.name, place] = not is_static
    return _size_operands[step.call.name, place]
