"""Functions that MindSpore writes in Python, and whose derivative no rule of a primitive mends.

Most go through a root, a maximum or an overflow on the way to a smooth result.
"""

from __future__ import annotations

import math
from typing import Any, NoReturn

import mindspore as ms
from mindspore import Tensor, ops

from ...compat import rules
from ...compat.tracing import TraceTime, is_traced
from ...spec import Function
from .scans import shifted
from .simple import (
    absolute,
    add_up,
    cast,
    exp,
    is_static,
    log,
    ones_where,
    reshape,
    select,
    shape_of,
    stop,
    with_slope_of,
    zero_unless,
    zeros_like,
)
from .table import instead_of

_LOG_2 = math.log(2)


def _may_vary(x: Any) -> bool:
    """Whether the gradient of an operand that is usually a constant may be wanted."""
    if not isinstance(x, Tensor):
        return False
    return not ops.isconstant(x) if is_traced() else rules.needs_gradient(x)


def _is_real(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


def _root(x: Tensor, p: float = 2.0) -> Tensor:
    """The root of a sum of powers. At 0 it is a kink, with the slope 0."""
    is_zero = ones_where(x == 0, x)
    return (ops.sqrt(x + is_zero) if p == 2 else (x + is_zero) ** (1 / p)) * (1 - is_zero)


# Lengths.


def _without_kink(norm: Any, x: Tensor, p: Any, axes: Any, keeps: bool, dtype: Any) -> Tensor:
    is_root = p is None or p == "fro" or (not isinstance(p, str) and 0 < p < math.inf and p != 1)
    if not (is_root and _is_real(x)):
        return norm(x, p, axes, keeps, dtype=dtype)
    is_zero = norm(stop(x), p, axes, True, dtype=dtype) == 0
    lengths = norm(x + ones_where(is_zero, x), p, axes, keeps, dtype=dtype)
    return zero_unless(reshape(ops.logical_not(is_zero), shape_of(lengths)), lengths)


@instead_of("ops.norm")
def norm(stock: Function, A: Tensor, ord: Any, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    """It is NaN at a length of 0."""
    is_of_matrix = len(dim) == 2 if isinstance(dim, (tuple, list)) else dim is None and A.ndim == 2
    if is_of_matrix and not (ord is None or ord == "fro"):
        return stock(A, ord, dim, keepdim, dtype=dtype)
    return _without_kink(stock, A, ord, dim, keepdim, dtype)


@instead_of("ops.vector_norm")
def vector_norm(
    stock: Function, x: Tensor, ord: Any, axis: Any, keepdims: bool, dtype: Any
) -> Tensor:
    """It is NaN at a length of 0."""
    return _without_kink(stock, x, ord, axis, keepdims, dtype)


@instead_of("ops.matrix_norm")
def matrix_norm(
    stock: Function, A: Tensor, ord: Any, axis: Any, keepdims: bool, dtype: Any
) -> Tensor:
    """It is NaN at a length of 0."""
    if ord != "fro":
        return stock(A, ord, axis, keepdims, dtype=dtype)
    return _without_kink(stock, A, ord, axis, keepdims, dtype)


@instead_of("ops.std_mean")
def std_mean(stock: Function, input: Tensor, axis: Any, ddof: Any, keepdims: bool) -> tuple:
    """With a ``ddof`` above 1, it is NaN at a deviation of 0."""
    if ddof in (0, 1):
        return stock(input, axis, ddof, keepdims)
    variance, mean = ops.var_mean(input, axis, ddof, keepdims)
    return _root(variance), mean


@instead_of("method.std")
def std_by_dim(stock: Function, input: Tensor, dim: Any, correction: int, keepdim: bool) -> Tensor:
    """It is NaN at a deviation of 0."""
    return _root(input.var(dim, correction, keepdim))


@instead_of("nn.Norm")
def norm_layer(self: Any, x: Tensor) -> Tensor:
    """It is NaN at a length of 0."""
    lengths = _root(self.reduce_sum(x * x, self.axis))
    return lengths if self.keep_dims else self.squeeze(lengths)


@instead_of("nn.Moments", order=2)
def moments(self: Any, x: Tensor) -> tuple:
    """The second derivative of the variance takes the mean for a constant."""
    wide = cast(x, ms.float32) if x.dtype == ms.float16 else x
    mean = self.reduce_mean(wide, self.axis)
    variance = self.reduce_mean((wide - mean) * (wide - mean), self.axis)
    if not self.keep_dims:
        mean, variance = self.squeeze(mean), self.squeeze(variance)
    return cast(mean, x.dtype), cast(variance, x.dtype)


@instead_of("Tensor.std")
def std(stock: Function, x: Tensor, axis: Any, ddof: int, keepdims: bool) -> Tensor:
    """It is NaN at a deviation of 0."""
    return _root(x.var(axis, ddof, keepdims))


@instead_of("ops.var_mean", order=2)
def var_mean(stock: Function, input: Tensor, axis: Any, ddof: Any, keepdims: bool) -> tuple:
    """It squares the deviation, so at equal values the second derivative is 0."""
    variance, mean = stock(input, axis, ddof, keepdims)
    axes = () if axis is None else axis
    centred = input - ops.mean(input, axes, True)
    squares = reshape(add_up(centred * centred, axes), shape_of(variance))
    return with_slope_of(variance, squares / (input.size // variance.size - int(ddof))), mean


@instead_of("nn.RMSELoss")
def rmse_loss(self: Any, logits: Tensor, label: Tensor) -> Tensor:
    """It is NaN at a loss of 0."""
    return _root(self.MSELoss(logits, label))


def _lp_pool(pool: Any, x: Tensor, p: float, size: Any, stride: Any, ceil: bool) -> Tensor:
    area = size ** (x.ndim - 2) if isinstance(size, int) else size[0] * size[1]
    sums = pool(x.pow(float(p)), size, size if stride is None else stride, 0, ceil) * area
    return sums if p == 1 else _root(sums, float(p))


@instead_of("ops.lp_pool1d")
def lp_pool1d(stock: Function, x: Tensor, p: float, size: int, stride: Any, ceil: bool) -> Tensor:
    """On a window of zeros it is 0 or NaN."""
    value = stock(stop(x), p, size, stride, ceil)
    twin = _lp_pool(ops.avg_pool1d, reshape(x, (-1,) + x.shape[-2:]), p, size, stride, ceil)
    return with_slope_of(value, reshape(twin, shape_of(value)))


@instead_of("ops.lp_pool2d")
def lp_pool2d(stock: Function, x: Tensor, p: float, size: Any, stride: Any, ceil: bool) -> Tensor:
    """On a window of zeros it is 0 or NaN."""
    value = stock(stop(x), p, size, stride, ceil)
    return with_slope_of(value, _lp_pool(ops.avg_pool2d, x, p, size, stride, ceil))


def _clipping(squares: Tensor, limit: Any) -> Tensor:
    """The factor that brings a length down to the limit."""
    least = zeros_like(squares) + limit * limit
    larger = select(squares > least, squares, least)
    return limit * ops.rsqrt(larger + ones_where(larger == 0, larger))


@instead_of("ops.clip_by_global_norm")
def clip_by_global_norm(stock: Function, x: Any, clip_norm: float, use_norm: Any) -> Any:
    """It is NaN at a length of 0."""
    clipped = stock(x, clip_norm, use_norm)
    if isinstance(x, Tensor):
        return with_slope_of(clipped, x * cast(_clipping(add_up(x * x, ()), clip_norm), x.dtype))
    factor = _clipping(sum([cast(add_up(part * part, ()), ms.float32) for part in x]), clip_norm)
    twins = [reshape(x[n] * cast(factor, x[n].dtype), shape_of(clipped[n])) for n in range(len(x))]
    parts = [with_slope_of(clipped[n], twins[n]) for n in range(len(x))]
    return parts if isinstance(x, list) else tuple(parts)


@ops.constexpr
def _axis_of(primitive: Any) -> Any:
    return primitive.axis or None


@instead_of("clipping._old_norm")
def length_to_clip(stock: Function, norm_type: float, x: Tensor) -> Tensor:
    """It is NaN at a length of 0."""
    return _root((x**norm_type).sum(), norm_type)


@instead_of("nn.ClipByNorm")
def clip_by_norm(self: Any, x: Tensor, clip_norm: Tensor) -> Tensor:
    """It is NaN at a length of 0."""
    value = self.clip_by_norm(stop(x), stop(clip_norm))
    squares = ops.sum(x * x, _axis_of(self.clip_by_norm), True)
    return with_slope_of(value, cast(x * _clipping(squares, clip_norm), value.dtype))


# Smooth functions of a maximum, an absolute value or an overflow.


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    peak = stop(ops.maximum(a, b))
    peak = zero_unless(ops.isfinite(peak), peak)
    total = exp(a - peak) + exp(b - peak)
    return peak + log(total + ones_where(total == 0, total))


@instead_of("ops.logaddexp", order=2)
def logaddexp(stock: Function, input: Tensor, other: Tensor) -> Tensor:
    """At equal operands the second derivative is wrong."""
    return with_slope_of(stock(input, other), _log_add_exp(input, other))


@instead_of("ops.logaddexp2", order=2)
def logaddexp2(stock: Function, input: Tensor, other: Tensor) -> Tensor:
    """At equal operands the second derivative is wrong."""
    twin = _log_add_exp(input * _LOG_2, other * _LOG_2) / _LOG_2
    return with_slope_of(stock(input, other), twin)


@instead_of("ops.logcumsumexp", order=2)
def logcumsumexp(stock: Function, input: Tensor, axis: int) -> Tensor:
    """The third derivative is NaN."""
    value, twin, reach = stock(input, axis), input, 1
    if not (is_static(input) and input.ndim):
        return value
    while reach < input.shape[axis]:
        twin, reach = _log_add_exp(twin, shifted(twin, axis, reach, -math.inf)), reach * 2
    return with_slope_of(value, twin)


def _log_sigmoid(x: Tensor) -> Tensor:
    return -_log_add_exp(zeros_like(x), -x)


@instead_of("nn.LogSigmoid")
def log_sigmoid_layer(self: Any, input_x: Tensor) -> Tensor:
    """It is 0 or NaN far below 0."""
    return with_slope_of(-log(exp(-stop(input_x)) + 1), _log_sigmoid(input_x))


@instead_of("ops.logsigmoid")
def logsigmoid(stock: Function, x: Tensor) -> Tensor:
    """It is NaN far below 0."""
    return with_slope_of(stock(stop(x)), _log_sigmoid(x))


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


@instead_of("ops.huber_loss", order=2)
def huber_loss(
    stock: Function, input: Tensor, target: Tensor, reduction: str, delta: float
) -> Tensor:
    """At an error of 0 the second derivative is 0."""
    value, error = stock(input, target, reduction, delta), input - target
    losses = select(
        absolute(error) < delta, error * error / 2, (absolute(error) - delta / 2) * delta
    )
    return with_slope_of(value, cast(_reduced(losses, reduction), value.dtype))


@instead_of("ops.ctc_loss")
def ctc_loss(
    stock: Function,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> tuple:
    """It is right only behind a ``log_softmax``."""
    labels = targets, input_lengths, target_lengths, blank
    if reduction not in ("mean", "sum", "none"):
        return stock(log_probs, *labels, reduction, zero_infinity)
    # Each path takes one class at each time, so a shift of one time's classes shifts the loss.
    times = reshape(ops.arange(0, shape_of(log_probs)[0]), (-1, 1, 1))
    ends = input_lengths if isinstance(input_lengths, Tensor) else Tensor(input_lengths)
    is_read = ops.broadcast_to(times < reshape(ends, (1, -1, 1)), shape_of(log_probs))
    read = zero_unless(is_read, log_probs)
    peaks = ops.amax(stop(read), 2, True)
    shifts = peaks + log(ops.sum(exp(read - peaks), 2, True))
    losses, log_alpha = stock(read - shifts, *labels, "none", zero_infinity)
    shifts = zero_unless(is_read[:, :, :1], shifts)
    total = ops.sum(shifts, (0, 2))
    losses = losses - (zero_unless(losses != 0, total) if zero_infinity else total)
    if reduction == "mean":
        losses = losses / cast(target_lengths, losses.dtype).clip(1, None)
    return _reduced(losses, reduction), stop(log_alpha + shifts.cumsum(0).swapaxes(0, 1))


# Operands that get the gradient 0.


@instead_of("ops.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    stock: Function, input: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: str
) -> Tensor:
    """The weights get 0."""
    if not (_may_vary(weight) or _may_vary(pos_weight)):
        return stock(input, target, weight, pos_weight, reduction)
    positive = target if pos_weight is None else target * pos_weight
    losses = -positive * _log_sigmoid(input) - (1 - target) * _log_sigmoid(-input)
    value = stock(input, target, weight, pos_weight, reduction)
    return with_slope_of(value, _reduced(losses if weight is None else losses * weight, reduction))


@instead_of("ops.binary_cross_entropy")
def binary_cross_entropy(
    stock: Function, logits: Tensor, labels: Tensor, weight: Any, reduction: str
) -> Tensor:
    """The weight gets 0."""
    if not _may_vary(weight):
        return stock(logits, labels, weight, reduction)
    return _reduced(stock(logits, labels, None, "none") * weight, reduction)


@instead_of("ops.multi_margin_loss")
def multi_margin_loss(
    stock: Function,
    input: Tensor,
    target: Tensor,
    p: int,
    margin: float,
    weight: Any,
    reduction: str,
) -> Tensor:
    """The weight gets 0."""
    if not _may_vary(weight):
        return stock(input, target, p, margin, weight, reduction)
    losses = stock(input, target, p, margin, None, "none")
    return _reduced(losses * ops.gather(weight, target, 0), reduction)


@instead_of("ops.batch_norm")
def batch_norm(
    stock: Function,
    input_x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Out of training, the mean and the variance get 0."""
    value = stock(input_x, running_mean, running_var, weight, bias, training, momentum, eps)
    if training or not (_may_vary(running_mean) or _may_vary(running_var)):
        return value
    shape = (-1,) + (1,) * (input_x.ndim - 2)
    scale = reshape(weight * ops.rsqrt(running_var + eps), shape)
    twin = (input_x - reshape(running_mean, shape)) * scale + reshape(bias, shape)
    return with_slope_of(value, cast(twin, value.dtype))


@instead_of("ops.index_fill")
def index_fill(stock: Function, x: Tensor, axis: Any, index: Tensor, value: Any) -> Tensor:
    """It is wrong for a value that is a tensor."""
    if not (_may_vary(value) and _is_real(x)):
        return stock(x, axis, index, value)
    is_filled = stock(stop(zeros_like(x)), axis, index, 1.0) == 1
    return select(is_filled, zeros_like(x) + value, x)


@instead_of("ops.matrix_diag")
def matrix_diag(
    stock: Function, x: Tensor, k: Any, num_rows: Any, num_cols: Any, padding_value: Any, align: str
) -> Tensor:
    """The padding value gets 0."""
    if not _may_vary(padding_value):
        return stock(x, k, num_rows, num_cols, padding_value, align)
    zero = stop(zeros_like(padding_value))
    is_padding = stock(stop(zeros_like(x)), k, num_rows, num_cols, zero + 1, align)
    return stock(x, k, num_rows, num_cols, zero, align) + is_padding * padding_value


@instead_of("ops.matrix_diag_part")
def matrix_diag_part(stock: Function, x: Tensor, k: Any, padding_value: Any, align: str) -> Tensor:
    """The padding value gets 0."""
    if not _may_vary(padding_value):
        return stock(x, k, padding_value, align)
    zero = stop(zeros_like(padding_value))
    is_padding = stock(stop(zeros_like(x)), k, zero + 1, align)
    return stock(x, k, zero, align) + is_padding * padding_value


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = zero_unless(high - low + 1 > 0, high - low + 1)
    return sides[..., 0] * sides[..., 1]


@instead_of("ops.iou")
def iou(stock: Function, anchor_boxes: Tensor, gt_boxes: Tensor, mode: str) -> Tensor:
    """It is 0."""
    anchors, truths = anchor_boxes.expand_dims(0), gt_boxes.expand_dims(1)
    lows, highs = (anchors[..., :2], truths[..., :2]), (anchors[..., 2:], truths[..., 2:])
    common, whole = _area(ops.maximum(*lows), ops.minimum(*highs)), _area(lows[1], highs[1])
    if mode == "iou":
        whole = whole + _area(lows[0], highs[0]) - common
    return with_slope_of(stock(anchor_boxes, gt_boxes, mode), common / (whole + 1e-10))


# Operands of which a part is unused, or is used twice.


def _squared_factor(x: Tensor, upper: bool) -> Tensor:
    lower = ops.swapaxes(x, -1, -2) if upper else x
    return ops.matmul(lower, ops.swapaxes(lower, -1, -2))


@instead_of("ops.cholesky_inverse")
def cholesky_inverse(stock: Function, input_x: Tensor, upper: bool) -> Tensor:
    """It is wrong."""
    twin = ops.inverse(_squared_factor(input_x, upper))
    return with_slope_of(stock(input_x, upper), twin)


@instead_of("ops.cholesky_solve")
def cholesky_solve(stock: Function, input: Tensor, input2: Tensor, upper: bool) -> Tensor:
    """It is wrong in the factor."""
    twin = ops.matmul(
        ops.inverse(_squared_factor(ops.triu(input2) if upper else ops.tril(input2), upper)), input
    )
    return with_slope_of(stock(input, input2, upper), twin)


def _with_repeats(scatter: Any, sign: int, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """The factors at a repeated index are differentiated through their logarithms."""
    if not (_may_vary(updates) and _is_real(x)):
        return scatter(x, indices, updates)
    ones, blank = stop(zeros_like(updates)) + 1, stop(zeros_like(x))
    repeats = ops.gather_nd(ops.tensor_scatter_add(blank, indices, ones), indices) > 1
    repeated = select(repeats, updates, ones)
    logs = ops.tensor_scatter_add(blank, indices, log(repeated / stop(repeated)))
    twin = scatter(x, indices, select(repeats, stop(updates), updates)) * exp(logs * sign)
    return with_slope_of(scatter(x, indices, updates), twin)


@instead_of("ops.tensor_scatter_mul")
def tensor_scatter_mul(
    stock: Function, input_x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    """It is wrong at a repeated index."""
    return _with_repeats(stock, 1, input_x, indices, updates)


@instead_of("ops.tensor_scatter_div")
def tensor_scatter_div(
    stock: Function, input_x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    """It is wrong at a repeated index."""
    return _with_repeats(stock, -1, input_x, indices, updates)


# Changes in place whose result has no gradient.


def _refuse_change(x: Tensor, rows: Tensor, out: Tensor, dout: Tensor) -> tuple:
    return _refusal(dout)


class _Refusal(TraceTime):
    def when_traced(self, *_: Any) -> NoReturn:
        raise RuntimeError(
            "MindSpore gives ops.inplace_add, inplace_sub and inplace_update the gradient 0. Use "
            "ops.tensor_scatter_add, tensor_scatter_sub or tensor_scatter_update."
        )

    __call__ = when_traced


_refusal = _Refusal("ms_ops_refusal")
_refused_in_graph = rules.in_graph(_refuse_change, 2, None)


def _refused_eagerly(result: Tensor, x: Tensor, rows: Tensor) -> Tensor:
    return rules.when_eager(lambda *_: rules.copied(result), _refuse_change)(x, rows)


@instead_of("ops.inplace_add", "ops.inplace_sub", "ops.inplace_update")
def change_rows(stock: Function, x: Tensor, rows: Tensor, indices: Any) -> Tensor:
    """It is 0, and here it raises."""
    result = stock(x, rows, indices)
    return _refused_in_graph(result, x, rows) if is_traced() else _refused_eagerly(result, x, rows)
