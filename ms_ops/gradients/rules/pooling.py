"""Pooling. The adjoint of an average is the pool itself, and that of a maximum is a gather."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...spec import Function, Spec
from .simple import gather, gather_elements, kernels, reshape, shape_of
from .table import ON_CPU, Attributes, by_hand, kernel, linear

_PAD_MODES, _LAYOUTS = ("PAD", "SAME", "VALID"), ("NCHW", "NHWC")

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


def _by_mask(
    x: Any, dy: Any, mask: Any, size: Any, stride: Any, pad: Any, dilation: Any, ceil: bool, _: Any
) -> tuple:
    """The layout of the mask is CANN's own, so the indices are found again."""
    pool = kernels.MaxPoolWithIndices(size, stride, pad, dilation, ceil)

    def adjoint(cotangent: Tensor, x: Tensor) -> Tensor:
        return at_maxima(cotangent, pool(x)[1], 2)

    return adjoint, x


linear("MaxPoolGradWithMask", _by_mask)


def _window_positions(length: int, count: int, size: int, stride: int) -> np.ndarray:
    """(count, size). A position in the padding repeats its neighbour, which changes no maximum."""
    before = max((count - 1) * stride + size - length, 0) // 2
    return (np.arange(count)[:, None] * stride + np.arange(size) - before).clip(0, length - 1)


def _by_search(x: Spec, y: Spec, dy: Spec, *, attributes: Attributes) -> tuple:
    """MaxPool keeps no indices. Like it, Argmax takes the first of equal values."""
    if attributes.get("format") not in (0, "NCHW"):
        raise RuntimeError("A second derivative of MaxPool needs data_format='NCHW'.")
    sizes = zip(x.shape[2:], y.shape[2:], attributes["kernel_size"][2:], attributes["strides"][2:])
    rows, columns = (_window_positions(*axis) for axis in sizes)
    table = rows[:, None, :, None] * x.shape[3] + columns[:, None, :]
    windows = Tensor(table.reshape(len(rows) * len(columns), -1), ms.int32)
    starts = Tensor(np.arange(0, table.size, windows.shape[1]), ms.int32)
    positions, first_maximum = Tensor(table.ravel(), ms.int32), kernels.Argmax(-1)
    flat, shape = (*x.shape[:2], -1), y.shape

    def adjoint(cotangent: Tensor, x: Tensor) -> Tensor:
        chosen = first_maximum(gather(reshape(x, flat), windows, 2))
        return at_maxima(cotangent, reshape(gather(positions, chosen + starts, 0), shape), 2)

    return adjoint, x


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
