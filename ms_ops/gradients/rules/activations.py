"""Activations."""

from __future__ import annotations

import math
from typing import Any

from mindspore import Tensor, ops

from ...compat.compiles import was_ours_used
from ...spec import Function
from .simple import (
    exp,
    is_static,
    kernels,
    log,
    number_of,
    ones_where,
    part,
    reshape,
    select,
    sigmoid,
    sum_to,
    tanh,
    total,
    with_slope_of,
    zero_unless,
)
from .table import (
    EVERYWHERE,
    ON_CPU,
    custom_bprop,
    decomposition,
    instead_of,
    linear,
)

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_ROOT_2_OVER_PI, _ROOT_HALF = math.sqrt(2 / math.pi), math.sqrt(0.5)
_erf = kernels.Erf()
_BY_TANH = number_of("GeluExt", "approximate", "tanh")

# A kernel that only scales by a step function of x is its own adjoint.
linear("ReLU6Grad", lambda dy, x: (kernels.ReLU6Grad(), x))
linear("HSigmoidGrad", lambda dy, x: (kernels.HSigmoidGrad(), x))
linear("HShrinkGrad", lambda dy, x, limit: (kernels.HShrinkGrad(limit), x))
linear("SoftShrinkGrad", lambda dy, x, limit: (kernels.SoftShrinkGrad(limit), x))
linear("HardtanhGrad", lambda dy, x, low, high: (kernels.HardtanhGrad(), x, low, high))
linear("LeakyReLUGradExt", lambda dy, x, slope, is_y: (kernels.LeakyReLUGradExt(), x, slope, is_y))
linear("DropoutGradExt", lambda dy, mask, p: (kernels.DropoutGradExt(), mask, p))


@decomposition("AbsGrad")
def _abs(x: Tensor, dy: Tensor) -> Tensor:
    return zero_unless(x > 0, dy) - zero_unless(x < 0, dy)


@decomposition("InvGrad", "ReciprocalGrad")
def _reciprocal(y: Tensor, dy: Tensor) -> Tensor:
    return -dy * y * y


@decomposition("GeLUGrad")
def _gelu_by_tanh(dy: Tensor, x: Tensor, y: Any) -> Tensor:
    square = x * x
    t = tanh(x * (square * (0.044715 * _ROOT_2_OVER_PI) + _ROOT_2_OVER_PI))
    inner_slope = square * (1.5 * 0.044715 * _ROOT_2_OVER_PI) + 0.5 * _ROOT_2_OVER_PI
    return dy * (1 + t) * (0.5 + x * (1 - t) * inner_slope)


@decomposition("GeluGradExt")
def _gelu(dy: Tensor, x: Tensor, approximate: int) -> Tensor:
    if approximate == _BY_TANH:
        return _gelu_by_tanh(dy, x, None)
    return dy * 0.5 * (1 + _erf(x * _ROOT_HALF) + x * exp(x * x * -0.5) * _ROOT_2_OVER_PI)


def _silu_slope(x: Tensor) -> Tensor:
    s = sigmoid(x)
    return s * (1 + x * (1 - s))


@decomposition("FastGeLUGrad")
def _fast_gelu(dy: Tensor, x: Tensor) -> Tensor:
    return dy * _silu_slope(x * 1.702)


@decomposition("EluGrad")
def _elu(dy: Tensor, y: Tensor) -> Tensor:
    return select(y < 0, dy * (y + 1), dy)


@decomposition("EluGradExt")
def _scaled_elu(dy: Tensor, x: Tensor, alpha: float, is_y: bool) -> Tensor:
    return select(x > 0, dy, dy * (x + alpha if is_y else exp(zero_unless(x <= 0, x)) * alpha))


@decomposition("SeluGrad")
def selu_grad(dy: Tensor, y: Tensor) -> Tensor:
    return select(y > 0, dy * SELU_SCALE, dy * (y + SELU_SCALE * SELU_ALPHA))


@decomposition("HSwishGrad")
def _hardswish(dy: Tensor, x: Tensor) -> Tensor:
    return select(x >= 3, dy, zero_unless(x > -3, dy * (x / 3 + 0.5)))


@decomposition("PReLUGrad")
def _prelu(dy: Tensor, x: Tensor, weight: Tensor) -> tuple:
    slopes = reshape(weight, (-1,) + (1,) * (len(x.shape) - 2))
    return select(x > 0, dy, dy * slopes), sum_to(zero_unless(x <= 0, dy * x), slopes)


@instead_of("ops.logit", order=2)
def logit(stock: Function, input: Tensor, eps: Any) -> Tensor:
    """With a dynamic axis, the kernel writes past its result."""
    if is_static(input):
        return stock(input, eps)
    chance = input if eps is None or eps < 0 else ops.clamp(input, eps, 1 - eps)
    return log(chance / (1 - chance))


@decomposition("LogitGrad")
def _logit(dy: Tensor, x: Tensor, eps: float) -> Tensor:
    if eps < 0:
        return dy / (x * (1 - x))
    inside = ones_where(x >= eps, x) * ones_where(x <= 1 - eps, x)
    return dy * inside / (x * (1 - x) * inside + (1 - inside))


@decomposition("LogSoftmaxGrad")
def _log_softmax(y: Tensor, dy: Tensor, axis: int) -> Tensor:
    return dy - exp(y) * total(dy, axis)


@decomposition("LogSigmoidGrad")
def _log_sigmoid(dy: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return dy * sigmoid(-x)


@decomposition("SoftplusGradExt")
def _softplus(dy: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return select(x * beta > threshold, dy, dy * sigmoid(x * beta))


@decomposition("MishGradExt")
def _mish(dy: Tensor, x: Tensor) -> Tensor:
    # tanh(softplus(x)), in terms that cannot overflow.
    rest = sigmoid(-x)
    t = (1 - rest * rest) / (1 + rest * rest)
    return dy * (t + x * (1 - t * t) * sigmoid(x))


def _halves(x: Tensor, axis: int) -> tuple:
    half = x.shape[axis] // 2
    return part(x, axis, 0, half), part(x, axis, half, half)


@decomposition("GluGrad")
def _glu(dy: Tensor, x: Tensor, axis: int) -> Tensor:
    value, gate = _halves(x, axis)
    s = sigmoid(gate)
    return kernels.Concat(axis)((dy * s, dy * value * s * (1 - s)))


@decomposition("SwigluGrad")
def _swiglu(dy: Tensor, x: Tensor, axis: int) -> Tensor:
    gate, value = _halves(x, axis)
    return kernels.Concat(axis)((dy * value * _silu_slope(gate), dy * gate * sigmoid(gate)))


@custom_bprop("SeLU", replaces=EVERYWHERE.wrong(1))
def _selu(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
    """It is wrong for every negative input."""
    right = selu_grad(dout, out)
    if was_ours_used():
        return (right,)
    # The built-in value, with a derivative that is right where MindSpore alone has none.
    return (with_slope_of(kernels.Muls()(kernels.EluGrad()(dout, out), SELU_SCALE), right),)


@custom_bprop("SoftplusExt", replaces=ON_CPU)
def _softplus_forward(x: Tensor, beta: float, threshold: float, out: Tensor, dout: Tensor) -> tuple:
    """The CPU has no kernel for its gradient."""
    return (_softplus(dout, x, beta, threshold),)
