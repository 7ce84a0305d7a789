"""Perplexity whose tensor work all happens in the compiled graph."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore.train import Metric
from mindspore.train.metrics import rearrange_inputs

from .backends.batching import unrolled
from .backends.choice import Request
from .backends.planning import Function, Planner, Spec
from .backends.primitives import with_rule
from .ops import prims
from .ops.broadcast import broadcast_like, sum_like
from .ops.checks import FLOATS, INTEGERS, Checks, is_dynamic, sum_dtype

_exp, _log, _differs, _tile = ops.Exp(), ops.Log(), ops.NotEqual(), ops.Tile()
_largest = ops.ArgMaxWithValue(-1, keep_dims=True)
_row_sums = ops.ReduceSum(keep_dims=True)
_stop_gradient = ops.StopGradient()
_at_label = unrolled(ops.GatherD())


def _summed_nll(logits: Spec, wish: Request) -> Function:
    """Returns ``(logits, labels, scored) -> sum``; labels and scored are (..., 1)."""
    dtype, last = sum_dtype(logits.dtype), len(logits.shape) - 1
    widen, narrow = prims.converter(logits.dtype, dtype), prims.converter(dtype, logits.dtype)
    # The CPU adds one term at a time, so over many tokens float32 would lose digits.
    total_dtype = ms.float64 if wish.device == "CPU" else dtype
    zero = Tensor(0, dtype)

    # Broadcasting is slow on CPU, and builds index tables four times the size of the logits.
    def odds_of(logits: Tensor, peak: Tensor) -> Tensor:
        return _exp(logits - _tile(peak, (1,) * last + prims.shape_of(logits)[last:]))

    # ReduceSum is fast on a matrix only. LogSoftmax gives six digits, even for float64.
    def forward(logits: Tensor, labels: Tensor, scored: Tensor) -> Tensor:
        logits = widen(logits)
        peak = _largest(logits)[1]
        sums = _row_sums(
            prims.reshape(odds_of(logits, peak), (-1, prims.shape_of(logits)[last])), 1
        )
        sums = prims.reshape(sums, prims.shape_of(peak))
        nll = _log(sums) + (peak - _at_label(logits, last, labels))
        total = prims.reduce_sum(prims.cast(prims.select(scored, nll, zero), total_dtype), ())
        return prims.cast(total, dtype)

    def rule(logits: Tensor, labels: Tensor, scored: Tensor, out: Tensor, dout: Tensor) -> Any:
        everywhere = prims.broadcast_to(scored, prims.shape_of(logits))
        blank = prims.zeros(prims.shape_of(logits), dtype)
        clean = prims.select(everywhere, widen(logits), blank)
        peak = _largest(_stop_gradient(clean))[1]
        odds = odds_of(clean, peak)
        chances = odds / broadcast_like(sum_like(odds, peak), odds)
        wanted = prims.cast(prims.arange(0, prims.shape_of(logits)[last], 1), ms.int32) == labels
        slope = (chances - prims.cast(wanted, dtype)) * broadcast_like(dout, odds)
        slope = narrow(prims.select(everywhere, slope, blank))
        return slope, prims.zeros_like(labels), prims.zeros_like(scored)

    return with_rule(forward, rule, wish.traced)


def _advanced(labels: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Moves each label one position back, which spares slicing the far larger logits."""
    axis = len(prims.shape_of(labels)) - 1
    length = prims.shape_of(labels)[axis]
    following, last = prims.arange(1, length + 1, 1), prims.scalar(length - 1, ms.int64)
    source = prims.minimum(following, last)
    scored = prims.logical_and(prims.gather(scored, source, axis), following <= last)
    return prims.gather(labels, source, axis), scored


