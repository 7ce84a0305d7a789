"""Exact searches in point clouds. Ties go to the lowest index."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from ...dispatch import (
    CheckerHints,
    Checks,
    Integers,
    NativeKernel,
    Op,
    kept_wide,
    operator,
)
from ...lowering import Looping
from ...spec import Function, Spec, sum_dtype
from . import primitives
from .checks import check_cloud, check_on_host, check_start, checked_queries, checked_radius
from .distances import with_gradient

_ONNX_LACKS = "loop or ordered search"
_ROUNDED_RADIUS = (
    "MindSpore's graph compiler computes and compares Python floats in float32, so for float64 "
    "coordinates the 'radius' may be rounded. A QueryBallPoint Cell keeps its radius exactly."
)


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


def _lengths_check(check: Checks, points: int) -> Function:
    def check_values(lengths: Tensor | None) -> None:
        check_on_host(check, points, lengths)

    return check_values


@operator
def _farthest_point_sample(npoint: Any, xyz: Spec, start: Any, lengths: Spec | None) -> Op:
    check = Checks("farthest_point_sample")
    npoint = check.integer("npoint", npoint, 1)
    check_cloud(check, "xyz", xyz, lengths)
    check_start(check, xyz, start)
    first = "start" if isinstance(start, Spec) else Tensor(int(start), ms.int32)

    def check_values(start: Tensor | int, lengths: Tensor | None) -> None:
        check_on_host(check, xyz.shape[1], lengths, start)

    return Op(
        result=Spec((xyz.shape[0], npoint), ms.int32),
        primitives=Looping(npoint, primitives.farthest_point_sample, xyz, lengths, start, npoint),
        backward=None,
        native=NativeKernel(
            "FarthestPointSample", ("xyz", "lengths", Integers([npoint]), first), is_search=True
        ),
        casts={"xyz": sum_dtype(xyz.dtype)},
        check_values=check_values,
        onnx_lacks=_ONNX_LACKS,
    )


def declare_nearest(
    check: Checks,
    symbol: str,
    name: str,
    k: int,
    xyz: Spec,
    queries: Spec,
    lengths: Spec | None,
    differentiable: Any,
) -> Op:
    """``name`` is what the operator's errors call ``xyz``."""
    advice = f"Pass differentiable=True to {check.op}, or use ms_ops.chamfer_distance."
    hints = CheckerHints(check.flag("differentiable", differentiable), advice)
    check_cloud(check, name, xyz, lengths)
    shape, dtype = checked_queries(check, name, xyz, queries, k), sum_dtype(xyz.dtype)
    return Op(
        result=(Spec(shape, dtype), Spec(shape, ms.int32)),
        primitives=Looping(k, primitives.knn_point, check.op, xyz, lengths, queries, k),
        backward=None,
        native=NativeKernel(symbol, ("xyz", "lengths", Integers([k]), "queries"), is_search=True),
        casts={"xyz": dtype, "queries": dtype},
        check_values=_lengths_check(check, xyz.shape[1]),
        onnx_lacks=_ONNX_LACKS,
        hints=hints,
    )


@operator
def _knn_point(k: Any, xyz: Spec, queries: Spec, lengths: Spec | None, differentiable: Any) -> Op:
    check = Checks("knn_point")
    k = check.integer("k", k, 1)
    return declare_nearest(check, "KnnPoint", "xyz", k, xyz, queries, lengths, differentiable)


@operator
def _three_nn(xyz: Spec, queries: Spec, lengths: Spec | None, differentiable: Any) -> Op:
    check = Checks("three_nn")
    return declare_nearest(check, "ThreeNN", "known", 3, xyz, queries, lengths, differentiable)


@operator
def _query_ball_point(
    radius: Any, nsample: Any, xyz: Spec, queries: Spec, lengths: Spec | None, in_bits: bool
) -> Op:
    """With ``in_bits``, the radius is the bits of a float64, as an int that no graph rounds."""
    check = Checks("query_ball_point")
    is_exact = not isinstance(radius, float)
    radius = float(np.int64(radius).view(np.float64)) if in_bits else radius
    radius, nsample = checked_radius(check, radius), check.integer("nsample", nsample, 1)
    check_cloud(check, "xyz", xyz, lengths)
    shape, dtype = checked_queries(check, "xyz", xyz, queries, nsample), sum_dtype(xyz.dtype)
    limit = _squared_limit(radius, dtype)
    return Op(
        result=(Spec(shape, ms.int32), Spec(shape[:2], ms.int32)),
        primitives=Looping(1, primitives.query_ball_point, xyz, lengths, queries, nsample, limit),
        backward=None,
        native=NativeKernel(
            "QueryBallPoint",
            ("xyz", "lengths", Integers([nsample]), "queries", limit),
            is_search=True,
        ),
        casts={"xyz": dtype, "queries": dtype},
        check_values=_lengths_check(check, xyz.shape[1]),
        onnx_lacks=_ONNX_LACKS,
        graph_warning=None if is_exact or dtype != ms.float64 else _ROUNDED_RADIUS,
    )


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
        xyz: Float coordinates, (B, N, D). A point that is not finite is passed over.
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
    return _farthest_point_sample(npoint, xyz, start, lengths, backend=backend)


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
        xyz: The clouds to search, (B, N, D).
        queries: The centres, (B, M, D).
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
    return _query_ball_point(radius, nsample, xyz, queries, lengths, False, backend=backend)


def knn_point(
    k: int,
    xyz: Tensor,
    queries: Tensor,
    *,
    lengths: Tensor | None = None,
    differentiable: bool = False,
    backend: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the ``k`` points nearest to each query, nearest first.

    Args:
        k: The number of slots for each query.
        xyz: The clouds to search, (B, N, D).
        queries: (B, M, D).
        lengths: How many points of each cloud are real, (B,), each in [1, N].
        differentiable: Whether the distances carry their gradient to both clouds. Spare slots
            carry none.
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
    squared, idx = _knn_point(k, xyz, queries, lengths, differentiable, backend=backend)
    if differentiable:
        squared = with_gradient(xyz, queries, idx, squared, backend=backend)
    return kept_wide(squared), idx


def three_nn(
    queries: Tensor,
    known: Tensor,
    *,
    lengths: Tensor | None = None,
    differentiable: bool = False,
    backend: str | None = None,
) -> tuple[Tensor, Tensor]:
    """``knn_point(3, known, queries)``, with the queries first.

    Args:
        queries: (B, N, D).
        known: The clouds to search, (B, M, D).
        lengths: How many points of each cloud of ``known`` are real, (B,), each in [1, M].
        differentiable: Whether the distances carry their gradient to both clouds.
        backend: The back end, or None for the default.

    Returns:
        Squared distances and int32 indices, both (B, N, 3), as from :func:`knn_point`.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: The shapes do not fit.
        RuntimeError: A length is out of range.
    """
    squared, idx = _three_nn(known, queries, lengths, differentiable, backend=backend)
    if differentiable:
        squared = with_gradient(known, queries, idx, squared, backend=backend)
    return kept_wide(squared), idx
