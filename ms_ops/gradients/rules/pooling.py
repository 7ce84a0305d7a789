"""Pooling. The adjoint of an average is the pool itself, and that of a maximum is a gather."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat import context
from ...spec import Function, Spec
from .simple import (
    cast,
    gather,
    gather_elements,
    kernels,
    number_of,
    reshape,
    shape_of,
    stop,
    transpose,
)
from .table import ON_CPU, Attributes, by_hand, kernel, linear

_PAD_MODES = {number_of("AvgPool", "pad_mode", name): name for name in ("PAD", "SAME", "VALID")}
_LAYOUTS = {number_of("AvgPool", "data_format", name): name for name in ("NCHW", "NHWC")}

linear(
    "AvgPoolGrad",
    lambda x, y, dy, size, stride, pad, layout: (
        kernels.AvgPool(size, stride, _PAD_MODES[pad], _LAYOUTS[layout]),
    ),
)
linear("AvgPool3DGrad", lambda shape, dy, *, attributes: (kernel("AvgPool3D", attributes),))
linear(
    "AvgPool3DGradExt",
    lambda dy, x, size, stride, pad, ceil, counts_pad, divisor: (
        kernels.AvgPool3DExt(),
        size,
        stride,
        pad,
        ceil,
        counts_pad,
        divisor,
    ),
)
linear("AdaptiveAvgPool2DGrad", lambda dy, shape: (ops.AdaptiveAvgPool2D(dy.shape[-2:]),))
linear("AdaptiveAvgPool3DGrad", lambda dy, shape: (ops.AdaptiveAvgPool3D(dy.shape[-3:]),))
linear("AdaptiveAvgPool2DGradExt", lambda dy, x: (kernels.AdaptiveAvgPool2DExt(), dy.shape[-2:]))
linear("AdaptiveAvgPool3DGradExt", lambda dy, x: (kernels.AdaptiveAvgPool3DExt(), dy.shape[-3:]))


def at_maxima(x: Tensor, positions: Tensor, axes: int) -> Tensor:
    """``positions`` count through the last ``axes`` axes of ``x``."""
    flat = x.shape[:-axes] + (-1,)
    return reshape(gather_elements(reshape(x, flat), -1, reshape(positions, flat)), positions.shape)


def _by_indices(x: Any, dy: Any, indices: Any) -> tuple:
    return at_maxima, indices, len(x.shape) - 2


def _by_place_in_the_sample(x: Any, dy: Any, indices: Any) -> tuple:
    if context.device() != "CPU":
        raise RuntimeError("For a second derivative here, use ops.MaxPoolWithArgmaxV2.")
    return at_maxima, indices, 3


linear("MaxPoolGradWithArgmax", _by_place_in_the_sample, replaces=ON_CPU.wrong(None))
linear("MaxPoolGradWithArgmaxV2", _by_indices)
linear("MaxPool3DGradWithArgmax", _by_indices)
linear("AdaptiveMaxPool2DGrad", lambda dy, x, indices: (at_maxima, indices, 2))
linear("AdaptiveMaxPool3DGrad", lambda dy, x, indices: (at_maxima, indices, 3))
linear("MaxPoolGradWithIndices", lambda x, dy, indices, a, b, c, d, e, f: (at_maxima, indices, 2))
linear("MaxUnpool2DGrad", lambda x, dy, indices: (_unpooled, indices, dy.shape, 2))
linear("MaxUnpool3DGrad", lambda x, dy, indices: (_unpooled, indices, dy.shape, 3))


def _unpooled(x: Tensor, positions: Tensor, shape: tuple, axes: int) -> Tensor:
    flat = shape[:-axes] + (-1,)
    zeros = reshape(ops.zeros(shape, x.dtype), flat)
    return reshape(
        kernels.GatherDGradV2()(zeros, -1, reshape(positions, flat), reshape(x, flat)), shape
    )


def _windows(length: int, count: int, size: int, stride: int, before: int, gap: int = 1) -> Any:
    """(count, size). A position in the padding repeats a real one, which changes no maximum."""
    taps = np.arange(count)[:, None] * stride + np.arange(size) * gap - before
    is_real = (taps >= 0) & (taps < length)
    return np.where(is_real, taps, taps[np.arange(count), is_real.argmax(1)][:, None])


def _at_searched_maxima(x: Spec, rows: np.ndarray, columns: np.ndarray) -> Function:
    """Returns ``(cotangent, x) -> that at each window's maximum``. Ties go to the first."""
    table = rows[:, None, :, None] * x.shape[-1] + columns[:, None, :]
    windows = Tensor(table.reshape(len(rows) * len(columns), -1), ms.int32)
    starts = Tensor(np.arange(0, table.size, windows.shape[1]), ms.int32)
    positions, first_maximum = Tensor(table.ravel(), ms.int32), kernels.ArgMaxWithValue(-1)
    area, counts = x.shape[-2] * x.shape[-1], (len(rows), len(columns))

    def adjoint(cotangent: Tensor, x: Tensor) -> Tensor:
        chosen = first_maximum(gather(reshape(stop(x), (-1, area)), windows, 1))[0]
        found = gather(positions, cast(chosen, ms.int32) + starts, 0)
        return at_maxima(cotangent, reshape(found, shape_of(x)[:-2] + counts), 2)

    return adjoint