def _in_place(labels: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    return labels, scored


@Planner
def _plan_nll(
    logits: Spec, labels: Spec, mask: Spec | None, shift: Any, ignore_index: Any, wish: Request
) -> Function:
    check = Checks("token_nll")
    if not isinstance(shift, (bool, np.bool_)):
        raise TypeError(check.message("shift", "be a constant bool", repr(shift)))
    ignored = Tensor(check.integer("ignore_index", ignore_index), ms.int64)
    shape = check.tensor("logits", logits, FLOATS).shape
    layout = "(..., positions, vocabulary)" if shift else "(..., vocabulary)"
    check.require(
        len(shape) > int(shift) and shape[-1] != 0, "logits", f"have the shape {layout}", shape
    )
    reason = "of 'logits' without its last axis"
    check.shape("labels", check.tensor("labels", labels, INTEGERS), shape[:-1], reason)
    if mask is not None:
        check.tensor("mask", mask, (ms.bool_, *INTEGERS, *FLOATS))
        check.shape("mask", mask, shape[:-1], reason)
    dtype = sum_dtype(logits.dtype)

    def nothing(logits: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        return prims.zeros((), dtype), prims.zeros((), ms.int32)

    if prims.is_empty(shape):
        return nothing
    summed, align = _summed_nll(logits, wish), _advanced if shift else _in_place
    guard = prims.shape_guard(is_dynamic(shape[:-1], labels.shape, mask.shape if mask else ()))
    first, blank = Tensor(0, ms.int64), Tensor(0, ms.float32)
    watch = check.range_watcher("labels", 0, shape[-1], wish.traced)

    def score(logits: Tensor, labels: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        labels, scored = align(labels, scored)
        column = prims.shape_of(logits)[:-1] + (1,)
        labels = watch(prims.select(scored, labels, first))
        labels = prims.reshape(prims.in_range(labels, prims.shape_of(logits)[-1]), column)
        count = prims.cast(prims.reduce_sum(prims.cast(scored, ms.int32), ()), ms.int32)
        return summed(logits, labels, prims.reshape(scored, column)), count

    def unmasked(logits: Tensor, labels: Tensor, mask: None) -> tuple[Tensor, Tensor]:
        labels = guard(labels, prims.shape_of(labels), prims.shape_of(logits)[:-1])
        labels = prims.cast(labels, ms.int64)
        return score(logits, labels, _differs(labels, ignored))

    def masked(logits: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        mask = guard(mask, prims.shape_of(mask), prims.shape_of(labels))
        kept = _differs(prims.cast(_stop_gradient(mask), ms.float32), blank)
        return unmasked(logits, prims.select(kept, prims.cast(labels, ms.int64), ignored), None)

    return unmasked if mask is None else masked


def token_nll(
    logits: Tensor,
    labels: Tensor,
    mask: Tensor | None = None,
    *,
    shift: bool = False,
    ignore_index: int = -100,
) -> tuple[Tensor, Tensor]:
    """Sums the negative log-likelihood of the scored tokens, and counts them.

    Args:
        logits: Unnormalised scores of any float dtype, (..., V).
        labels: Integer token ids, (...).
        mask: (...). A position where it is 0 or False counts for nothing, whatever its logits.
        shift: Whether position t predicts label t + 1. The mask then loses its first position.
        ignore_index: A label that is not scored.

    Returns:
        The sum (float64 for float64 logits, else float32), which is differentiable in
        ``logits``, and the int32 count.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: The shapes do not fit.
        RuntimeError: A scored label is outside [0, V).

    Examples:
        >>> total, count = ms_ops.token_nll(ms.ops.zeros((3, 4)), ms.Tensor([0, 3, -100]))
        >>> round(total.item(), 4), count.item()
        (2.7726, 2)
    """
    return _plan_nll(logits, labels, mask, shift, ignore_index, None)(logits, labels, mask)


class WithPerplexity(nn.Cell):
    """The ``eval_network`` of a ``Model`` whose metric is :class:`Perplexity`.

    Called as ``(input_ids, labels, mask=None)``, it returns :func:`token_nll` of
    ``network(input_ids)``. The network's parameters keep their names.
    """

    def __init__(self, network: nn.Cell, *, shift: bool = True, ignore_index: int = -100) -> None:
        super().__init__(auto_prefix=False)
        check = Checks("WithPerplexity")
        if not callable(network):
            raise TypeError(check.message("network", "be a Cell", repr(network)))
        if not isinstance(shift, (bool, np.bool_)):
            raise TypeError(check.message("shift", "be a bool", repr(shift)))
        self.network = network
        self.shift = bool(shift)
        self.ignore_index = check.integer("ignore_index", ignore_index)

    def construct(
        self, input_ids: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        logits = self.network(input_ids)
        return token_nll(logits, labels, mask, shift=self.shift, ignore_index=self.ignore_index)


class Perplexity(Metric):
    """exp of the mean negative log-likelihood over all tokens, so batching does not change it.

    Examples:
        >>> metric = ms_ops.Perplexity()
        >>> logits, labels = ms.Tensor([[[.2, .5], [.3, .1], [.9, .6]]]), ms.Tensor([[1, 0, 1]])
        >>> metric.update(*ms_ops.token_nll(logits, labels, shift=True))
        >>> round(metric.eval(), 5)
        2.28473
    """

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        """Forgets every batch."""
        self._nll_sum = 0.0
        self._token_count = 0

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        """Adds one batch's ``(nll_sum, token_count)`` on the host. It launches no operator."""
        check = Checks("Perplexity.update")
        values = [np.asarray(x.asnumpy() if isinstance(x, Tensor) else x) for x in inputs]
        check.require(
            len(values) == 2 and all(value.size == 1 for value in values),
            "inputs",
            "be the two numbers from token_nll or WithPerplexity",
            f"values of the shapes {[value.shape for value in values]}",
        )
        nll_sum, count = (float(value.item()) for value in values)
        check.require(count >= 0 and count.is_integer(), "token_count", "be a count", count)
        self._nll_sum += nll_sum
        self._token_count += int(count)

    def eval(self) -> float:
        """The perplexity so far, or inf if it overflows."""
        if self._token_count == 0:
            raise RuntimeError(
                "For 'Perplexity.eval', at least one token must have been scored, but got none: "
                "update was not called, or every position was masked or ignored."
            )
        try:
            return math.exp(self._nll_sum / self._token_count)
        except OverflowError:
            return math.inf
