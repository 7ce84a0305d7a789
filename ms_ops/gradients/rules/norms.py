"""Normalisation layers.

A kernel's saved statistics are results of the forward operator whose gradients MindSpore drops.
So each rule computes them again from ``x``.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ...compat import rules
from ...compat.compiles import was_ours_used
from ...spec import Function, Spec, is_dynamic
from .simple import (
    kernels,
    mean,
    number_of,
    part,
    reshape,
    rsqrt,
    select,
    stop,
    sum_to,
    total,
    zero_unless,
    zeros_like,
)
from .table import (
    EVERYWHERE,
    ON_CPU,
    custom_bprop,
    decomposition,
    derived,
    planned_bprop,
)

_NHWC = number_of("BatchNorm", "data_format", "NHWC")


def _normalised(
    x: Tensor, axes: tuple, epsilon: Any, seen_rstd: Any, centres: bool = True
) -> tuple:
    """Returns it and 1 / its deviation. A kernel that hides epsilon gives ``seen_rstd``."""
    centred = x - mean(x, axes) if centres else x
    variance = mean(centred * centred, axes)
    if epsilon is None:
        seen = stop(reshape(seen_rstd, variance.shape))
        rstd = rsqrt(variance - stop(variance) + 1 / (seen * seen))
    else:
        rstd = rsqrt(variance + epsilon)
    return centred * rstd, rstd


def _backward(dy: Tensor, gamma: Tensor, normal: Tensor, rstd: Tensor, axes: tuple) -> tuple:
    """The gradients of x, gamma and beta."""
    scaled = dy * gamma
    dx = rstd * (scaled - mean(scaled, axes) - normal * mean(scaled * normal, axes))
    return dx, sum_to(dy * normal, gamma), sum_to(dy, gamma)


def _last_axes(x: Tensor, count: int) -> tuple:
    return tuple(range(len(x.shape) - count, len(x.shape)))


def _layer_norm(x: Tensor, dy: Tensor, gamma: Tensor, *, first: int, epsilon: float) -> tuple:
    axes = tuple(range(first % len(x.shape), len(x.shape)))
    normal, rstd = _normalised(x, axes, epsilon, None)
    return _backward(dy, gamma, normal, rstd, axes)


@planned_bprop("LayerNorm", replaces=EVERYWHERE)
def _layer_norm_forward(
    x: Spec, gamma: Spec, beta: Spec, first: int, of_gamma: int, epsilon: float, out: Any
) -> Function:
    """LayerNormGrad's own rule ignores epsilon, and one of ours could not see it."""
    backward = kernels.LayerNormGrad(first, of_gamma).add_prim_attr("epsilon", epsilon)
    rule = derived(_layer_norm, (x, out[0], gamma), (x, gamma, gamma), first=first, epsilon=epsilon)
    with_rule = rules.in_graph(rule, 3, 3)

    def bprop(x: Tensor, gamma: Tensor, out: Any, dout: Any) -> tuple:
        gradients = backward(stop(x), stop(dout[0]), stop(out[2]), stop(out[1]), stop(gamma))
        return with_rule(gradients, x, dout[0], gamma)

    return bprop


@decomposition("LayerNormGradExt")
def _layer_norm_ext(
    dy: Tensor, x: Tensor, shape: tuple, _: Any, rstd: Tensor, gamma: Tensor, beta: Any, mask: Any
) -> tuple:
    axes = _last_axes(x, len(shape))
    normal, rstd = _normalised(x, axes, None, rstd)
    return _backward(dy, gamma, normal, rstd, axes)


@decomposition("RmsNormGrad")
def _rms_norm(dy: Tensor, x: Tensor, rstd: Tensor, gamma: Tensor) -> tuple:
    axes = _last_axes(x, len(gamma.shape))
    normal, rstd = _normalised(x, axes, None, rstd, False)
    scaled = dy * gamma
    return rstd * (scaled - normal * mean(scaled * normal, axes)), sum_to(dy * normal, gamma)


@decomposition("GroupNormGrad")
def _group_norm(
    dy: Tensor,
    x: Tensor,
    _: Any,
    rstd: Tensor,
    gamma: Tensor,
    groups: int,
    a: bool,
    b: bool,
    c: bool,
) -> tuple:
    shape = (x.shape[0], groups, x.shape[1] // groups, -1)
    normal, rstd = _normalised(reshape(x, shape), (2, 3), None, rstd)
    return _backward(reshape(dy, shape), reshape(gamma, (groups, -1, 1)), normal, rstd, (2, 3))


def _batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    gamma: Tensor,
    running: tuple,
    is_training: bool,
    epsilon: float,
    channel: int,
) -> tuple:
    axes = tuple([n for n in range(len(x.shape)) if n != channel])
    shape = (-1,) + (1,) * (len(x.shape) - 1 - channel)
    scale = reshape(gamma, shape)
    if is_training:
        normal, rstd = _normalised(x, axes, epsilon, None)
        dx, dgamma, dbeta = _backward(dy, scale, normal, rstd, axes)
    else:
        rstd = rsqrt(reshape(stop(running[1]), shape) + epsilon)
        normal = (x - reshape(stop(running[0]), shape)) * rstd
        dx, dgamma, dbeta = dy * scale * rstd, sum_to(dy * normal, scale), sum_to(dy, scale)
    return dx, reshape(dgamma, (-1,)), reshape(dbeta, (-1,))


