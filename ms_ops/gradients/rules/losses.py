"""Losses. Each kernel's rule gives the gradients in the targets and the weights too."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ...compat import context, rules
from ...compat.compiles import is_our_gradient
from ...spec import Function, Spec
from .simple import (
    MEAN,
    NONE,
    absolute,
    add_up,
    cast,
    exp,
    expand,
    gather,
    kernels,
    log,
    ones_where,
    reshape,
    select,
    sigmoid,
    sign,
    sum_to,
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
    derived,
    planned_bprop,
)

_softmax, _log_softmax = kernels.Softmax(-1), kernels.LogSoftmax(-1)
_sigmoid_loss_grad = ops.Primitive("SigmoidCrossEntropyWithLogitsGrad")


def _for_each(dy: Tensor, x: Tensor, reduction: int) -> Tensor:
    """The cotangent of each element's own loss."""
    if reduction == NONE:
        return dy
    return reshape(dy, ()) / x.size if reduction == MEAN else reshape(dy, ())


def _one_hot(labels: Tensor, like: Tensor) -> Tensor:
    """The classes lie along axis 1 of ``like``."""
    classes = reshape(
        ops.arange(like.shape[1], dtype=labels.dtype), (-1,) + (1,) * (len(like.shape) - 2)
    )
    return ones_where(expand(labels, 1) == classes, like)


@decomposition("NLLLoss2dGrad")
def _nll(
    dy: Tensor, x: Tensor, labels: Tensor, weight: Tensor, reduction: int, ignored: int, _: Any
) -> Tensor:
    chosen = _one_hot(labels, x) * expand(ones_where(labels != ignored, x), 1)
    weights = chosen * reshape(weight, (-1,) + (1,) * (len(x.shape) - 2))
    if reduction == NONE:
        return -weights * expand(dy, 1)
    return -weights * (
        reshape(dy, ()) / add_up(weights, ()) if reduction == MEAN else reshape(dy, ())
    )


@decomposition("NLLLossGrad")
def _nll_1d(
    x: Tensor, dy: Tensor, labels: Tensor, weight: Tensor, _: Any, reduction: int, ignored: int
) -> Tensor:
    rows = reshape(x, (-1, x.shape[-1]))
    return _nll(reshape(dy, (-1,)), rows, reshape(labels, (-1,)), weight, reduction, ignored, None)


@decomposition("BinaryCrossEntropyGrad")
def _binary(x: Tensor, target: Tensor, dy: Tensor, weight: Any, reduction: int) -> Tensor:
    spread = x * (1 - x)
    slope = (x - target) / (zero_unless(spread > 1e-12, spread - 1e-12) + 1e-12)
    return (slope if weight is None else slope * weight) * _for_each(dy, x, reduction)


@decomposition("BinaryCrossEntropyWithLogitsBackward")
def _binary_with_logits(
    dy: Tensor, x: Tensor, target: Tensor, weight: Any, of_positives: Any, reduction: int
) -> Tensor:
    positive = target if of_positives is None else target * of_positives
    slope = (positive + 1 - target) * sigmoid(x) - positive
    return (slope if weight is None else slope * weight) * _for_each(dy, x, reduction)


@decomposition("SigmoidCrossEntropyWithLogitsGrad")
def _sigmoid_cross_entropy(x: Tensor, target: Tensor, dy: Tensor) -> Tensor:
    return (sigmoid(x) - target) * dy


