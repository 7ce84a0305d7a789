"""The window operators in the primitives that reach prebuilt aclnn kernels."""

from __future__ import annotations

import math
from typing import Any

from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...dispatch import Form
from ...spec import Function, Shape, Target, is_dynamic
from .. import prims
from .geometry import Window, positions

_as_strided, _clone = ops.auto_generate.AsStrided(), ops.auto_generate.Clone()
_col2im = unrolled(ops.auto_generate.Col2ImExt())


def unfold(window: Window, target: Target) -> Form:
    """Returns ``x -> windows``."""
    shape, dim, size, step = window
    extents = shape or (1,)
    size_last = (*range(dim + 1), *range(dim + 2, len(shape) + 1), dim + 1)
    guard = prims.shape_guard(is_dynamic(shape[dim : dim + 1]))

    def copy_of_view(x: Tensor) -> Tensor:
        x = x.contiguous()
        strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
        along = strides[dim]
        strides[dim] *= step
        view = _as_strided(
            x, window.windows_shape, (*strides[: len(shape)], along), x.storage_offset()
        )
        return _clone(view)

    def looked_up(x: Tensor) -> Tensor:
        given = prims.shape_of(x)
        x = guard(x, (size // (given[dim] + 1),), (0,))
        places = positions(given[dim], size, step)
        rows = prims.index_select(x, dim, prims.reshape(places, (-1,)))
        windows = prims.reshape(
            rows, given[:dim] + (prims.shape_of(places)[0], size) + given[dim + 1 :]
        )
        return prims.transpose(windows, size_last)

    def of_scalar(x: Tensor) -> Tensor:
        return prims.reshape(x, (1,))

    # A graph has no views of its own.
    return Form(
        copy_of_view if target.eager else looked_up if shape else of_scalar, may_return_view=False
    )


def add_windows(window: Window, dtype: Any) -> Function:
    """Returns ``(grad_out, shape of the signal) -> signal``.

    The signal is an image of (length, inner) and a window is a kernel of (size, 1). The outer axes
    become channels, which CANN takes 16 at a time.
    """
    shape, dim, size, step = window
    rank = len(shape)
    size_first = (*range(dim), rank, *range(dim, rank))

    def add(grad_out: Tensor, signal: Shape) -> Tensor:
        outer, inner = prims.product(signal[:dim]), prims.product(signal[dim + 1 :])
        columns = prims.transpose(grad_out, size_first)
        columns = prims.reshape(columns, (1, outer * size, prims.shape_of(grad_out)[dim] * inner))
        image = _col2im(columns, (signal[dim], inner), (size, 1), (1, 1), (0, 0), (step, 1))
        return prims.reshape(image, signal)

    return add
