"""Slices with a step other than 1, read and assigned."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat import rules
from ...compat.observer import observed_by
from ...compat.private import StridedSliceGrad
from ...compat.tensors import converter, movable, zeros_like
from ...spec import CONTINUOUS, Function, Spec
from .indexing import scattered
from .simple import arange, gather, kernels, reshape, shape_of
from .table import ON_CPU, instead_of, planned_bprop

# In a graph, `slice` takes constants alone.
_dynamic_slice = ops.Primitive("make_slice")


def _has_steps(node: Any) -> bool:
    return not node.has_unit_steps


def _are_ones(steps: Any) -> bool:
    return isinstance(steps, (tuple, list)) and all(isinstance(n, int) and n == 1 for n in steps)


@planned_bprop(
    "StridedSlice",
    replaces=ON_CPU.wrong(
        1, _has_steps, lambda out, x, begin, end, steps, *_: not _are_ones(steps)
    ),
)
def _slice(
    x: Spec, begin: Any, end: Any, steps: Any, a: int, b: int, c: int, d: int, e: int, out: Spec
) -> Function:
    """With a step other than 1, as in ``x[::-1]``, it is 0 or wrong, or it raises."""
    forward, backward = kernels.StridedSlice(a, b, c, d, e), StridedSliceGrad(a, b, c, d, e)
    has_steps, is_empty = not _are_ones(steps), 0 in out.shape
    widen, narrow = converter(x.dtype, movable(x.dtype)), converter(movable(x.dtype), x.dtype)

    def bprop(x: Tensor, begin: Any, end: Any, steps: Any, dout: Tensor) -> tuple:
        if not has_steps:
            return (backward(dout, shape_of(x), begin, end, steps),)
        if is_empty:
            return (zeros_like(x),)
        # The same slice of the positions says where each element came from.
        positions = forward(reshape(arange(0, x.size, 1), shape_of(x)), begin, end, steps)
        flat = scattered(reshape(widen(dout), (-1,)), reshape(positions, (-1, 1)), (x.size,))
        return (narrow(reshape(flat, shape_of(x))),)

    return bprop


def _as_tuple(index: Any) -> tuple:
    return index if isinstance(index, tuple) else (index,)


def _may_run_backwards(item: Any) -> bool:
    step = item.step if isinstance(item, slice) else None
    return isinstance(step, int) and (not ops.isconstant(step) or step < 0)


@ops.constexpr(check=False)
def _is_ellipsis(item: Any) -> bool:
    return item is Ellipsis


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == ms.bool_:
        return item.ndim
    return 0 if item is None or _is_ellipsis(item) or isinstance(item, bool) else 1


def _mirrored(item: slice, turns: int) -> slice:
    """The same elements of an axis that is flipped if ``turns`` is 1, and as it was if 0."""
    sign = 1 - 2 * turns
    start = None if item.start is None else sign * item.start - turns
    stop = None if item.stop is None else sign * item.stop - turns
    is_constant = ops.isconstant(start) and ops.isconstant(stop) and ops.isconstant(turns)
    return (slice if is_constant else _dynamic_slice)(start, stop, sign * item.step)


def _flipped(x: Tensor, axes: tuple) -> Tensor:
    for axis, turns in axes:
        if ops.isconstant(turns):
            x = ops.flip(x, (axis,))
        else:
            # A graph with a branch has no second derivative.
            size = shape_of(x)[axis]
            x = gather(x, arange(0, size, 1) * (1 - 2 * turns) + turns * (size - 1), axis)
    return x


def _in_the_mirror(x: Tensor, index: Any) -> tuple:
    """The axes for ``_flipped``, and the index for that image, where every step is positive."""
    # A graph cannot compile any or sum over an index that holds a size of the run.
    items, rest = _as_tuple(index), x.ndim
    for item in items:
        rest = rest - _axes_taken(item)
    axes: tuple = ()
    forwards: tuple = ()
    axis = 0
    for item in items:
        if _may_run_backwards(item):
            turns = int(item.step < 0)
            axes, item = axes + ((axis, turns),), _mirrored(item, turns)
        forwards = forwards + (item,)
        axis = axis + (rest if _is_ellipsis(item) else _axes_taken(item))
    return axes, forwards if axes else index


@instead_of("indexing._tensor_getitem_origin")
def read(stock: Function, x: Tensor, index: Any) -> Tensor:
    """With a step other than 1, as in ``x[::-1]``, it is 0 or wrong, or it raises."""
    has_step = any(isinstance(x, slice) and x.step not in (None, 1) for x in _as_tuple(index))
    if not has_step:
        return stock(x, index)
    with observed_by(None):
        axes, index = _in_the_mirror(x, index)
        x = _flipped(x, axes)
        result = stock(x, index)
        if not (rules.needs_gradient(x) and x.dtype in CONTINUOUS and result.size):
            return result
        # MindSpore launches that slice from C++, where no rule can be put in.
        positions = stock(reshape(ops.arange(x.size, dtype=ms.int64), x.shape), index)
        twin = ops.gather_nd(reshape(x, (-1,)), reshape(positions, (-1, 1)))
        return rules.with_slope_of(result, reshape(twin, result.shape))


@instead_of("indexing.tensor_index_by_tuple")
def read_tuple(stock: Function, data: Tensor, tuple_index: Any) -> Tensor:
    """With a cut on one axis and a reversal on another, the slice itself is not reversed."""
    axes, forwards = _in_the_mirror(data, tuple_index)
    return stock(_flipped(data, axes), forwards)


@instead_of("indexing.tensor_index_by_slice")
def read_slice(stock: Function, data: Tensor, slice_index: Any) -> Tensor:
    """With a negative step that starts past the end, it reads outside the tensor."""
    axes, forwards = _in_the_mirror(data, slice_index)
    return stock(_flipped(data, axes), forwards[0]) if axes else stock(data, forwards)


@instead_of("indexing._tensor_setitem_origin", "indexing.tensor_setitem_by_slice")
def assign(stock: Function, x: Tensor, index: Any, value: Any) -> Any:
    """With a negative step, the assignment itself is wrong or raises."""
    axes, forwards = _in_the_mirror(x, index)
    if not axes:
        return stock(x, index, value)
    forwards = forwards if isinstance(index, tuple) else forwards[0]
    return _flipped(stock(_flipped(x, axes), forwards, value), axes)


@instead_of("indexing.tensor_setitem_by_tuple_with_tensor")
def assign_tuple(stock: Function, data: Tensor, tuple_index: Any, value: Any) -> Any:
    """With a negative step, the assignment itself is wrong or raises."""
    are_slices = [isinstance(item, slice) for item in tuple_index[1:]]
    if are_slices and all(are_slices) and isinstance(tuple_index[0], int):
        # This keeps clear of TensorCopySlices, whose gradient has an axis too many.
        tuple_index = tuple_index + (Ellipsis,)
    return assign(stock, data, tuple_index, value)
