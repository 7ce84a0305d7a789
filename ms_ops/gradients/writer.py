"""Writes recorded steps as the source of a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat import context, observing, source, tensors
from ..compat.private import kernels
from ..compat.rules import are_static
from ..spec import FLOATS, INDICES, Function
from .graphs import Graph
from .tape import Step, Value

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


def _item(x: Tensor, index: Any) -> Tensor:
    return x[index]


class Writer:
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
        self.operands: list[Value] = []
        self.names: dict[Value, str] = {}
        self.constants: dict[str, Any] = {}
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

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _number(self, number: int | float) -> str:
        self.numbers.append(number)
        if self._parameters is None:
            return type(number).__name__
        parameter = self._parameters[len(self.numbers) - 1] if self._parameters else None
        return self._constant(number) if parameter is None else f"s{parameter}"

    def _expression(self, item: Any) -> str:
        if type(item) is Value:
            if item not in self.names:
                self.names[item] = f"a{len(self.operands)}"
                self.operands.append(item)
            return self.names[item]
        if isinstance(item, (tuple, list)):
            parts = [self._expression(part) for part in item]
            return f"[{', '.join(parts)}]" if isinstance(item, list) else source.as_tuple(parts)
        item = item.item() if isinstance(item, np.generic) else item
        return self._number(item) if _may_vary(item) else self._constant(item)

    def _argument(self, step: Step, place: int, item: Any) -> str:
        """As an operand, a size or a padding would make the graph's shapes dynamic."""
        is_index = type(item) is Value and item.spec.dtype in INDICES and item not in self._varying
        if is_index and math.prod(item.spec.shape) <= _MOST_SIZES and _holds_sizes(step, place):
            return self._constant(Tensor(item.tensor.asnumpy().copy()))
        return self._expression(item)

    def _index(self, item: Any) -> str:
        if not isinstance(item, slice):
            return "..." if item is ... else self._expression(item)
        ends = item.start, item.stop, item.step
        return ":".join("" if end is None else self._expression(end) for end in ends)

    def _callee(self, callee: Any) -> str:
        """A primitive is made anew in the graph if one of its own arguments is a parameter."""
        if type(callee).__module__ != _GENERATED:
            return self._constant(callee)
        own = callee.init_attrs
        if not any(map(_may_vary, own.values())) or callee.attrs.keys() != own.keys():
            return self._constant(callee)
        first = len(self.numbers)
        given = ", ".join(f"{key}={self._expression(value)}" for key, value in own.items())
        used = (self._parameters or ())[first : len(self.numbers)]
        if self._parameters is not None and all(parameter is None for parameter in used):
            return self._constant(callee)
        return f"{self._constant(type(callee))}({given})"

    def _call(self, step: Step) -> str:
        if step.name == "__getitem__":
            x, index = step.arguments
            items = index if isinstance(index, tuple) else (index,)
            if not any(isinstance(item, slice) for item in items):
                return f"{self._constant(_item)}({self._expression(x)}, {self._expression(index)})"
            return f"{self._expression(x)}[{', '.join(map(self._index, items))}]"
        given = [self._argument(step, *item) for item in enumerate(step.arguments)]
        # Mixed precision casts the operands where no observer sees it, so go by the result.
        dtype = step.outputs[0].spec.dtype
        if dtype in FLOATS and not isinstance(step.callee, Graph):
            for n, item in enumerate(step.arguments[: 1 if "Norm" in step.name else None]):
                if type(item) is Value and dtype != item.spec.dtype in FLOATS:
                    given[n] = f"cast({given[n]}, {self._constant(dtype)})"
        given += [f"{key}={self._expression(item)}" for key, item in step.keywords.items()]
        if step.callee is None:
            return f"{given[0]}.{step.name}({', '.join(given[1:])})"
        return f"{self._callee(step.callee)}({', '.join(given)})"

    def _write(self, step: Step) -> None:
        result = f"r{len(self.lines)}"
        self.lines.append(f"{result} = {self._call(step)}")
        self._name(step.result, result)

    def _name(self, result: Any, expression: str) -> None:
        if type(result) is Value and result in self._varying:
            self.names[result] = expression
        elif isinstance(result, (tuple, list)):
            for n, item in enumerate(result):
                self._name(item, f"{expression}[{n}]")


def _holds_sizes(step: Step, place: int) -> bool:
    """Asks the compiler whether it knows the result's shape without this operand's values."""
    if isinstance(step.callee, Graph) or not context.computes_values():
        return False
    if (step.name, place) not in _size_operands:
        _size_operands[step.name, place] = False
        alone = Writer([step], set(step.outputs), ())
        results = source.as_tuple(alone.names[x] for x in step.outputs)
        question = alone.function(f"are_static({results})", are_static=are_static)
        try:
            is_static = observing.compiled_unobserved(question)(*(x.tensor for x in alone.operands))
        except (RuntimeError, TypeError, ValueError):
            is_static = False
        _size_operands[step.name, place] = not is_static
    return _size_operands[step.name, place]
