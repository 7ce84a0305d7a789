"""Moving rows of point features by index.

A gather and a scatter-add are each other's backward. Interpolation, its adjoint in the
features and its adjoint in the weights are the three faces of one trilinear form, so each
one's backward is the other two.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...dispatch import (
    CheckerHints,
    Checks,
    NativeKernel,
    Op,
    needs_gradient,
    operator,
)
from ...lowering import Lowered
from ...spec import FLOATS, INDICES, Function, Shape, Spec, agree, sum_dtype
from . import primitives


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


def _index_check(check: Checks, count: int) -> Function:
    def check_values(idx: Tensor) -> None:
        check.values_within("idx", idx.asnumpy(), 0, count)

    return check_values


def _declare_gather(op: str, symbol: str, axes: tuple[str, ...], points: Spec, idx: Spec) -> Op:
    check = Checks(op)
    _checked_rows(check, points, idx, axes)

    def backward(points: Tensor, idx: Tensor, out: Tensor, dout: Tensor) -> Any:
        return _scatter_point(points, idx, dout), None

    return Op(
        result=Spec(idx.shape + points.shape[2:], points.dtype),
        primitives=Lowered(primitives.gather, op, points, idx),
        backward=backward,
        native=NativeKernel(symbol),
        check_values=_index_check(check, points.shape[1]),
    )


@operator
def _gather_point(points: Spec, idx: Spec) -> Op:
    axes = ("batch", "samples")
    return _declare_gather("gather_point", "GatherPoint", axes, points, idx)


@operator
def _group_point(points: Spec, idx: Spec) -> Op:
    axes = ("batch", "groups", "members")
    return _declare_gather("group_point", "GroupPoint", axes, points, idx)


@operator
def _scatter_point(points: Spec, idx: Spec, rows: Spec) -> Op:
    """Adds ``rows`` into zeros of the shape of ``points``: the adjoint of both gathers."""
    gather = _gather_point if len(idx.shape) == 2 else _group_point

    def backward(points: Tensor, idx: Tensor, rows: Tensor, out: Tensor, dout: Tensor) -> Any:
        return None, None, gather(dout, idx)

    return Op(
        result=Spec(points.shape, rows.dtype),
        primitives=Lowered(primitives.scatter, points, idx, rows),
        backward=backward,
        native=NativeKernel("ScatterPoint"),
    )


@operator
def _three_interpolate(points: Spec, idx: Spec, weight: Spec) -> Op:
    check = Checks("three_interpolate")
    shape = _checked_corners(check, points, idx, weight)

    def backward(points: Tensor, idx: Tensor, weight: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            three_interpolate_grad(points, idx, weight, dout) if needs_gradient(points) else None,
            None,
            _three_dot(points, idx, dout) if needs_gradient(weight) else None,
        )

    return Op(
        result=Spec(shape, points.dtype),
        primitives=Lowered(primitives.three_interpolate, points, idx, weight),
        backward=backward,
        native=NativeKernel("ThreeInterpolate"),
        casts={"weight": sum_dtype(points.dtype)},
        hints=CheckerHints(constants=("idx", "weight")),
        check_values=_index_check(check, points.shape[1]),
    )


@operator
def _three_interpolate_grad(points: Spec, idx: Spec, weight: Spec, grad_out: Spec) -> Op:
    check = Checks("three_interpolate_grad")
    shape = _checked_corners(check, points, idx, weight)
    check.tensor("grad_out", grad_out, FLOATS)
    check.shape("grad_out", grad_out, shape, "of the interpolated features")

    def backward(
        points: Tensor, idx: Tensor, weight: Tensor, grad_out: Tensor, out: Tensor, dout: Tensor
    ) -> Any:
        return (
            None,
            None,
            _three_dot(dout, idx, grad_out),
            three_interpolate(dout, idx, weight),
        )

    return Op(
        result=Spec(points.shape, grad_out.dtype),
        primitives=Lowered(primitives.three_interpolate_grad, points, idx, weight, grad_out),
        backward=backward,
        native=NativeKernel("ThreeInterpolateGrad"),
        casts={"weight": sum_dtype(grad_out.dtype)},
        check_values=_index_check(check, points.shape[1]),
        onnx_lacks="scatter-add",
    )


@operator
def _three_dot(points: Spec, idx: Spec, rows: Spec) -> Op:
    """Each row times each of its three points: the adjoint of interpolation in the weights."""

    def backward(points: Tensor, idx: Tensor, rows: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            three_interpolate_grad(points, idx, dout, rows),
            None,
            three_interpolate(points, idx, dout),
        )

    return Op(
        result=Spec(idx.shape, sum_dtype(points.dtype)),
        primitives=Lowered(primitives.three_dot, points, idx, rows),
        backward=backward,
        native=NativeKernel("ThreeDot"),
    )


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
    return _gather_point(points, idx, backend=backend)


def group_point(points: Tensor, idx: Tensor, *, backend: str | None = None) -> Tensor:
    """Picks groups of points: ``result[b, m, k] = points[b, idx[b, m, k]]``.

    Args:
        points: Float features, (B, N, C).
        idx: int32 or int64 indices in [0, N), (B, M, K).
        backend: The back end, or None for the default.

    Returns:
        (B, M, K, C). Errors and gradients are those of :func:`gather_point`.
    """
    return _group_point(points, idx, backend=backend)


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
    return _three_interpolate(points, idx, weight, backend=backend)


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
    return _three_interpolate_grad(points, idx, weight, grad_out, backend=backend)
