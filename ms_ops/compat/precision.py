"""Keeps large results out of float16 under ``amp`` and ``Cell.to_float``.

A graph casts at the entry of each Cell, and PyNative mode inside each of MindSpore's operators.
Pinned by tests/ops/test_mixed_precision.py.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, Callable

import mindspore as ms
from mindspore import Tensor, nn, ops

from . import autograd, eager
from .observer import observed_by
from .patches import Patches
from .private import find, parser
from .tensors import cast
from .tracing import Constant, is_traced

_kinds = find("mindspore._c_expression:MixedPrecisionType", "mixed precision")
# The square of a larger number overflows float16, and so does a sum of this many.
_LARGE = 256


class _Compile:
    has_float16_cell = False


def _noting_cells(original: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler asks for the key of each Cell before it reads that Cell's source."""

    def key(value: Any) -> Any:
        _Compile.has_float16_cell |= isinstance(value, nn.Cell) and "fp16" in _set_flags(value)
        return original(value)

    return key


def _set_flags(cell: nn.Cell) -> list[str]:
    return [name for name, is_set in cell.get_flags().items() if is_set]


_noting = Patches("precision", lambda: [(parser, "get_object_key", _noting_cells)])


@contextlib.contextmanager
def cells_noted() -> Iterator[None]:
    """Goes round a compile."""
    outer, _Compile.has_float16_cell = _Compile.has_float16_cell, False
    try:
        with _noting:
            yield
    finally:
        _Compile.has_float16_cell = outer


def _running_precisions() -> list[Any]:
    return list(eager.precisions_pushed(sys._getframe()))


in_float16 = Constant(
    "ms_ops_in_float16",
    lambda traced: (
        _Compile.has_float16_cell if traced else _running_precisions()[:1] == [_kinds.FP16]
    ),
)


def widened(x: Any) -> Any:
    """An operand in float32, if it is float16 under mixed precision."""
    if isinstance(x, Tensor) and x.dtype == ms.float16 and in_float16():
        return cast(x, ms.float32)
    return x


@eager.guard_eager_call
def _is_large(x: Tensor) -> bool:
    with autograd.recording(False), observed_by(None):
        return x.dtype == ms.float32 and bool(x.size) and ops.abs(x).max().item() > _LARGE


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
