"""Keeps large results out of float16 under ``amp`` and ``Cell.to_float``.

A graph casts at the entry of each Cell, and PyNative mode inside each of MindSpore's operators.
Pinned by tests/ops/test_mixed_precision.py.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from . import autograd, compiles, eager
from .observer import observed_by
from .private import find
from .tensors import cast
from .tracing import Constant, is_traced

_kinds = find("mindspore._c_expression:MixedPrecisionType", "mixed precision")
# The square of a larger number overflows float16, and so does a sum of this many.
_LARGE = 256


def _running_precisions() -> list[Any]:
    return list(eager.precisions_pushed(sys._getframe()))


def _is_in_float16(traced: bool) -> bool:
    return compiles.has_float16_cell() if traced else _running_precisions()[:1] == [_kinds.FP16]


in_float16 = Constant("ms_ops_in_float16", _is_in_float16)


def widened(x: Any) -> Any:
    """An operand in float32, if it is float16 under mixed precision."""
    if isinstance(x, Tensor) and x.dtype == ms.float16 and in_float16():
        return cast(x, ms.float32)
    return x


@eager.guard_eager_call
def _is_large(x: Tensor) -> bool:
    if x.dtype != ms.float32 or not x.size:
        return False
    with autograd.recording(False), observed_by(None):
        largest = ops.abs(x).max().item()
        # Float16 holds a NaN too, and the inf of a spare neighbour.
        if not math.isfinite(largest):
            largest = ops.abs(x).masked_fill(ops.logical_not(ops.isfinite(x)), 0.0).max().item()
    return largest > _LARGE


def _widen_running_cells(result: Any) -> Any:
    precisions, parts = _running_precisions(), result if isinstance(result, tuple) else (result,)
    if precisions[:1] == [_kinds.FP16] and any(map(_is_large, parts)):
        eager.replace_precisions([_kinds.FP32 if p == _kinds.FP16 else p for p in precisions])
    return result


def kept_wide(result: Any) -> Any:
    """Returns ``result``. If it is large, the Cells that are running go on in float32.

    A graph does that by itself. The Cells that these call keep their own precision.
    """
    if is_traced():
        return result
    return _widen_running_cells(result)
