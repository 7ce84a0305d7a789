"""Sliding windows and their adjoint. Both are linear, and each is the other's backward."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor

from ...dispatch import (
    AS_PRIMITIVES,
    LARGEST_INTEGER,
    CannKernel,
    Checks,
    Extents,
    Integers,
    NativeKernel,
    Op,
    PerTarget,
    operator,
)
from ...dispatch.checks import MAX_RANK, is_integer
from ...lowering import Lowered, prims
from ...lowering.geometry import Window
from ...spec import FLOATS, INTEGERS, UNKNOWN, Extent, Shape, Spec
from .. import cann_limits
from . import akg, primitives

_COPYABLE = (*FLOATS, *INTEGERS, ms.bool_)


def _checked_window(check: Checks, shape: Shape, dim: Any, size: Any, step: Any) -> Window:
    dim = check.integer("dim", dim)
    size, step = check.integer("size", size, 0), check.integer("step", step, 1)
    # A 0-d signal counts as one element.
    extents = shape or (1,)
    rank = len(extents)
    check.require(-rank <= dim < rank, "dim", f"be in [{-rank}, {rank}) for the shape {shape}", dim)
    longest = LARGEST_INTEGER if extents[dim] == UNKNOWN else extents[dim]
    check.require(size <= longest, "size", f"be at most the length {longest} of axis {dim}", size)
    # Any step past the end gives one window.
    return Window(shape, dim % rank, size, min(step, longest + 1))


def checked_sizes(check: Checks, input_sizes: Any) -> Shape:
    """Checks ``input_sizes``, and returns it as a shape."""
    if not isinstance(input_sizes, (tuple, list)) or not all(map(is_integer, input_sizes)):
        raise TypeError(check.message("input_sizes", "be a tuple or list of ints", input_sizes))
    negative = any(extent < 0 and not isinstance(extent, Extent) for extent in input_sizes)
    check.require(not negative, "input_sizes", "have no negative extent", input_sizes)
    return tuple(extent if isinstance(extent, Extent) else int(extent) for extent in input_sizes)


@operator
def _unfold(x: Spec, dim: Any, size: Any, step: Any) -> Op:
    check = Checks("unfold")
    check.tensor("x", x, _COPYABLE)
    window = _checked_window(check, x.shape, dim, size, step)
    _, dim, size, step = window

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (unfold_grad(dout, prims.shape_of(x), dim, size, step),)

    def no_gradient(x: Tensor, out: Tensor, dout: Tensor) -> tuple[None]:
        return (None,)

    return Op(
        result=Spec(window.windows_shape, x.dtype),
        primitives=Lowered(primitives.unfold, window, x.dtype),
        backward=backward if x.dtype in FLOATS else no_gradient,
        native=NativeKernel("Unfold", ("x", Integers((dim, size, step)))),
        akg=PerTarget(akg.unfold, window, x.dtype),
        cann=AS_PRIMITIVES,
    )


def checked_geometry(
    check: Checks, grad_out: Spec, sizes: Any, dim: Any, size: Any, step: Any
) -> Window:
    """Checks a call of ``unfold_grad``, and returns its geometry."""
    check.tensor("grad_out", grad_out, FLOATS)
    window = _checked_window(check, check.result(checked_sizes(check, sizes)), dim, size, step)
    reason = f"for input_sizes {window.shape}, dim {dim}, size {size} and step {step}"
    check.shape("grad_out", grad_out, window.windows_shape, reason)
    return window


def checked_for_cann(
    name: str, grad_out: Any, sizes: Any, dim: Any, size: Any, step: Any
) -> Window:
    """Checks a call of aclnnUnfoldGrad, for errors that start with ``name``."""

    def plain_checks() -> Window:
        return checked_geometry(check, grad_out, sizes, dim, size, step)

    check = cann_limits.Contract(name, "unfold_grad", plain_checks)
    check.present(grad_out=grad_out, input_sizes=sizes)
    with check.status(cann_limits.ACLNN_ERR_PARAM_INVALID):
        check.operand("grad_out", grad_out, cann_limits.CANN_FLOATS)
        rank = len(checked_sizes(check, sizes))
        check.require(1 <= rank <= MAX_RANK, "input_sizes", f"have 1 to {MAX_RANK} axes", sizes)
        for argument, value in (("dim", dim), ("size", size), ("step", step)):
            check.integer(argument, value)
    with check.status(cann_limits.ACLNN_ERR_INNER_TILING_ERROR):
        axes = tuple(range(max(rank - 2, 0), rank))
        check.require(dim in axes, "dim", f"be one of the last two axes, {axes}", dim)
        cap = cann_limits.WINDOW_CAPS.get((grad_out.dtype, rank - dim), math.inf)
        for argument, value in (("size", size), ("step", step)):
            check.integer(argument, value, 1)
            check.require(
                value <= cap, argument, f"be at most {cap} for this axis and dtype", value
            )
        return plain_checks()


@operator
def _unfold_grad(grad_out: Spec, input_sizes: Any, dim: Any, size: Any, step: Any) -> Op:
    window = checked_geometry(Checks("unfold_grad"), grad_out, input_sizes, dim, size, step)
    shape, dim, size, step = window
    limits = functools.partial(checked_for_cann, "unfold_grad", grad_out, *window)

    def backward(grad_out: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (unfold(dout, dim, size, step),)

    return Op(
        result=Spec(shape, grad_out.dtype),
        primitives=Lowered(primitives.unfold_grad, window, grad_out),
        backward=backward,
        native=NativeKernel(
            "UnfoldGrad", ("grad_out", Integers((dim, size, step)), Extents(shape))
        ),
        akg=PerTarget(akg.unfold_grad, window, grad_out.dtype),
        cann=CannKernel("aclnnUnfoldGrad", ("grad_out",), window, limits),
    )


def unfold(x: Tensor, dim: int, size: int, step: int, *, backend: str | None = None) -> Tensor:
    """Copies the sliding windows of ``x`` along one axis, as ``torch.Tensor.unfold`` views them.

    Args:
        x: A float, integer or bool tensor with at most 7 axes.
        dim: The axis to slide along. A negative one counts from the end.
        size: The length of a window, from 0 to the length of the axis.
        step: The distance between windows, at least 1.
        backend: The back end, or None for the default.

    Returns:
        ``x`` with axis ``dim`` replaced by ``(length - size) // step + 1`` windows, and a new
        last axis of ``size``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: ``dim``, ``size`` or ``step`` is out of range, or the result is too large.

    Examples:
        >>> ms_ops.unfold(ms.Tensor([1, 2, 3, 4, 5, 6, 7]), 0, 2, 2).asnumpy().tolist()
        [[1, 2], [3, 4], [5, 6]]
    """
    return _unfold(x, dim, size, step, backend=backend)


def unfold_grad(
    grad_out: Tensor,
    input_sizes: Sequence[int],
    dim: int,
    size: int,
    step: int,
    *,
    backend: str | None = None,
) -> Tensor:
    """Adds windows back into their signal: the adjoint of :func:`unfold`.

    Overlaps add, and an element in no window gets 0. Half types are summed in float32.

    Args:
        grad_out: Float windows, shaped as ``unfold`` returns them.
        input_sizes: The shape of the signal. Under dynamic shapes, pass ``x.shape``.
        dim: As for ``unfold``.
        size: As for ``unfold``.
        step: As for ``unfold``.
        backend: The back end, or None for the default.

    Returns:
        A tensor of shape ``input_sizes`` and the dtype of ``grad_out``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: ``dim``, ``size`` or ``step`` is out of range, or ``grad_out`` does not fit.

    Examples:
        >>> ms_ops.unfold_grad(ms.ops.ones((2, 3)), [6], 0, 3, 2).asnumpy().tolist()
        [1.0, 1.0, 2.0, 1.0, 1.0, 0.0]
    """
    return _unfold_grad(grad_out, input_sizes, dim, size, step, backend=backend)
