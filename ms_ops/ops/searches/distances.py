"""The gradient of neighbours' squared distances, closed under differentiation.

The neighbours count as fixed. A slot whose distance is infinite is spare, and carries nothing.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...dispatch import (
    AS_PRIMITIVES,
    NativeKernel,
    Op,
    operator,
)
from ...lowering import Device, Lowered, prims
from ...spec import Function, Spec, is_dynamic, is_empty, sum_dtype
from ..gathers import primitives as gathers


def _offsets(xyz: Spec, idx: Spec, device: Device) -> Function:
    """Returns ``(xyz, queries, idx, squared) -> (B, M, K, D)`` from each point to its query."""
    pick, zero = gathers.gather("knn_point", xyz, idx, device).forward, Tensor(0, xyz.dtype)

    def offsets(xyz: Tensor, queries: Tensor, idx: Tensor, squared: Tensor) -> Tensor:
        return device.select(
            prims.expand(prims.is_finite(squared), 3),
            prims.expand(queries, 2) - pick(xyz, idx),
            zero,
        )

    return offsets


def _gradient_form(xyz: Spec, idx: Spec, device: Device) -> Function:
    rows, zero = Spec(idx.shape + xyz.shape[2:], xyz.dtype), Tensor(0, xyz.dtype)
    offsets, scatter = _offsets(xyz, idx, device), gathers.scatter(xyz, idx, rows, device)
    guard = device.sum_guard(is_dynamic(rows.shape))

    def forward(xyz: Tensor, queries: Tensor, idx: Tensor, squared: Tensor, weight: Tensor) -> Any:
        doubled = prims.expand(device.select(prims.is_finite(squared), weight + weight, zero), 3)
        pulls = offsets(xyz, queries, idx, squared) * doubled
        return scatter(xyz, idx, -pulls), guard(device.sum(pulls, 2), pulls)

    def without_queries(xyz: Tensor, queries: Tensor) -> Any:
        return prims.zeros_like(xyz), prims.zeros_like(queries)

    return without_queries if is_empty(idx.shape) else forward


def _slope_form(xyz: Spec, idx: Spec, device: Device) -> Function:
    offsets = _offsets(xyz, idx, device)

    def forward(
        xyz: Tensor,
        queries: Tensor,
        idx: Tensor,
        squared: Tensor,
        of_xyz: Tensor,
        of_queries: Tensor,
    ) -> Tensor:
        products = offsets(xyz, queries, idx, squared) * offsets(of_xyz, of_queries, idx, squared)
        return device.sum(products + products, 3)

    return forward


@operator
def _distance_grad(xyz: Spec, queries: Spec, idx: Spec, squared: Spec, weight: Spec) -> Op:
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
        for_clouds = _distance_grad(dout[0], dout[1], idx, squared, weight)
        for_weight = _distance_slope(xyz, queries, idx, squared, dout[0], dout[1])
        return for_clouds[0], for_clouds[1], None, None, for_weight

    return Op(
        (xyz, queries), Lowered(_gradient_form, xyz, idx), backward, NativeKernel("DistanceGrad")
    )


@operator
def _distance_slope(
    xyz: Spec, queries: Spec, idx: Spec, squared: Spec, of_xyz: Spec, of_queries: Spec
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
        for_clouds = _distance_grad(of_xyz, of_queries, idx, squared, dout)
        for_directions = _distance_grad(xyz, queries, idx, squared, dout)
        return for_clouds[0], for_clouds[1], None, None, for_directions[0], for_directions[1]

    return Op(squared, Lowered(_slope_form, xyz, idx), backward, NativeKernel("DistanceSlope"))


@operator
def with_gradient(xyz: Spec, queries: Spec, idx: Spec, squared: Spec) -> Op:
    """Returns the distances that a search gave, as a function of both clouds."""

    def forward(squared: Tensor) -> Tensor:
        return squared

    def backward(
        xyz: Tensor, queries: Tensor, idx: Tensor, squared: Tensor, out: Tensor, dout: Tensor
    ) -> Any:
        for_clouds = _distance_grad(xyz, queries, idx, squared, dout)
        return for_clouds[0], for_clouds[1], None, None

    casts = dict.fromkeys(("xyz", "queries"), sum_dtype(xyz.dtype))
    return Op(squared, forward, backward, AS_PRIMITIVES, casts=casts)
