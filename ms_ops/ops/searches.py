"""Exact searches in point clouds. Ties go to the lowest index, and the gradient is zero."""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..backends import choice, native
from ..backends.planning import UNKNOWN, Function, Planner, Shape, Spec
from . import prims, searches_primitives
from .checks import FLOATS, INDICES, Checks, Operator, RangeError, agree, is_integer, sum_dtype

_MAX_POINTS = 2**31 - 2
_stop_gradient = ops.StopGradient()

# Called in place of each eager search, as ``interceptor(search, *operands)``. The checker holds
# the results still with it, as their zero gradient would otherwise look wrong.
interceptor: ContextVar[Function | None] = ContextVar("interceptor", default=None)


def _checked_coordinates(check: Checks, name: str, value: Spec) -> None:
    shape = check.tensor(name, value, FLOATS).shape
    got = str(shape)
    if len(shape) == 3 and shape[1] == 3:
        got += ", which looks channels-first: transpose it with (0, 2, 1)"
    fits = agree(shape, (UNKNOWN, UNKNOWN, 3))
    check.require(fits, name, "have the shape (batch, points, 3)", got)


def _checked_cloud(check: Checks, name: str, xyz: Spec, lengths: Spec | None) -> None:
    _checked_coordinates(check, name, xyz)
    fits = xyz.shape[1] != 0 and xyz.shape[1] <= _MAX_POINTS
    check.require(fits, name, "hold from 1 to 2**31 - 2 points", xyz.shape)
    if lengths is not None:
        check.tensor("lengths", lengths, INDICES)
        check.shape("lengths", lengths, xyz.shape[:1], "of the batch")


def _checked_queries(check: Checks, name: str, xyz: Spec, queries: Spec, slots: int) -> Shape:
    _checked_coordinates(check, "queries", queries)
    if sum_dtype(queries.dtype) != sum_dtype(xyz.dtype):
        rule = f"have the precision of '{name}', {str(xyz.dtype).lower()}"
        raise TypeError(check.message("queries", rule, queries))
    batch = f"have the batch size {xyz.shape[0]} of '{name}'"
    check.require(agree(queries.shape[:1], xyz.shape[:1]), "queries", batch, queries.shape)
    return check.result((*queries.shape[:2], slots))


def _checked_radius(check: Checks, radius: Any) -> float:
    if not (is_integer(radius) or isinstance(radius, (float, np.floating))):
        raise TypeError(check.message("radius", "be a constant number", repr(radius)))
    check.require(radius > 0, "radius", "be positive", radius)
    return float(radius)


def _squared_limit(radius: float, dtype: Any) -> Tensor:
    """The number below which ``d2`` lies exactly when ``sqrt(d2) < radius`` in that precision."""
    real = np.float64 if dtype == ms.float64 else np.float32
    with np.errstate(over="ignore", under="ignore"):
        bound = real(radius)
        limit = bound * bound
        while limit > 0 and np.sqrt(np.nextafter(limit, real(0))) >= bound:
            limit = np.nextafter(limit, real(0))
        while np.sqrt(limit) < bound:
            limit = np.nextafter(limit, real(math.inf))
    return Tensor(np.array([limit]))


def _coordinates(spec: Spec) -> Function:
    """Cuts coordinates off from the gradient, in the precision that they are searched in."""
    widen = prims.converter(spec.dtype, sum_dtype(spec.dtype))

    def prepare(coordinates: Tensor) -> Tensor:
        return widen(_stop_gradient(coordinates))

    return prepare


def _flat_bprop(
    xyz: Tensor, lengths: Tensor, slots: Tensor, other: Tensor, out: Any, dout: Any
) -> Any:
    return prims.zeros_like(xyz), prims.zeros_like(lengths), slots, prims.zeros_like(other)


def _flat_ball_bprop(
    xyz: Tensor, lengths: Tensor, slots: Tensor, queries: Tensor, limit: Tensor, out: Any, dout: Any
) -> Any:
    return _flat_bprop(xyz, lengths, slots, queries, out, dout) + (prims.zeros_like(limit),)


def _native_search(
    symbol: str,
    results: list[Spec],
    lengths: Spec | None,
    traced: bool,
    slots: int,
    *extras: Tensor,
) -> Function:
    """Returns ``(xyz, lengths, start or queries) -> results``."""
    bprop = _flat_ball_bprop if extras else _flat_bprop
    kernel = native.kernel(symbol, results, bprop, traced=traced)
    packed, absent = native.pack(slots), native.empty((0,))

    def ragged(xyz: Tensor, lengths: Tensor, other: Tensor) -> Any:
        return kernel(xyz, lengths, packed, other, *extras)

    def full(xyz: Tensor, lengths: None, other: Tensor) -> Any:
        return kernel(xyz, absent, packed, other, *extras)

    return full if lengths is None else ragged