@decomposition("MSELossGradExt")
def _squared_error(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * 2 * _for_each(dy, x - target, reduction)


@decomposition("L1LossBackwardExt")
def _absolute_error(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return sign(x - target) * _for_each(dy, x - target, reduction)


@decomposition("SmoothL1LossGrad")
def _smooth_l1(x: Tensor, target: Tensor, dy: Tensor, beta: float, reduction: int) -> Tensor:
    error = x - target
    # With a beta of 0 no quotient is chosen, and each must still be finite.
    slope = select(absolute(error) < beta, error / (beta + 1e-30), sign(error))
    return slope * _for_each(dy, error, reduction)


@decomposition("SoftMarginLossGrad")
def _soft_margin(x: Tensor, target: Tensor, dy: Tensor, reduction: int) -> Tensor:
    return -target * sigmoid(-target * x) * _for_each(dy, x, reduction)


def _is_target_tracked(out: Any, x: Tensor, target: Tensor, *_: Any) -> bool:
    return rules.needs_gradient(target)


def _varies_in_target(node: Any) -> bool:
    return not node.has_constant_operand


_IN_THE_TARGET = 1, _varies_in_target, _is_target_tracked


def _log_or_zero(x: Tensor) -> Tensor:
    return log(x + ones_where(x <= 0, x))


@custom_bprop("KLDiv", replaces=ON_ASCEND.wrong(*_IN_THE_TARGET))
def _kl(
    x: Tensor, target: Tensor, reduction: int, is_log: bool, out: Tensor, dout: Tensor
) -> tuple:
    """The target gets 0."""
    chance = (exp(target) if is_log else target) + zeros_like(x)
    of_target = (
        chance * (target + 1 - x)
        if is_log
        else zero_unless(chance > 0, _log_or_zero(target) + 1 - x)
    )
    dy = _for_each(dout, chance, reduction)
    return cast(sum_to(-chance * dy, x), x.dtype), cast(
        sum_to(of_target * dy, target), target.dtype
    )


@custom_bprop("KLDivLoss", replaces=ON_CPU.wrong(1, _varies_in_target))
def _kl_loss(
    x: Tensor, target: Tensor, out: Tensor, dout: Tensor, *, backward: Function, reduction: str
) -> tuple:
    """The target gets 0, and where that is negative the input gets a slope."""
    slope = zero_unless(target > 0, _log_or_zero(target) + 1 - x)
    return zero_unless(target > 0, backward(dout, x, target)), slope * _share(dout, x, reduction)


def _share(dy: Tensor, x: Tensor, reduction: str) -> Tensor:
    count = x.size if reduction == "mean" else x.shape[0] if reduction == "batchmean" else 1
    return dy if reduction == "none" else reshape(dy, ()) / count


@custom_bprop("SigmoidCrossEntropyWithLogits", replaces=EVERYWHERE.wrong(*_IN_THE_TARGET))
def _sigmoid_loss(x: Tensor, target: Tensor, out: Tensor, dout: Tensor) -> tuple:
    """The target gets 0."""
    return _sigmoid_loss_grad(x, target, dout), -x * dout


@decomposition("KLDivLossGrad")
def _kl_loss_grad(dy: Tensor, x: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    return -zero_unless(target > 0, target) * _share(dy, x, reduction)


@custom_bprop("MultiMarginLoss", replaces=ON_CPU)
def _multi_margin(
    x: Tensor, labels: Tensor, weight: Any, out: Tensor, dout: Tensor, *, backward: Function
) -> tuple:
    return (backward(dout, x, labels, weight),)


@decomposition("MultiMarginLossGrad")
def _multi_margin_grad(
    dy: Tensor, x: Tensor, labels: Tensor, weight: Any, *, p: int, margin: float, reduction: str
) -> Tensor:
    chosen = _one_hot(labels, x)
    excess = x - total(x * chosen, 1) + margin
    slopes = (ones_where(excess > 0, x) if p == 1 else zero_unless(excess > 0, excess * 2)) * (
        1 - chosen
    )
    slopes = (slopes - chosen * total(slopes, 1)) / (x.size if reduction == "mean" else x.shape[1])
    return slopes * reshape(dy if weight is None else dy * gather(weight, labels, 0), (-1, 1))


def _softmax_error(x: Tensor, target: Tensor) -> Tensor:
    return _softmax(x) - target


@planned_bprop("SoftmaxCrossEntropyWithLogits", replaces=EVERYWHERE.wrong(1))
def _softmax_cross_entropy(x: Spec, target: Spec, out: Any) -> Function:
    """The target gets 0, its sum is taken for 1, and the second derivative is 0."""
    with_rule = rules.in_graph(derived(_softmax_error, (x, target), out[1]), 2, None)

    def bprop(x: Tensor, target: Tensor, out: tuple, dout: tuple) -> tuple:
        error, dy = with_rule(out[1], x, target), expand(dout[0], -1)
        if not is_our_gradient():
            return error * dy, -_log_softmax(x) * dy
        return (error + _softmax(x) * (total(target, -1) - 1)) * dy, -_log_softmax(x) * dy

    return bprop


def _mean_softmax_error(x: Tensor, labels: Tensor) -> Tensor:
    return (_softmax(x) - _one_hot(labels, x)) / x.shape[0]


@planned_bprop("SparseSoftmaxCrossEntropyWithLogits", replaces=EVERYWHERE)
def _sparse_cross_entropy(x: Spec, labels: Spec, out: Spec) -> Function:
    """With ``is_grad``, this operator is its own backward kernel."""
    if out.shape == x.shape:
        return derived(_mean_softmax_error, (x, labels), out)
    backward = ops.SparseSoftmaxCrossEntropyWithLogits(is_grad=True)
    if context.device() == "Ascend":
        # There a pass rewrites that kernel, and only where it stands in a first derivative.
        backward = _mean_softmax_error

    def bprop(x: Tensor, labels: Tensor, dout: Tensor) -> tuple:
        return (backward(x, labels) * dout,)

    return bprop
