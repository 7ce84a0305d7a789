"""The window operators as AKG kernels."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

import akg_kernels

from ...dispatch import AS_PRIMITIVES, AkgKernel, akg_dtype
from ...lowering import prims
from ...lowering.geometry import Window
from ...spec import Spec, Target, dtype_name, is_empty, sum_dtype


def unfold(window: Window, dtype: Any, target: Target) -> AkgKernel:
    shape, dim, size, step = window
    lone = (*shape[:dim], *shape[dim + 1 :], size)
    writes = Spec(window.windows_shape if window.windows > 1 else lone, akg_dtype(dtype))
    return AkgKernel(
        akg_kernels.unfold(shape[:dim], window.length, shape[dim + 1 :], size, step), writes
    )


def unfold_grad(window: Window, dtype: Any, target: Target) -> AkgKernel | str:
    shape, dim, size, step = window
    if is_empty(window.windows_shape):
        return AS_PRIMITIVES
    wide, outer, inner, length = sum_dtype(dtype), shape[:dim], shape[dim + 1 :], window.length
    if not shape:
        return AkgKernel(akg_kernels.unfold((), 1, (), 1, 1), Spec((1,), wide))
    if not inner:
        return AkgKernel(
            akg_kernels.unfold_grad(outer, length, size, step, dtype_name(wide)), Spec(shape, wide)
        )
    blocks = -(-length // step)
    source = akg_kernels.unfold_grad_blocks(outer, length, inner, size, step, dtype_name(wide))
    writes, padded = Spec((*outer, blocks, step, *inner), wide), (*outer, blocks * step, *inner)
    narrow, origin, cut = prims.converter(wide, dtype), (0,) * len(shape), ops.Slice()

    def trim(blocks: Tensor) -> Tensor:
        return narrow(cut(prims.reshape(blocks, padded), origin, shape))

    return AkgKernel(source, writes, None if padded == shape else trim)
