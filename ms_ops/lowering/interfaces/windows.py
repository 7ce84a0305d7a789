"""What the window operators need of a device."""

from __future__ import annotations

import math
from typing import Any

from mindspore import Tensor, ops

from ...dispatch import Form
from ...spec import Function, is_dynamic
from .. import overlap_add, prims
from ..geometry import Window
from .basics import Basics

_add = ops.Add()


class Windows(Basics):
    def positions(self, stop: Any, size: int, step: int) -> Tensor:
        """The (windows, size) positions of the windows that start below ``stop``."""
        return _add(prims.expand(self.arange(0, stop, step), 1), self.arange(0, size, 1))

    def length_guard(self, window: Window) -> Function:
        return self.shape_guard(is_dynamic((window.length,)))

    def transposer(self, window: Window) -> Function:
        """Returns ``(x, order) -> x``, transposed, for a tensor that will be read whole."""
        return prims.transpose

    def unfolder(self, window: Window) -> Form:
        """Returns ``x -> windows``."""
        shape, dim, size, step = window
        take, positions, guard = self.take, self.positions, self.length_guard(window)
        transpose = self.transposer(window)
        size_last = (*range(dim + 1), *range(dim + 2, len(shape) + 1), dim + 1)
        is_last, is_static = dim >= len(shape) - 1, not is_dynamic(shape)
        # A lookup copies runs, so it is faster on blocks than on single elements.
        # Windows that lie end to end are one run.
        is_one_run = is_static and is_last and size == step
        run, gap = (window.windows * size,) * 2 if is_one_run else (size, step)
        block = math.gcd(run, gap, window.length) if is_static and is_last else 1
        block = block if block > 2 else 1
        blocks, result = (*shape[:dim], window.length // block, block), window.windows_shape
        stop, width, stride = (window.length - run) // block + 1, run // block, gap // block

        def by_blocks(x: Tensor) -> Tensor:
            rows = take(prims.reshape(x, blocks), positions(stop, width, stride), dim)
            return prims.reshape(rows, result)

        def of_known_length(x: Tensor) -> Tensor:
            return take(x, positions(stop, size, step), dim)

        def of_any_length(x: Tensor) -> Tensor:
            length = prims.shape_of(x)[dim]
            # The modulo changes only a length below `size`. That then gets a window,
            # on which the CPU's lookup raises, instead of silently getting none.
            places = positions((length - size) % (length + 1) + 1, size, step)
            return take(guard(x, (size // (length + 1),), (0,)), places, dim)

        looked_up = of_known_length if is_static else of_any_length

        def along_earlier_axis(x: Tensor) -> Tensor:
            return transpose(looked_up(x), size_last)

        if block > 1 or is_one_run or not shape:
            return Form(by_blocks, may_return_view="own")
        return Form(looked_up, False) if is_last else Form(along_earlier_axis)

    def overlap_adder(self, window: Window, dtype: Any, dynamic: bool) -> Function:
        """Returns ``(windows, shape of the signal) -> signal``."""
        return overlap_add.fastest_in_a_graph(window, dynamic)(window, dtype)
