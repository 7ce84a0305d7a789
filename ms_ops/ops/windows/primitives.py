"""The window operators in MindSpore's primitives."""

from __future__ import annotations

import functools
import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...dispatch import Form
from ...spec import Function, Shape, Spec, Target, is_dynamic, is_empty, sum_dtype
from .. import devices, prims
from ..prims import unchanged
from . import ascend
from .geometry import Window, positions


def unfold(window: Window, dtype: Any, target: Target) -> Function | Form:
    """Returns ``x -> windows``."""
    shape, dim, size, step = window
    devices.require_served("unfold", "x", Spec(shape, dtype), target, float64=True)
    if target.device == "Ascend" and not target.onnx:
        return ascend.unfold(window, target)
    guard = prims.shape_guard(target.device != "CPU" and is_dynamic(shape[dim : dim + 1]))
    widen = prims.converter(dtype, prims.movable(dtype))
    narrow = prims.converter(prims.movable(dtype), dtype)
    size_last = (*range(dim + 1), *range(dim + 2, len(shape) + 1), dim + 1)

    def of_scalar(x: Tensor) -> Tensor:
        return narrow(prims.gather(prims.reshape(widen(x), (1,)), prims.arange(0, 1, 1), 0))

    def gathered(x: Tensor) -> Tensor:
        length = prims.shape_of(x)[dim]
        x = guard(x, (size // (length + 1),), (0,))
        return prims.gather(widen(x), positions(length, size, step), dim)

    def along_last_axis(x: Tensor) -> Tensor:
        return narrow(gathered(x))

    def along_earlier_axis(x: Tensor) -> Tensor:
        return narrow(prims.transpose(gathered(x), size_last))

    if not shape:
        return of_scalar
    return along_last_axis if dim == len(shape) - 1 else along_earlier_axis


def unfold_grad(window: Window, grad_out: Spec, target: Target) -> Function:
    """Returns ``(grad_out, input_sizes) -> signal``."""
    dtype, dynamic = grad_out.dtype, is_dynamic(window.shape, grad_out.shape)
    devices.require_served("unfold_grad", "grad_out", grad_out, target)
    if not dynamic and is_empty(window.windows_shape):
        return prims.constant_zeros(window.shape, dtype)
    wide = sum_dtype(dtype)
    widen, narrow = prims.converter(dtype, wide), prims.converter(wide, dtype)
    add = _adder(window, dynamic, target)(window, wide)
    shape, dim, size, step = window

    def run_static(grad_out: Tensor) -> Tensor:
        return narrow(add(widen(grad_out), shape))

    def run_dynamic(grad_out: Tensor, input_sizes: Any) -> Tensor:
        signal = tuple(input_sizes)
        windows = (signal[dim] - size) // step + 1
        wanted = signal[:dim] + (windows,) + signal[dim + 1 :] + (size,)
        too_short = size // (signal[dim] + 1)
        given = prims.shape_of(grad_out) + (too_short,)
        grad_out = prims.require_shape(grad_out, given, wanted + (0,))
        return narrow(add(widen(grad_out), signal))

    return run_dynamic if dynamic else run_static


def _adder(window: Window, dynamic: bool, target: Target) -> Function:
    """Each of these returns ``(grad_out, shape of the signal) -> signal``."""
    shape, dim, size, step = window
    if target.onnx and not dynamic:
        return _add_by_lookup
    if target.device == "Ascend" and shape and size:
        return ascend.add_windows
    # The CPU copies eager slices and transposes several times slower than those of a graph.
    if target.eager and target.device == "CPU" and not dynamic:
        return _add_by_col2im
    # Slices win while they are few, and long enough to be copied as runs.
    if 8 <= step < size <= (8 if dynamic else 3) * step:
        return _add_by_blocks
    # Col2Im's inner loop would run along a window, so a tiny one is worth the transpose.
    tiny = step < size <= 4 and dim == len(shape) - 1
    return _add_transposed if dynamic or tiny else _add_by_col2im


def _add_by_col2im(window: Window, dtype: Any) -> Function:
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
        return prims.transpose(grad_out, size_inside)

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


def _add_by_lookup(window: Window, dtype: Any) -> Function:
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
        return prims.reshape(prims.reduce_sum(prims.gather(rows, sources, 1), 1), shape)

    return add


def _add_by_blocks(window: Window, dtype: Any) -> Function:
    """Cuts signal and windows into blocks of ``step``: window w's part p adds to block w + p."""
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

    # A chain of calls stands in for a loop. The last part comes first: it is the earliest window's.
    parts = functools.reduce(preceded_by, range(-(-size // step)), none)
    add_all = ops.AddN()

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        # There is always something to trim: StridedSlice is slow if there is not.
        blocks = signal[dim] // step + 1
        total = prims.transpose(add_all(parts(grad_out, blocks)), step_inside)
        padded = prims.reshape(total, signal[:dim] + (blocks * step,) + signal[dim + 1 :])
        return trim(padded, 0, signal[dim])

    return add


def _add_transposed(window: Window, dtype: Any) -> Function:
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
