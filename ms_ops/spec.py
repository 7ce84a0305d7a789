"""What is known of a call before it runs: the shapes and dtypes of its tensors, and its target."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, Callable, NamedTuple

import mindspore as ms

Shape = tuple[int, ...]
Function = Callable[..., Any]

UNKNOWN = -1
UNKNOWN_RANK = (-2,)

HALVES = (ms.float16, ms.bfloat16)
FLOATS = (*HALVES, ms.float32, ms.float64)
COMPLEX = (ms.complex64, ms.complex128)
CONTINUOUS = (*FLOATS, *COMPLEX)
INDICES = (ms.int32, ms.int64)
INTEGERS = (ms.int8, ms.int16, *INDICES, ms.uint8, ms.uint16, ms.uint32, ms.uint64)


class BackendError(ValueError, RuntimeError):
    """A back end that was asked for by name cannot serve the call."""


class RangeError(ValueError, RuntimeError):
    """A value in a tensor is out of range. From inside a kernel, that is a plain RuntimeError."""


class Spec(NamedTuple):
    """The shape and dtype of a tensor. Under dynamic shapes, an extent may be -1 for unknown."""

    shape: Shape
    dtype: Any

    def __repr__(self) -> str:
        return f"a {dtype_name(self.dtype)} Tensor of shape {self.shape}"


def described(value: Any) -> Any:
    """``value``, with a Spec for each tensor and a tuple for each list."""
    if isinstance(value, ms.Tensor):
        return Spec(value.shape, value.dtype)
    return tuple(map(described, value)) if is_sequence(value) else value


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and not isinstance(value, Spec)


def holds_tensors(value: Any) -> bool:
    """Whether an argument, as a declaration sees it, is a list of tensors."""
    return is_sequence(value) and bool(value) and all(isinstance(item, Spec) for item in value)


class Extent(int):
    """An unknown extent. It equals -1, and so does arithmetic on it.

    ``source`` is the expression that gives its value when the graph runs.
    """

    source: str

    def __new__(cls, source: str) -> Extent:
        extent = super().__new__(cls, UNKNOWN)
        extent.source = source
        return extent


def extent_source(extent: Any) -> str:
    return extent.source if isinstance(extent, Extent) else str(int(extent))


def _add_arithmetic(name: str, sign: str) -> None:
    def combine(left: Any, right: Any) -> Any:
        if isinstance(left, (tuple, list)) or isinstance(right, (tuple, list)):
            return NotImplemented
        if sign in ("/", "**") or not (isinstance(left, Integral) and isinstance(right, Integral)):
            raise TypeError(
                f"a dynamic extent takes only +, -, *, // and % with ints, but got {left} {sign} "
                f"{right}: compute this inside 'primitives', from the tensor's own shape"
            )
        if sign == "*" and 0 in (left, right):
            return 0
        return Extent(f"({extent_source(left)} {sign} {extent_source(right)})")

    setattr(Extent, f"__{name}__", combine)
    setattr(Extent, f"__r{name}__", lambda right, left: combine(left, right))


_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floordiv": "//",
    "mod": "%",
    "truediv": "/",
    "pow": "**",
}
for _name, _sign in _SIGNS.items():
    _add_arithmetic(_name, _sign)
setattr(Extent, "__neg__", lambda extent: 0 - extent)  # noqa: B010


class Variable:
    """Stands for a number whose value is known only when the graph runs."""

    def __repr__(self) -> str:
        return "a value that is known only at run time"


VARIABLE = Variable()


def with_extents(value: Any, variable: str) -> Any:
    """Replaces each number that is known only at run time by an Extent that can compute it."""
    if isinstance(value, Spec):
        shape = (
            Extent(f"shape_of({variable})[{axis}]") if extent == UNKNOWN else extent
            for axis, extent in enumerate(value.shape)
        )
        return Spec(tuple(shape), value.dtype)
    if isinstance(value, tuple):
        return tuple(
            Extent(f"{variable}[{number}]") if item is VARIABLE else item
            for number, item in enumerate(value)
        )
    return value


class Target(NamedTuple):
    """Where a call will run."""

    device: str
    eager: bool  # as opposed to becoming part of a graph
    onnx: bool  # the graph is for ONNX export
    flush_subnormals: bool  # subnormal inputs may count as zero


def dtype_name(dtype: Any) -> str:
    return str(dtype).lower()


def sum_dtype(dtype: Any) -> Any:
    """The dtype in which values of ``dtype`` are computed and summed."""
    return ms.float32 if dtype in HALVES else dtype


def is_dynamic(*shapes: Shape) -> bool:
    return any(UNKNOWN in shape for shape in shapes)


def is_empty(*shapes: Shape) -> bool:
    """Whether all the shapes are static and one of them has no elements."""
    return not is_dynamic(*shapes) and any(math.prod(shape) == 0 for shape in shapes)


def agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes can be equal at run time."""
    return len(first) == len(second) and all(
        a == b or UNKNOWN in (a, b) for a, b in zip(first, second)
    )
