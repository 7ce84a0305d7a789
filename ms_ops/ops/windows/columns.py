"""im2col and col2im. Both are linear, and each is the other's backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mindspore import Tensor, ops

from ...dispatch import Checks, Extents, NativeKernel, Op, operator
from ...lowering import Lowered, prims
from ...lowering.geometry import Slide, columns_shape
from ...spec import FLOATS, UNKNOWN, Spec, sum_dtype
from . import patch_forms
from .functions import COPYABLE, Padding, no_gradient
from .slides import (
    as_arguments,
    checked_sizes,
    fitted,
    for_each_axis,
    is_several,
    packed,
    unfitted_slides,
)

REDUCTIONS = ("sum", "mean")
_ones = ops.Ones()


def spatial_axes(check: Checks, usual: int, **sizes: Any) -> int:
    """The length of the first of ``sizes`` that is a tuple."""
    for name, value in sizes.items():
        if is_several(value):
            check.require(1 <= len(value) <= 3, name, "have one to three axes", value)
            return len(value)
    return usual


def column_slides(
    check: Checks, count: int, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> tuple[Slide, ...]:
    axes = range(-count, 0)
    return unfitted_slides(check, axes, kernel_size, stride, dilation, padding, as_columns=True)


@operator
def _im2col(x: Spec, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Op:
    check = Checks("im2col")
    rank = len(check.tensor("x", x, COPYABLE).shape)
    count = spatial_axes(check, 3 if rank == 5 else 2, kernel_size=kernel_size)
    rule = f"be (N, C, *spatial) or (C, *spatial), with {count} spatial axes"
    check.require(rank - count in (1, 2), "x", rule, f"the shape {x.shape}")
    slides = column_slides(check, count, kernel_size, dilation, padding, stride)
    slides = fitted(check, x.shape, slides, "kernel_size")
    _, sizes, steps, dilations, paddings = as_arguments(slides)

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (col2im(dout, prims.shape_of(x)[rank - count :], sizes, dilations, paddings, steps),)

    return Op(
        result=Spec(columns_shape(x.shape, slides), x.dtype),
        primitives=Lowered(patch_forms.take, "im2col", x, slides),
        backward=backward if x.dtype in FLOATS else no_gradient,
        native=NativeKernel("Im2Col", ("x", *packed(slides))),
    )


@operator
def _col2im(
    columns: Spec,
    output_size: Any,
    kernel_size: Any,
    dilation: Any,
    padding: Any,
    stride: Any,
    reduction: Any,
) -> Op:
    check = Checks("col2im")
    check.tensor("columns", columns, FLOATS)
    check.choice("reduction", reduction, REDUCTIONS)
    count = spatial_axes(check, 2, output_size=output_size, kernel_size=kernel_size)
    spatial = for_each_axis(check, "output_size", output_size, count)
    slides = column_slides(check, count, kernel_size, dilation, padding, stride)
    taps, got = math.prod(slide.size for slide in slides), f"the shape {columns.shape}"
    check.require(len(columns.shape) in (2, 3), "columns", "have 2 or 3 axes", got)
    *batch, rows, _ = columns.shape
    rule = f"have a multiple of the kernel's {taps} elements as its rows"
    check.require(rows == UNKNOWN or rows % taps == 0, "columns", rule, got)
    shape = check.result((*batch, rows // taps, *checked_sizes(check, spatial, "output_size")))
    slides = fitted(check, shape, slides, "kernel_size")
    _, sizes, steps, dilations, paddings = as_arguments(slides)
    reason = f"for output_size {spatial}, kernel_size {sizes}, dilation {dilations}, padding "
    check.shape(
        "columns", columns, columns_shape(shape, slides), f"{reason}{paddings} and stride {steps}"
    )
    is_mean, dtype, wide = reduction == "mean", columns.dtype, sum_dtype(columns.dtype)

    def of_sum(columns: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (im2col(dout, sizes, dilations, paddings, steps),)

    def of_mean(columns: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        ones = _ones((taps, prims.shape_of(columns)[-1]), wide)
        coverage = col2im(ones, prims.shape_of(dout)[-count:], sizes, dilations, paddings, steps)
        shares = prims.cast(dout, wide) / prims.maximum(coverage, prims.scalar(1, wide))
        return of_sum(columns, out, prims.cast(shares, dtype))

    return Op(
        result=Spec(shape, dtype),
        primitives=Lowered(patch_forms.add, "col2im", columns, shape, slides, is_mean),
        backward=of_mean if is_mean else of_sum,
        native=NativeKernel(
            "Col2ImMean" if is_mean else "Col2Im", ("columns", *packed(slides), Extents(shape))
        ),
    )


def im2col(
    x: Tensor,
    kernel_size: int | Sequence[int],
    dilation: int | Sequence[int] = 1,
    padding: Padding = 0,
    stride: int | Sequence[int] = 1,
    *,
    backend: str | None = None,
) -> Tensor:
    """Makes a column of each window of an image, as ``torch.nn.functional.unfold`` does.

    Args:
        x: A float, integer or bool (N, C, *spatial) or (C, *spatial), with 1 to 3 spatial axes.
        kernel_size: The taps along each spatial axis. An int stands for two axes, or for three if
            ``x`` has five.
        dilation: The distance between taps.
        padding: Zeros to add, as for :func:`unfold`.
        stride: The distance between windows.
        backend: The back end, or None for the default.

    Returns:
        (N, C * the kernel's elements, windows), without N if ``x`` has none.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: A window does not fit, or a tuple has the wrong length.

    Examples:
        >>> ms_ops.im2col(ms.Tensor([[[1, 2, 3], [4, 5, 6]]]), 2).asnumpy().tolist()
        [[1, 2], [2, 3], [4, 5], [5, 6]]
    """
    return _im2col(x, kernel_size, dilation, padding, stride, backend=backend)


def col2im(
    columns: Tensor,
    output_size: int | Sequence[int],
    kernel_size: int | Sequence[int],
    dilation: int | Sequence[int] = 1,
    padding: Padding = 0,
    stride: int | Sequence[int] = 1,
    *,
    reduction: str = "sum",
    backend: str | None = None,
) -> Tensor:
    """Adds columns back into their image, as ``torch.nn.functional.fold`` does.

    An element in no window gets 0. Half types are summed in float32.

    Args:
        columns: Floats, shaped as :func:`im2col` returns them.
        output_size: The spatial axes of the image. Under dynamic shapes, pass ``x.shape[2:]``.
        kernel_size: As for ``im2col``. If this and ``output_size`` are ints, there are two axes.
        dilation: As for ``im2col``.
        padding: As for ``im2col``.
        stride: As for ``im2col``.
        reduction: "sum", or "mean" to divide each element by the number of windows that cover it,
            which undoes ``im2col``.
        backend: The back end, or None for the default.

    Returns:
        (N, C, *output_size), without N if ``columns`` has none.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: A window or ``columns`` does not fit, or a tuple has the wrong length.

    Examples:
        >>> ms_ops.col2im(ms.ops.ones((4, 2)), (2, 3), 2).asnumpy().tolist()
        [[[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]]]
    """
    return _col2im(
        columns, output_size, kernel_size, dilation, padding, stride, reduction, backend=backend
    )
