"""The geometry of sliding windows, and the two operators in MindSpore's primitives."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..backends.batching import unrolled
from ..backends.planning import UNKNOWN, Function, Shape
from . import prims
from .checks import sum_dtype


class Window(NamedTuple):
    """Windows of ``size``, ``step`` apart, along axis ``dim`` >= 0 of a signal of ``shape``."""

    shape: Shape
    dim: int
    size: int
    step: int

    @property
    def length(self) -> int:
        return self.shape[self.dim] if self.shape else 1

    @property
    def windows(self) -> int:
        return UNKNOWN if self.length == UNKNOWN else (self.length - self.size) // self.step + 1

    @property
    def windows_shape(self) -> Shape:
        if not self.shape:
            return (self.size,)
        return (*self.shape[: self.dim], self.windows, *self.shape[self.dim + 1 :], self.size)


def _positions(length: Any, size: int, step: int) -> Tensor:
    """The (windows, size) positions that the windows cover."""
    # The modulo changes only a run-time length below `size`. That then gets a window,
    # on which the lookup raises, instead of silently getting none.
    starts = prims.arange(0, (length - size) % (length + 1) + 1, step)
    return prims.expand(starts, 1) + prims.arange(0, size, 1)


def unfold(window: Window, dtype: Any) -> Function:
    """Returns ``x -> windows``."""
    shape, dim, size, step = window
    if prims.is_empty(window.windows_shape):
        return prims.constant_zeros(window.windows_shape, dtype)
    widen = prims.converter(dtype, prims.movable(dtype))
    narrow = prims.converter(prims.movable(dtype), dtype)
    size_last = (*range(dim + 1), *range(dim + 2, len(shape) + 1), dim + 1)

    def of_scalar(x: Tensor) -> Tensor:
        return narrow(prims.gather(prims.reshape(widen(x), (1,)), prims.arange(0, 1, 1), 0))

    def along_last_axis(x: Tensor) -> Tensor:
        return narrow(prims.gather(widen(x), _positions(prims.shape_of(x)[dim], size, step), dim))

    def along_earlier_axis(x: Tensor) -> Tensor:
        windows = prims.gather(widen(x), _positions(prims.shape_of(x)[dim], size, step), dim)
        return narrow(prims.transpose(windows, size_last))

    if not shape:
        return of_scalar
    return along_last_axis if dim == len(shape) - 1 else along_earlier_axis


def fold(window: Window, dtype: Any, dynamic: bool, onnx: bool) -> Function:
    """Returns ``(grad_out, sizes) -> signal``."""
    if not dynamic and prims.is_empty(window.windows_shape):
        return prims.constant_zeros(window.shape, dtype)
    widen = prims.converter(dtype, sum_dtype(dtype))
    narrow = prims.converter(sum_dtype(dtype), dtype)
    if dynamic:
        add = _add_at_run_time(window, sum_dtype(dtype))
    else:
        add = (_add_by_lookup if onnx else _add_by_col2im)(window, sum_dtype(dtype))

    def run(grad_out: Tensor, sizes: Tensor) -> Tensor:
        return narrow(add(widen(grad_out), sizes))

    return run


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

    def as_given(grad_out: Tensor) -> Tensor:
        return grad_out

    def transposed(grad_out: Tensor) -> Tensor:
        return prims.transpose(grad_out, size_inside)

    def overlaid(rows: Tensor) -> Tensor:
        return col2im(prims.reshape(rows, (1, outer, windows, size * inner)), image_size)

    def end_to_end(rows: Tensor) -> Tensor:
        return prims.reshape(rows, (1, outer) + image)

    arrange = as_given if inner == 1 else transposed
    add = end_to_end if step == size else overlaid

    def without_tail(grad_out: Tensor, sizes: Tensor) -> Tensor:
        return prims.reshape(add(arrange(grad_out)), shape)

    def with_tail(grad_out: Tensor, sizes: Tensor) -> Tensor:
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

    def add(grad_out: Tensor, sizes: Tensor) -> Tensor:
        rows = prims.transpose(prims.reshape(grad_out, (outer, windows, inner, size)), (0, 1, 3, 2))
        rows = prims.reshape(rows, (outer, windows * size, inner))
        rows = join((rows, prims.zeros((outer, 1, inner), dtype)))
        return prims.reshape(prims.reduce_sum(prims.gather(rows, sources, 1), 1), shape)

    return add


def _add_at_run_time(window: Window, dtype: Any) -> Function:
    """Col2Im the usual way round, a window being the kernel, which costs a transpose."""
    shape, dim, size, step = window
    rank = len(shape)
    windows_last = (*range(dim), *range(dim + 1, rank), rank, dim)
    signal_order = (*range(dim), rank - 1, *range(dim, rank - 1))
    col2im = unrolled(ops.Col2Im((1, max(size, 1)), stride=(1, step)))

    def checked(grad_out: Tensor, signal: Any) -> Tensor:
        windows = (signal[dim] - size) // step + 1
        wanted = signal[:dim] + (windows,) + signal[dim + 1 :] + (size,)
        return prims.require_shape(grad_out, prims.shape_of(grad_out), wanted)

    def add(grad_out: Tensor, sizes: Tensor) -> Tensor:
        signal = prims.shape_of(sizes)[1:]
        columns = prims.transpose(checked(grad_out, signal), windows_last)
        columns = prims.reshape(columns, (1, -1, size, prims.shape_of(grad_out)[dim]))
        rows = col2im(columns, prims.cast(prims.vector((1, signal[dim]), ms.int64), ms.int32))
        rows = prims.reshape(rows, signal[:dim] + signal[dim + 1 :] + (signal[dim],))
        return prims.transpose(rows, signal_order)

    def nothing(grad_out: Tensor, sizes: Tensor) -> Tensor:
        signal = prims.shape_of(sizes)[1:]
        return prims.depend(prims.zeros(signal, dtype), checked(grad_out, signal))

    return add if size else nothing