def _by_mask(
    x: Any, dy: Any, mask: Any, size: Any, stride: Any, pad: Any, dilation: Any, ceil: bool, _: Any
) -> tuple:
    """The layout of the mask is CANN's own, and the earlier chips have no pool with indices."""
    pairs = ((tuple(np.atleast_1d(n)) * 2)[-2:] for n in (size, stride or size, pad, dilation))
    axes = zip(x.shape[-2:], dy.shape[-2:], *pairs)
    return _at_searched_maxima(x, *(_windows(*axis) for axis in axes)), x


linear("MaxPoolGradWithMask", _by_mask)


def _by_search(x: Spec, y: Spec, dy: Spec, *, attributes: Attributes) -> tuple:
    """MaxPool keeps no indices."""

    def windows(length: int, count: int, size: int, stride: int) -> np.ndarray:
        before = max((count - 1) * stride + size - length, 0) // 2
        return _windows(length, count, size, stride, before)

    is_nhwc = attributes.get("format") not in (number_of("MaxPool", "data_format", "NCHW"), "NCHW")
    if not is_nhwc:
        axes = x.shape[2:], y.shape[2:], attributes["kernel_size"][2:], attributes["strides"][2:]
        return _at_searched_maxima(x, *map(windows, *axes)), x
    axes = x.shape[1:3], y.shape[1:3], attributes["kernel_size"][1:3], attributes["strides"][1:3]
    planes = Spec(tuple(x.shape[n] for n in (0, 3, 1, 2)), x.dtype)
    search = _at_searched_maxima(planes, *map(windows, *axes))

    def channels_last(cotangent: Tensor, x: Tensor) -> Tensor:
        found = search(transpose(cotangent, (0, 3, 1, 2)), transpose(x, (0, 3, 1, 2)))
        return transpose(found, (0, 2, 3, 1))

    return channels_last, x


linear("MaxPoolGrad", _by_search, replaces=ON_CPU)


@by_hand("MaxPool", replaces=ON_CPU)
def _max_pool(x: Spec, out: Spec, *, attributes: Attributes) -> Function:
    backward = kernel("MaxPoolGrad", attributes)

    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        return (backward(x, out, dout),)

    return bprop


@by_hand("AvgPool3D", replaces=ON_CPU)
def _average_pool_3d(x: Spec, out: Spec, *, attributes: Attributes) -> Function:
    backward = kernel("AvgPool3DGrad", attributes)

    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        return (backward(shape_of(x), dout),)

    return bprop
