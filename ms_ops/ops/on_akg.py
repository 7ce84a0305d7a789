"""The window and ReLU operators over AKG's kernels, with the casts and reshapes that AKG needs."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

import akg_kernels

from ..backends import akg
from ..backends.planning import Function, Shape, Spec
from ..backends.primitives import with_rule
from . import prims
from .checks import HALVES, sum_dtype
from .windows_primitives import Window

# What stands in for the dtypes that AKG lacks.
_STAND_INS = {
    **dict.fromkeys(HALVES, ms.float32),
    **dict.fromkeys((ms.bool_, ms.uint8, ms.int16, ms.uint16), ms.int32),
    **dict.fromkeys((ms.uint32, ms.uint64), ms.int64),
}


def _name(dtype: Any) -> str:
    return str(dtype).lower()


def _adapter(given: Spec, wanted: Spec) -> Function:
    wide = given.dtype if given.shape == wanted.shape else prims.movable(given.dtype)
    widen, narrow = prims.converter(given.dtype, wide), prims.converter(wide, wanted.dtype)
    shape = wanted.shape

    def reshaped(x: Tensor) -> Tensor:
        return narrow(prims.reshape(widen(x), shape))

    return narrow if given.shape == shape else reshaped


def _operator(
    source: str,
    operands: list[Spec],
    raw: Spec,
    result: Spec,
    rule: Function,
    traced: bool,
    trim: Function | None = None,
) -> Function:
    """A kernel whose result is ``raw``, made to take ``operands`` and to give ``result``."""
    kernel = akg.kernel(source, raw.shape, raw.dtype, rule)
    # AKG has no 0-d tensors.
    taken = [Spec(operand.shape or (1,), raw.dtype) for operand in operands]
    if taken == operands and raw == result:
        return kernel
    first, second = _adapter(operands[0], taken[0]), _adapter(operands[-1], taken[-1])
    finish = trim or _adapter(raw, result)

    def unary(a: Tensor) -> Tensor:
        return finish(kernel(first(a)))

    def binary(a: Tensor, b: Tensor) -> Tensor:
        return finish(kernel(first(a), second(b)))

    return with_rule(unary if len(operands) == 1 else binary, rule, traced)


def mask(operands: list[Spec], shape: Shape, rule: Function, traced: bool) -> Function:
    """``relu`` of one operand, or ``relu_grad_v3`` of two."""
    x, *y = operands
    if prims.is_empty(shape):
        return with_rule(prims.constant_zeros(shape, x.dtype), rule, traced)
    raw = Spec(shape or (1,), _STAND_INS.get(x.dtype, x.dtype))
    y_shape = (y[0].shape or (1,)) if y else None
    source = akg_kernels.mask(x.shape or (1,), y_shape, raw.shape, _name(raw.dtype))
    return _operator(source, operands, raw, Spec(shape, x.dtype), rule, traced)


def unfold(window: Window, dtype: Any, rule: Function, traced: bool) -> Function:
    """Returns ``x -> windows``."""
    shape, dim, size, step = window
    result = Spec(window.windows_shape, dtype)
    if prims.is_empty(result.shape):
        return with_rule(prims.constant_zeros(*result), rule, traced)
    lone = (*shape[:dim], *shape[dim + 1 :], size)
    raw = Spec(result.shape if window.windows > 1 else lone, _STAND_INS.get(dtype, dtype))
    source = akg_kernels.unfold(shape[:dim], window.length, shape[dim + 1 :], size, step)
    return _operator(source, [Spec(shape, dtype)], raw, result, rule, traced)


def fold(window: Window, dtype: Any, rule: Function, traced: bool) -> Function:
    """Returns ``grad_out -> signal``."""
    shape, dim, size, step = window
    grad, result = Spec(window.windows_shape, dtype), Spec(shape, dtype)
    if prims.is_empty(grad.shape):
        return with_rule(prims.constant_zeros(*result), rule, traced)
    wide, outer, inner, length = sum_dtype(dtype), shape[:dim], shape[dim + 1 :], window.length
    if not shape:
        source = akg_kernels.unfold((), 1, (), 1, 1)
        return _operator(source, [grad], Spec((1,), wide), result, rule, traced)
    if not inner:
        source = akg_kernels.fold(outer, length, size, step, _name(wide))
        return _operator(source, [grad], Spec(shape, wide), result, rule, traced)
    blocks = -(-length // step)
    source = akg_kernels.fold_blocks(outer, length, inner, size, step, _name(wide))
    raw, padded = Spec((*outer, blocks, step, *inner), wide), (*outer, blocks * step, *inner)
    narrow, origin, cut = prims.converter(wide, dtype), (0,) * len(shape), ops.Slice()

    def trim(blocks: Tensor) -> Tensor:
        return narrow(cut(prims.reshape(blocks, padded), origin, shape))

    return _operator(source, [grad], raw, result, rule, traced, None if padded == shape else trim)
