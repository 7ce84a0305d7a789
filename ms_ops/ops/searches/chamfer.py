"""The Chamfer distance: a search each way, and a reduction over each cloud's real points."""

from __future__ import annotations

import dataclasses
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...dispatch import Checks, Composite, NativeKernel, Op, kept_wide, operator
from ...lowering import Device, Lowered, device_of, prims
from ...spec import Function, Spec, Target, sum_dtype
from ..broadcast import multiply
from ..gathers import gather_point
from .checks import check_cloud, check_on_host, checked_queries
from .distances import with_gradient
from .functions import declare_nearest
from .primitives import lengths_checker, point_numbers

REDUCTIONS = ("mean", "sum", "max", "none")

_power, _sqrt = ops.Pow(), ops.Sqrt()
_argmax, _join = unrolled(ops.ArgMaxWithValue(1)), unrolled(ops.Concat(1))


@operator
def _chamfer_distance__search(xyz: Spec, queries: Spec, lengths: Spec | None, name: str) -> Op:
    """One of the two searches. ``name`` is that of ``xyz`` for the caller."""
    check = Checks("chamfer_distance")
    search = declare_nearest(
        check, f"ChamferSearch{name.upper()}", name, 1, xyz, queries, lengths, True
    )
    return dataclasses.replace(search, check_values=_lengths_check(xyz, name))


def _lengths_check(cloud: Spec, name: str) -> Function:
    def check_values(lengths: Tensor | None) -> None:
        check_on_host(Checks("chamfer_distance"), cloud.shape[1], lengths, name=f"{name}_lengths")

    return check_values


