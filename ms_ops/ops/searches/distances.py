"""The gradient of neighbours' squared distances, closed under differentiation.

The neighbours count as fixed. A slot whose distance is infinite is spare, and carries nothing.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ...dispatch import AS_PRIMITIVES, NativeKernel, Op, PerTarget, operator
from ...spec import Function, Spec, Target, is_dynamic, is_empty, sum_dtype
from .. import prims
from ..gathers import primitives as gathers

_is_finite = ops.IsFinite()


def _offsets(xyz: Spec, idx: Spec, target: Target) -> Function:
    """Returns ``(xyz, queries, idx, squared) -> (B, M, K, D)`` from each point to its query."""
    pick, zero = gathers.gather("knn_point", xyz, idx, target).forward, Tensor(0, xyz.dtype)

    def offsets(xyz: Tensor, queries: Tensor, idx: Tensor, squared: Tensor) -> Tensor:
        return prims.select(
            prims.expand(_is_finite(squared), 3), prims.expand(queries, 2) - pick(xyz, idx), zero
        )

    return offsets


def _gradient_form(xyz: Spec, idx: Spec, target: Target) -> Function:
    rows, zero = Spec(idx.shape + xyz.shape[2:], xyz.dtype), Tensor(0, xyz.dtype)
    offsets, scatter = _offsets(xyz, idx, target), gathers.scatter(xyz, idx, rows, target)
    guard = prims.sum_guard(is_dynamic(rows.shape))

    def forward(xyz: Tensor, queries: Tensor, idx: Tensor, squared: Tensor, weight: Tensor) -> Any:
        doubled = prims.expand(prims.select(_is_finite(squared), weight + weight, zero), 3)
        pulls = offsets(xyz, queries, idx, squared) * doubled
        return scatter(xyz, idx, -pulls), guard(prims.reduce_sum(pulls, 2), pulls)

    def without_queries(xyz: Tensor, queries: Tensor) -> Any:
        return prims.zeros_like(xyz), prims.zeros_like(queries)

    return without_queries if is_empty(idx.shape) else forward


def _slope_form(xyz: Spec, idx: Spec, target: Target) -> Function:
    offsets = _offsets(xyz, idx, target)

    def forward(
        xyz: Tensor,
        queries: Tensor,
        idx: Tensor,
        squared: Tensor,
        of_xyz: Tensor,
        of_queries: Tensor,
    ) -> Tensor:
        products = offsets(xyz, queries, idx, squared) * offsets(of_xyz, of_queries, idx, squared)
        return prims.reduce_sum(products + products, 3)

    return forward


@operator
def _distance_grad(
    xyz: Spec, queries: Spec, idx: Spec, squared: Spec, weight: Spec, *, backend: str
) -> Op:
    """The gradients of the distances' weighted sum: a symmetric linear map of the clouds."""

    def backward(
        xyz: Tensor,
        queries: Tensor,
        idx: Tensor,
        squared: Tensor,
        weight: Tensor,
        out: Any,
        dout: Any,
    ) -> Any:
        for_clouds = _distance_grad(dout[0], dout[1], idx, squared, weight, backend=backend)
        for_weight = _distance_slope(xyz, queries, idx, squared, dout[0], dout[1], backend=backend)
        return for_clouds[0], for_clouds[1], None, None, for_weight

    return Op(
        (xyz, queries), PerTarget(_gradient_form, xyz, idx), backward, NativeKernel("DistanceGrad")
    )


@operator
def _distance_slope(
    xyz: Spec,
    queries: Spec,
    idx: Spec,
    squared: Spec,
    of_xyz: Spec,
    of_queries: Spec,
    *,
    backend: str,
) -> Op:
    """Each distance's derivative along a direction for both clouds."""

    def backward(
        xyz: Tensor,
        queries: Tensor,
        idx: Tensor,
        squared: Tensor,
        of_xyz: Tensor,
        of_queries: Tensor,
        out: Tensor,
        dout: Tensor,
    ) -> Any:
        for_clouds = _distance_grad(of_xyz, of_queries, idx, squared, dout, backend=backend)
        for_directions = _distance_grad(xyz, queries, idx, squared, dout, backend=backend)
        return for_clouds[0], for_clouds[1], None, None, for_directions[0], for_directions[1]

    return Op(squared, PerTarget(_slope_form, xyz, idx), backward, NativeKernel("DistanceSlope"))


@operator
def with_gradient(xyz: Spec, queries: Spec, idx: Spec, squared: Spec, *, backend: str) -> Op:
    """Returns the distances that a search gave, as a function of both clouds."""

    def forward(squared: Tensor) -> Tensor:
        return squared

    def backward(
        xyz: Tensor, queries: Tensor, idx: Tensor, squared: Tensor, out: Tensor, dout: Tensor
    ) -> Any:
        for_clouds = _distance_grad(xyz, queries, idx, squared, dout, backend=backend)
        return for_clouds[0], for_clouds[1], None, None

    casts = dict.fromkeys(("xyz", "queries"), sum_dtype(xyz.dtype))
    return Op(squared, forward, backward, AS_PRIMITIVES, casts=casts)