def _watching(check: Checks, search: Function, xyz: Spec, traced: bool) -> Function:
    """Words the errors of an eager search on primitives, whose third operand may be the start."""
    watch_lengths = check.range_watcher("lengths", 1, xyz.shape[1] + 1, traced)

    def run(xyz: Tensor, lengths: Tensor | None, other: Tensor) -> Any:
        if lengths is not None:
            watch_lengths(lengths)
        if other.dtype in INDICES:
            ends = np.full(xyz.shape[0], xyz.shape[1]) if lengths is None else lengths.asnumpy()
            for start, end in np.broadcast(other.asnumpy(), ends):
                if not 0 <= start < end:
                    raise RangeError(check.message("start", f"be in [0, {end})", start))
        return search(xyz, lengths, other)

    return search if traced else run


@Planner
def _plan_sample(
    npoint: Any, xyz: Spec, start: Any, lengths: Spec | None, wish: choice.Request
) -> Function:
    check = Checks("farthest_point_sample")
    npoint = check.integer("npoint", npoint, 1)
    _checked_cloud(check, "xyz", xyz, lengths)
    if isinstance(start, Spec):
        check.tensor("start", start, INDICES)
        check.shape("start", start, xyz.shape[:1] if start.shape else (), "of the batch")
    else:
        points = _MAX_POINTS if xyz.shape[1] == UNKNOWN else xyz.shape[1]
        check.require(
            0 <= check.integer("start", start) < points, "start", f"be in [0, {points})", start
        )
    result = Spec(check.result((xyz.shape[0], npoint)), ms.int32)
    check.not_for_onnx(wish, "loop or ordered search")
    if choice.resolve(check.op, wish) == "native":
        sample = _native_search("FarthestPointSample", [result], lengths, wish.traced, npoint)
    else:
        sample = searches_primitives.sample(xyz, lengths, start, npoint)
        sample = _watching(check, sample, xyz, wish.traced)
    prepare = _coordinates(xyz)
    first = None if isinstance(start, Spec) else Tensor(int(start), ms.int32)

    def from_tensor(xyz: Tensor, start: Tensor, lengths: Tensor | None) -> Tensor:
        return _stop_gradient(sample(prepare(xyz), lengths, start))

    def from_constant(xyz: Tensor, start: int, lengths: Tensor | None) -> Tensor:
        return from_tensor(xyz, first, lengths)

    return _interceptable(from_tensor if first is None else from_constant, wish.traced)


def _interceptable(search: Function, traced: bool) -> Function:
    def run(*operands: Any) -> Any:
        intercept = interceptor.get()
        return intercept(search, *operands) if intercept else search(*operands)

    return search if traced else run


