"""MindSpore's primitives, and the small helpers over them that several families share."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ..compat.tensors import (
    cast,
    converter,
    movable,
    reshape,
    shape_of,
    unchanged,
    zeros,
    zeros_like,
)
from ..compat.vmap import unrolled
from ..spec import Function, Shape
from .devices import device

__all__ = [
    "cast",
    "converter",
    "movable",
    "reshape",
    "shape_of",
    "unchanged",
    "zeros",
    "zeros_like",
]

broadcast_to = ops.broadcast_to
concat = ops.Concat(0)
depend = ops.Depend()
expand = ops.ExpandDims()
# Under vmap, these three fail on an operand that is not batched or has fewer axes.
_select = unrolled(ops.Select())
gather = unrolled(ops.Gather())
gather_elements = unrolled(ops.GatherD())
gather_nd = ops.GatherNd()
logical_and = ops.LogicalAnd()
maximum = ops.Maximum()
minimum = ops.Minimum()
reduce_sum = ops.ReduceSum()
scalar = ops.ScalarToTensor()
segment_sum = unrolled(ops.UnsortedSegmentSum())
size_of = ops.Size()
stack_last = ops.Stack(-1)
transpose = ops.Transpose()

_range = ops.Range(maxlen=2**36)
vector = ops.auto_generate.TupleToTensor()


# These reach prebuilt aclnn kernels on Ascend, and have none on a GPU.
ascend_range = ops.auto_generate.Arange()
index_select = unrolled(ops.auto_generate.IndexSelect())
# Only the CPU's lookups stop at a bad index, and shapes are on the host in any case.
_host_gather_nd = ops.GatherNd().set_device("CPU")


def select(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Broadcasts its operands, which the GPU's Select does not do before MindSpore 2.9."""
    if device() == "GPU":
        shape = shape_of(cast(condition, chosen.dtype) + chosen + otherwise)
        return _select(
            broadcast_to(condition, shape),
            broadcast_to(chosen, shape),
            broadcast_to(otherwise, shape),
        )
    return _select(condition, chosen, otherwise)


def arange(start: Any, stop: Any, step: Any) -> Tensor:
    """An int64 range. The bounds may be known only at run time."""
    if device() == "Ascend":
        return ascend_range(start, stop, step, ms.int64)
    return _range(start, stop, step)


def product(extents: Any) -> Any:
    """Unlike math.prod, this compiles for extents that are known only at run time."""
    total = 1
    for extent in extents:
        total = total * extent
    return total


def clamp(values: Tensor, bound: Any) -> Tensor:
    """Moves integers into [0, bound)."""
    return minimum(maximum(values, scalar(0, values.dtype)), scalar(bound - 1, values.dtype))


def cutter(rank: int, axis: int) -> Function:
    """Returns ``(x, begin, end) -> x[begin:end]`` along one axis."""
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


def constant_zeros(shape: Shape, dtype: Any) -> Function:
    """Stands in for an operator with an empty operand, which many kernels refuse."""

    def run(*operands: Any) -> Tensor:
        return zeros(shape, dtype)

    return run


def sum_guard(dynamic: bool) -> Function:
    """Returns ``(sums, terms) -> sums``. Given no terms at run time, ReduceSum writes nothing."""

    def as_they_are(sums: Tensor, terms: Tensor) -> Tensor:
        return sums

    def zero_without_terms(sums: Tensor, terms: Tensor) -> Tensor:
        some = zeros(shape_of(sums), ms.int64) < scalar(size_of(terms), ms.int64)
        return select(some, sums, zeros_like(sums))

    return zero_without_terms if dynamic else as_they_are


def in_range(values: Tensor, bound: Any) -> Tensor:
    """Returns ``values``, flat and int32, or stops the run at one outside [0, bound).

    No primitive raises a message of our own without calling Python, so two lookups do it.
    GatherD names an int64 that Gather would truncate, and GatherNd a negative value that
    the others would wrap. No lookup on another device is sure to stop, so there it is clamped.
    """
    flat = reshape(values, (-1,))
    if device() != "CPU":
        return cast(clamp(flat, bound), ms.int32)
    table = cast(arange(0, bound, 1), ms.int32)
    narrow = minimum(cast(flat, ms.int32), gather_elements(table, 0, flat))
    return gather_nd(table, expand(narrow, 1))


def fail_where(values: Tensor, refused: Tensor, bound: Any) -> Tensor:
    """Returns int32 ``values`` in [0, bound), or on the CPU stops the run at a refused one."""
    if device() != "CPU":
        return values
    table = expand(cast(arange(0, bound, 1), ms.int32), 1)
    return gather_nd(table, stack_last((values, cast(refused, ms.int32))))


def require_shape(x: Tensor, given: Any, wanted: Any) -> Tensor:
    """Returns ``x``, or stops the run if two tuples of run-time extents differ."""
    differences = vector(given, ms.int64) - vector(wanted, ms.int64)
    if device() != "CPU":
        return depend(x, _host_gather_nd(zeros((1,), ms.int32), expand(differences, 1)))
    return depend(x, in_range(differences, 1))


def shape_guard(dynamic: bool) -> Function:
    """``require_shape``, or nothing where the plan has already checked static shapes."""

    def checked_already(x: Tensor, given: Any, wanted: Any) -> Tensor:
        return x

    return require_shape if dynamic else checked_already
