"""The searches in MindSpore's primitives: brute force, in graph loops of bounded memory.

They avoid Sort, which rounds float64 to float32 on CPU, and TopK, which orders ties freely.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat.tracing import is_traced
from ...compat.vmap import unrolled
from ...spec import Function, Shape, Spec, Target, is_dynamic, sum_dtype
from .. import devices, prims

# The most point-query distances that exist at once, unless a single query needs more.
CHUNK_PAIRS = 2**22

# A distance adds its terms in order: one by one for this many dimensions, else by a running sum.
UNROLLED_DIMENSIONS = 128

_FIRST, _ONE = Tensor(0, ms.int64), Tensor(1, ms.int64)

_all = ops.ReduceAll()
_argmax = ops.ArgMaxWithValue(-1)
_argmin = unrolled(ops.ArgMinWithValue(-1))
_cumsum = ops.CumSum()
_is_finite = ops.IsFinite()
_pick = unrolled(ops.Gather(batch_dims=1))
_put_last = unrolled(ops.TensorScatterElements(2))
_put_rows = ops.TensorScatterUpdate()
_search_sorted = ops.SearchSorted(ms.int32)


def _put(rows: Tensor, number: Tensor, row: Tensor) -> Tensor:
    return _put_rows(rows, prims.reshape(number, (1, 1)), prims.expand(row, 0))


def _repeat(step: Function, rounds: Any, fixed: Any, state: Any, rows: Tensor) -> Tensor:
    """Fills each of ``rows`` from ``state, row = step(number, fixed, state)``, in a graph loop."""
    # vmap needs the loop's variables batched from the start, so the first round runs before it.
    state, row = step(_FIRST, fixed, state)
    rows, number = _put(rows, _FIRST, row), _ONE
    if is_traced():
        end = prims.scalar(rounds, ms.int64)
        while number < end:
            state, row = step(number, fixed, state)
            rows, number = _put(rows, number, row), number + _ONE
    else:
        # A comparison of tensors would wait for the device in each round.
        for _ in range(1, rounds):
            state, row = step(number, fixed, state)
            rows, number = _put(rows, number, row), number + _ONE
    return rows


def _finite(points: Tensor) -> Tensor:
    return _all(_is_finite(points), 2)


class _Metric(NamedTuple):
    split: Function  # points -> a tuple of parts
    squared: Function  # (parts, parts) -> the squared distances, by broadcasting
    whole: bool  # the one part has every dimension


def _metric(*clouds: Spec) -> _Metric:
    dimensions = max(cloud.shape[2] for cloud in clouds)

    def whole(points: Tensor) -> Any:
        return (points,)

    def by_running_sum(a: Any, b: Any) -> Tensor:
        gaps = a[0] - b[0]
        return prims.gather(
            _cumsum(gaps * gaps, 3), prims.scalar(prims.shape_of(gaps)[3] - 1, ms.int64), 3
        )

    def one_by_one(a: Any, b: Any) -> Tensor:
        gaps = a[0] - b[0]
        total = gaps * gaps
        for axis in range(1, dimensions):
            gaps = a[axis] - b[axis]
            total = total + gaps * gaps
        return total

    if 0 < dimensions <= UNROLLED_DIMENSIONS:
        return _Metric(ops.Unstack(-1, dimensions), one_by_one, False)
    return _Metric(whole, by_running_sum, True)


def _kept(xyz: Tensor, usable: Tensor, filler: Tensor) -> Tensor:
    """(B, 1, N, D), which broadcasts against (B, M, 1, D) queries."""
    return prims.expand(prims.select(prims.expand(usable, 2), xyz, filler), 1)


def lengths_checker(xyz: Spec, lengths: Spec | None) -> Function:
    """Returns ``(xyz, lengths) -> checked int32 lengths``."""
    dynamic = is_dynamic(xyz.shape[:1], lengths.shape if lengths else ())
    guard = prims.shape_guard(dynamic)

    def full(xyz: Tensor, lengths: None) -> Tensor:
        batch, count, _ = prims.shape_of(xyz)
        return ragged(xyz, prims.zeros((batch,), ms.int32) + prims.scalar(count, ms.int32))

    def ragged(xyz: Tensor, lengths: Tensor) -> Tensor:
        batch, count, _ = prims.shape_of(xyz)
        lengths = guard(lengths, prims.shape_of(lengths), (batch,))
        lengths = prims.in_range(lengths, count + 1)
        return prims.fail_where(lengths, lengths < 1, count + 1)

    return full if lengths is None else ragged


def _usable(xyz: Tensor, lengths: Tensor) -> Tensor:
    numbers = prims.cast(prims.arange(0, prims.shape_of(xyz)[1], 1), ms.int32)
    return prims.logical_and(_finite(xyz), numbers < prims.expand(lengths, 1))


def _constants(xyz: Spec, *values: float) -> list[Tensor]:
    real = np.float64 if xyz.dtype == ms.float64 else np.float32
    return [Tensor(np.array(value, real)) for value in values]


def farthest_point_sample(
    xyz: Spec, lengths: Spec | None, start: Any, npoint: int, target: Target
) -> Function:
    """Returns ``(xyz, lengths, start) -> idx``."""
    devices.require_served("farthest_point_sample", "xyz", xyz, target)
    no_clouds = prims.constant_zeros((0, npoint), ms.int32)
    checked_lengths = lengths_checker(xyz, lengths)
    per_cloud = len(start.shape) if isinstance(start, Spec) else 0
    guard = prims.shape_guard(bool(per_cloud) and is_dynamic(xyz.shape[:1], start.shape))
    zero, never, infinity = _constants(xyz, 0, -1, math.inf)
    filler, (split, squared, _) = Tensor(0, ms.int32), _metric(xyz)

    def step(number: Tensor, fixed: Any, state: Any) -> Any:
        cloud, anchors, offsets = fixed
        nearest, latest = state
        anchor = prims.gather(anchors, offsets + prims.cast(latest, ms.int64), 0)
        nearest = prims.minimum(
            nearest, squared(cloud, split(prims.expand(prims.expand(anchor, 1), 1)))
        )
        farthest, distance = _argmax(nearest)
        following = prims.select(distance > zero, prims.cast(farthest, ms.int32), filler)
        following = prims.reshape(following, prims.shape_of(latest))
        return (nearest, following), following

    def run(xyz: Tensor, lengths: Tensor | None, start: Tensor) -> Tensor:
        batch, count, _ = prims.shape_of(xyz)
        lengths = checked_lengths(xyz, lengths)
        start = guard(start, prims.shape_of(start), (batch,))
        latest = prims.in_range(start, count) + prims.zeros((batch,), ms.int32)
        latest = prims.fail_where(latest, latest >= lengths, count)
        usable = _usable(xyz, lengths)
        cloud = split(_kept(xyz, usable, zero))
        # A start that is not finite is infinitely far from every point.
        anchors = prims.select(prims.expand(usable, 2), xyz, infinity)
        anchors = prims.reshape(anchors, (-1, prims.shape_of(xyz)[2]))
        offsets = prims.arange(0, batch * count, count)
        nearest = prims.expand(prims.select(usable, infinity, never), 1)
        rows = prims.zeros((npoint, batch), ms.int32)
        taken = _repeat(step, npoint, (cloud, anchors, offsets), (nearest, latest), rows)
        taken = prims.concat((prims.expand(latest, 0), taken))
        return prims.transpose(prims.gather(taken, prims.arange(0, npoint, 1), 0), (1, 0))

    def run_unless_empty(xyz: Tensor, lengths: Tensor | None, start: Tensor) -> Tensor:
        if prims.shape_of(xyz)[0] == 0:
            return no_clouds()
        return run(xyz, lengths, start)

    from_tensor = run_unless_empty if is_dynamic(xyz.shape[:1]) else run
    first = None if isinstance(start, Spec) else Tensor(int(start), ms.int32)

    def from_constant(xyz: Tensor, lengths: Tensor | None) -> Tensor:
        return from_tensor(xyz, lengths, first)

    return from_tensor if first is None else from_constant


def _in_chunks(search: Function, xyz: Spec, queries: Spec, slots: int) -> Function:
    """Runs ``search(cloud, queries) -> int32 (B, M, slots)`` over a few queries at a time."""
    whole = int(_metric(xyz, queries).whole)
    if not is_dynamic(xyz.shape, queries.shape):
        pairs = math.prod(xyz.shape[: 2 + whole]) * queries.shape[1]
        if pairs <= CHUNK_PAIRS:
            return search

    def step(number: Tensor, fixed: Any, numbers: Tensor) -> Any:
        cloud, queries, stride, last = fixed
        some = prims.gather(queries, prims.minimum(numbers, last), 1)
        return numbers + stride, search(cloud, some)

    def run(cloud: Any, queries: Tensor) -> Tensor:
        batch, count, _ = prims.shape_of(queries)
        width = count // (prims.size_of(cloud[0]) * count // CHUNK_PAIRS + 1) + 1
        chunks = (count + width - 1) // width
        fixed = (cloud, queries, prims.scalar(width, ms.int64), prims.scalar(count - 1, ms.int64))
        rows = prims.zeros((chunks, batch, width, slots), ms.int32)
        found = _repeat(step, chunks, fixed, prims.arange(0, width, 1), rows)
        found = prims.reshape(prims.transpose(found, (1, 0, 2, 3)), (batch, chunks * width, slots))
        return prims.gather(found, prims.arange(0, count, 1), 1)

    return run


def _unless_no_queries(
    search: Function, xyz: Spec, queries: Spec, *results: tuple[Shape, Any]
) -> Function:
    """Many kernels refuse empty operands. Each result is a shape for each query, and a dtype."""
    (first_shape, first_dtype), (second_shape, second_dtype) = results

    def nothing(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        groups = prims.shape_of(queries)[:2]
        first = prims.zeros(groups + first_shape, first_dtype)
        return first, prims.zeros(groups + second_shape, second_dtype)

    def decide(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        batch, count, _ = prims.shape_of(queries)
        if batch * count == 0 and batch == prims.shape_of(xyz)[0]:
            return nothing(xyz, lengths, queries)
        given, wanted = prims.shape_of(queries), prims.shape_of(xyz)
        return search(
            xyz, lengths, prims.require_shape(queries, (given[0], given[2]), (wanted[0], wanted[2]))
        )

    return decide if is_dynamic(xyz.shape, queries.shape) else search


def knn_point(
    op: str, xyz: Spec, lengths: Spec | None, queries: Spec, k: int, target: Target
) -> Function:
    """Returns ``(xyz, lengths, queries) -> (squared distances, idx)``."""
    devices.require_served(op, "xyz", xyz, target)
    dtype = sum_dtype(xyz.dtype)
    checked_lengths = lengths_checker(xyz, lengths)
    # Distances that overflow rank just below the largest number, which ArgMin passes over.
    largest = np.finfo(np.float64 if dtype == ms.float64 else np.float32).max
    largest = np.nextafter(largest, largest.dtype.type(0))
    zero, infinity, farthest = _constants(xyz, 0, math.inf, float(largest))
    first, nothing = Tensor(0, ms.int32), Tensor(-1, ms.int32)

    on_cpu, (split, squared, _) = target.device == "CPU", _metric(xyz, queries)

    # Takes the minimum. A rank of inf means unusable or taken; -1 marks a spare slot.
    def step(number: Tensor, taken: Tensor, ranks: Tensor) -> Any:
        best, rank = _argmin(ranks)
        row = prims.select(rank < infinity, prims.cast(best, ms.int32), nothing)
        # For a row of inf, the GPU's ArgMin gives -1.
        place = best if on_cpu else prims.maximum(best, prims.scalar(0, best.dtype))
        return _put_last(ranks, prims.expand(place, 2), taken), row

    def search(cloud: Any, queries: Tensor) -> Tensor:
        batch, count, _ = prims.shape_of(queries)
        # The compiler would drop a minimum against so large a constant.
        ranks = (
            prims.minimum(squared(cloud, split(prims.expand(queries, 2))), cloud[-1] + farthest)
            + cloud[-1]
        )
        taken = prims.zeros((batch, count, 1), dtype) + infinity
        found = _repeat(step, k, taken, ranks, prims.zeros((k, batch, count), ms.int32))
        return prims.transpose(found, (1, 2, 0))

    search_all = _in_chunks(search, xyz, queries, k)

    def run(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        usable, asked = (
            _usable(xyz, checked_lengths(xyz, lengths)),
            prims.expand(_finite(queries), 2),
        )
        penalty = prims.expand(prims.select(usable, zero, infinity), 1)
        idx = search_all(
            split(_kept(xyz, usable, zero)) + (penalty,), prims.select(asked, queries, zero)
        )
        found = prims.logical_and(idx > nothing, asked)
        idx = prims.select(found, idx, first)
        distances = squared(split(_pick(xyz, idx, 1)), split(prims.expand(queries, 2)))
        return prims.select(found, distances, infinity), idx

    return _unless_no_queries(run, xyz, queries, ((k,), dtype), ((k,), ms.int32))


def query_ball_point(
    xyz: Spec, lengths: Spec | None, queries: Spec, nsample: int, limit: Tensor, target: Target
) -> Function:
    """Returns ``(xyz, lengths, queries) -> (idx, count)``."""
    devices.require_served("query_ball_point", "xyz", xyz, target)
    checked_lengths = lengths_checker(xyz, lengths)
    (nowhere,) = _constants(xyz, math.inf)
    first, (split, squared, _) = Tensor([0], ms.int32), _metric(xyz, queries)

    def within(cloud: Any, queries: Tensor) -> Tensor:
        return squared(cloud, split(prims.expand(queries, 2))) < limit

    # Hit number j is where the running count of hits first reaches j, and N if it never does.
    def search(cloud: Any, queries: Tensor) -> Tensor:
        hits = _cumsum(prims.cast(within(cloud, queries), ms.int32), 2)
        wanted = prims.cast(prims.arange(1, nsample + 1, 1), ms.int32)
        wanted = wanted + prims.zeros(prims.shape_of(queries)[:2] + (1,), ms.int32)
        return _search_sorted(hits, wanted)

    # Ascend runs SearchSorted on its AI CPU. Here each hit is written to the slot of its number,
    # and every other point to a spare slot at the end.
    def search_by_scatter(cloud: Any, queries: Tensor) -> Tensor:
        inside = within(cloud, queries)
        batch, count, points = prims.shape_of(inside)
        spare = prims.scalar(nsample, ms.int32)
        slots = prims.minimum(_cumsum(prims.cast(inside, ms.int32), 2) - 1, spare)
        numbers = prims.cast(prims.arange(0, points, 1), ms.int32) + prims.zeros_like(slots)
        none = prims.zeros((batch, count, nsample + 1), ms.int32) + prims.scalar(points, ms.int32)
        found = _put_last(none, prims.select(inside, slots, spare), numbers)
        return prims.gather(found, prims.arange(0, nsample, 1), 2)

    on_ascend = target.device == "Ascend"
    search_all = _in_chunks(search_by_scatter if on_ascend else search, xyz, queries, nsample)

    def run(xyz: Tensor, lengths: Tensor | None, queries: Tensor) -> tuple[Tensor, Tensor]:
        usable = _usable(xyz, checked_lengths(xyz, lengths))
        idx = search_all(split(_kept(xyz, usable, nowhere)), queries)
        found = idx < prims.scalar(prims.shape_of(xyz)[1], ms.int32)
        filler = prims.gather(prims.select(found, idx, first), first, 2)
        count = prims.reduce_sum(prims.cast(found, ms.int32), 2)
        return prims.select(found, idx, filler), prims.cast(count, ms.int32)

    return _unless_no_queries(run, xyz, queries, ((nsample,), ms.int32), ((), ms.int32))
