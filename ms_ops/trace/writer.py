"""Writes recorded calls as source."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ..compat import source
from ..compat.observer import OperatorCall
from .steps import Value


def _item(x: Tensor, index: Any) -> Tensor:
    return x[index]


class CallWriter:
    """A Value that has no name yet becomes the next operand: ``a0``, ``a1`` and so on."""

    def __init__(self) -> None:
        self.operands: list[Any] = []
        self.names: dict[Value, str] = {}
        self.constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def plain(self, item: Any) -> str:
        """The source of anything but a tensor or a sequence."""
        return self.constant(item)

    def callee(self, callee: Any) -> str:
        return self.constant(callee)

    def expression(self, item: Any) -> str:
        if isinstance(item, Value):
            if item not in self.names:
                self.names[item] = f"a{len(self.operands)}"
                self.operands.append(item)
            return self.names[item]
        if isinstance(item, (tuple, list)):
            parts = [self.expression(part) for part in item]
            return f"[{', '.join(parts)}]" if isinstance(item, list) else source.as_tuple(parts)
        return self.plain(item)

    def _index(self, item: Any) -> str:
        if not isinstance(item, slice):
            return "..." if item is ... else self.expression(item)
        ends = item.start, item.stop, item.step
        return ":".join("" if end is None else self.expression(end) for end in ends)

    def arguments(self, call: OperatorCall) -> list[str]:
        return [self.expression(item) for item in call.arguments]

    def call(self, call: OperatorCall) -> str:
        if call.name == "__getitem__" and call.callee is None:
            x, index = self.expression(call.arguments[0]), call.arguments[1]
            items = index if isinstance(index, tuple) else (index,)
            if any(isinstance(item, slice) for item in items):
                return f"{x}[{', '.join(map(self._index, items))}]"
            return f"{self.constant(_item)}({x}, {self.expression(index)})"
        given = self.arguments(call)
        given += [f"{key}={self.expression(item)}" for key, item in call.keywords.items()]
        if call.callee is None:
            return f"{given[0]}.{call.name}({', '.join(given[1:])})"
        return f"{self.callee(call.callee)}({', '.join(given)})"
