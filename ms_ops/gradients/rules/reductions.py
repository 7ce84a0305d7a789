"""Maxima, deviations, norms and distances.

The built-in rules of most of these write in place or branch, which cannot be differentiated again.
"""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat import context
from ...compat.tensors import zeros_like as zeros_of
from ...spec import Function, Spec
from .simple import (
    absolute,
    add_up,
    arange,
    cast,
    expand,
    gather,
    kernels,
    ones_where,
    reciprocal_or_zero,
    reshape,
    shape_of,
    sign,
    sum_to,
    swap_last,
    total,
    zero_unless,
    zeros_like,
)
from .table import EVERYWHERE, ON_ASCEND, ON_CPU, Attributes, custom_bprop, decomposition, kernel

_scatter = kernels.Scatter()


@custom_bprop(
    "ArgMaxWithValue", "ArgMinWithValue", "MaxDim", "MinDim", "MedianDim", replaces=EVERYWHERE
)
def _along_axis(x: Spec, axis: Any, keeps: Any, out: Any, *, name: str) -> Function:
    indices, is_scalar = (0 if name.startswith("Arg") else 1), x.shape == ()

    def bprop(x: Tensor, axis: int, keeps: bool, out: tuple, dout: tuple) -> tuple:
        index, dy = out[indices], dout[1 - indices]
        if is_scalar:
            return (dy,)
        if not keeps:
            index, dy = expand(index, axis), expand(dy, axis)
        return (_scatter(zeros_of(x), axis, index, dy),)

    return bprop


def _sorted_bprop(x: Tensor, axis: int, out: tuple, dout: tuple) -> tuple:
    return (_scatter(zeros_of(x), axis, out[1], dout[0]) if x.ndim else dout[0],)


@custom_bprop("TopkExt", replaces=EVERYWHERE)
def _largest(x: Spec, k: Any, axis: Any, largest: Any, in_order: Any, out: Any) -> Function:
    def bprop(x: Tensor, k: int, axis: int, a: bool, b: bool, out: tuple, dout: tuple) -> tuple:
        return _sorted_bprop(x, axis, out, dout)

    return bprop


@custom_bprop("SortExt", replaces=EVERYWHERE)
def _sort(x: Spec, axis: Any, descending: Any, stable: Any, out: Any) -> Function:
    def bprop(x: Tensor, axis: int, a: bool, b: bool, out: tuple, dout: tuple) -> tuple:
        return _sorted_bprop(x, axis, out, dout)

    return bprop


@custom_bprop("Max", "Min", replaces=EVERYWHERE)
def _overall(x: Spec, out: Spec) -> Function:
    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        chosen = ops.logical_or(x == out, x != x)
        share = cast(dout / cast(add_up(cast(chosen, ms.int64), ()), dout.dtype), x.dtype)
        return (zero_unless(chosen, zeros_of(x) + share),)

    return bprop


@custom_bprop("ReduceStd", replaces=ON_CPU.wrong(1, lambda _: False))
def _deviation(x: Spec, axes: Any, is_unbiased: bool, keeps: bool, out: Any) -> Function:
    """It is NaN at a deviation of 0."""

    def bprop(
        x: Tensor, axes: Any, is_unbiased: bool, keeps: bool, out: tuple, dout: tuple
    ) -> tuple:
        shape = shape_of(total(x, axes))
        deviation, centre = reshape(out[0], shape), reshape(out[1], shape)
        count = x.size // deviation.size
        slopes = (x - centre) * reciprocal_or_zero(deviation) / (count - int(is_unbiased))
        return (slopes * reshape(dout[0], shape) + reshape(dout[1], shape) / count,)

    return bprop


@custom_bprop("Median", replaces=ON_CPU)
def _median(x: Spec, out: Any, *, attributes: Attributes) -> Function:
    backward = kernel("MedianGrad", attributes)

    def bprop(x: Tensor, out: tuple, dout: tuple) -> tuple:
        return (cast(backward(dout[0], x, out[0], out[1]), x.dtype),)

    return bprop


@decomposition("MedianGrad")
def _median_grad(
    dy: Tensor,
    x: Tensor,
    y: Tensor,
    index: Tensor,
    *,
    global_median: bool,
    axis: int,
    keep_dims: bool,
) -> Tensor:
    if global_median:
        chosen = ones_where(x == y, dy)
        return chosen * dy / add_up(chosen, ())
    if not keep_dims:
        index, dy = expand(index, axis), expand(dy, axis)
    return _scatter(zeros_like(x), axis, index, dy)


