"""The Chamfer distance: a search each way, and the mean over each cloud's real points."""

from __future__ import annotations

import dataclasses
from typing import Any

import mindspore as ms
from mindspore import Tensor

from ...dispatch import Checks, NativeKernel, Op, PerTarget, operator
from ...spec import Function, Spec, Target
from .. import prims
from .checks import check_cloud, check_on_host, checked_queries
from .distances import with_gradient
from .functions import declare_nearest
from .primitives import lengths_checker


@operator
def _chamfer_distance(xyz: Spec, queries: Spec, lengths: Spec | None, names: tuple[str, str]) -> Op:
    """One of the two searches. ``names`` are those of ``xyz`` and ``queries`` for the caller."""
    check, (name, other) = Checks("chamfer_distance"), names
    check_cloud(check, name, xyz, lengths, f"{name}_lengths")
    check_cloud(check, other, queries, None)
    checked_queries(check, name, xyz, queries, 1, other)

    def check_values(lengths: Tensor | None) -> None:
        check_on_host(check, xyz.shape[1], lengths, name=f"{name}_lengths")

    search = declare_nearest(check, "ChamferSearch", name, 1, xyz, queries, lengths)
    return dataclasses.replace(search, check_values=check_values)


def _real_points(rows: Spec, lengths: Spec | None) -> Function:
    """Returns ``(rows, lengths) -> which are real, (B, N, 1), and how many, (B,)``."""
    checked = lengths_checker(rows, lengths)

    def real(rows: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        lengths = checked(rows, lengths)
        numbers = prims.cast(prims.arange(0, prims.shape_of(rows)[1], 1), ms.int32)
        return prims.expand(numbers < prims.expand(lengths, 1), 2), lengths

    return real


def _means_form(rows: Spec, lengths: Spec | None, target: Target) -> Function:
    real, dtype = _real_points(rows, lengths), rows.dtype
    # The CPU's ReduceSum adds term by term, which loses digits on a large cloud.
    wide, zero = ms.float64 if target.device == "CPU" else dtype, Tensor(0, dtype)

    def forward(rows: Tensor, lengths: Tensor | None, base: Tensor | None) -> Tensor:
        kept, counts = real(rows, lengths)
        sums = prims.reduce_sum(prims.cast(prims.select(kept, rows, zero), wide), (1, 2))
        means = prims.cast(sums / prims.cast(counts, wide), dtype)
        return means if base is None else base + means

    return forward


@operator
def _row_means(rows: Spec, lengths: Spec | None, base: Spec | None, *, backend: str) -> Op:
    def backward(
        rows: Tensor, lengths: Tensor | None, base: Tensor | None, out: Tensor, dout: Tensor
    ) -> Any:
        return _row_shares(rows, lengths, dout, backend=backend), None, dout

    kernel = NativeKernel("RowMeans", ("rows", "lengths", "base"))
    return Op(
        Spec(rows.shape[:1], rows.dtype), PerTarget(_means_form, rows, lengths), backward, kernel
    )


@operator
def _row_shares(like: Spec, lengths: Spec | None, totals: Spec, *, backend: str) -> Op:
    """The adjoint of ``_row_means``."""
    real, dtype, zero = _real_points(like, lengths), like.dtype, Tensor(0, like.dtype)

    def forward(like: Tensor, lengths: Tensor | None, totals: Tensor) -> Tensor:
        kept, counts = real(like, lengths)
        return prims.select(
            kept, prims.expand(prims.expand(totals / prims.cast(counts, dtype), 1), 1), zero
        )

    def backward(
        like: Tensor, lengths: Tensor | None, totals: Tensor, out: Tensor, dout: Tensor
    ) -> Any:
        return None, None, _row_means(dout, lengths, None, backend=backend)

    return Op(like, forward, backward, NativeKernel("RowShares", ("like", "lengths", "totals")))


def _in_dtype(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else prims.cast(x, dtype)


def chamfer_distance(
    a: Tensor,
    b: Tensor,
    *,
    a_lengths: Tensor | None = None,
    b_lengths: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """The mean squared distance from ``a`` to its nearest in ``b``, plus the same the other way.

    Args:
        a: Float points, (B, N, D).
        b: (B, M, D).
        a_lengths: How many points of each cloud of ``a`` are real, (B,), each in [1, N].
        b_lengths: The same for ``b``.
        backend: The back end, or None for the default.

    Returns:
        (B,), float64 for float64 points and else float32. It is differentiable in both clouds. A
        real point that is not finite makes it inf.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: A cloud is empty, or the batches or the dimensions differ.
        RuntimeError: A length is out of range.

    Examples:
        >>> ms_ops.chamfer_distance(ms.Tensor([[[0.0], [3.0]]]), ms.Tensor([[[1.0]]])).tolist()
        [3.5]
    """
    from_b, in_a = _chamfer_distance(a, b, a_lengths, ("a", "b"), backend=backend)
    from_a, in_b = _chamfer_distance(b, a, b_lengths, ("b", "a"), backend=backend)
    # Once for both directions, so that the gradients of half types add before they are rounded.
    a, b = _in_dtype(a, from_a.dtype), _in_dtype(b, from_a.dtype)
    from_a, from_b = (
        with_gradient(b, a, in_b, from_a, backend=backend),
        with_gradient(a, b, in_a, from_b, backend=backend),
    )
    return _row_means(
        from_b, b_lengths, _row_means(from_a, a_lengths, None, backend=backend), backend=backend
    )
