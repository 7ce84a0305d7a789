"""Ways to add windows back into their signal on the CPU, on a GPU and in ONNX.

Each returns ``(windows, shape of the signal) -> signal``.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat import source
from ..compat.vmap import unrolled
from ..spec import Function, Shape, is_dynamic
from . import prims
from .geometry import Window
from .prims import unchanged

_gather, _sum = ops.Gather(), ops.ReduceSum()


def fastest_in_a_graph(window: Window, dynamic: bool) -> Function:
    shape, dim, size, step = window
    # Slices win while they are few, and long enough to be copied as runs.
    if 8 <= step < size <= (8 if dynamic else 3) * step:
        return by_dynamic_blocks if dynamic else by_blocks
    # Col2Im's inner loop would run along a window, so a tiny one is worth the transpose.
    tiny = step < size <= 4 and dim == len(shape) - 1
    return by_transposed_col2im if dynamic or tiny else by_col2im


def by_col2im(window: Window, dtype: Any, transpose: Function = prims.transpose) -> Function:
    """Needs no index tensor, but takes the window count as a constant.

    Position ``w * step + j`` is that of tap ``w`` of a kernel with dilation ``step``, at offset
    ``j``. So the windows are the columns of an image.
    """
    shape, dim, size, step = window
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    windows = window.windows
    covered = (windows - 1) * step + size
    rank = len(shape)
    size_inside = (*range(dim + 1), rank, *range(dim + 1, rank))
    # Col2Im is fastest along the width, so that is whichever axis is contiguous in the signal.
    if inner == 1:
        col2im, image, axis = ops.Col2Im((1, windows), (1, step)), (1, covered), 3
    else:
        col2im, image, axis = ops.Col2Im((windows, 1), (step, 1)), (covered, inner), 2
    col2im, image_size = unrolled(col2im), Tensor(image, ms.int32)
    tail = [1, outer, *image]
    tail[axis] = window.length - covered
    tail_shape, join = tuple(tail), ops.Concat(axis)

    def transposed(grad_out: Tensor) -> Tensor:
        return transpose(grad_out, size_inside)

    def overlaid(rows: Tensor) -> Tensor:
        return col2im(prims.reshape(rows, (1, outer, windows, size * inner)), image_size)

    def end_to_end(rows: Tensor) -> Tensor:
        return prims.reshape(rows, (1, outer) + image)

    arrange = unchanged if inner == 1 else transposed
    add = end_to_end if step == size else overlaid

    def without_tail(grad_out: Tensor, signal: Shape) -> Tensor:
        return prims.reshape(add(arrange(grad_out)), shape)

    def with_tail(grad_out: Tensor, signal: Shape) -> Tensor:
        return prims.reshape(join((add(arrange(grad_out)), prims.zeros(tail_shape, dtype))), shape)

    return without_tail if covered == window.length else with_tail


def by_lookup(window: Window, dtype: Any) -> Function:
    """Slow, but the ONNX exporter knows no scatter-add: each position looks up its windows."""
    shape, dim, size, step = window
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    windows, positions = window.windows, np.arange(window.length)
    numbers = positions // step - np.arange(-(-size // step))[:, None]
    offsets = positions - numbers * step
    inside = (numbers >= 0) & (numbers < windows) & (offsets < size)
    sources = Tensor(np.where(inside, numbers * size + offsets, windows * size))
    join = ops.Concat(1)

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        rows = prims.transpose(prims.reshape(grad_out, (outer, windows, inner, size)), (0, 1, 3, 2))
        rows = prims.reshape(rows, (outer, windows * size, inner))
        rows = join((rows, prims.zeros((outer, 1, inner), dtype)))
        return prims.reshape(_sum(_gather(rows, sources, 1), 1), shape)

    return add


def by_blocks(window: Window, dtype: Any) -> Function:
    """Cuts signal and windows into blocks of ``step``: window w's part p adds to block w + p.

    It is written out with its numbers, since arithmetic on shapes is slow to compile.
    """
    shape, dim, size, step = window
    rank, given = len(shape), window.windows_shape[:-1]
    # There is always something to trim: StridedSlice is slow if there is not.
    outer, inner, blocks = shape[:dim], shape[dim + 1 :], window.length // step + 1
    parts = []
    # The last part comes first: it is the earliest window's.
    for part in reversed(range(-(-size // step))):
        begin, end = (0,) * rank + (part * step,), (*given, min(size, (part + 1) * step))
        piece = f"cut(grad_out, {begin}, {end}, {(1,) * (rank + 1)})"
        if end[-1] - begin[-1] < step:
            piece = f"along_last(({piece}, zeros({(*given, -size % step)}, dtype)))"
        before, after = (
            f"zeros({(*outer, count, *inner, step)}, dtype)"
            for count in (part, blocks - window.windows - part)
        )
        parts.append(f"along_blocks(({before}, {piece}, {after}))")
    step_inside = (*range(dim + 1), rank, *range(dim + 1, rank))
    return source.function(
        ["grad_out", "signal"],
        f"total = transpose(add_all({source.as_tuple(parts)}), {step_inside})",
        f"padded = reshape(total, {(*outer, blocks * step, *inner)})",
        f"return cut(padded, {(0,) * rank}, {shape}, {(1,) * rank})",
        add_all=ops.AddN(),
        along_blocks=ops.Concat(dim),
        along_last=ops.Concat(rank),
        cut=unrolled(ops.StridedSlice()),
        dtype=dtype,
        reshape=prims.reshape,
        transpose=prims.transpose,
        zeros=prims.zeros,
    )


def by_dynamic_blocks(window: Window, dtype: Any) -> Function:
    """As ``by_blocks``, for extents that are known only at run time."""
    shape, dim, size, step = window
    rank = len(shape)
    cut, trim = prims.cutter(rank + 1, rank), prims.cutter(rank, dim)
    along_blocks, along_last = ops.Concat(dim), ops.Concat(rank)
    step_inside = (*range(dim + 1), rank, *range(dim + 1, rank))

    def filled(piece: Tensor) -> Tensor:
        rest = prims.shape_of(piece)[:-1] + (-size % step,)
        return along_last((piece, prims.zeros(rest, dtype)))

    def preceded_by(later: Function, part: int) -> Function:
        begin, end = part * step, min(size, (part + 1) * step)
        fill = unchanged if end - begin == step else filled

        def parts(grad_out: Tensor, blocks: Any) -> Any:
            given = prims.shape_of(grad_out)
            piece = fill(cut(grad_out, begin, end))
            outer, block = given[:dim], given[dim + 1 : -1] + (step,)
            before = prims.zeros(outer + (part,) + block, dtype)
            after = prims.zeros(outer + (blocks - given[dim] - part,) + block, dtype)
            return (along_blocks((before, piece, after)),) + later(grad_out, blocks)

        return parts

    def none(grad_out: Tensor, blocks: Any) -> Any:
        return ()

    # A chain of calls stands in for a loop.
    parts = functools.reduce(preceded_by, range(-(-size // step)), none)
    add_all = ops.AddN()

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        blocks = signal[dim] // step + 1
        total = prims.transpose(add_all(parts(grad_out, blocks)), step_inside)
        padded = prims.reshape(total, signal[:dim] + (blocks * step,) + signal[dim + 1 :])
        return trim(padded, 0, signal[dim])

    return add


def by_transposed_col2im(window: Window, dtype: Any) -> Function:
    """Col2Im the usual way round, a window being the kernel, which costs a transpose."""
    shape, dim, size, step = window
    rank = len(shape)
    windows_last = (*range(dim), *range(dim + 1, rank), rank, dim)
    signal_order = (*range(dim), rank - 1, *range(dim, rank - 1))
    col2im = unrolled(ops.Col2Im((1, max(size, 1)), stride=(1, step)))

    # Only the CPU has a kernel for TupleToTensor, which a static length does without.
    constant_size = None if is_dynamic(shape) else Tensor([1, window.length], ms.int32)

    def image_size(length: Any) -> Tensor:
        if constant_size is None:
            return prims.cast(prims.vector((1, length), ms.int64), ms.int32)
        return constant_size

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        columns = prims.transpose(grad_out, windows_last)
        columns = prims.reshape(columns, (1, -1, size, prims.shape_of(grad_out)[dim]))
        rows = col2im(columns, image_size(signal[dim]))
        rows = prims.reshape(rows, signal[:dim] + signal[dim + 1 :] + (signal[dim],))
        return prims.transpose(rows, signal_order)

    def nothing(grad_out: Tensor, signal: Shape) -> Tensor:
        return prims.depend(prims.zeros(signal, dtype), grad_out)

    return add if size else nothing
