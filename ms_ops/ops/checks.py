"""Argument checks that every operator shares. They run before any kernel sees a pointer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn

from ..backends import choice
from ..backends.planning import UNKNOWN, UNKNOWN_RANK, Function, Shape, Spec, unchanged

MAX_RANK = 8
MAX_ELEMENTS = 2**36

HALVES = (ms.float16, ms.bfloat16)
FLOATS = (*HALVES, ms.float32, ms.float64)
INDICES = (ms.int32, ms.int64)
INTEGERS = (ms.int8, ms.int16, *INDICES, ms.uint8, ms.uint16, ms.uint32, ms.uint64)


class RangeError(ValueError, RuntimeError):
    """A value in a tensor is out of range. From inside a kernel, that is a plain RuntimeError."""


def sum_dtype(dtype: Any) -> Any:
    """The dtype in which values of ``dtype`` are computed and summed."""
    return ms.float32 if dtype in HALVES else dtype


def is_dynamic(*shapes: Shape) -> bool:
    return any(UNKNOWN in shape for shape in shapes)


def agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes can be equal at run time."""
    return len(first) == len(second) and all(
        a == b or UNKNOWN in (a, b) for a, b in zip(first, second)
    )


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

    def tensor(self, name: str, value: Any, dtypes: Sequence[Any]) -> Spec:
        if not isinstance(value, Spec):
            got = repr(value) if np.isscalar(value) or value is None else type(value).__name__
            raise TypeError(self.message(name, "be a Tensor", got))
        if value.dtype not in dtypes:
            names = ", ".join(str(dtype).lower() for dtype in dtypes)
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

    def not_for_onnx(self, wish: choice.Request, lacking: str) -> None:
        if wish.onnx:
            raise choice.BackendError(
                f"For '{self.op}', MindSpore's ONNX exporter has no {lacking}. Export to MindIR "
                "instead, or compute this outside the exported model and pass it in."
            )

    def range_watcher(self, name: str, low: int, high: int, in_graph: bool) -> Function:
        """Passes an integer tensor through. In an eager call, it first checks the values.

        Primitives refuse a bad index too, but in words that name neither operator nor argument.
        """

        def watched(values: ms.Tensor) -> ms.Tensor:
            array = values.asnumpy()
            outside = array[(array < low) | (array >= high)]
            if outside.size:
                raise RangeError(self.message(name, f"be in [{low}, {high})", outside.flat[0]))
            return values

        return unchanged if in_graph else watched

    def result(self, shape: Shape) -> Shape:
        known = math.prod(extent for extent in shape if extent != UNKNOWN)
        if len(shape) > MAX_RANK or known > MAX_ELEMENTS or max(shape, default=0) > 2**58:
            raise ValueError(
                f"For '{self.op}', the result must have at most {MAX_RANK} axes and 2**36 "
                f"elements, but its shape would be {shape}."
            )
        return shape


class Operator(nn.Cell):
    """An operator's Cell. It holds only its constant arguments, so it copies and pickles."""

    def __init__(self, *, backend: str | None = None) -> None:
        super().__init__()
        if backend is not None:
            choice.require_name(type(self).__name__, backend)
        self.backend = backend
