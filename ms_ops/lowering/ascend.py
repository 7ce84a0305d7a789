"""Ascend's primitives: those that reach prebuilt aclnn kernels, in ordinary shapes.

MindSpore's older primitives go by the aclop route, which compiles a kernel for each shape.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat import context
from ..compat.private import kernels
from ..compat.vmap import unrolled
from ..dispatch import Form
from ..spec import Function, Shape, Target, is_dynamic
from . import dft, prims
from .device import Device
from .geometry import Window
from .interfaces.basics import real_constants
from .interfaces.searches import Metric

# Past this size, one DFT matrix is too large.
LARGEST_MATRIX = 4096

_arange, _clamp = kernels.Arange(), kernels.ClampScalar()
_as_strided, _clone, _copy_into = kernels.AsStrided(), kernels.Clone(), kernels.InplaceCopy()
_index_add, _index_select = unrolled(kernels.IndexAddExt()), unrolled(kernels.IndexSelect())
_pad, _slice = unrolled(kernels.ConstantPadND()), unrolled(kernels.SliceExt())
_sort, _topk = unrolled(kernels.SortExt()), unrolled(kernels.TopkExt())
_sum, _argmin = unrolled(kernels.SumExt()), unrolled(ops.ArgMinWithValue(-1, keep_dims=True))
_join_last, _log_softmax = unrolled(ops.Concat(2)), ops.LogSoftmax(-1)


@ops.constexpr(check=False)
def _is_below(count: int | None, bound: int | None) -> bool:
    """False for a number that is known only at run time, which arrives as None."""
    return count is not None and bound is not None and count < bound


def _view(x: Tensor, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
    """Of a contiguous tensor. Only PyNative mode has views."""
    return _as_strided(x, shape, strides, x.storage_offset() + offset)


def _add_through_views(window: Window, dtype: Any) -> Function:
    """Deals the windows in turn to a few blank signals, so that none overlap, and sums those."""
    shape, dim, size, step = window
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    layers = min(-(-size // step), window.windows)
    turns, rest = divmod(window.windows, layers)
    layer, one = window.length * inner, inner * size
    # Both are for (outer, turn, layer, inner, size).
    source = (window.windows * one, layers * one, one, size, 1)
    target = (layers * layer, layers * step * inner, layer + step * inner, 1, inner)
    deals = [(0, (outer, turns, layers, inner, size)), (turns, (outer, 1, rest, inner, size))]

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        grad_out, blank = grad_out.contiguous(), prims.zeros((outer, layers, layer), dtype)
        for turn, extents in deals[: 2 if rest else 1]:
            _copy_into(
                _view(blank, extents, target, turn * target[1]),
                _view(grad_out, extents, source, turn * source[1]),
            )
        return prims.reshape(_sum(blank, (1,), False, None) if layers > 1 else blank, shape)

    return add


def _add_staggered(window: Window, dtype: Any) -> Function:
    """Sums rows of which each starts ``step`` later than the one before.

    A row is a window or, if those are fewer, the same block of ``step`` from every window.
    """
    shape, dim, size, step = window
    rank, blocks = len(shape), -(-size // step)
    windows_inside = (*range(dim), *range(dim + 1, rank), dim, rank)
    signal_order = (*range(dim), rank - 1, *range(dim, rank - 1))
    is_by_windows = not is_dynamic((window.length,)) and window.windows < blocks

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        others, length = signal[:dim] + signal[dim + 1 :], signal[dim]
        batch, count = prims.product(others), prims.shape_of(grad_out)[dim]
        rows = prims.transpose(grad_out, windows_inside) if dim < rank - 1 else grad_out
        rows = prims.reshape(rows, (batch, count, size))
        if not is_by_windows:
            rows = _pad(rows, (0, -size % step), 0) if size % step else rows
            rows = prims.transpose(prims.reshape(rows, (batch, count, blocks, step)), (0, 2, 1, 3))
            rows = prims.reshape(rows, (batch, blocks, count * step))
        _, height, width = prims.shape_of(rows)
        # Rows of `length + step`, read again as rows of `length`, are staggered.
        rows = prims.reshape(_pad(rows, (0, length + step - width), 0), (batch, -1))
        rows = prims.reshape(_slice(rows, 1, 0, height * length, 1), (batch, height, length))
        sums = prims.reshape(_sum(rows, (1,), False, None), others + (length,))
        return prims.transpose(sums, signal_order) if dim < rank - 1 else sums

    return add


class Ascend(Device):
    # Memory is plentiful, and launches are not free.
    most_pairs = 2**24

    atan2 = unrolled(kernels.Atan2Ext())
    softmax: Any = ops.Softmax(-1)
    stack_first = unrolled(kernels.StackExt(0))
    stack_last = unrolled(kernels.StackExt(-1))

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # These two have no bfloat16, and multiply matrices in float16.
        self.is_early_chip = context.chip() in ("Ascend910", "Ascend310P")
        self.name = context.chip() if self.is_early_chip else "Ascend"
        # CANN's pages give them neither aclnnIndexAdd nor aclnnScatterAdd.
        if not self.is_early_chip:
            self.add_rows = self.add_rows_by_index  # type: ignore[method-assign]

    def lacking_dtypes(self, float64: bool) -> tuple:
        return (ms.float64,) * (not float64) + (ms.bfloat16,) * self.is_early_chip

    def sum(self, x: Tensor, axes: Any) -> Tensor:
        return _sum(x, (axes,) if isinstance(axes, int) else axes or None, False, x.dtype)

    def sum_keeping_axes(self, x: Tensor, axes: Any) -> Tensor:
        return _sum(x, axes, True, x.dtype) if axes else x

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape, rows = prims.shape_of(x), _index_select(x, axis, prims.reshape(indices, (-1,)))
        return prims.reshape(rows, shape[:axis] + prims.shape_of(indices) + shape[axis + 1 :])

    def clamp(self, values: Tensor, bound: Any) -> Tensor:
        return _clamp(values, 0, bound - 1)

    def arange(self, start: Any, stop: Any, step: Any) -> Tensor:
        return _arange(start, stop, step, ms.int64)

    def cutter(self, rank: int, axis: int) -> Function:
        def cut(x: Tensor, begin: Any, end: Any) -> Tensor:
            return _slice(x, axis, begin, end, 1)

        return cut

    def row_numbers(self, idx: Tensor, batch: Any, count: Any) -> Tensor:
        # The indices' own dtype saves a cast.
        idx = idx if _is_below(batch * count, 2**31) else prims.cast(idx, ms.int64)
        offsets = prims.expand(_arange(0, batch * count, count, idx.dtype), 1)
        return prims.reshape(idx + offsets, (-1,))

    def add_rows_by_index(self, rows: Tensor, numbers: Tensor, count: Any) -> Tensor:
        blank = prims.zeros((count, prims.shape_of(rows)[1]), rows.dtype)
        return _index_add(blank, 0, numbers, rows, 1)

    def sum_of_three(self, terms: Tensor) -> Tensor:
        return _sum(terms, (2,), True, None)

    def unfolder(self, window: Window) -> Form:
        if not self.eager:
            return super().unfolder(window)
        shape, dim, _, step = window
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape) or 1)]
        along = strides[dim]
        strides[dim] *= step

        def copy_of_view(x: Tensor) -> Tensor:
            view = _view(x.contiguous(), window.windows_shape, (*strides[: len(shape)], along))
            return _clone(view)

        return Form(copy_of_view, may_return_view=False)

    def overlap_adder(self, window: Window, dtype: Any, dynamic: bool) -> Function:
        def of_scalar(grad_out: Tensor, signal: Shape) -> Tensor:
            return _sum(grad_out, None, False, None)

        if not window.size:
            return super().overlap_adder(window, dtype, dynamic)
        add = _add_through_views if self.eager else _add_staggered
        return add(window, dtype) if window.shape else of_scalar

    def real_transform(self, size: int, scales: np.ndarray, dtype: Any) -> dft.Transform:
        if self.is_early_chip:
            warnings.warn(
                f"The {self.name} multiplies matrices in float16, so there the STFT is right to "
                "three digits, and a spectrum above 65504 overflows. Scale audio to [-1, 1].",
                RuntimeWarning,
                stacklevel=1,
            )
        if size <= LARGEST_MATRIX:
            return dft.by_matrix(size, scales, dtype)
        # The FFT runs on the AI CPU, so it serves only a size that has no two small factors.
        factors = [n for n in range(2, math.isqrt(size) + 1) if size % n == 0]
        fitting = [n for n in factors if size // n <= LARGEST_MATRIX]
        if not fitting:
            return dft.by_fft(size, scales, dtype)
        second = min(fitting, key=lambda n: (size // n) ** 2 + size * n)
        return dft.by_two_matrices(size, scales, dtype, second, self.cutter(2, 1))

    def token_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """By flat indices: at a language model's sizes, GatherD would run on the AI CPU."""
        vocabulary, column = prims.shape_of(logits)[-1], prims.reshape(labels, (-1, 1))
        numbers = self.row_numbers(column, prims.shape_of(column)[0], vocabulary)
        picked = _index_select(prims.reshape(_log_softmax(logits), (-1,)), 0, numbers)
        return -prims.reshape(picked, prims.shape_of(labels))

    def with_row(self, rows: Tensor, number: Tensor, row: Tensor) -> Tensor:
        shape = prims.shape_of(rows)
        is_chosen = prims.equal(self.arange(0, shape[0], 1), number)
        return self.select(prims.reshape(is_chosen, (-1,) + (1,) * (len(shape) - 1)), row, rows)

    def metric(self, dimensions: int) -> Metric:
        """Three launches for any dimension, each along the points and not the coordinates."""

        def planes(points: Tensor) -> Any:
            return (prims.transpose(points, (3, 0, 1, 2)),)

        def squared(a: Any, b: Any) -> Tensor:
            gaps = a[0] - b[0]
            return _sum(gaps * gaps, (0,), False, None)

        return Metric(planes, squared, True)

    def smallest(self, k: int, most: Tensor) -> Function:
        """By a stable sort: CANN does not document the order in which Topk takes ties."""
        select, nothing = self.select, Tensor(-1, ms.int32)
        (infinity,) = real_constants(most.dtype, math.inf)

        def smallest(ranks: Tensor) -> Tensor:
            batch, count, points = prims.shape_of(ranks)
            if k == 1:
                places, values = _argmin(ranks)
            else:
                if not _is_below(k - 1, points):
                    spare = prims.broadcast_to(infinity, (batch, count, k))
                    ranks = _join_last((ranks, spare))
                values, places = _sort(ranks, -1, False, True)
                values, places = _slice(values, 2, 0, k, 1), _slice(places, 2, 0, k, 1)
            # Not a comparison with inf, which a chip that saturates does not have.
            return select(values > most, nothing, prims.cast(places, ms.int32))

        return smallest

    def first_hits(self, hits: Tensor, slots: int) -> Tensor:
        """The smallest of the hits' own numbers. SearchSorted would run on the AI CPU."""
        points = prims.shape_of(hits)[2]
        dtype = ms.float32 if _is_below(points, 2**24) else ms.int32
        numbers = self.select(hits, _arange(0, points, 1, dtype), prims.scalar(points, dtype))
        if not _is_below(slots - 1, points):
            numbers = _pad(numbers, (0, slots), points)
        return prims.cast(_topk(numbers, slots, -1, False, True)[0], ms.int32)