def _batch_norm_once(
    dy: Tensor,
    x: Tensor,
    gamma: Tensor,
    centre: Tensor,
    variance: Tensor,
    reserve: Any,
    is_training: bool,
    epsilon: float,
    layout: int,
) -> tuple:
    channel = len(x.shape) - 1 if layout == _NHWC else 1
    return _batch_norm_backward(dy, x, gamma, (centre, variance), is_training, epsilon, channel)


@planned_bprop("BatchNormGrad", replaces=ON_CPU.wrong(2, lambda n: is_dynamic(n.operands[0][1])))
def _batch_norm_grad(
    dy: Spec,
    x: Spec,
    gamma: Spec,
    centre: Spec,
    variance: Spec,
    reserve: Any,
    is_training: bool,
    epsilon: float,
    layout: int,
    out: Any,
) -> Function:
    """The fused kernel fails under a dynamic shape. Elsewhere it needs far less memory."""
    if is_dynamic(x.shape):
        operands = dy, x, gamma, centre, variance, reserve, is_training, epsilon, layout
        return derived(_batch_norm_once, operands, out)
    fused = kernels.BatchNormGradGrad(is_training, epsilon, "NHWC" if layout == _NHWC else "NCHW")

    def bprop(
        dy: Tensor, x: Tensor, gamma: Tensor, centre: Tensor, variance: Tensor, dout: Any
    ) -> tuple:
        found = fused(x, dy, gamma, centre, variance, dout[0], dout[1], dout[2])
        return found[1], found[0], found[2]

    return bprop


_through_batch_norm = rules.pullback_in_graph(_batch_norm_once, 9)


@decomposition("BatchNormGradGrad")
def _batch_norm_twice(
    x: Tensor,
    dy: Tensor,
    gamma: Tensor,
    centre: Tensor,
    variance: Tensor,
    of_dx: Tensor,
    of_dgamma: Tensor,
    of_dbeta: Tensor,
    is_training: bool,
    epsilon: float,
    layout: int,
) -> tuple:
    found = _through_batch_norm(
        dy,
        x,
        gamma,
        centre,
        variance,
        None,
        is_training,
        epsilon,
        layout,
        (of_dx, of_dgamma, of_dbeta),
    )
    return found[1], found[0], found[2]


@decomposition("BatchNormGradExt", replaces=EVERYWHERE)
def _batch_norm_ext(
    dy: Tensor,
    x: Tensor,
    gamma: Any,
    centre: Any,
    variance: Any,
    saved_centre: Any,
    saved_rstd: Any,
    is_training: bool,
    epsilon: float,
    mask: Any,
) -> tuple:
    """The built-in rule takes the kernel's results for their cotangents."""
    scale = ops.ones(x.shape[1:2], x.dtype) if gamma is None else gamma
    return _batch_norm_backward(dy, x, scale, (centre, variance), is_training, epsilon, 1)


@custom_bprop("LRN", replaces=ON_CPU)
def _local_response_forward(x: Tensor, out: Tensor, dout: Tensor, *, backward: Function) -> tuple:
    return (backward(dout, x, out),)


@custom_bprop("L2Normalize", replaces=ON_CPU.wrong(1))
def _l2_normalize_forward(
    x: Tensor, out: Tensor, dout: Tensor, *, backward: Function, axis: Any, epsilon: float
) -> tuple:
    """It is wrong where the squared length is below ``epsilon``."""
    if not was_ours_used():
        return (backward(x, out, dout),)
    is_long = total(x * x, axis if isinstance(axis, int) else tuple(axis)) > epsilon
    is_long = ops.broadcast_to(is_long, x.shape)
    return (select(is_long, backward(x, out, dout), dout * epsilon**-0.5),)


@decomposition("L2NormalizeGrad")
def _l2_normalize(x: Tensor, y: Tensor, dy: Tensor, *, axis: Any, epsilon: float) -> Tensor:
    axes = axis if isinstance(axis, int) else tuple(axis)
    square = total(x * x, axes)
    scale = rsqrt(zero_unless(square > epsilon, square - epsilon) + epsilon)
    return scale * (dy - x * zero_unless(square > epsilon, total(dy * x, axes) * scale * scale))


def _neighbours_sum(x: Tensor, radius: int) -> Tensor:
    """Over the channels within ``radius`` of each."""
    channels = x.shape[1]
    reach = min(radius, channels - 1)
    edge = zeros_like(part(x, 1, 0, reach)) if reach else None
    padded = kernels.Concat(1)((edge, x, edge)) if reach else x
    summed = part(padded, 1, 0, channels)
    for start in range(1, 2 * reach + 1):
        summed = summed + part(padded, 1, start, channels)
    return summed


@decomposition("LRNGrad")
def _local_response(
    dy: Tensor, x: Tensor, y: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    norm = _neighbours_sum(x * x, depth_radius) * alpha + bias
    scaled = dy * norm**-beta
    return scaled - x * _neighbours_sum(scaled * x / norm, depth_radius) * (2 * alpha * beta)
