"""What the gathers need of a device."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...spec import Function
from .. import prims
from .basics import Basics

_segment_sum, _thirds = unrolled(ops.UnsortedSegmentSum()), ops.Split(2, 3)


class Gathers(Basics):
    def row_numbers(self, idx: Tensor, batch: Any, count: Any) -> Tensor:
        """Turns (batch, n) indices into flat ones, for clouds of ``count`` rows end to end."""
        offsets = prims.expand(self.arange(0, batch * count, count), 1)
        return prims.reshape(prims.cast(idx, ms.int64) + offsets, (-1,))

    def add_rows(self, rows: Tensor, numbers: Tensor, count: Any) -> Tensor:
        """Adds each of the (n, channels) rows to the row of its number, among ``count`` zeros."""
        return _segment_sum(rows, numbers, prims.scalar(count, ms.int64))

    def row_adder(self, dynamic: bool) -> Function:
        """``add_rows``. If ``dynamic``, there may be no rows at run time."""
        return self.add_rows

    def sum_of_three(self, terms: Tensor) -> Tensor:
        """Sums (batch, n, 3, channels) over its third axis, in order, and keeps that axis."""
        first, second, third = _thirds(terms)
        return first + second + third
