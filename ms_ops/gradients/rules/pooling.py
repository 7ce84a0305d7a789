"""Pooling. The adjoint of an average is the pool itself, and that of a maximum is a gather."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat import context
from ...spec import Function, Shape, Spec, is_dynamic
from .simple import (
    arange,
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
from .table import ON_CPU, Attributes, custom_bprop, kernel, linear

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


def _windows(numbers: Function, length: int, count: int, geometry: tuple) -> Any:
    """(count, size). A position in the padding repeats a real one, which changes no maximum."""
    size, stride, before, gap = geometry
    if before is None:
        # A graph has no max() of extents that it does not know.
        excess = numbers(0, 1, 1) + (count - 1) * stride + size - length
        before = excess * (excess > 0) // 2
    starts = numbers(0, count, 1).reshape(-1, 1) * stride - before
    taps = starts + numbers(0, size, 1) * gap
    first = starts + (starts % gap - starts) * (starts < 0)
    return first + (taps - first) * (taps >= 0) * (taps < length)


def _window_table(numbers: Function, sizes: tuple, counts: tuple, geometries: tuple) -> tuple:
    """The places of each window in a plane, and where each window starts in that table."""
    rows = _windows(numbers, sizes[0], counts[0], geometries[0])
    columns = _windows(numbers, sizes[1], counts[1], geometries[1])
    high, wide = geometries[0][0], geometries[1][0]
    table = rows.reshape(-1, 1, high, 1) * sizes[1] + columns.reshape(-1, 1, wide)
    starts = numbers(0, counts[0] * counts[1], 1) * (high * wide)
    return table.reshape(-1, high * wide), starts


def _at_searched_maxima(x: Shape, y: Shape, geometries: tuple) -> Function:
    """Returns ``(cotangent, x, y) -> that at each window's maximum``. Ties go to the first.

    An axis's geometry is (size, stride, padding before, dilation). None pads as "same" does.
    """
    first_maximum, known = kernels.ArgMaxWithValue(-1), None
    if not is_dynamic(x[-2:], y[-2:]):
        known = tuple(
            Tensor(n, ms.int32) for n in _window_table(np.arange, x[-2:], y[-2:], geometries)
        )

    def adjoint(cotangent: Tensor, x: Tensor, y: Tensor) -> Tensor:
        sizes, counts = shape_of(x)[-2:], shape_of(y)[-2:]
        windows, starts = (
            _window_table(arange, sizes, counts, geometries) if known is None else known
        )
        chosen = first_maximum(gather(reshape(stop(x), (-1, sizes[0] * sizes[1])), windows, 1))[0]
        found = gather(reshape(windows, (-1,)), cast(chosen, starts.dtype) + starts, 0)
        return at_maxima(cotangent, reshape(found, shape_of(y)), 2)

    return adjoint


def _by_mask(
    x: Any, dy: Any, mask: Any, size: Any, stride: Any, pad: Any, dilation: Any, ceil: bool, _: Any
) -> tuple:
    """The layout of the mask is CANN's own, and the earlier chips have no pool with indices."""
    given = size, stride or size, pad, dilation
    pairs = ((tuple(np.atleast_1d(n).tolist()) * 2)[-2:] for n in given)
    return _at_searched_maxima(x.shape, dy.shape, tuple(zip(*pairs))), x, dy


linear("MaxPoolGradWithMask", _by_mask)


def _by_search(x: Spec, y: Spec, dy: Spec, *, attributes: Attributes) -> tuple:
    """MaxPool keeps no indices."""
    is_nhwc = attributes.get("format") not in (number_of("MaxPool", "data_format", "NCHW"), "NCHW")
    plane = slice(1, 3) if is_nhwc else slice(2, 4)
    pairs = zip(attributes["kernel_size"][plane], attributes["strides"][plane])
    geometries = tuple((size, stride, None, 1) for size, stride in pairs)
    search = _at_searched_maxima(x.shape[plane], y.shape[plane], geometries)

    def channels_last(cotangent: Tensor, x: Tensor, y: Tensor) -> Tensor:
        order = (0, 3, 1, 2)
        found = search(transpose(cotangent, order), transpose(x, order), transpose(y, order))
        return transpose(found, (0, 2, 3, 1))

    return channels_last if is_nhwc else search, x, y


linear("MaxPoolGrad", _by_search, replaces=ON_CPU)


@custom_bprop("MaxPool", replaces=ON_CPU)
def _max_pool(x: Tensor, out: Tensor, dout: Tensor, *, backward: Function) -> tuple:
    return (backward(x, out, dout),)


@custom_bprop("AvgPool3D", replaces=ON_CPU)
def _average_pool_3d(x: Tensor, out: Tensor, dout: Tensor, *, backward: Function) -> tuple:
    return (backward(shape_of(x), dout),)
