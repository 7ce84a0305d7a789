"""Argument checks that every operator shares. They run before any kernel sees a pointer."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from ..spec import UNKNOWN, UNKNOWN_RANK, RangeError, Shape, Spec, agree, dtype_name
from . import choice

MAX_RANK = 8
MAX_ELEMENTS = 2**36


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


class Checks:
    """Checks the arguments of the operator ``op``, and words its errors."""

    def __init__(self, op: str) -> None:
        self.op = op

    def message(self, name: str, rule: str, got: Any) -> str:
        return f"For '{self.op}', the '{name}' must {rule}, but got {got}."

    def require(self, holds: bool, name: str, rule: str, got: Any) -> None:
        if not holds:
            raise ValueError(self.message(name, rule, got))

    def integer(self, name: str, value: Any, least: int | None = None) -> int:
        if not is_integer(value):
            raise TypeError(self.message(name, "be a constant int", repr(value)))
        self.require(least is None or value >= least, name, f"be at least {least}", value)
        return int(value)

    def tensor(self, name: str, value: Any, dtypes: Sequence[Any] | None = None) -> Spec:
        if not isinstance(value, Spec):
            got = repr(value) if np.isscalar(value) or value is None else type(value).__name__
            raise TypeError(self.message(name, "be a Tensor", got))
        if dtypes and value.dtype not in dtypes:
            names = ", ".join(map(dtype_name, dtypes))
            among = names if len(dtypes) == 1 else f"one of {names}"
            raise TypeError(self.message(name, f"have the dtype {among}", value))
        self.require(
            value.shape != UNKNOWN_RANK,
            name,
            "have a rank that is known when the graph compiles (mark single axes with None)",
            "a dynamic rank",
        )
        self.require(len(value.shape) <= MAX_RANK, name, f"have at most {MAX_RANK} axes", value)
        return value

    def shape(self, name: str, value: Spec, wanted: Shape, reason: str) -> None:
        self.require(
            agree(value.shape, wanted), name, f"have the shape {wanted} {reason}", value.shape
        )

    def flag(self, name: str, value: Any) -> bool:
        if not isinstance(value, (bool, np.bool_)):
            raise TypeError(self.message(name, "be a constant bool", repr(value)))
        return bool(value)

    def choice(self, name: str, value: Any, choices: Sequence[str]) -> str:
        is_known = isinstance(value, str) and value in choices
        self.require(is_known, name, f"be one of {choices}", repr(value))
        return value

    def values_within(self, name: str, array: np.ndarray, low: int, high: int) -> None:
        """Checks integers on the host, so that an eager error names the argument."""
        outside = array[(array < low) | (array >= high)]
        if outside.size:
            raise RangeError(self.message(name, f"be in [{low}, {high})", outside.flat[0]))

    def result(self, shape: Shape) -> Shape:
        known = math.prod(extent for extent in shape if extent != UNKNOWN)
        if len(shape) > MAX_RANK or known > MAX_ELEMENTS or max(shape, default=0) > 2**58:
            raise ValueError(
                f"For '{self.op}', the result must have at most {MAX_RANK} axes and 2**36 "
                f"elements, but its shape would be {shape}."
            )
        return shape


class OperatorCell(nn.Cell):
    """An operator's Cell. It holds only its constant arguments, so it copies and pickles."""

    def __init__(self, *, backend: str | None = None) -> None:
        super().__init__()
        if backend is not None:
            choice.require_name(type(self).__name__, backend)
            choice.named_to_cells.add(backend)
        self.backend = backend

    def extend_repr(self) -> str:
        """The arguments that differ from their defaults."""
        _, *parameters = inspect.signature(type(self).__init__).parameters.values()
        values = ((p, getattr(self, p.name, p.default)) for p in parameters)
        return ", ".join(
            f"{p.name}={f'Tensor{value.shape}' if isinstance(value, Tensor) else repr(value)}"
            for p, value in values
            if isinstance(value, Tensor) or value != p.default
        )
