"""The operators that rules are written in. MindSpore's higher derivatives of these are right."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.private import kernels, number_of
from ...compat.rules import with_slope_of
from ...compat.tensors import cast, reshape, shape_of

__all__ = ["cast", "kernels", "number_of", "reshape", "shape_of", "with_slope_of"]

absolute, exp, floor, sign = kernels.Abs(), kernels.Exp(), kernels.Floor(), kernels.Sign()
log, rsqrt, sigmoid, tanh = kernels.Log(), kernels.Rsqrt(), kernels.Sigmoid(), kernels.Tanh()
select, expand, transpose = kernels.Select(), kernels.ExpandDims(), kernels.Transpose()
gather, gather_elements = kernels.Gather(), kernels.GatherD()
stop, zeros_like = ops.StopGradient(), ops.ZerosLike()
# These two keep the axes that they reduce.
total, mean = kernels.ReduceSum(True), kernels.ReduceMean(True)
arange = ops.Range(maxlen=2**36)
add_up, _gradient = kernels.ReduceSum(), ops.GradOperation()

MEAN, NONE = (number_of("MSELossExt", "reduction", name) for name in ("mean", "none"))


def first_of(kept: Any, *others: Any) -> Any:
    """What a plan picks for a step that it skips."""
    return kept


def zero_unless(condition: Tensor, x: Tensor) -> Tensor:
    """``x``, and 0 where the condition fails."""
    return select(condition, x, zeros_like(x))


def ones_where(condition: Tensor, like: Tensor) -> Tensor:
    return cast(condition, like.dtype)


def reciprocal_or_zero(x: Tensor) -> Tensor:
    is_zero = ones_where(x == 0, x)
    return (1 - is_zero) / (x + is_zero)


def broadcast(x: Tensor, shape: Any) -> Tensor:
    return kernels.BroadcastTo(shape)(x)


def swap_last(x: Tensor) -> Tensor:
    rank = len(x.shape)
    return transpose(x, tuple(range(rank - 2)) + (rank - 1, rank - 2))


def _paired(like: Tensor, x: Tensor) -> Tensor:
    return add_up(like * x, ())


def sum_to(x: Tensor, like: Tensor) -> Tensor:
    """Undoes broadcasting."""
    if not (ops.isconstant(x.shape) and ops.isconstant(like.shape)):
        # Whether an axis was broadcast shows only at run time, and the rule of Mul finds out.
        return _gradient(_paired)(ms.mutable(cast(zeros_like(like), x.dtype)), x)
    extra = len(x.shape) - len(like.shape)
    padded = (1,) * extra + like.shape
    axes = tuple([n for n in range(len(padded)) if padded[n] == 1 and x.shape[n] != 1])
    return reshape(total(x, axes) if axes else x, like.shape)


def nan_where(condition: Tensor, like: Tensor) -> Tensor:
    """NaN where the condition holds, and else 0."""
    return zeros_like(like) / (1 - ones_where(condition, like))


def is_static(x: Tensor) -> bool:
    return ops.isconstant(x.shape)


def part(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    axis = axis % len(x.shape)
    begin = (0,) * axis + (start,)
    return kernels.StridedSlice()(x, begin, x.shape[:axis] + (start + length,), (1,) * (axis + 1))
