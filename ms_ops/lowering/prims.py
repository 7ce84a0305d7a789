"""The primitives that serve every device alike, and small helpers over them."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ..compat.private import kernels
from ..compat.tensors import cast, converter, reshape, shape_of, unchanged, zeros, zeros_like
from ..compat.vmap import unrolled
from ..spec import Function, Shape

__all__ = ["cast", "converter", "reshape", "shape_of", "unchanged", "zeros", "zeros_like"]

broadcast_to = ops.broadcast_to
concat = ops.Concat(0)
depend = ops.Depend()
equal = ops.Equal()
expand = ops.ExpandDims()
is_finite = ops.IsFinite()
logical_and = ops.LogicalAnd()
maximum = ops.Maximum()
minimum = ops.Minimum()
scalar = ops.ScalarToTensor()
stop_gradient = ops.StopGradient()
# Under vmap, a primitive that is not unrolled fails on an operand that is not batched.
take_along = unrolled(ops.GatherD())
transpose = ops.Transpose()
# Only the CPU has a kernel for it.
vector = kernels.TupleToTensor()


@ops.constexpr
def nan(dtype: Any) -> Tensor:
    return Tensor(float("nan"), dtype)


def product(extents: Any) -> Any:
    """Unlike math.prod, this compiles for extents that are known only at run time."""
    total = 1
    for extent in extents:
        total = total * extent
    return total


def size_of(x: Tensor) -> Any:
    """Under dynamic shapes, Size would be a launch on a device."""
    return product(shape_of(x))


def constant_zeros(shape: Shape, dtype: Any) -> Function:
    """Stands in for an operator with an empty operand, which many kernels refuse."""

    def run(*operands: Any) -> Tensor:
        return zeros(shape, dtype)

    return run


def cutter(rank: int, axis: int) -> Function:
    """Returns ``(x, begin, end) -> x[begin:end]`` along one axis, by StridedSlice."""
    strided_slice, strides = unrolled(ops.StridedSlice()), (1,) * rank
    before, after = (0,) * axis, (0,) * (rank - axis - 1)

    def cut(x: Tensor, begin: Any, end: Any) -> Tensor:
        shape = shape_of(x)
        # StridedSlice divides by zero if it cuts an empty tensor, so that is taken whole.
        empty = 1 // (size_of(x) + 1)
        stops = shape[:axis] + (end + empty * (shape[axis] - end),) + shape[axis + 1 :]
        piece = strided_slice(x, before + (begin - empty * begin,) + after, stops, strides)
        return reshape(piece, shape[:axis] + (end - begin,) + shape[axis + 1 :])

    return cut
