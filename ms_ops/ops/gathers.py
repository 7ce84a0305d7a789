"""Moving rows of point features by index.

A gather and a scatter-add are each other's backward. Interpolation, its adjoint in the
features and its adjoint in the weights are the three faces of one trilinear form, so each
one's backward is the other two.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ..backends import choice, native
from ..backends.planning import Function, Planner, Shape, Spec
from ..backends.primitives import with_rule
from . import gathers_primitives, prims
from .checks import FLOATS, INDICES, Checks, Operator, agree, sum_dtype

_COMPOSITIONS: dict[str, Function] = {
    "GatherPoint": gathers_primitives.gather,
    "GroupPoint": gathers_primitives.gather,
    "ScatterPoint": gathers_primitives.scatter,
    "ThreeInterpolate": gathers_primitives.interpolate,
    "ThreeInterpolateGrad": gathers_primitives.spread,
    "ThreeDot": gathers_primitives.dot,
}


def _checked_rows(check: Checks, points: Spec, idx: Spec, axes: tuple[str, ...]) -> None:
    if isinstance(points, Spec) and points.dtype in INDICES:
        raise TypeError(check.message("points", "be of a float dtype and precede 'idx'", points))
    check.tensor("points", points, FLOATS)
    check.tensor("idx", idx, INDICES)
    layout = "have the shape (batch, points, channels)"
    check.require(len(points.shape) == 3, "points", layout, points.shape)
    check.require(points.shape[1] != 0, "points", "hold at least one point", points.shape)
    fits = len(idx.shape) == len(axes) and (axes[-1] != "3" or agree(idx.shape[-1:], (3,)))
    check.require(fits, "idx", f"have the shape ({', '.join(axes)})", idx.shape)
    batch = f"have the batch size {points.shape[0]} of 'points'"
    check.require(agree(idx.shape[:1], points.shape[:1]), "idx", batch, idx.shape)


def _checked_corners(check: Checks, points: Spec, idx: Spec, weight: Spec) -> Shape:
    _checked_rows(check, points, idx, ("batch", "queries", "3"))
    check.shape("weight", check.tensor("weight", weight, FLOATS), idx.shape, "of 'idx'")
    return check.result(idx.shape[:2] + points.shape[2:])


def _build(
    op: str,
    backend: str,
    wish: choice.Request,
    symbol: str,
    operands: list[Spec],
    result: Spec,
    rule: Function,
) -> Function:
    if backend == "native":
        return native.kernel(symbol, [result], rule, traced=wish.traced)
    if prims.is_empty(*(operand.shape for operand in operands)):
        return with_rule(prims.constant_zeros(*result), rule, wish.traced)
    composition = with_rule(_COMPOSITIONS[symbol](*operands), rule, wish.traced)
    if wish.traced:
        return composition
    watch = Checks(op).range_watcher("idx", 0, operands[0].shape[1], in_graph=False)

    def run(points: Tensor, idx: Tensor, *others: Tensor) -> Tensor:
        return composition(points, watch(idx), *others)

    return run


@Planner
def _plan_gather(op: str, points: Spec, idx: Spec, wish: choice.Request) -> Function:
    check, grouped = Checks(op), op == "group_point"
    axes = ("batch", "groups", "members") if grouped else ("batch", "samples")
    _checked_rows(check, points, idx, axes)
    result = Spec(check.result(idx.shape + points.shape[2:]), points.dtype)
    backend = choice.resolve(op, wish)

    def rule(points: Tensor, idx: Tensor, out: Tensor, dout: Tensor) -> Any:
        scattered = _plan_scatter(op, points, idx, dout, backend)(points, idx, dout)
        return scattered, prims.zeros_like(idx)

    symbol = "GroupPoint" if grouped else "GatherPoint"
    return _build(op, backend, wish, symbol, [points, idx], result, rule)


@Planner
def _plan_scatter(op: str, points: Spec, idx: Spec, rows: Spec, wish: choice.Request) -> Function:
    backend = choice.resolve(op, wish)

    def rule(points: Tensor, idx: Tensor, rows: Tensor, out: Tensor, dout: Tensor) -> Any:
        gathered = _plan_gather(op, dout, idx, backend)(dout, idx)
        return prims.zeros_like(points), prims.zeros_like(idx), gathered

    operands, result = [points, idx, rows], Spec(points.shape, rows.dtype)
    return _build(op, backend, wish, "ScatterPoint", operands, result, rule)


@Planner
def _plan_interpolate(points: Spec, idx: Spec, weight: Spec, wish: choice.Request) -> Function:
    check = Checks("three_interpolate")
    result = Spec(_checked_corners(check, points, idx, weight), points.dtype)
    backend = choice.resolve(check.op, wish)

    def rule(points: Tensor, idx: Tensor, weight: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            three_interpolate_grad(points, idx, weight, dout, backend=backend),
            prims.zeros_like(idx),
            _plan_dot(points, idx, dout, backend)(points, idx, dout),
        )

    operands = [points, idx, weight]
    interpolate = _build(check.op, backend, wish, "ThreeInterpolate", operands, result, rule)
    convert = prims.converter(weight.dtype, sum_dtype(points.dtype))

    def run(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        return interpolate(points, idx, convert(weight))

    return run


@Planner
def _plan_spread(
    points: Spec, idx: Spec, weight: Spec, grad_out: Spec, wish: choice.Request
) -> Function:
    check = Checks("three_interpolate_grad")
    shape = _checked_corners(check, points, idx, weight)
    check.tensor("grad_out", grad_out, FLOATS)
    check.shape("grad_out", grad_out, shape, "of the interpolated features")
    result = Spec(check.result(points.shape), grad_out.dtype)
    check.not_for_onnx(wish, "scatter-add")
    backend = choice.resolve(check.op, wish)

    def rule(
        points: Tensor, idx: Tensor, weight: Tensor, rows: Tensor, out: Tensor, dout: Tensor
    ) -> Any:
        return (
            prims.zeros_like(points),
            prims.zeros_like(idx),
            _plan_dot(dout, idx, rows, backend)(dout, idx, rows),
            three_interpolate(dout, idx, weight, backend=backend),
        )

    operands = [points, idx, weight, grad_out]
    spread = _build(check.op, backend, wish, "ThreeInterpolateGrad", operands, result, rule)
    convert = prims.converter(weight.dtype, sum_dtype(grad_out.dtype))

    def run(points: Tensor, idx: Tensor, weight: Tensor, grad_out: Tensor) -> Tensor:
        return spread(points, idx, convert(weight), grad_out)

    return run


@Planner
def _plan_dot(points: Spec, idx: Spec, rows: Spec, wish: choice.Request) -> Function:
    backend = choice.resolve("three_interpolate", wish)

    def rule(points: Tensor, idx: Tensor, rows: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            three_interpolate_grad(points, idx, dout, rows, backend=backend),
            prims.zeros_like(idx),
            three_interpolate(points, idx, dout, backend=backend),
        )

    operands, result = [points, idx, rows], Spec(idx.shape, sum_dtype(points.dtype))
    return _build("three_interpolate", backend, wish, "ThreeDot", operands, result, rule)


def gather_point(points: Tensor, idx: Tensor, *, backend: str | None = None) -> Tensor:
    """Picks points from each cloud: ``result[b, m] = points[b, idx[b, m]]``.

    Args:
        points: Float features, (B, N, C).
        idx: int32 or int64 indices in [0, N), (B, M). A negative one is an error.
        backend: The back end, or None for the default.

    Returns:
        (B, M, C). The gradient adds repeated picks in a fixed order.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: The shapes do not fit.
        RuntimeError: An index is out of range.

    Examples:
        >>> points = ms.Tensor([[[0.0], [10.0], [20.0]]])
        >>> ms_ops.gather_point(points, ms.Tensor([[2, 0]])).asnumpy().tolist()
        [[[20.0], [0.0]]]
    """
    return _plan_gather("gather_point", points, idx, backend)(points, idx)


def group_point(points: Tensor, idx: Tensor, *, backend: str | None = None) -> Tensor:
    """Picks groups of points: ``result[b, m, k] = points[b, idx[b, m, k]]``.

    Args:
        points: Float features, (B, N, C).
        idx: int32 or int64 indices in [0, N), (B, M, K).
        backend: The back end, or None for the default.

    Returns:
        (B, M, K, C). Errors and gradients are those of :func:`gather_point`.
    """
    return _plan_gather("group_point", points, idx, backend)(points, idx)


def three_interpolate(
    points: Tensor, idx: Tensor, weight: Tensor, *, backend: str | None = None
) -> Tensor:
    """Mixes three points for each query: ``sum(weight[b, n, k] * points[b, idx[b, n, k]])``.

    Args:
        points: Float features, (B, M, C).
        idx: int32 or int64 indices in [0, M), (B, N, 3).
        weight: (B, N, 3), of any float dtype. Used as given, not normalised.
        backend: The back end, or None for the default.

    Returns:
        (B, N, C), of the dtype of ``points``; differentiable in ``points`` and ``weight``.
        Errors are those of :func:`gather_point`.

    Examples:
        >>> points, idx = ms.Tensor([[[0.0], [10.0], [20.0]]]), ms.Tensor([[[0, 1, 2]]])
        >>> ms_ops.three_interpolate(points, idx, ms.Tensor([[[0.5, 0.25, 0.25]]])).item()
        7.5
    """
    return _plan_interpolate(points, idx, weight, backend)(points, idx, weight)


def three_interpolate_grad(
    points: Tensor, idx: Tensor, weight: Tensor, grad_out: Tensor, *, backend: str | None = None
) -> Tensor:
    """The adjoint of :func:`three_interpolate` in ``points``.

    Args:
        points: (B, M, C). Only its shape is used.
        idx: As for ``three_interpolate``.
        weight: As for ``three_interpolate``.
        grad_out: (B, N, C).
        backend: The back end, or None for the default.

    Returns:
        (B, M, C), of the dtype of ``grad_out``.
    """
    return _plan_spread(points, idx, weight, grad_out, backend)(points, idx, weight, grad_out)


class GatherPoint(Operator):
    """:func:`gather_point` as a Cell: ``GatherPoint()(points, idx)``."""

    def construct(self, points: Tensor, idx: Tensor) -> Tensor:
        return gather_point(points, idx, backend=self.backend)


class GroupPoint(Operator):
    """:func:`group_point` as a Cell: ``GroupPoint()(points, idx)``."""

    def construct(self, points: Tensor, idx: Tensor) -> Tensor:
        return group_point(points, idx, backend=self.backend)


class ThreeInterpolate(Operator):
    """:func:`three_interpolate` as a Cell: ``ThreeInterpolate()(points, idx, weight)``."""

    def construct(self, points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        return three_interpolate(points, idx, weight, backend=self.backend)


class ThreeInterpolateGrad(Operator):
    """:func:`three_interpolate_grad` as a Cell, with the same four inputs."""

    def construct(self, points: Tensor, idx: Tensor, weight: Tensor, grad_out: Tensor) -> Tensor:
        return three_interpolate_grad(points, idx, weight, grad_out, backend=self.backend)
