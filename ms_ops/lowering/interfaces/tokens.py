"""What the loss of a language model needs of a device."""

from __future__ import annotations

from mindspore import Tensor, ops

from .. import prims
from .basics import Basics

_argmax = ops.ArgMaxWithValue(-1, keep_dims=True)
_exp, _log, _tile = ops.Exp(), ops.Log(), ops.Tile()


def _exp_shifted(logits: Tensor, peak: Tensor) -> Tensor:
    """Broadcasting is slow on CPU, and builds index tables four times the size of the logits."""
    shape = prims.shape_of(logits)
    return _exp(logits - _tile(peak, (1,) * (len(shape) - 1) + shape[-1:]))


class Tokens(Basics):
    def softmax(self, logits: Tensor) -> Tensor:
        powers = _exp_shifted(logits, _argmax(logits)[1])
        sums = self.sum_keeping_axes(powers, (len(prims.shape_of(logits)) - 1,))
        return powers / _tile(sums, (1,) * (logits.ndim - 1) + prims.shape_of(logits)[-1:])

    def token_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Minus the log of the softmax at each label. Labels and result are (..., 1)."""
        # ReduceSum is fast on a matrix only. LogSoftmax gives six digits, even for float64.
        shape, peak = prims.shape_of(logits), _argmax(logits)[1]
        powers = prims.reshape(_exp_shifted(logits, peak), (-1, shape[-1]))
        logs = _log(prims.reshape(self.sum_keeping_axes(powers, (1,)), prims.shape_of(peak)))
        return logs + (peak - prims.take_along(logits, len(shape) - 1, labels))
