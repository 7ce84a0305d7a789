"""The geometry of sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..spec import Shape

SAME = "same"


class Window(NamedTuple):
    """Windows of ``size``, ``step`` apart, along axis ``dim`` >= 0 of a signal of ``shape``."""

    shape: Shape
    dim: int
    size: int
    step: int

    @property
    def length(self) -> int:
        return self.shape[self.dim] if self.shape else 1

    @property
    def windows(self) -> int:
        return (self.length - self.size) // self.step + 1

    @property
    def windows_shape(self) -> Shape:
        if not self.shape:
            return (self.size,)
        return (*self.shape[: self.dim], self.windows, *self.shape[self.dim + 1 :], self.size)


class Slide(NamedTuple):
    """Windows along one of several axes. A length may be an Extent, and then so is a result."""

    axis: int
    size: int
    step: int
    dilation: int
    padding: Any  # (before, after), or SAME

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def _added(self, length: int) -> int:
        if self.padding != SAME:
            return sum(self.padding)
        lacking = self.span - 1 - (length + self.step - 1) % self.step
        # The larger of that and 0, in the arithmetic that an Extent has.
        reach = self.step + abs(self.span)
        return lacking * ((lacking + reach) // reach) if self.span < self.step else lacking

    def before(self, length: int) -> int:
        return self._added(length) // 2 if self.padding == SAME else self.padding[0]

    def padded(self, length: int) -> int:
        return length + self._added(length)

    def windows(self, length: int) -> int:
        if self.padding == SAME:
            return (length + self.step - 1) // self.step
        return (self.padded(length) - self.span) // self.step + 1


def windows_shape(shape: Shape, slides: Sequence[Slide]) -> Shape:
    counts = {slide.axis: slide.windows(shape[slide.axis]) for slide in slides}
    return (*(counts.get(axis, n) for axis, n in enumerate(shape)), *(s.size for s in slides))


def columns_shape(shape: Shape, slides: Sequence[Slide]) -> Shape:
    """The slides are along the last axes, and the channels lie before those."""
    *batch, channels = shape[: -len(slides)]
    windows = math.prod(slide.windows(shape[slide.axis]) for slide in slides)
    return (*batch, channels * math.prod(slide.size for slide in slides), windows)
