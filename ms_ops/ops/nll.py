"""The summed negative log-likelihood of tokens, in MindSpore's primitives."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat.vmap import unrolled
from ..dispatch import Checks, Op, PerTarget, operator
from ..spec import FLOATS, INTEGERS, Function, Spec, Target, is_dynamic, is_empty, sum_dtype
from . import devices, prims
from .broadcast import broadcast_like, sum_like

_exp, _log, _differs, _tile = ops.Exp(), ops.Log(), ops.NotEqual(), ops.Tile()
_largest = ops.ArgMaxWithValue(-1, keep_dims=True)
_row_sums = ops.ReduceSum(keep_dims=True)
_stop_gradient = ops.StopGradient()
_at_label = unrolled(ops.GatherD())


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


def _targets(
    logits: Spec, labels: Spec, mask: Spec | None, shift: bool, ignore_index: int
) -> Function:
    """Returns ``(logits, labels, mask) -> (labels, scored)``, with 0 for a label not scored."""
    align = _advanced if shift else _in_place
    guard = prims.shape_guard(
        is_dynamic(logits.shape[:-1], labels.shape, mask.shape if mask else ())
    )
    ignored, first, blank = (
        Tensor(ignore_index, ms.int64),
        Tensor(0, ms.int64),
        Tensor(0, ms.float32),
    )

    def unmasked(logits: Tensor, labels: Tensor, mask: None) -> tuple[Tensor, Tensor]:
        labels = guard(labels, prims.shape_of(labels), prims.shape_of(logits)[:-1])
        labels = prims.cast(labels, ms.int64)
        labels, scored = align(labels, _differs(labels, ignored))
        column = prims.shape_of(logits)[:-1] + (1,)
        return prims.reshape(prims.select(scored, labels, first), column), prims.reshape(
            scored, column
        )

    def masked(logits: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        mask = guard(mask, prims.shape_of(mask), prims.shape_of(labels))
        kept = _differs(prims.cast(_stop_gradient(mask), ms.float32), blank)
        return unmasked(logits, prims.select(kept, prims.cast(labels, ms.int64), ignored), None)

    return unmasked if mask is None else masked


def _odds(logits: Tensor, peak: Tensor) -> Tensor:
    """Broadcasting is slow on CPU, and builds index tables four times the size of the logits."""
    shape = prims.shape_of(logits)
    return _exp(logits - _tile(peak, (1,) * (len(shape) - 1) + shape[-1:]))


def _forward(logits: Spec, targets: Function, target: Target) -> Function:
    devices.require_served("token_nll", "logits", logits, target)
    dtype, last = sum_dtype(logits.dtype), len(logits.shape) - 1
    widen, zero = prims.converter(logits.dtype, dtype), Tensor(0, dtype)
    on_cpu, nan = target.device == "CPU", Tensor(float("nan"), dtype)
    # The CPU adds one term at a time, so over many tokens float32 would lose digits.
    total_dtype = ms.float64 if on_cpu else dtype

    # ReduceSum is fast on a matrix only. LogSoftmax gives six digits, even for float64.
    def forward(logits: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        labels, scored = targets(logits, labels, mask)
        vocabulary = prims.shape_of(logits)[last]
        given, labels = (
            labels,
            prims.reshape(prims.in_range(labels, vocabulary), prims.shape_of(labels)),
        )
        logits = widen(logits)
        peak = _largest(logits)[1]
        sums = _row_sums(prims.reshape(_odds(logits, peak), (-1, vocabulary)), 1)
        nll = _log(prims.reshape(sums, prims.shape_of(peak))) + (
            peak - _at_label(logits, last, labels)
        )
        # A device cannot stop at a bad label, so there the sum is NaN.
        nll = (
            nll if on_cpu else prims.select(_differs(prims.cast(labels, ms.int64), given), nan, nll)
        )
        total = prims.reduce_sum(prims.cast(prims.select(scored, nll, zero), total_dtype), ())
        count = prims.reduce_sum(prims.cast(scored, ms.int32), ())
        return prims.cast(total, dtype), prims.cast(count, ms.int32)

    def nothing(logits: Tensor) -> tuple[Tensor, Tensor]:
        return prims.zeros((), dtype), prims.zeros((), ms.int32)

    return nothing if is_empty(logits.shape) else forward


def _backward(logits: Spec, targets: Function) -> Function:
    """MindSpore differentiates this rule itself, so its sum and broadcasts are our operators."""
    dtype = sum_dtype(logits.dtype)
    widen, narrow = prims.converter(logits.dtype, dtype), prims.converter(dtype, logits.dtype)

    def backward(logits: Tensor, labels: Tensor, mask: Tensor | None, out: Any, dout: Any) -> Any:
        labels, scored = targets(logits, labels, mask)
        everywhere = prims.broadcast_to(scored, prims.shape_of(logits))
        blank = prims.zeros(prims.shape_of(logits), dtype)
        clean = prims.select(everywhere, widen(logits), blank)
        peak = _largest(_stop_gradient(clean))[1]
        odds = _odds(clean, peak)
        chances = odds / broadcast_like(sum_like(odds, peak), odds)
        tokens = prims.cast(prims.arange(0, prims.shape_of(logits)[-1], 1), ms.int32)
        wanted = tokens == prims.cast(labels, ms.int32)
        slope = (chances - prims.cast(wanted, dtype)) * broadcast_like(dout[0], odds)
        return narrow(prims.select(everywhere, slope, blank)), None, None

    def nothing(logits: Tensor, labels: Tensor, mask: Tensor | None, out: Any, dout: Any) -> Any:
        return None, None, None

    return nothing if is_empty(logits.shape) else backward


@operator
def _token_nll(logits: Spec, labels: Spec, mask: Spec | None, shift: Any, ignore_index: Any) -> Op:
    check = Checks("token_nll")
    shift, ignore_index = check.flag("shift", shift), check.integer("ignore_index", ignore_index)
    shape = check.tensor("logits", logits, FLOATS).shape
    layout = "(..., positions, vocabulary)" if shift else "(..., vocabulary)"
    fits = len(shape) > int(shift) and shape[-1] != 0
    check.require(fits, "logits", f"have the shape {layout}", shape)
    reason = "of 'logits' without its last axis"
    check.shape("labels", check.tensor("labels", labels, INTEGERS), shape[:-1], reason)
    if mask is not None:
        check.tensor("mask", mask, (ms.bool_, *INTEGERS, *FLOATS))
        check.shape("mask", mask, shape[:-1], reason)
    targets = _targets(logits, labels, mask, shift, ignore_index)

    def check_values(labels: Tensor, mask: Tensor | None) -> None:
        ids = labels.asnumpy().astype(np.int64)
        scored = ids != ignore_index
        if mask is not None:
            scored &= (mask.float() if mask.dtype == ms.bfloat16 else mask).asnumpy() != 0
        predicted = np.s_[..., 1:] if shift else np.s_[...]
        check.values_within("labels", ids[predicted][scored[predicted]], 0, shape[-1])

    return Op(
        result=(Spec((), sum_dtype(logits.dtype)), Spec((), ms.int32)),
        primitives=PerTarget(_forward, logits, targets),
        backward=_backward(logits, targets),
        check_values=check_values,
    )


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
    return _token_nll(logits, labels, mask, shift, ignore_index, backend="primitives")
