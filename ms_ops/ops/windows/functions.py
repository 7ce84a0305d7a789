"""Sliding windows and their adjoint. Both are linear, and each is the other's backward."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Union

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
from ...lowering.geometry import Slide, Window, windows_shape
from ...spec import FLOATS, INTEGERS, UNKNOWN, Shape, Spec
from .. import cann_limits
from . import akg, patch_forms, primitives
from .slides import as_arguments, checked_sizes, fitted, is_several, packed, window_slides

Padding = Union[int, str, Sequence[Union[int, str, Sequence[int]]]]

COPYABLE = (*FLOATS, *INTEGERS, ms.bool_)


def no_gradient(x: Tensor, out: Tensor, dout: Tensor) -> tuple[None]:
    return (None,)


def is_plain(dim: Any, dilation: Any, padding: Any) -> bool:
    """Windows along one axis, with no padding or dilation, have kernels of their own."""
    are_numbers = not is_several(dim) and is_integer(dilation) and is_integer(padding)
    return are_numbers and (dilation, padding) == (1, 0)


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


def _kernel(slides: tuple[Slide, ...], suffix: str, source: str, *sizes: Extents) -> NativeKernel:
    first = slides[0]
    if len(slides) == 1 and (first.dilation, first.padding) == (1, (0, 0)):
        return NativeKernel(f"Unfold{suffix}", (source, Integers(first[:3]), *sizes))
    return NativeKernel(f"UnfoldAxes{suffix}", (source, *packed(slides), *sizes))


def _unfold_axes(check: Checks, x: Spec, *window: Any) -> Op:
    slides = fitted(check, x.shape, window_slides(check, *window), "size")
    dims, sizes, steps, dilations, paddings = as_arguments(slides)

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (_unfold_grad(dout, prims.shape_of(x), dims, sizes, steps, dilations, paddings),)

    return Op(
        result=Spec(check.result(windows_shape(x.shape, slides)), x.dtype),
        primitives=Lowered(patch_forms.take, "unfold", x, slides),
        backward=backward if x.dtype in FLOATS else no_gradient,
        native=_kernel(slides, "", "x"),
    )


@operator
def _unfold(x: Spec, dim: Any, size: Any, step: Any, dilation: Any, padding: Any) -> Op:
    check = Checks("unfold")
    check.tensor("x", x, COPYABLE)
    if not is_plain(dim, dilation, padding):
        return _unfold_axes(check, x, dim, size, step, dilation, padding)
    window = _checked_window(check, x.shape, dim, size, step)
    _, dim, size, step = window

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (unfold_grad(dout, prims.shape_of(x), dim, size, step),)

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


def _filled_in(check: Checks, grad_out: Spec, input_sizes: Any, dim: Any) -> Shape:
    """``input_sizes``, with the extent of ``grad_out`` for each None."""
    sizes = checked_sizes(check, input_sizes, blank=None)
    if None not in sizes:
        return sizes
    axes = [check.integer("dim", axis) for axis in (dim if is_several(dim) else (dim,))]
    rank, blanks = len(sizes), {axis for axis, extent in enumerate(sizes) if extent is None}
    rule = "give the length of each axis in 'dim'"
    check.require(blanks.isdisjoint(axis % rank for axis in axes), "input_sizes", rule, sizes)
    rule = f"have {rank + len(axes)} axes for input_sizes {sizes} and dim {dim}"
    check.require(len(grad_out.shape) == rank + len(axes), "grad_out", rule, grad_out.shape)
    return tuple(n if size is None else size for n, size in zip(grad_out.shape, sizes))


def _unfold_axes_grad(check: Checks, grad_out: Spec, shape: Shape, *window: Any) -> Op:
    slides = fitted(check, check.result(shape), window_slides(check, *window), "size")
    dims, sizes, steps, dilations, paddings = as_arguments(slides)
    reason = "for input_sizes {}, dim {}, size {}, step {}, dilation {} and padding {}"
    check.shape("grad_out", grad_out, windows_shape(shape, slides), reason.format(shape, *window))

    def backward(grad_out: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (_unfold(dout, dims, sizes, steps, dilations, paddings),)

    return Op(
        result=Spec(shape, grad_out.dtype),
        primitives=Lowered(patch_forms.add, "unfold_grad", grad_out, shape, slides, False),
        backward=backward,
        native=_kernel(slides, "Grad", "grad_out", Extents(shape)),
    )


@operator
def _unfold_grad(
    grad_out: Spec, input_sizes: Any, dim: Any, size: Any, step: Any, dilation: Any, padding: Any
) -> Op:
    check = Checks("unfold_grad")
    shape = _filled_in(check, check.tensor("grad_out", grad_out, FLOATS), input_sizes, dim)
    if not is_plain(dim, dilation, padding):
        return _unfold_axes_grad(check, grad_out, shape, dim, size, step, dilation, padding)
    window = checked_geometry(check, grad_out, shape, dim, size, step)
    shape, dim, size, step = window
    limits = functools.partial(checked_for_cann, "unfold_grad", grad_out, *window)

    def backward(grad_out: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (unfold(dout, dim, size, step),)

    return Op(
        result=Spec(shape, grad_out.dtype),
        primitives=Lowered(primitives.unfold_grad, window, grad_out, input_sizes),
        backward=backward,
        native=NativeKernel(
            "UnfoldGrad", ("grad_out", Integers((dim, size, step)), Extents(shape))
        ),
        akg=PerTarget(akg.unfold_grad, window, grad_out.dtype),
        cann=CannKernel("aclnnUnfoldGrad", ("grad_out",), window, limits),
    )


def unfold(
    x: Tensor,
    dim: int | Sequence[int],
    size: int | Sequence[int],
    step: int | Sequence[int],
    *,
    dilation: int | Sequence[int] = 1,
    padding: Padding = 0,
    backend: str | None = None,
) -> Tensor:
    """Copies the sliding windows of ``x``, as ``torch.Tensor.unfold`` views them along one axis.

    Args:
        x: A float, integer or bool tensor. The result may have at most 8 axes.
        dim: The axis to slide along, or a tuple of distinct axes. A negative one counts from the
            end. With a tuple, each argument below is one value for all axes, or a tuple.
        size: The taps of a window, from 0 to as many as fit.
        step: The distance between windows, at least 1.
        dilation: The distance between taps, at least 1.
        padding: The zeros at both ends of an axis, or a pair (before, after). "same" adds just
            enough for ``ceil(length / step)`` windows, with the odd one after.
        backend: The back end, or None for the default.

    Returns:
        ``x`` with each axis in ``dim`` replaced by its
        ``(before + length + after - dilation * (size - 1) - 1) // step + 1`` windows, and a new
        last axis of ``size`` for each, in the order of ``dim``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: An argument is out of range, a window does not fit, or the result is too large.

    Examples:
        >>> ms_ops.unfold(ms.Tensor([1, 2, 3, 4, 5, 6, 7]), 0, 2, 2).asnumpy().tolist()
        [[1, 2], [3, 4], [5, 6]]
        >>> ms_ops.unfold(ms.ops.ones((8, 5, 6)), (1, 2), 3, 1, padding="same").shape
        (8, 5, 6, 3, 3)
    """
    return _unfold(x, dim, size, step, dilation, padding, backend=backend)


def unfold_grad(
    grad_out: Tensor,
    input_sizes: Sequence[int | None],
    dim: int | Sequence[int],
    size: int | Sequence[int],
    step: int | Sequence[int],
    *,
    dilation: int | Sequence[int] = 1,
    padding: Padding = 0,
    backend: str | None = None,
) -> Tensor:
    """Adds windows back into their signal: the adjoint of :func:`unfold`.

    Overlaps add, and an element in no window gets 0. Half types are summed in float32.

    Args:
        grad_out: Float windows, shaped as ``unfold`` returns them.
        input_sizes: The shape of the signal. An axis that is not in ``dim`` may be None, and is
            then taken from ``grad_out``. Under dynamic shapes, pass ``x.shape``.
        dim: As for ``unfold``.
        size: As for ``unfold``.
        step: As for ``unfold``.
        dilation: As for ``unfold``.
        padding: As for ``unfold``.
        backend: The back end, or None for the default.

    Returns:
        A tensor of shape ``input_sizes`` and the dtype of ``grad_out``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: An argument is out of range, or ``grad_out`` does not fit.

    Examples:
        >>> ms_ops.unfold_grad(ms.ops.ones((2, 3)), [6], 0, 3, 2).asnumpy().tolist()
        [1.0, 1.0, 2.0, 1.0, 1.0, 0.0]
    """
    return _unfold_grad(grad_out, input_sizes, dim, size, step, dilation, padding, backend=backend)