def _without_gradient(search: Function, xyz: Spec, queries: Spec) -> Function:
    prepare_cloud, prepare_queries = _coordinates(xyz), _coordinates(queries)

    def run(xyz: Tensor, queries: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        first, second = search(prepare_cloud(xyz), lengths, prepare_queries(queries))
        return _stop_gradient(first), _stop_gradient(second)

    return run


@Planner
def _plan_nearest(
    op: str, k: Any, xyz: Spec, queries: Spec, lengths: Spec | None, wish: choice.Request
) -> Function:
    check = Checks(op)
    name, symbol = ("known", "ThreeNN") if op == "three_nn" else ("xyz", "KnnPoint")
    k = check.integer("k", k, 1)
    _checked_cloud(check, name, xyz, lengths)
    shape = _checked_queries(check, name, xyz, queries, k)
    check.not_for_onnx(wish, "loop or ordered search")
    if choice.resolve(op, wish) == "native":
        results = [Spec(shape, sum_dtype(xyz.dtype)), Spec(shape, ms.int32)]
        search = _native_search(symbol, results, lengths, wish.traced, k)
    else:
        search = searches_primitives.nearest(xyz, lengths, queries, k)
        search = _watching(check, search, xyz, wish.traced)
    return _interceptable(_without_gradient(search, xyz, queries), wish.traced)


@Planner
def _plan_ball(
    radius: Any, nsample: Any, xyz: Spec, queries: Spec, lengths: Spec | None, wish: choice.Request
) -> Function:
    check = Checks("query_ball_point")
    radius, nsample = _checked_radius(check, radius), check.integer("nsample", nsample, 1)
    _checked_cloud(check, "xyz", xyz, lengths)
    shape = _checked_queries(check, "xyz", xyz, queries, nsample)
    limit = _squared_limit(radius, xyz.dtype)
    check.not_for_onnx(wish, "loop or ordered search")
    if choice.resolve(check.op, wish) == "native":
        results = [Spec(shape, ms.int32), Spec(shape[:2], ms.int32)]
        search = _native_search("QueryBallPoint", results, lengths, wish.traced, nsample, limit)
    else:
        search = searches_primitives.ball(xyz, lengths, queries, nsample, limit)
        search = _watching(check, search, xyz, wish.traced)
    return _interceptable(_without_gradient(search, xyz, queries), wish.traced)


def farthest_point_sample(
    npoint: int,
    xyz: Tensor,
    *,
    start: int | Tensor = 0,
    lengths: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """Samples each cloud by taking, again and again, the point farthest from all samples so far.

    Args:
        npoint: The number of samples. Once distinct positions run out, index 0 repeats.
        xyz: Float coordinates, (B, N, 3). A point that is not finite is passed over.
        start: The first sample: an int, or a (B,) tensor that is read at run time.
        lengths: How many points of each cloud are real, (B,), each in [1, N].
        backend: The back end, or None for the default.

    Returns:
        int32 indices, (B, npoint).

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: A shape does not fit, or a number is out of range.
        RuntimeError: A value in the tensor ``start`` or ``lengths`` is out of range.

    Examples:
        >>> line = ms.Tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0], [7, 0, 0]]])
        >>> ms_ops.farthest_point_sample(3, line).asnumpy().tolist()
        [[0, 3, 2]]
    """
    return _plan_sample(npoint, xyz, start, lengths, backend)(xyz, start, lengths)


def query_ball_point(
    radius: float,
    nsample: int,
    xyz: Tensor,
    queries: Tensor,
    *,
    lengths: Tensor | None = None,
    backend: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the first ``nsample`` points, in index order, strictly within ``radius`` of each query.

    Args:
        radius: A positive distance, compared in the precision of the coordinates.
        nsample: The number of slots for each query.
        xyz: The clouds to search, (B, N, 3).
        queries: The centres, (B, M, 3).
        lengths: How many points of each cloud are real, (B,), each in [1, N].
        backend: The back end, or None for the default.

    Returns:
        int32 indices (B, M, nsample) and counts (B, M). Spare slots repeat the first hit; an
        empty ball has count 0 and indices 0. Errors are those of :func:`farthest_point_sample`.

    Examples:
        >>> line = ms.Tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0], [7, 0, 0]]])
        >>> idx, count = ms_ops.query_ball_point(2.5, 3, line, line[:, 2:3])
        >>> idx.asnumpy().tolist(), count.asnumpy().tolist()
        ([[[1, 2, 1]]], [[2]])
    """
    return _plan_ball(radius, nsample, xyz, queries, lengths, backend)(xyz, queries, lengths)


def knn_point(
    k: int,
    xyz: Tensor,
    queries: Tensor,
    *,
    lengths: Tensor | None = None,
    backend: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the ``k`` points nearest to each query, nearest first.

    Args:
        k: The number of slots for each query.
        xyz: The clouds to search, (B, N, 3).
        queries: (B, M, 3).
        lengths: How many points of each cloud are real, (B,), each in [1, N].
        backend: The back end, or None for the default.

    Returns:
        Squared distances (float64 for float64 coordinates, else float32) and int32 indices,
        both (B, M, k). Spare slots have distance inf and index 0. Errors are those of
        :func:`farthest_point_sample`.

    Examples:
        >>> line = ms.Tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0], [7, 0, 0]]])
        >>> squared, idx = ms_ops.knn_point(2, line, line[:, 2:3])
        >>> squared.asnumpy().tolist(), idx.asnumpy().tolist()
        ([[[0.0, 4.0]]], [[[2, 1]]])
    """
    return _plan_nearest("knn_point", k, xyz, queries, lengths, backend)(xyz, queries, lengths)


def three_nn(
    queries: Tensor, known: Tensor, *, lengths: Tensor | None = None, backend: str | None = None
) -> tuple[Tensor, Tensor]:
    """``knn_point(3, known, queries)``. The queries come first, and ``lengths`` is of ``known``."""
    return _plan_nearest("three_nn", 3, known, queries, lengths, backend)(known, queries, lengths)


class FarthestPointSample(Operator):
    """:func:`farthest_point_sample` as a Cell: ``FarthestPointSample(npoint)(xyz)``."""

    def __init__(self, npoint: int, *, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        self.npoint = Checks("FarthestPointSample").integer("npoint", npoint, 1)

    def construct(
        self, xyz: Tensor, start: int | Tensor = 0, lengths: Tensor | None = None
    ) -> Tensor:
        return farthest_point_sample(
            self.npoint, xyz, start=start, lengths=lengths, backend=self.backend
        )


class QueryBallPoint(Operator):
    """:func:`query_ball_point` as a Cell: ``QueryBallPoint(radius, nsample)(xyz, queries)``."""

    def __init__(self, radius: float, nsample: int, *, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        check = Checks("QueryBallPoint")
        self.radius = _checked_radius(check, radius)
        self.nsample = check.integer("nsample", nsample, 1)

    def construct(
        self, xyz: Tensor, queries: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return query_ball_point(
            self.radius, self.nsample, xyz, queries, lengths=lengths, backend=self.backend
        )


class KnnPoint(Operator):
    """:func:`knn_point` as a Cell: ``KnnPoint(k)(xyz, queries)``."""

    def __init__(self, k: int, *, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        self.k = Checks("KnnPoint").integer("k", k, 1)

    def construct(
        self, xyz: Tensor, queries: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return knn_point(self.k, xyz, queries, lengths=lengths, backend=self.backend)


class ThreeNN(Operator):
    """:func:`three_nn` as a Cell: ``ThreeNN()(queries, known)``."""

    def construct(
        self, queries: Tensor, known: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return three_nn(queries, known, lengths=lengths, backend=self.backend)
