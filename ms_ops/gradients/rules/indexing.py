"""Gathers, slices and views."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...spec import Function, Spec
from .simple import cast, expand, gather, gather_elements, kernels, ones_where, reshape, transpose
from .table import EVERYWHERE, by_hand, linear

_inverse = ops.InvertPermutation()

linear(
    "GatherDGradV2", lambda x, axis, index, dy: (gather_elements, axis, index), replaces=EVERYWHERE
)
linear("MaskedSelectGrad", lambda x, mask, dy: (kernels.MaskedSelect(), mask))
linear("SliceGrad", lambda dy, x, begin, size: (ops.Slice(), begin, size))
linear("TraceGrad", lambda dy, shape: (kernels.Trace(),))
linear("TraceV2Grad", lambda dy, shape, offset, a, b: (kernels.TraceV2(), offset, a, b))
linear("GatherNdExt", lambda dy, index: (_scattered, index, dy.shape))
linear("RepeatInterleaveGrad", lambda dy, repeats, axis: (_repeated, repeats, axis, dy.shape[axis]))
linear(
    "EmbeddingDenseBackward",
    lambda dy, index, count, unused, scales: (embedded, index, unused, scales),
)


def _scattered(updates: Tensor, index: Tensor, shape: tuple) -> Tensor:
    return kernels.ScatterNd()(index, updates, shape)


def _repeated(x: Tensor, repeats: Tensor, axis: int, length: int) -> Tensor:
    return kernels.RepeatInterleaveTensor()(x, repeats, axis, length)


def embedded(table: Tensor, index: Tensor, unused: Any, scales_by_frequency: bool) -> Tensor:
    rows = gather(table, index, 0)
    if unused is not None:
        rows = rows * expand(ones_where(index != unused % table.shape[0], rows), -1)
    if scales_by_frequency:
        flat = reshape(index, (-1,))
        counts = ops.unsorted_segment_sum(ops.ones(flat.shape, ms.float32), flat, table.shape[0])
        rows = rows / cast(expand(gather(counts, index, 0), -1), rows.dtype)
    return rows


@by_hand("TransposeView", replaces=EVERYWHERE.wrong(None))
def _permute(x: Spec, order: Any, out: Spec) -> Function:
    """The built-in rule returns a view, and a graph cannot differentiate a rule's view."""

    def bprop(x: Tensor, order: tuple, out: Tensor, dout: Tensor) -> tuple:
        return (transpose(dout, _inverse(tuple([n % len(order) for n in order]))),)

    return bprop


@by_hand("TransposeExtView", replaces=EVERYWHERE.wrong(None))
def _swap_axes(x: Spec, first: Any, second: Any, out: Spec) -> Function:
    def bprop(x: Tensor, first: int, second: int, out: Tensor, dout: Tensor) -> tuple:
        return (ops.swapaxes(dout, first, second) if dout.ndim else dout,)

    return bprop


@by_hand("ShapeCalc")
def _shapes(first: Any, second: Any, out: Any) -> Function:
    """Under dynamic shapes, the rules of broadcasts and reductions find their axes with this."""

    def bprop(first: Any, second: Any, out: Any, dout: Any) -> tuple:
        return ()

    return bprop
