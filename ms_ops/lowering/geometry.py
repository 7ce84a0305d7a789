"""The geometry of sliding windows."""

from __future__ import annotations

from typing import Any, NamedTuple

from mindspore import Tensor

from ...spec import Shape
from .. import prims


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


def positions(length: Any, size: int, step: int) -> Tensor:
    """The (windows, size) positions that the windows cover."""
    # The modulo changes only a run-time length below `size`. That then gets a window,
    # on which the lookup raises, instead of silently getting none.
    starts = prims.arange(0, (length - size) % (length + 1) + 1, step)
    return prims.expand(starts, 1) + prims.arange(0, size, 1)
