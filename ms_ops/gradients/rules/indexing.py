"""Gathers, tiles, masks and views."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat import context, vmap
from ...compat.compiles import is_our_gradient
from ...compat.tensors import zeros_like
from .simple import (
    add_up,
    arange,
    cast,
    expand,
    gather,
    gather_elements,
    kernels,
    ones_where,
    reshape,
    shape_of,
    sum_to,
    transpose,
    zero_unless,
)
from .table import EVERYWHERE, ON_CPU, custom_bprop, linear

_inverse = ops.InvertPermutation()

linear(
    "GatherDGradV2", lambda x, axis, index, dy: (gather_elements, axis, index), replaces=EVERYWHERE
)
linear("MaskedSelectGrad", lambda x, mask, dy: (kernels.MaskedSelect(), mask))
linear("SliceGrad", lambda dy, x, begin, size: (ops.Slice(), begin, size))
linear("TraceGrad", lambda dy, shape: (kernels.Trace(),))
linear("TraceV2Grad", lambda dy, shape, offset, a, b: (kernels.TraceV2(), offset, a, b))
linear("GatherNdExt", lambda dy, index: (scattered, index, dy.shape))
linear("RepeatInterleaveGrad", lambda dy, repeats, axis: (_repeated, repeats, axis, dy.shape[axis]))
linear(
    "EmbeddingDenseBackward",
    lambda dy, index, count, unused, scales: (embedded, index, unused, scales),
)


def scattered(updates: Tensor, index: Tensor, shape: tuple) -> Tensor:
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


@custom_bprop("TransposeView", replaces=EVERYWHERE.wrong(None))
def _permute(x: Tensor, order: tuple, out: Tensor, dout: Tensor) -> tuple:
    """The built-in rule returns a view, and a graph cannot differentiate a rule's view."""
    return (transpose(dout, _inverse(tuple([n % len(order) for n in order]))),)


@custom_bprop("TransposeExtView", replaces=EVERYWHERE.wrong(None))
def _swap_axes(x: Tensor, first: int, second: int, out: Tensor, dout: Tensor) -> tuple:
    return (ops.swapaxes(dout, first, second) if dout.ndim else dout,)


@custom_bprop("Tile", replaces=ON_CPU.wrong(None))
def _tile(x: Tensor, counts: Any, out: Tensor, dout: Tensor) -> tuple:
    """The built-in rule doubles the axes, and its own derivative then has more than 8."""
    if not ops.isconstant(len(shape_of(out))):
        positions = ops.tile(reshape(arange(0, x.size, 1), shape_of(x)), counts)
        flat = scattered(reshape(dout, (-1,)), reshape(positions, (-1, 1)), (x.size,))
        return (reshape(flat, shape_of(x)),)
    rank, outer = len(shape_of(out)), 1
    shape = (1,) * (rank - len(shape_of(x))) + shape_of(x)
    counts = (1,) * (rank - len(counts)) + tuple(counts)
    for axis in range(rank):
        if not ops.isconstant(counts[axis]) or counts[axis] != 1:
            inner = _product(shape_of(out)[axis + 1 :]) * shape[axis]
            dout = add_up(reshape(dout, (outer, counts[axis], inner)), 1)
        outer = outer * shape[axis]
    return (reshape(dout, shape_of(x)),)


def _product(extents: tuple) -> Any:
    total = 1
    for extent in extents:
        total = total * extent
    return total


# Under vmap, and so under jacrev, the CPU's kernel fails on what MindSpore's rule gives it.
vmap.unroll_every("MaskedFill", lambda: is_our_gradient() and context.device() == "CPU")


@custom_bprop("MaskedScatter", replaces=ON_CPU.wrong(None))
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor, out: Tensor, dout: Tensor) -> tuple:
    """The built-in rule selects a number of elements that only a run shows."""
    chosen = ops.broadcast_to(mask, shape_of(dout))
    numbers = ops.cumsum(reshape(cast(chosen, ms.int32), (-1,)), 0)
    taken = reshape(zero_unless(chosen, dout), (-1,))
    sums = scattered(taken, reshape(numbers, (-1, 1)), (source.size + 1,))
    of_source = reshape(gather(sums, arange(1, source.size + 1, 1), 0), shape_of(source))
    return sum_to(zero_unless(ops.logical_not(chosen), dout), x), zeros_like(mask), of_source