def _slopes_of_norm(x: Tensor, norm: Tensor, p: float) -> Tensor:
    """The gradient of a p-norm, which broadcasts with ``x``. It is 0 at a kink."""
    if p == 0:
        return zeros_like(x)
    if p == 1:
        return sign(x)
    if p == 2:
        return x * reciprocal_or_zero(norm)
    if abs(p) == math.inf:
        return sign(x) * ones_where(absolute(x) == norm, x)
    shares = absolute(x) * reciprocal_or_zero(norm)
    return sign(x) * (shares + ones_where(shares == 0, x)) ** (p - 1)


def _pull(differences: Tensor, distances: Tensor, dy: Tensor, p: float) -> Tensor:
    """The gradient of each p-norm of the last axis."""
    return _slopes_of_norm(differences, expand(distances, -1), p) * expand(dy, -1)


def _norm_gradient(x: Tensor, norm: Tensor, dy: Tensor, p: float, axes: Any, keeps: bool) -> Tensor:
    if not keeps and len(x.shape):
        given = (axes,) if isinstance(axes, int) else axes or range(len(x.shape))
        kept = [n % len(x.shape) for n in given]
        shape = tuple([1 if n in kept else shape_of(x)[n] for n in range(len(x.shape))])
        norm, dy = reshape(norm, shape), reshape(dy, shape)
    slopes = _slopes_of_norm(cast(x, norm.dtype), norm, p)
    if abs(p) == math.inf and len(x.shape):
        # Equal extremes share the gradient.
        dy = dy * reciprocal_or_zero(sum_to(absolute(slopes), norm))
    return cast(slopes * dy, x.dtype)


@custom_bprop("Norm", "LinalgVectorNorm", replaces=ON_ASCEND.wrong(None))
def _norm(x: Spec, p: Any, axes: Any, keeps: Any, dtype: Any, out: Spec) -> Function:
    """The built-in rules write in place."""

    def bprop(
        x: Tensor, p: float, axes: Any, keeps: bool, _: Any, out: Tensor, dout: Tensor
    ) -> tuple:
        return (_norm_gradient(x, out, dout, p, axes, keeps),)

    return bprop


@decomposition("CdistGrad")
def _cdist_grad(dy: Tensor, a: Tensor, b: Tensor, distances: Tensor, p: float) -> Tensor:
    return total(_pull(expand(a, -2) - expand(b, -3), distances, dy, p), -2)


@custom_bprop("Cdist", replaces=EVERYWHERE)
def _cdist(a: Spec, b: Spec, p: float, out: Spec) -> Function:
    backward = kernels.CdistGrad(p)
    has_kernel = a.shape[:-2] == b.shape[:-2] and len(a.shape) <= 3 and a.dtype == ms.float32
    has_kernel &= context.device() == "CPU"

    def bprop(a: Tensor, b: Tensor, p: float, out: Tensor, dout: Tensor) -> tuple:
        if has_kernel:
            return backward(dout, a, b, out), backward(swap_last(dout), b, a, swap_last(out))
        pulls = _pull(expand(a, -2) - expand(b, -3), out, dout, p)
        return sum_to(add_up(pulls, -2), a), sum_to(-add_up(pulls, -3), b)

    return bprop


@custom_bprop("Pdist", replaces=ON_CPU)
def _pdist(x: Spec, out: Spec, *, attributes: Attributes) -> Function:
    backward = kernel("PdistGrad", attributes)

    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        return (backward(dout, x, out),)

    return bprop


@decomposition("PdistGrad")
def _pdist_grad(dy: Tensor, x: Tensor, distances: Tensor, *, p: float) -> Tensor:
    rows = arange(0, x.shape[0], 1)
    low, high = ops.minimum(expand(rows, 1), rows), ops.maximum(expand(rows, 1), rows)
    is_pair = ones_where(low != high, low)
    places = (low * (2 * x.shape[0] - low - 3) // 2 + high - 1) * is_pair
    shares = gather(dy, places, 0) * cast(is_pair, dy.dtype)
    return add_up(_pull(expand(x, 1) - x, gather(distances, places, 0), shares, p), 1)
