"""The geometry of sliding windows."""

from __future__ import annotations

from typing import NamedTuple

from ..spec import Shape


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
