"""The searches in MindSpore's primitives: brute force, in loops of bounded memory."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...lowering import Device, prims
from ...lowering.interfaces.basics import real_constants
from ...lowering.interfaces.searches import Metric
from ...spec import Function, Shape, Spec, is_dynamic, sum_dtype

_all, _argmax = ops.ReduceAll(), ops.ArgMaxWithValue(-1)


def _finite(points: Tensor) -> Tensor:
    return _all(prims.is_finite(points), 2)


def _metric(device: Device, *clouds: Spec) -> Metric:
    return device.metric(max(cloud.shape[2] for cloud in clouds))


def _kept(device: Device, xyz: Tensor, usable: Tensor, filler: Tensor) -> Tensor:
    """(B, 1, N, D), which broadcasts against (B, M, 1, D) queries."""
    return prims.expand(device.select(prims.expand(usable, 2), xyz, filler), 1)


def point_numbers(device: Device, xyz: Tensor) -> Tensor:
    return prims.cast(device.arange(0, prims.shape_of(xyz)[1], 1), ms.int32)


def lengths_checker(xyz: Spec, lengths: Spec | None, device: Device) -> Function:
    """Returns ``(xyz, lengths) -> checked int32 lengths``."""
    guard = device.shape_guard(is_dynamic(xyz.shape[:1], lengths.shape if lengths else ()))

    def full(xyz: Tensor, lengths: None) -> Tensor:
        batch, count, _ = prims.shape_of(xyz)
        return ragged(xyz, prims.zeros((batch,), ms.int32) + prims.scalar(count, ms.int32))

    def ragged(xyz: Tensor, lengths: Tensor) -> Tensor:
        batch, count, _ = prims.shape_of(xyz)
        lengths = device.in_range(guard(lengths, prims.shape_of(lengths), (batch,)), count + 1)
        return device.stop_where(lengths, lengths < 1, count + 1)

    return full if lengths is None else ragged


def _usable(device: Device, xyz: Tensor, lengths: Tensor) -> Tensor:
    return prims.logical_and(_finite(xyz), point_numbers(device, xyz) < prims.expand(lengths, 1))


def farthest_point_sample(
    xyz: Spec, lengths: Spec | None, start: Any, npoint: int, device: Device
) -> Function:
    """Returns ``(xyz, lengths, start) -> idx``."""
    device.require_dtype("farthest_point_sample", "xyz", xyz)
    no_clouds = prims.constant_zeros((0, npoint), ms.int32)
    checked_lengths = lengths_checker(xyz, lengths, device)
    per_cloud = len(start.shape) if isinstance(start, Spec) else 0
    guard = device.shape_guard(bool(per_cloud) and is_dynamic(xyz.shape[:1], start.shape))
    zero, never, infinity = real_constants(xyz.dtype, 0, -1, math.inf)
    split, squared, _ = _metric(device, xyz)

    def step(fixed: Any, state: Any) -> Any:
        cloud, anchors, offsets = fixed
        nearest, latest = state
        anchor = prims.expand(prims.expand(device.take(anchors, offsets + latest, 0), 1), 1)
        nearest = prims.minimum(nearest, squared(cloud, split(anchor)))
        farthest = prims.reshape(prims.cast(_argmax(nearest)[0], ms.int64), prims.shape_of(latest))
        return (nearest, farthest), farthest

    def run(xyz: Tensor, lengths: Tensor | None, start: Tensor) -> Tensor:
        batch, count, dimensions = prims.shape_of(xyz)
        lengths = checked_lengths(xyz, lengths)
        start = guard(start, prims.shape_of(start), (batch,))
        latest = device.in_range(start, count) + prims.zeros((batch,), ms.int32)
        latest = prims.cast(device.stop_where(latest, lengths <= latest, count), ms.int64)
        usable = _usable(device, xyz, lengths)
        # A start that is not finite is infinitely far from every point.
        anchors = prims.reshape(_kept(device, xyz, usable, infinity), (-1, dimensions))
        offsets = device.arange(0, batch * count, count)
        # Point 0 is never below 0, so it is taken once distinct positions run out.
        unusable = device.select(point_numbers(device, xyz) < 1, zero, never)
        nearest = prims.expand(device.select(usable, infinity, unusable), 1)
        fixed = split(_kept(device, xyz, usable, zero)), anchors, offsets
        taken = device.repeat(step, npoint, fixed, (nearest, latest))
        taken = device.take(
            prims.concat((prims.expand(latest, 0), taken)), device.arange(0, npoint, 1), 0
        )
        return prims.transpose(prims.cast(taken, ms.int32), (1, 0))

    def run_unless_empty(xyz: Tensor, lengths: Tensor | None, start: Tensor) -> Tensor:
        if prims.shape_of(xyz)[0] == 0:
            return no_clouds()
        return run(xyz, lengths, start)

    from_tensor = run_unless_empty if is_dynamic(xyz.shape[:1]) else run
    first = None if isinstance(start, Spec) else Tensor(int(start), ms.int32)

    def from_constant(xyz: Tensor, lengths: Tensor | None) -> Tensor:
        return from_tensor(xyz, lengths, first)

    return from_tensor if first is None else from_constant


def _in_chunks(search: Function, xyz: Spec, queries: Spec, slots: int, device: Device) -> Function:
    """Runs ``search(cloud, queries) -> int32 (B, M, slots)`` over a few queries at a time."""
    whole, most = int(_metric(device, xyz, queries).whole), device.most_pairs
    is_static = not is_dynamic(xyz.shape, queries.shape)
    if is_static and math.prod(xyz.shape[: 2 + whole]) * queries.shape[1] <= most:
        return search

    def step(fixed: Any, numbers: Tensor) -> Any:
        cloud, queries, stride, last = fixed
        some = device.take(queries, prims.minimum(numbers, last), 1)
        return numbers + stride, search(cloud, some)

    def run(cloud: Any, queries: Tensor) -> Tensor:
        batch, count, _ = prims.shape_of(queries)
        width = count // (prims.size_of(cloud[0]) * count // most + 1) + 1
        chunks = (count + width - 1) // width
        fixed = (cloud, queries, prims.scalar(width, ms.int64), prims.scalar(count - 1, ms.int64))
        found = device.repeat(step, chunks, fixed, device.arange(0, width, 1))
        found = prims.reshape(prims.transpose(found, (1, 0, 2, 3)), (batch, chunks * width, slots))
        return device.take(found, device.arange(0, count, 1), 1)

    return run


def _unless_no_queries(
    search: Function, xyz: Spec, queries: Spec, device: Device, *results: tuple[Shape, Any]
) -> Function:
    """Many kernels refuse empty operands. Each result is a shape for each query, and a dtype."""
    (first_shape, first_dtype), (second_shape, second_dtype) = results

    def decide(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        given, wanted = prims.shape_of(queries), prims.shape_of(xyz)
        if given[0] * given[1] == 0 and given[0] == wanted[0]:
            first = prims.zeros(given[:2] + first_shape, first_dtype)
            return first, prims.zeros(given[:2] + second_shape, second_dtype)
        queries = device.require_shape(queries, (given[0], given[2]), (wanted[0], wanted[2]))
        return search(xyz, lengths, queries)

    return decide if is_dynamic(xyz.shape, queries.shape) else search


def knn_point(
    op: str, xyz: Spec, lengths: Spec | None, queries: Spec, k: int, device: Device
) -> Function:
    """Returns ``(xyz, lengths, queries) -> (squared distances, idx)``."""
    device.require_dtype(op, "xyz", xyz)
    dtype = sum_dtype(xyz.dtype)
    checked_lengths = lengths_checker(xyz, lengths, device)
    # Distances that overflow rank just below the largest number, which ArgMin passes over.
    largest = np.finfo(np.float64 if dtype == ms.float64 else np.float32).max
    largest = np.nextafter(largest, largest.dtype.type(0))
    zero, infinity, farthest = real_constants(dtype, 0, math.inf, float(largest))
    first, nothing = Tensor(0, ms.int32), Tensor(-1, ms.int32)
    (split, squared, _), smallest = _metric(device, xyz, queries), device.smallest(k, farthest)

    def search(cloud: Any, queries: Tensor) -> Tensor:
        distances, penalty = squared(cloud, split(prims.expand(queries, 2))), cloud[-1]
        # The compiler would drop a minimum against so large a constant.
        return smallest(prims.minimum(distances, penalty + farthest) + penalty)

    search_all = _in_chunks(search, xyz, queries, k, device)

    def run(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        batch, count, dimensions = prims.shape_of(xyz)
        usable = _usable(device, xyz, checked_lengths(xyz, lengths))
        asked = prims.expand(_finite(queries), 2)
        penalty = prims.expand(device.select(usable, zero, infinity), 1)
        cloud = split(_kept(device, xyz, usable, zero)) + (penalty,)
        idx = search_all(cloud, device.select(asked, queries, zero))
        found = prims.logical_and(idx > nothing, asked)
        idx = device.select(found, idx, first)
        numbers = device.row_numbers(prims.reshape(idx, (batch, -1)), batch, count)
        rows = device.take(prims.reshape(xyz, (-1, dimensions)), numbers, 0)
        nearest = prims.reshape(rows, prims.shape_of(idx) + (dimensions,))
        distances = squared(split(nearest), split(prims.expand(queries, 2)))
        return device.select(found, distances, infinity), idx

    return _unless_no_queries(run, xyz, queries, device, ((k,), dtype), ((k,), ms.int32))


def query_ball_point(
    xyz: Spec, lengths: Spec | None, queries: Spec, nsample: int, limit: Tensor, device: Device
) -> Function:
    """Returns ``(xyz, lengths, queries) -> (idx, count)``."""
    device.require_dtype("query_ball_point", "xyz", xyz)
    checked_lengths = lengths_checker(xyz, lengths, device)
    (nowhere,) = real_constants(xyz.dtype, math.inf)
    first, (split, squared, _) = Tensor([0], ms.int32), _metric(device, xyz, queries)

    def search(cloud: Any, queries: Tensor) -> Tensor:
        return device.first_hits(squared(cloud, split(prims.expand(queries, 2))) < limit, nsample)

    search_all = _in_chunks(search, xyz, queries, nsample, device)

    def run(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        usable = _usable(device, xyz, checked_lengths(xyz, lengths))
        idx = search_all(split(_kept(device, xyz, usable, nowhere)), queries)
        found = idx < prims.scalar(prims.shape_of(xyz)[1], ms.int32)
        filler = device.take(device.select(found, idx, first), first, 2)
        count = device.sum(prims.cast(found, ms.int32), 2)
        return device.select(found, idx, filler), prims.cast(count, ms.int32)

    results = ((nsample,), ms.int32), ((), ms.int32)
    return _unless_no_queries(run, xyz, queries, device, *results)
