"""Zeros and casts that have a kernel for every dtype. Pinned by the bfloat16 tests of the table."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable

import mindspore as ms
from mindspore import Tensor, ops

from . import context
from .private import IS_2_7, kernels
from .tracing import Constant

cast = ops.Cast()
reshape = ops.Reshape()
shape_of = ops.Shape()
_move, _negated, _zeros = ops.Primitive("TensorMove"), ops.Neg(), ops.Zeros()
# TensorMove can round 64 bits to 32, and in MindSpore 2.7 it fails on an empty tensor.
_COPIED_BY_NEGATION = (ms.float64, ms.int64) + (ms.float32, ms.float16, ms.int32) * IS_2_7


@functools.cache
def clone() -> ops.Primitive:
    """Only Ascend has a kernel for it."""
    return kernels.Clone()


_device_copy = Constant("ms_ops_copy", lambda _: clone() if context.device() == "Ascend" else False)


def copy_in_graph(x: Tensor) -> Tensor:
    """The compiler removes every public way to copy."""
    copy = _device_copy()
    if copy is not False:
        return copy(x)
    return _negated(_negated(x)) if x.dtype in _COPIED_BY_NEGATION else _move(x)


def unchanged(x: Tensor) -> Tensor:
    """The identity, which a plan picks for a step that it skips."""
    return x


def movable(dtype: Any) -> Any:
    """A dtype that holds ``dtype`` exactly, and that the CPU can gather, select and reshape."""
    return ms.float32 if dtype == ms.bfloat16 else dtype


_movable_when_traced = ops.constexpr(movable)


def _zeros_by_cast(shape: Any, dtype: Any) -> Tensor:
    return cast(_zeros(shape, _movable_when_traced(dtype)), dtype)


# MindSpore 2.7 has no eager bfloat16 kernel for Zeros.
zeros = _zeros_by_cast if IS_2_7 else _zeros


def zeros_like(x: Tensor) -> Tensor:
    """Unlike ZerosLike, this has a kernel for every dtype."""
    return zeros(shape_of(x), x.dtype)


# The compiler drops a ZerosLike from a sum of gradients, where other zeros are really added.
no_gradient = ops.ZerosLike()
ZEROS_LIKE_DTYPES = (ms.float16, ms.float32, ms.float64)


def converter(source: Any, target: Any) -> Callable[[Tensor], Tensor]:
    """A cast, or nothing at all where the dtypes are equal.

    Make one for each tensor. A graph compiles a function once for tensors of one shape and dtype,
    and then takes all of them, or none, to be changed in place.
    """

    def keep(x: Tensor) -> Tensor:
        return x

    def convert(x: Tensor) -> Tensor:
        return cast(x, target)

    return keep if source == target else convert


def empty(shape: Sequence[int], dtype: Any = ms.int8) -> Tensor:
    """A tensor of shape (0, *shape), which carries numbers in its shape."""
    # NumPy refuses an empty array whose other extents have a large product.
    return Tensor(shape=(0, *shape), dtype=dtype)
