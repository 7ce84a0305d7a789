"""What the searches need of a device.

The CPU's Sort rounds float64, and TopK orders ties freely.
"""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...spec import Function
from .. import prims
from .basics import Basics, real_constants

# A distance adds its terms in order: one by one for this many dimensions, else by a running sum.
UNROLLED_DIMENSIONS = 128

_ONE = Tensor(1, ms.int64)
_argmin, _cumsum = unrolled(ops.ArgMinWithValue(-1)), ops.CumSum()
_put_last, _put_rows = unrolled(ops.TensorScatterElements(2)), ops.TensorScatterUpdate()
_search_sorted = ops.SearchSorted(ms.int32)


class Metric(NamedTuple):
    split: Function  # points (..., D) -> a tuple of parts
    squared: Function  # (parts, parts) -> the squared distances, by broadcasting
    whole: bool  # the one part has every dimension


class Searches(Basics):
    # The most differences of coordinates that a search holds at once, unless one query needs more.
    most_pairs = 2**22

    def looping(self, form: Function, in_graph: Callable[[], Function], rounds: int) -> Function:
        """How a form of many launches is run. ``in_graph()`` is the same form for a graph."""
        return form

    def with_row(self, rows: Tensor, number: Tensor, row: Tensor) -> Tensor:
        return _put_rows(rows, prims.reshape(number, (1, 1)), prims.expand(row, 0))

    def repeat(self, step: Function, rounds: Any, fixed: Any, state: Any) -> Tensor:
        """Stacks the row of each round of ``state, row = step(fixed, state)``."""
        # vmap needs the loop's variables batched from the start, so the first round runs before it.
        state, row = step(fixed, state)
        if self.eager:
            # A comparison of tensors would wait for the device in each round.
            found = [row]
            for _ in range(1, rounds):
                state, row = step(fixed, state)
                found.append(row)
            return self.stack_first(found)
        rows = self.with_row(prims.zeros((rounds,) + prims.shape_of(row), row.dtype), _ONE - 1, row)
        number, end = _ONE, prims.scalar(rounds, ms.int64)
        while number < end:
            state, row = step(fixed, state)
            rows, number = self.with_row(rows, number, row), number + _ONE
        return rows

    def metric(self, dimensions: int) -> Metric:
        """For tensors of four axes."""
        take = self.take

        def whole(points: Tensor) -> Any:
            return (points,)

        def by_running_sum(a: Any, b: Any) -> Tensor:
            gaps = a[0] - b[0]
            last = prims.scalar(prims.shape_of(gaps)[3] - 1, ms.int64)
            return take(_cumsum(gaps * gaps, 3), last, 3)

        def one_by_one(a: Any, b: Any) -> Tensor:
            gaps = a[0] - b[0]
            total = gaps * gaps
            for axis in range(1, dimensions):
                gaps = a[axis] - b[axis]
                total = total + gaps * gaps
            return total

        if 0 < dimensions <= UNROLLED_DIMENSIONS:
            return Metric(ops.Unstack(-1, dimensions), one_by_one, False)
        return Metric(whole, by_running_sum, True)

    def smallest(self, k: int, most: Tensor) -> Function:
        """Returns ``(B, M, N) -> int32 (B, M, k)``: where the smallest are, in order.

        Ties go to the lowest index. A value above ``most`` is passed over, and -1 fills its slot.
        """
        select, repeat, nothing = self.select, self.repeat, Tensor(-1, ms.int32)
        (infinity,) = real_constants(most.dtype, math.inf)

        def step(taken: Tensor, ranks: Tensor) -> Any:
            best, rank = _argmin(ranks)
            row = select(rank < infinity, prims.cast(best, ms.int32), nothing)
            # For a row of inf, the GPU's ArgMin gives -1.
            place = prims.maximum(best, prims.scalar(0, best.dtype))
            return _put_last(ranks, prims.expand(place, 2), taken), row

        def smallest(ranks: Tensor) -> Tensor:
            taken = prims.zeros(prims.shape_of(ranks)[:2] + (1,), ranks.dtype) + infinity
            return prims.transpose(repeat(step, k, taken, ranks), (1, 2, 0))

        return smallest

    def first_hits(self, hits: Tensor, slots: int) -> Tensor:
        """Where the first True values of (B, M, N) are, as int32. N fills each spare slot."""
        # Hit number j is where the running count of hits first reaches j.
        wanted = prims.cast(self.arange(1, slots + 1, 1), ms.int32)
        wanted = wanted + prims.zeros(prims.shape_of(hits)[:2] + (1,), ms.int32)
        return _search_sorted(_cumsum(prims.cast(hits, ms.int32), 2), wanted)
