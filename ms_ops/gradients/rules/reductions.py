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
from .table import (
    EVERYWHERE,
    ON_ASCEND,
    ON_CPU,
    custom_bprop,
    decomposition,
    planned_bprop,
)

_scatter = kernels.Scatter()


def _put_back(x: Tensor, axis: int, keeps: bool, index: Tensor, dy: Tensor) -> tuple:
    if len(x.shape) == 0:
        return (dy,)
    if not keeps:
        index, dy = expand(index, axis), expand(dy, axis)
    return (_scatter(zeros_of(x), axis, index, dy),)


@custom_bprop("ArgMaxWithValue", "ArgMinWithValue", replaces=EVERYWHERE)
def _index_first(x: Tensor, axis: int, keeps: bool, out: tuple, dout: tuple) -> tuple:
    return _put_back(x, axis, keeps, out[0], dout[1])


@custom_bprop("MaxDim", "MinDim", "MedianDim", replaces=EVERYWHERE)
def _value_first(x: Tensor, axis: int, keeps: bool, out: tuple, dout: tuple) -> tuple:
    return _put_back(x, axis, keeps, out[1], dout[0])


@custom_bprop("TopkExt", replaces=EVERYWHERE)
def _largest(x: Tensor, k: int, axis: int, a: bool, b: bool, out: tuple, dout: tuple) -> tuple:
    return _put_back(x, axis, True, out[1], dout[0])


@custom_bprop("SortExt", replaces=EVERYWHERE)
def _sort(x: Tensor, axis: int, descending: bool, stable: bool, out: tuple, dout: tuple) -> tuple:
    return _put_back(x, axis, True, out[1], dout[0])


@custom_bprop("Max", "Min", replaces=EVERYWHERE)
def _overall(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
    chosen = ops.logical_or(x == out, x != x)
    share = cast(dout / cast(add_up(cast(chosen, ms.int64), ()), dout.dtype), x.dtype)
    return (zero_unless(chosen, zeros_of(x) + share),)


@custom_bprop("ReduceStd", replaces=ON_CPU.wrong(1, lambda _: False))
def _deviation(x: Tensor, axes: Any, unbiased: bool, keeps: bool, out: tuple, dout: tuple) -> tuple:
    """It is NaN at a deviation of 0."""
    shape = shape_of(total(x, axes))
    deviation, centre = reshape(out[0], shape), reshape(out[1], shape)
    count = x.size // deviation.size
    slopes = (x - centre) * reciprocal_or_zero(deviation) / (count - int(unbiased))
    return (slopes * reshape(dout[0], shape) + reshape(dout[1], shape) / count,)


@custom_bprop("Median", replaces=ON_CPU)
def _median(x: Tensor, out: tuple, dout: tuple, *, backward: Function) -> tuple:
    return (cast(backward(dout[0], x, out[0], out[1]), x.dtype),)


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
    return _put_back(x, axis, keep_dims, index, dy)[0]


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


@custom_bprop("Norm", "LinalgVectorNorm", replaces=ON_ASCEND.wrong(None))
def _norm(x: Tensor, p: float, axes: Any, keeps: bool, _: Any, out: Tensor, dout: Tensor) -> tuple:
    """The built-in rules write in place."""
    if not keeps and len(x.shape):
        given = (axes,) if isinstance(axes, int) else axes or range(len(x.shape))
        kept = [n % len(x.shape) for n in given]
        shape = tuple([1 if n in kept else shape_of(x)[n] for n in range(len(x.shape))])
        out, dout = reshape(out, shape), reshape(dout, shape)
    slopes = _slopes_of_norm(cast(x, out.dtype), out, p)
    if abs(p) == math.inf and len(x.shape):
        # Equal extremes share the gradient.
        dout = dout * reciprocal_or_zero(sum_to(absolute(slopes), out))
    return (cast(slopes * dout, x.dtype),)


@decomposition("CdistGrad")
def _cdist_grad(dy: Tensor, a: Tensor, b: Tensor, distances: Tensor, p: float) -> Tensor:
    return total(_pull(expand(a, -2) - expand(b, -3), distances, dy, p), -2)


@planned_bprop("Cdist", replaces=EVERYWHERE)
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
def _pdist(x: Tensor, out: Tensor, dout: Tensor, *, backward: Function) -> tuple:
    return (backward(dout, x, out),)


@decomposition("PdistGrad")
def _pdist_grad(dy: Tensor, x: Tensor, distances: Tensor, *, p: float) -> Tensor:
    rows = arange(0, x.shape[0], 1)
    low, high = ops.minimum(expand(rows, 1), rows), ops.maximum(expand(rows, 1), rows)
    is_pair = ones_where(low != high, low)
    places = (low * (2 * x.shape[0] - low - 3) // 2 + high - 1) * is_pair
    shares = gather(dy, places, 0) * cast(is_pair, dy.dtype)
    return add_up(_pull(expand(x, 1) - x, gather(distances, places, 0), shares, p), 1)
