"""The summed negative log-likelihood of tokens, in MindSpore's primitives."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..dispatch import Checks, Form, Op, kept_wide, operator
from ..lowering import Device, device_of, prims
from ..spec import FLOATS, INTEGERS, Function, Spec, Target, is_dynamic, is_empty, sum_dtype
from .broadcast import broadcast_like, multiply, sum_like

_differs = ops.NotEqual()


def _advanced(device: Device, labels: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Moves each label one position back, which spares slicing the far larger logits."""
    axis = len(prims.shape_of(labels)) - 1
    length = prims.shape_of(labels)[axis]
    following, last = device.arange(1, length + 1, 1), prims.scalar(length - 1, ms.int64)
    source = prims.minimum(following, last)
    scored = prims.logical_and(device.take(scored, source, axis), following <= last)
    return device.take(labels, source, axis), scored


def _in_place(device: Device, labels: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    return labels, scored


def _targets(
    logits: Spec, labels: Spec, mask: Spec | None, shift: bool, ignore_index: int, device: Device
) -> Function:
    """Returns ``(logits, labels, mask) -> (labels, scored)``, with 0 for a label not scored."""
    align = _advanced if shift else _in_place
    guard = device.shape_guard(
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
        labels, scored = align(device, labels, _differs(labels, ignored))
        column = prims.shape_of(logits)[:-1] + (1,)
        return prims.reshape(device.select(scored, labels, first), column), prims.reshape(
            scored, column
        )

    def masked(logits: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        mask = guard(mask, prims.shape_of(mask), prims.shape_of(labels))
        kept = _differs(prims.cast(prims.stop_gradient(mask), ms.float32), blank)
        return unmasked(logits, device.select(kept, prims.cast(labels, ms.int64), ignored), None)

    return unmasked if mask is None else masked


def _forward(logits: Spec, targets: Function, device: Device) -> Function:
    device.require_dtype("token_nll", "logits", logits)
    dtype = sum_dtype(logits.dtype)
    widen, zero = prims.converter(logits.dtype, dtype), Tensor(0, dtype)
    total_dtype = device.long_sum_dtype(dtype)

    def forward(logits: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        labels, scored = targets(logits, labels, mask)
        labels, valid = device.checked_indices(labels, prims.shape_of(logits)[-1])
        losses = device.nan_unless(valid, device.token_losses(widen(logits), labels))
        total = device.sum(prims.cast(device.select(scored, losses, zero), total_dtype), ())
        count = device.sum(prims.cast(scored, ms.int32), ())
        return prims.cast(total, dtype), prims.cast(count, ms.int32)

    def nothing(logits: Tensor) -> tuple[Tensor, Tensor]:
        return prims.zeros((), dtype), prims.zeros((), ms.int32)

    return nothing if is_empty(logits.shape) else forward


@operator
def _softmax(logits: Spec, *, target: Target) -> Op:
    device = device_of(target)

    def forward(logits: Tensor) -> Tensor:
        return device.softmax(logits)

    def backward(logits: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        like = prims.zeros(prims.shape_of(out)[:-1] + (1,), out.dtype)
        mean = broadcast_like(sum_like(multiply(out, dout), like), out)
        return (multiply(out, dout - mean),)

    return Op(logits, Form(forward, may_return_view=False), backward)


def _backward(logits: Spec, targets: Function, device: Device) -> Function:
    """MindSpore differentiates this rule itself, so its softmax and broadcast are our operators."""
    dtype = sum_dtype(logits.dtype)
    widen, narrow = prims.converter(logits.dtype, dtype), prims.converter(dtype, logits.dtype)

    def backward(logits: Tensor, labels: Tensor, mask: Tensor | None, out: Any, dout: Any) -> Any:
        labels, scored = targets(logits, labels, mask)
        everywhere = prims.broadcast_to(scored, prims.shape_of(logits))
        blank = prims.zeros(prims.shape_of(logits), dtype)
        softmax = _softmax(device.select(everywhere, widen(logits), blank), backend="primitives")
        wanted = device.arange(0, prims.shape_of(logits)[-1], 1) == labels
        slope = (softmax - prims.cast(wanted, dtype)) * broadcast_like(dout[0], softmax)
        return narrow(device.select(everywhere, slope, blank)), None, None

    def nothing(logits: Tensor, labels: Tensor, mask: Tensor | None, out: Any, dout: Any) -> Any:
        return None, None, None

    return nothing if is_empty(logits.shape) else backward


@operator
def _token_nll(
    logits: Spec, labels: Spec, mask: Spec | None, shift: Any, ignore_index: Any, *, target: Target
) -> Op:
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
    device = device_of(target)
    targets = _targets(logits, labels, mask, shift, ignore_index, device)

    def check_values(labels: Tensor, mask: Tensor | None) -> None:
        ids = labels.asnumpy().astype(np.int64)
        scored = ids != ignore_index
        if mask is not None:
            scored &= (mask.float() if mask.dtype == ms.bfloat16 else mask).asnumpy() != 0
        predicted = np.s_[..., 1:] if shift else np.s_[...]
        check.values_within("labels", ids[predicted][scored[predicted]], 0, shape[-1])

    return Op(
        result=(Spec((), sum_dtype(logits.dtype)), Spec((), ms.int32)),
        primitives=Form(_forward(logits, targets, device), may_return_view=False),
        backward=_backward(logits, targets, device),
        check_values=check_values,
        rarely_repeats=True,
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
    total, count = _token_nll(logits, labels, mask, shift, ignore_index, backend="primitives")
    return kept_wide(total), count
