"""The fused LSTM of the CPU. Its rule is a loop over time, so it compiles slowly for long ones."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...compat import rules
from ...compat.tensors import unchanged
from ...spec import Function, Spec, is_dynamic
from .simple import expand, first_of, kernels, part, reshape, sigmoid, stop, tanh
from .table import ON_CPU, Attributes, derived, kernel, planned_bprop

_times_transposed, _joined = kernels.MatMul(False, True), kernels.Concat(0)


def _lstm(x: Tensor, h: Tensor, c: Tensor, weights: Tensor) -> tuple:
    steps, batch, width = x.shape
    size, flat = h.shape[2], reshape(weights, (-1,))
    of_x = reshape(part(flat, 0, 0, 4 * size * width), (-1, width))
    of_h = reshape(part(flat, 0, of_x.size, 4 * size * size), (-1, size))
    inputs = _times_transposed(reshape(x, (-1, width)), of_x)
    if flat.size > of_x.size + of_h.size:
        inputs = inputs + part(flat, 0, of_x.size + of_h.size, 4 * size)
    h, c, outputs = reshape(h, (batch, size)), reshape(c, (batch, size)), []
    for step_inputs in kernels.Split(0, steps)(inputs):
        enter, forget, new, leave = kernels.Split(1, 4)(step_inputs + _times_transposed(h, of_h))
        c = sigmoid(forget) * c + sigmoid(enter) * tanh(new)
        h = sigmoid(leave) * tanh(c)
        outputs.append(expand(h, 0))
    return _joined(outputs), expand(h, 0), expand(c, 0)


_through_lstm = rules.pullback_in_graph(_lstm, 4)


def _lstm_backward(
    x: Tensor, h: Tensor, c: Tensor, weights: Tensor, dy: Tensor, dh: Tensor, dc: Tensor
) -> tuple:
    return _through_lstm(x, h, c, weights, (dy, dh, dc))


@planned_bprop("LSTM", replaces=ON_CPU)
def _fused(
    x: Spec, h: Spec, c: Spec, weights: Spec, out: Any, *, attributes: Attributes
) -> Function:
    backward = kernel("LSTMGrad", attributes)
    # nn.LSTM calls this operator once for each layer and direction.
    is_plain = h.shape[0] == 1 and not attributes.get("proj_size") and not is_dynamic(x.shape[::2])
    rule = derived(_lstm_backward, (x, h, c, weights, *out[:3]), (x, h, c, weights))
    with_rule = rules.in_graph(rule, 7, 4) if is_plain else first_of
    hidden = stop if is_plain else unchanged

    def bprop(x: Tensor, h: Tensor, c: Tensor, weights: Tensor, out: tuple, dout: tuple) -> tuple:
        given = [hidden(item) for item in (x, h, c, weights) + out[:3] + dout[:3] + out[3:4]]
        return with_rule(backward(*given), x, h, c, weights, dout[0], dout[1], dout[2])

    return bprop