@operator
def _raised(squared: Spec, power: float, factor: float, *, target: Target) -> Op:
    """``factor * squared ** power``. A negative power of 0 is 0, as a root's gradient is."""
    device = device_of(target)
    least = np.finfo(np.float64 if squared.dtype == ms.float64 else np.float32).tiny
    zero, least, exponent, scale = (Tensor(x, squared.dtype) for x in (0, least, power, factor))

    def forward(squared: Tensor) -> Tensor:
        if power == 0.5:
            return _sqrt(squared)
        return device.select(squared < least, zero, _power(squared, exponent) * scale)

    def backward(squared: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (multiply(dout, _raised(squared, power - 1, factor * power, backend="primitives")),)

    return Op(squared, forward, backward)


def _real_points(rows: Spec, lengths: Spec | None, device: Device) -> Function:
    """Returns ``(rows, lengths) -> which are real, (B, N, 1), and how many, (B,)``."""
    checked = lengths_checker(rows, lengths, device)

    def real(rows: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        lengths = checked(rows, lengths)
        return prims.expand(point_numbers(device, rows) < prims.expand(lengths, 1), 2), lengths

    return real


def _means_form(rows: Spec, lengths: Spec | None, device: Device) -> Function:
    real, dtype = _real_points(rows, lengths, device), rows.dtype
    wide, zero = device.long_sum_dtype(dtype), Tensor(0, dtype)

    def forward(rows: Tensor, lengths: Tensor | None, base: Tensor | None) -> Tensor:
        kept, counts = real(rows, lengths)
        sums = device.sum(prims.cast(device.select(kept, rows, zero), wide), (1, 2))
        means = prims.cast(sums / prims.cast(counts, wide), dtype)
        return means if base is None else base + means

    return forward


@operator
def _row_means(rows: Spec, lengths: Spec | None, base: Spec | None) -> Op:
    def backward(
        rows: Tensor, lengths: Tensor | None, base: Tensor | None, out: Tensor, dout: Tensor
    ) -> Any:
        return _row_shares(rows, lengths, dout), None, dout

    kernel = NativeKernel("RowMeans", ("rows", "lengths", "base"))
    # No search has seen `a_lengths` in a one-way call.
    check_values = _lengths_check(rows, "a") if base is None else None
    form = Lowered(_means_form, rows, lengths)
    return Op(Spec(rows.shape[:1], rows.dtype), form, backward, kernel, check_values=check_values)


@operator
def _row_shares(like: Spec, lengths: Spec | None, totals: Spec, *, target: Target) -> Op:
    """The adjoint of ``_row_means``."""
    device = device_of(target)
    real, dtype, zero = _real_points(like, lengths, device), like.dtype, Tensor(0, like.dtype)

    def forward(like: Tensor, lengths: Tensor | None, totals: Tensor) -> Tensor:
        kept, counts = real(like, lengths)
        return device.select(
            kept, prims.expand(prims.expand(totals / prims.cast(counts, dtype), 1), 1), zero
        )

    def backward(
        like: Tensor, lengths: Tensor | None, totals: Tensor, out: Tensor, dout: Tensor
    ) -> Any:
        return None, None, _row_means(dout, lengths, None)

    return Op(like, forward, backward, NativeKernel("RowShares", ("like", "lengths", "totals")))


@operator
def _real_rows(rows: Spec, lengths: Spec | None, name: str, *, target: Target) -> Op:
    """The rows, with 0 for the padding."""
    device = device_of(target)
    real, zero = _real_points(rows, lengths, device), Tensor(0, rows.dtype)

    def forward(rows: Tensor, lengths: Tensor | None) -> Tensor:
        return device.select(real(rows, lengths)[0], rows, zero)

    def backward(rows: Tensor, lengths: Tensor | None, out: Tensor, dout: Tensor) -> Any:
        return _real_rows(dout, lengths, name, backend="primitives"), None

    return Op(rows, forward, backward, check_values=_lengths_check(rows, name))


def _reducer(reduction: str, dtype: Any, device: Device) -> Function:
    """Returns a function of a tuple with the (B, N, 1) distances of each direction."""
    wide = device.long_sum_dtype(dtype)

    def total(parts: tuple) -> Tensor:
        return prims.cast(device.sum(prims.cast(_join(parts), wide), (1, 2)), dtype)

    def largest(parts: tuple) -> Tensor:
        rows = _join(parts)
        found = gather_point(rows, prims.cast(_argmax(prims.stop_gradient(rows))[0], ms.int32))
        return prims.reshape(found, (-1,))

    def each(parts: tuple) -> Any:
        there = prims.reshape(parts[0], prims.shape_of(parts[0])[:2])
        if len(parts) == 1:
            return there
        return there, prims.reshape(parts[1], prims.shape_of(parts[1])[:2])

    return {"sum": total, "max": largest, "none": each}[reduction]


@operator
def _chamfer_distance(
    a: Any,
    b: Any,
    a_lengths: Any,
    b_lengths: Any,
    squared: Any,
    one_way: Any,
    reduction: Any,
    *,
    target: Target,
) -> Composite:
    check = Checks("chamfer_distance")
    check_cloud(check, "a", a, a_lengths, "a_lengths")
    check_cloud(check, "b", b, b_lengths, "b_lengths")
    checked_queries(check, "a", a, b, 1, "b")
    is_squared, is_one_way = check.flag("squared", squared), check.flag("one_way", one_way)
    check.choice("reduction", reduction, REDUCTIONS)
    widen_a, widen_b = (prims.converter(x.dtype, sum_dtype(x.dtype)) for x in (a, b))

    def distances(xyz: Tensor, queries: Tensor, lengths: Tensor | None, name: str) -> Tensor:
        found, idx = _chamfer_distance__search(xyz, queries, lengths, name)
        found = with_gradient(xyz, queries, idx, found)
        return found if is_squared else _raised(found, 0.5, 1.0, backend="primitives")

    def run(a: Tensor, b: Tensor, a_lengths: Tensor | None, b_lengths: Tensor | None) -> Tensor:
        # Once for both directions, so that the gradients of half types add before they are rounded.
        a, b = widen_a(a), widen_b(b)
        there = _row_means(distances(b, a, b_lengths, "b"), a_lengths, None)
        if is_one_way:
            return there
        return _row_means(distances(a, b, a_lengths, "a"), b_lengths, there)

    if reduction == "mean":
        return Composite(run)
    reduce = _reducer(reduction, sum_dtype(a.dtype), device_of(target))

    def reduced(a: Tensor, b: Tensor, a_lengths: Tensor | None, b_lengths: Tensor | None) -> Any:
        a, b = widen_a(a), widen_b(b)
        there = _real_rows(distances(b, a, b_lengths, "b"), a_lengths, "a", backend="primitives")
        if is_one_way:
            return reduce((there,))
        back = _real_rows(distances(a, b, a_lengths, "a"), b_lengths, "b", backend="primitives")
        return reduce((there, back))

    return Composite(reduced)


def chamfer_distance(
    a: Tensor,
    b: Tensor,
    *,
    a_lengths: Tensor | None = None,
    b_lengths: Tensor | None = None,
    squared: bool = True,
    one_way: bool = False,
    reduction: str = "mean",
    backend: str | None = None,
) -> Any:
    """The mean squared distance from ``a`` to its nearest in ``b``, plus the same the other way.

    Args:
        a: Float points, (B, N, D).
        b: (B, M, D).
        a_lengths: How many points of each cloud of ``a`` are real, (B,), each in [1, N].
        b_lengths: The same for ``b``.
        squared: If False, it averages the distances themselves. Where two points coincide, the
            gradient is 0.
        one_way: Gives the term from ``a`` to ``b`` alone.
        reduction: "mean"; "sum", which adds each direction's distances; "max", the largest of them
            in either direction, which is the Hausdorff distance; or "none".
        backend: The back end, or None for the default.

    Returns:
        (B,), float64 for float64 points and else float32. It is differentiable in both clouds. A
        real point that is not finite makes it inf. With "none" it is each point's distance: a pair
        of (B, N) and (B, M), or the first alone with ``one_way``. Padding gets 0.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: A cloud is empty, or the batches or the dimensions differ.
        RuntimeError: A length is out of range.

    Examples:
        >>> ms_ops.chamfer_distance(ms.Tensor([[[0.0], [3.0]]]), ms.Tensor([[[1.0]]])).tolist()
        [3.5]
    """
    return kept_wide(
        _chamfer_distance(a, b, a_lengths, b_lengths, squared, one_way, reduction, backend=backend)
    )
