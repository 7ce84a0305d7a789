"""The row operators in MindSpore's primitives, over all clouds' rows laid end to end."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...dispatch import Form
from ...spec import Function, Spec, Target, is_dynamic, is_empty, sum_dtype
from .. import devices, prims

_clamp = ops.auto_generate.ClampScalar()
_corners = ops.Split(2, 3)
_equal = ops.Equal()
_index_add = unrolled(ops.auto_generate.IndexAddExt())


@ops.constexpr
def _nan(dtype: Any) -> Tensor:
    return Tensor(float("nan"), dtype)


@ops.constexpr(check=False)
def _fits_int32(count: int | None) -> bool:
    """A count that is known only at run time arrives as None."""
    return count is not None and count < 2**31


def _row_numbers(points: Tensor, idx: Tensor) -> Tensor:
    batch, count, _ = prims.shape_of(points)
    checked = prims.reshape(prims.in_range(idx, count), (batch, -1))
    offsets = prims.expand(prims.arange(0, batch * count, count), 1)
    return prims.reshape(prims.cast(checked, ms.int64) + offsets, (-1,))


def _clamped_row_numbers(points: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """Row numbers that stay in their own cloud, and whether each index was in range."""
    batch, count, _ = prims.shape_of(points)
    given = prims.reshape(idx, (batch, -1))
    clamped = (
        prims.clamp(given, count) if devices.device() == "GPU" else _clamp(given, 0, count - 1)
    )
    if devices.device() == "Ascend" and _fits_int32(batch * count):
        # In the indices' own dtype, which saves a cast.
        offsets = prims.expand(prims.ascend_range(0, batch * count, count, idx.dtype), 1)
    else:
        offsets = prims.expand(prims.arange(0, batch * count, count), 1)
    return prims.reshape(clamped + offsets, (-1,)), prims.reshape(
        _equal(clamped, given), prims.shape_of(idx) + (1,)
    )


def _pick(points: Tensor, idx: Tensor) -> Tensor:
    """A device cannot stop at a bad index, so there its row is NaN."""
    channels = prims.shape_of(points)[2]
    table, shape = prims.reshape(points, (-1, channels)), prims.shape_of(idx) + (channels,)
    if devices.device() == "CPU":
        return prims.reshape(prims.gather(table, _row_numbers(points, idx), 0), shape)
    numbers, in_range = _clamped_row_numbers(points, idx)
    on_ascend = devices.device() == "Ascend"
    rows = prims.index_select(table, 0, numbers) if on_ascend else prims.gather(table, numbers, 0)
    return prims.select(in_range, prims.reshape(rows, shape), _nan(points.dtype))


def _add_on_device(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
    """A bad index adds NaN to the first or last point of its own cloud."""
    batch, count, channels = prims.shape_of(points)
    numbers, in_range = _clamped_row_numbers(points, idx)
    flat = prims.reshape(prims.select(in_range, rows, _nan(rows.dtype)), (-1, channels))
    if devices.device() == "Ascend":
        sums = _index_add(prims.zeros((batch * count, channels), rows.dtype), 0, numbers, flat, 1)
    else:
        sums = prims.segment_sum(flat, numbers, prims.scalar(batch * count, ms.int64))
    return prims.reshape(sums, (batch, count, channels))


def _add(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
    batch, count, channels = prims.shape_of(points)
    flat = prims.reshape(rows, (-1, channels))
    sums = prims.segment_sum(flat, _row_numbers(points, idx), prims.scalar(batch * count, ms.int64))
    return prims.reshape(sums, (batch, count, channels))


def _add_perhaps_none(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
    """UnsortedSegmentSum refuses empty rows, so this gives it one more, and a place for that."""
    batch, count, channels = prims.shape_of(points)
    total = batch * count
    spare = prims.zeros((1, channels), rows.dtype)
    flat = prims.concat((prims.reshape(rows, (-1, channels)), spare))
    numbers = prims.concat((_row_numbers(points, idx), prims.vector((total,), ms.int64)))
    sums = prims.segment_sum(flat, numbers, prims.scalar(total + 1, ms.int64))
    return prims.reshape(prims.gather(sums, prims.arange(0, total, 1), 0), (batch, count, channels))


def _adder(rows: Spec, target: Target) -> Function:
    if target.device != "CPU":
        return _add_on_device
    return _add_perhaps_none if is_dynamic(rows.shape) else _add


def gather(op: str, points: Spec, idx: Spec, target: Target) -> Form:
    """Returns ``(points, idx) -> rows``."""
    devices.require_served(op, "points", points, target, float64=True)
    wide = prims.movable(points.dtype) if target.device == "CPU" else points.dtype
    widen, narrow = prims.converter(points.dtype, wide), prims.converter(wide, points.dtype)
    guard = prims.shape_guard(is_dynamic(points.shape[:1], idx.shape[:1]))

    def run(points: Tensor, idx: Tensor) -> Tensor:
        idx = guard(idx, prims.shape_of(idx)[:1], prims.shape_of(points)[:1])
        return narrow(_pick(widen(points), idx))

    return Form(run, may_return_view=target.device == "CPU")


def _casts(dtype: Any) -> tuple[Function, Function]:
    return prims.converter(dtype, sum_dtype(dtype)), prims.converter(sum_dtype(dtype), dtype)


def scatter(points: Spec, idx: Spec, rows: Spec, target: Target) -> Function:
    """Returns ``(points, idx, rows) -> sums``."""
    if is_empty(rows.shape) and not is_dynamic(points.shape):
        return prims.constant_zeros(points.shape, rows.dtype)
    widen, narrow = _casts(rows.dtype)
    add = _adder(rows, target)

    def run(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
        return narrow(add(points, idx, widen(rows)))

    return run


def three_interpolate(points: Spec, idx: Spec, weight: Spec, target: Target) -> Function:
    """Returns ``(points, idx, weight) -> rows``."""
    devices.require_served("three_interpolate", "points", points, target, float64=True)
    widen, narrow = _casts(points.dtype)
    guard = prims.shape_guard(is_dynamic(points.shape[:1], idx.shape, weight.shape))

    def run(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        wanted = (prims.shape_of(points)[0], prims.shape_of(idx)[1], 3)
        idx = guard(idx, prims.shape_of(idx) + prims.shape_of(weight), wanted + wanted)
        first, second, third = _corners(_pick(widen(points), idx) * prims.expand(weight, 3))
        return narrow(
            prims.reshape(first + second + third, wanted[:2] + prims.shape_of(points)[2:])
        )

    return run


def three_interpolate_grad(
    points: Spec, idx: Spec, weight: Spec, rows: Spec, target: Target
) -> Function:
    """Returns ``(points, idx, weight, rows) -> sums``."""
    devices.require_served("three_interpolate_grad", "grad_out", rows, target, float64=True)
    if is_empty(rows.shape) and not is_dynamic(points.shape):
        return prims.constant_zeros(points.shape, rows.dtype)
    widen, narrow = _casts(rows.dtype)
    add = _adder(rows, target)
    guard = prims.shape_guard(is_dynamic(points.shape, idx.shape, weight.shape, rows.shape))

    def run(points: Tensor, idx: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
        batch, _, channels = prims.shape_of(points)
        corners = (batch, prims.shape_of(idx)[1], 3)
        given = prims.shape_of(idx) + prims.shape_of(weight) + prims.shape_of(rows)
        idx = guard(idx, given, corners + corners + corners[:2] + (channels,))
        return narrow(add(points, idx, prims.expand(widen(rows), 2) * prims.expand(weight, 3)))

    return run


def three_dot(points: Spec, idx: Spec, rows: Spec, target: Target) -> Function:
    """Returns ``(points, idx, rows) -> one product for each index``."""
    if is_empty(rows.shape) and not is_dynamic(idx.shape):
        return prims.constant_zeros(idx.shape, sum_dtype(points.dtype))
    widen, _ = _casts(points.dtype)

    def run(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
        return prims.reduce_sum(_pick(widen(points), idx) * prims.expand(widen(rows), 2), 3)

    return run
