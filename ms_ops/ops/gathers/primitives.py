"""The row operators in MindSpore's primitives, over all clouds' rows laid end to end."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...dispatch import Form
from ...lowering import Device, prims
from ...spec import Function, Spec, is_dynamic, is_empty, sum_dtype


def _row_numbers(device: Device, points: Tensor, idx: Tensor) -> Any:
    """Row numbers that stay in their own cloud, and which indices were in range."""
    batch, count, _ = prims.shape_of(points)
    checked, valid = device.checked_indices(prims.reshape(idx, (batch, -1)), count)
    return device.row_numbers(checked, batch, count), valid


def _pick(device: Device, points: Tensor, idx: Tensor) -> Tensor:
    """A bad index that does not stop the run gives a row of NaN."""
    channels, (numbers, valid) = prims.shape_of(points)[2], _row_numbers(device, points, idx)
    rows = device.take(prims.reshape(points, (-1, channels)), numbers, 0)
    return device.nan_unless(valid, prims.reshape(rows, prims.shape_of(idx) + (channels,)))


def _adder(rows: Spec, device: Device) -> Function:
    add_rows = device.row_adder(is_dynamic(rows.shape))

    def add(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
        """A bad index that does not stop the run adds NaN to an end of its own cloud."""
        batch, count, channels = prims.shape_of(points)
        numbers, valid = _row_numbers(device, points, idx)
        flat = device.nan_unless(valid, prims.reshape(rows, (-1, channels)))
        return prims.reshape(add_rows(flat, numbers, batch * count), (batch, count, channels))

    return add


def gather(op: str, points: Spec, idx: Spec, device: Device) -> Form:
    """Returns ``(points, idx) -> rows``."""
    device.require_dtype(op, "points", points, float64=True)
    wide = device.movable(points.dtype)
    widen, narrow = prims.converter(points.dtype, wide), prims.converter(wide, points.dtype)
    guard = device.shape_guard(is_dynamic(points.shape[:1], idx.shape[:1]))

    def run(points: Tensor, idx: Tensor) -> Tensor:
        idx = guard(idx, prims.shape_of(idx)[:1], prims.shape_of(points)[:1])
        return narrow(_pick(device, widen(points), idx))

    # Where `nan_unless` selects, it makes new memory.
    return Form(run, may_return_view=device.stops_at_bad_values)


def _casts(dtype: Any) -> tuple[Function, Function]:
    return prims.converter(dtype, sum_dtype(dtype)), prims.converter(sum_dtype(dtype), dtype)


def scatter(points: Spec, idx: Spec, rows: Spec, device: Device) -> Function:
    """Returns ``(points, idx, rows) -> sums``."""
    if is_empty(rows.shape) and not is_dynamic(points.shape):
        return prims.constant_zeros(points.shape, rows.dtype)
    widen, narrow = _casts(rows.dtype)
    add = _adder(rows, device)

    def run(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
        return narrow(add(points, idx, widen(rows)))

    return run


def three_interpolate(points: Spec, idx: Spec, weight: Spec, device: Device) -> Function:
    """Returns ``(points, idx, weight) -> rows``."""
    device.require_dtype("three_interpolate", "points", points, float64=True)
    widen, narrow = _casts(points.dtype)
    guard = device.shape_guard(is_dynamic(points.shape[:1], idx.shape, weight.shape))

    def run(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        wanted = (prims.shape_of(points)[0], prims.shape_of(idx)[1], 3)
        idx = guard(idx, prims.shape_of(idx) + prims.shape_of(weight), wanted + wanted)
        mixed = device.sum_of_three(_pick(device, widen(points), idx) * prims.expand(weight, 3))
        return narrow(prims.reshape(mixed, wanted[:2] + prims.shape_of(points)[2:]))

    return run


def three_interpolate_grad(
    points: Spec, idx: Spec, weight: Spec, rows: Spec, device: Device
) -> Function:
    """Returns ``(points, idx, weight, rows) -> sums``."""
    device.require_dtype("three_interpolate_grad", "grad_out", rows, float64=True)
    if is_empty(rows.shape) and not is_dynamic(points.shape):
        return prims.constant_zeros(points.shape, rows.dtype)
    widen, narrow = _casts(rows.dtype)
    add = _adder(rows, device)
    guard = device.shape_guard(is_dynamic(points.shape, idx.shape, weight.shape, rows.shape))

    def run(points: Tensor, idx: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
        batch, _, channels = prims.shape_of(points)
        corners = (batch, prims.shape_of(idx)[1], 3)
        given = prims.shape_of(idx) + prims.shape_of(weight) + prims.shape_of(rows)
        idx = guard(idx, given, corners + corners + corners[:2] + (channels,))
        return narrow(add(points, idx, prims.expand(widen(rows), 2) * prims.expand(weight, 3)))

    return run


def three_dot(points: Spec, idx: Spec, rows: Spec, device: Device) -> Function:
    """Returns ``(points, idx, rows) -> one product for each index``."""
    if is_empty(rows.shape) and not is_dynamic(idx.shape):
        return prims.constant_zeros(idx.shape, sum_dtype(points.dtype))
    widen, _ = _casts(points.dtype)

    def run(points: Tensor, idx: Tensor, rows: Tensor) -> Tensor:
        return device.sum(_pick(device, widen(points), idx) * prims.expand(widen(rows), 2), 3)

    return run
