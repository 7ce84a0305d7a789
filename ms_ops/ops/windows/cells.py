"""The Cells of the window operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mindspore import Tensor

from ...dispatch import Checks, OperatorCell
from ...dispatch.checks import is_integer
from .columns import REDUCTIONS, col2im, column_slides, im2col, spatial_axes
from .functions import Padding, is_plain, unfold, unfold_grad
from .slides import checked_sizes, for_each_axis, is_several, window_slides

Sizes = Sequence[int]


def _frozen(value: Any) -> Any:
    """In plain ints and tuples, which a graph takes as constants."""
    if is_several(value):
        return tuple(map(_frozen, value))
    return int(value) if is_integer(value) else value


class _Windows(OperatorCell):
    # A pickled Cell may lack these.
    dilation: Any = 1
    padding: Any = 0

    def __init__(
        self,
        dim: int | Sizes,
        size: int | Sizes,
        step: int | Sizes,
        *,
        dilation: int | Sizes = 1,
        padding: Padding = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(backend=backend)
        check = Checks(type(self).__name__)
        if is_plain(dim, dilation, padding):
            check.integer("dim", dim), check.integer("size", size, 0)
            step = min(check.integer("step", step, 1), 2**62)
        else:
            window_slides(check, dim, size, step, dilation, padding)
        self.dim, self.size, self.step = _frozen((dim, size, step))
        self.dilation, self.padding = _frozen((dilation, padding))


class Unfold(_Windows):
    """:func:`unfold` as a Cell: ``Unfold(dim, size, step)(x)``."""

    def construct(self, x: Tensor) -> Tensor:
        return unfold(
            x,
            self.dim,
            self.size,
            self.step,
            dilation=self.dilation,
            padding=self.padding,
            backend=self.backend,
        )


class UnfoldGrad(_Windows):
    """:func:`unfold_grad` as a Cell: ``UnfoldGrad(input_sizes, dim, size, step)(grad_out)``."""

    def __init__(
        self,
        input_sizes: Sequence[int | None],
        dim: int | Sizes,
        size: int | Sizes,
        step: int | Sizes,
        *,
        dilation: int | Sizes = 1,
        padding: Padding = 0,
        backend: str | None = None,
    ) -> None:
        super().__init__(dim, size, step, dilation=dilation, padding=padding, backend=backend)
        self.input_sizes = checked_sizes(Checks("UnfoldGrad"), input_sizes, blank=None)

    def construct(self, grad_out: Tensor) -> Tensor:
        return unfold_grad(
            grad_out,
            self.input_sizes,
            self.dim,
            self.size,
            self.step,
            dilation=self.dilation,
            padding=self.padding,
            backend=self.backend,
        )


class Im2Col(OperatorCell):
    """:func:`im2col` as a Cell: ``Im2Col(kernel_size, dilation, padding, stride)(x)``."""

    def __init__(
        self,
        kernel_size: int | Sizes,
        dilation: int | Sizes = 1,
        padding: Padding = 0,
        stride: int | Sizes = 1,
        *,
        backend: str | None = None,
    ) -> None:
        super().__init__(backend=backend)
        check, given = Checks("Im2Col"), (kernel_size, dilation, padding, stride)
        # With an int for the kernel, only the input says whether there are two axes or three.
        has_three = any(len(value) == 3 for value in _frozen(given) if is_several(value))
        column_slides(check, spatial_axes(check, 2 + has_three, kernel_size=kernel_size), *given)
        self.kernel_size, self.dilation, self.padding, self.stride = _frozen(given)

    def construct(self, x: Tensor) -> Tensor:
        return im2col(
            x, self.kernel_size, self.dilation, self.padding, self.stride, backend=self.backend
        )


class Col2Im(OperatorCell):
    """:func:`col2im` as a Cell: ``Col2Im(output_size, kernel_size, ...)(columns)``."""

    def __init__(
        self,
        output_size: int | Sizes,
        kernel_size: int | Sizes,
        dilation: int | Sizes = 1,
        padding: Padding = 0,
        stride: int | Sizes = 1,
        *,
        reduction: str = "sum",
        backend: str | None = None,
    ) -> None:
        super().__init__(backend=backend)
        check, given = Checks("Col2Im"), (kernel_size, dilation, padding, stride)
        count = spatial_axes(check, 2, output_size=output_size, kernel_size=kernel_size)
        checked_sizes(check, for_each_axis(check, "output_size", output_size, count), "output_size")
        column_slides(check, count, *given)
        check.choice("reduction", reduction, REDUCTIONS)
        self.kernel_size, self.dilation, self.padding, self.stride = _frozen(given)
        self.output_size, self.reduction = _frozen(output_size), reduction

    def construct(self, columns: Tensor) -> Tensor:
        return col2im(
            columns,
            self.output_size,
            self.kernel_size,
            self.dilation,
            self.padding,
            self.stride,
            reduction=self.reduction,
            backend=self.backend,
        )
