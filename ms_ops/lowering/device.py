"""The vocabulary in which forms are written, with the primitives that most devices use for it."""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat.private import MISFOLDS_SELECT
from ..compat.tensors import copy_in_graph
from ..compat.vmap import unrolled
from ..dispatch import Checks, Form
from ..spec import Function, Shape, Spec, Target, dtype_name, is_dynamic
from . import dft, overlap_add, prims
from .geometry import Window

# A distance adds its terms in order: one by one for this many dimensions, else by a running sum.
UNROLLED_DIMENSIONS = 128

_ONE = Tensor(1, ms.int64)
_select = unrolled(ops.Select())
_add = ops.Add()
_argmin, _argmax = unrolled(ops.ArgMinWithValue(-1)), ops.ArgMaxWithValue(-1, keep_dims=True)
_exp, _log, _greater, _tile, _cumsum = ops.Exp(), ops.Log(), ops.Greater(), ops.Tile(), ops.CumSum()
_put_last, _put_rows = unrolled(ops.TensorScatterElements(2)), ops.TensorScatterUpdate()
_range, _search_sorted = ops.Range(maxlen=2**36), ops.SearchSorted(ms.int32)
_segment_sum, _thirds = unrolled(ops.UnsortedSegmentSum()), ops.Split(2, 3)
# Only the CPU's lookups stop at a bad index, and shapes are on the host in any case.
_host_gather_nd = ops.GatherNd().set_device("CPU")


class Metric(NamedTuple):
    split: Function  # points (..., D) -> a tuple of parts
    squared: Function  # (parts, parts) -> the squared distances, by broadcasting
    whole: bool  # the one part has every dimension


def real_constants(dtype: Any, *values: float) -> list[Tensor]:
    """Tensor(value, float64) would round to float32 on the way."""
    real = np.float64 if dtype == ms.float64 else np.float32
    return [Tensor(np.array(value, real)) for value in values]


def _exp_shifted(logits: Tensor, peak: Tensor) -> Tensor:
    """Broadcasting is slow on CPU, and builds index tables four times the size of the logits."""
    shape = prims.shape_of(logits)
    return _exp(logits - _tile(peak, (1,) * (len(shape) - 1) + shape[-1:]))


def select_of_one_shape(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    shape = prims.shape_of(prims.cast(condition, chosen.dtype) + chosen + otherwise)
    return _select(
        prims.broadcast_to(condition, shape),
        prims.broadcast_to(chosen, shape),
        prims.broadcast_to(otherwise, shape),
    )


def _select_that_may_fold(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    if ops.isconstant(condition):
        return select_of_one_shape(condition, chosen, otherwise)
    return _select(condition, chosen, otherwise)


@ms.jit_class
class Device:
    """One device in one mode. A subclass replaces what its device does differently.

    Methods that take tensors run in a form. The others run in a plan, and return a function.
    """

    name = ""
    stops_at_bad_values = False
    # The most differences of coordinates that a search holds at once, unless one query needs more.
    most_pairs = 2**22

    atan2: Any = ops.Atan2()
    select: Any = _select
    stack_first: Any = ops.Stack(0)
    stack_last: Any = ops.Stack(-1)
    # (x, axes). No axes stand for all of them.
    sum: Any = ops.ReduceSum()
    # (x, axes). No axes stand for none.
    sum_keeping_axes: Any = ops.ReduceSum(keep_dims=True, skip_mode=True)
    # (x, indices, axis)
    take: Any = unrolled(ops.Gather())

    def __init__(self, target: Target) -> None:
        self.eager, self.flush_subnormals = target.eager, target.flush_subnormals
        # A graph may change an argument in place before a later step of a form has read it.
        self.protected = prims.unchanged if target.eager or target.onnx else copy_in_graph
        if MISFOLDS_SELECT and not target.eager:
            self.select = _select_that_may_fold

    # Dtypes.

    def lacking_dtypes(self, float64: bool) -> tuple:
        return ()

    def require_dtype(self, op: str, name: str, spec: Spec, float64: bool = False) -> None:
        """Refuses a dtype that has no kernels. ``float64`` says that Ascend has them for ``op``."""
        if spec.dtype in self.lacking_dtypes(float64):
            rule = f"not be {dtype_name(spec.dtype)} on {self.name}, which has no kernel for it"
            advice = f"Use {name}.astype(mindspore.float32)."
            raise TypeError(f"{Checks(op).message(name, rule, spec)} {advice}")

    def movable(self, dtype: Any) -> Any:
        """A dtype that holds ``dtype`` exactly, and that can be gathered, selected and reshaped."""
        return dtype

    def long_sum_dtype(self, dtype: Any) -> Any:
        """The dtype in which a sum of very many terms keeps the digits of ``dtype``."""
        return dtype

    # Bad values. A graph cannot raise a custom message, and most devices cannot stop at all.

    def clamp(self, values: Tensor, bound: Any) -> Tensor:
        """Moves integers into [0, bound)."""
        low, high = prims.scalar(0, values.dtype), prims.scalar(bound - 1, values.dtype)
        return prims.minimum(prims.maximum(values, low), high)

    def checked_indices(self, values: Tensor, bound: Any) -> Any:
        """Integers that lie in [0, bound), and which of them did, for ``nan_unless``."""
        clamped = self.clamp(values, bound)
        return clamped, prims.equal(clamped, values)

    def nan_unless(self, valid: Any, rows: Tensor) -> Tensor:
        """``valid`` has an item for each row along the last axis."""
        column = prims.reshape(valid, prims.shape_of(rows)[:-1] + (1,))
        return self.select(column, rows, prims.nan(rows.dtype))

    def in_range(self, values: Tensor, bound: Any) -> Tensor:
        """Flat int32 values in [0, bound). Any other is clamped, or stops the run."""
        return prims.cast(self.clamp(prims.reshape(values, (-1,)), bound), ms.int32)

    def stop_where(self, values: Tensor, refused: Tensor, bound: Any) -> Tensor:
        """Returns int32 ``values`` in [0, bound), or stops the run at a refused one if it can."""
        return values

    def checked_envelope(self, envelope: Tensor, uncovered: Tensor) -> Tensor:
        """NaN where a sample is uncovered, unless that stops the run."""
        return self.select(uncovered, prims.nan(envelope.dtype), envelope)

    def require_shape(self, x: Tensor, given: Any, wanted: Any) -> Tensor:
        """Returns ``x``, or stops the run if two tuples of run-time extents differ."""
        differences = prims.vector(given, ms.int64) - prims.vector(wanted, ms.int64)
        table = prims.zeros((1,), ms.int32)
        return prims.depend(x, _host_gather_nd(table, prims.expand(differences, 1)))

    def shape_guard(self, dynamic: bool) -> Function:
        """``require_shape``, or nothing where the plan has already checked static shapes."""

        def checked_already(x: Tensor, given: Any, wanted: Any) -> Tensor:
            return x

        return self.require_shape if dynamic else checked_already

    def sum_guard(self, dynamic: bool) -> Function:
        """Returns ``(sums, terms) -> sums``. With no terms at run time, a sum writes nothing."""
        select = self.select

        def as_they_are(sums: Tensor, terms: Tensor) -> Tensor:
            return sums

        def zero_without_terms(sums: Tensor, terms: Tensor) -> Tensor:
            count = prims.scalar(prims.size_of(terms), ms.int64)
            some = prims.zeros(prims.shape_of(sums), ms.int64) < count
            return select(some, sums, prims.zeros_like(sums))

        return zero_without_terms if dynamic else as_they_are

    # Rows.

    def arange(self, start: Any, stop: Any, step: Any) -> Tensor:
        """An int64 range. The bounds may be known only at run time."""
        return _range(start, stop, step)

    def cutter(self, rank: int, axis: int) -> Function:
        """Returns ``(x, begin, end) -> x[begin:end]`` along one axis."""
        return prims.cutter(rank, axis)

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

    # Windows.

    def positions(self, stop: Any, size: int, step: int) -> Tensor:
        """The (windows, size) positions of the windows that start below ``stop``."""
        return _add(prims.expand(self.arange(0, stop, step), 1), self.arange(0, size, 1))

    def length_guard(self, window: Window) -> Function:
        return self.shape_guard(is_dynamic((window.length,)))

    def unfolder(self, window: Window) -> Form:
        """Returns ``x -> windows``."""
        shape, dim, size, step = window
        take, positions, guard = self.take, self.positions, self.length_guard(window)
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
            return prims.transpose(looked_up(x), size_last)

        if block > 1 or is_one_run or not shape:
            return Form(by_blocks, may_return_view="own")
        return Form(looked_up, False) if is_last else Form(along_earlier_axis)

    def overlap_adder(self, window: Window, dtype: Any, dynamic: bool) -> Function:
        """Returns ``(windows, shape of the signal) -> signal``."""
        return overlap_add.fastest_in_a_graph(window, dynamic)(window, dtype)

    # Masks.

    def masker(self, x: Spec, y: Spec, shape: Shape) -> Form:
        """Returns ``(x, y) -> y where x > 0``. ReluGrad is not known to give 0 at NaN."""
        wide, select, ones = self.movable(x.dtype), self.select, (1,) * len(shape)
        widen, narrow = prims.converter(x.dtype, wide), prims.converter(wide, x.dtype)
        zero = Tensor(0, wide)

        def to_rank(y: Tensor) -> Tensor:
            return prims.reshape(y, ones)

        trim = to_rank if len(y.shape) > len(shape) else prims.unchanged

        def forward(x: Tensor, y: Tensor) -> Tensor:
            return narrow(select(_greater(widen(x), zero), trim(widen(y)), zero))

        return Form(forward, may_return_view=False)

    def rectifier(self, x: Spec) -> Form:
        """Returns ``x -> x where x > 0``."""
        masking = self.masker(x, x, x.shape)
        mask = masking.forward

        def forward(x: Tensor) -> Tensor:
            return mask(x, x)

        return masking._replace(forward=forward)

    # Spectra.

    def real_transform(self, size: int, scales: np.ndarray, dtype: Any) -> dft.Transform:
        """The one-sided DFT of frames of ``size``, with each bin times its scale."""
        return dft.by_matrix(size, scales, dtype)

    # Tokens.

    def softmax(self, logits: Tensor) -> Tensor:
        powers = _exp_shifted(logits, _argmax(logits)[1])
        sums = self.sum_keeping_axes(powers, (len(prims.shape_of(logits)) - 1,))
        return powers / _tile(sums, (1,) * (logits.ndim - 1) + prims.shape_of(logits)[-1:])

    def token_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Minus the log of the softmax at each label. Labels and result are (..., 1)."""
        # ReduceSum is fast on a matrix only. LogSoftmax gives six digits, even for float64.
        shape, peak = prims.shape_of(logits), _argmax(logits)[1]
        powers = prims.reshape(_exp_shifted(logits, peak), (-1, shape[-1]))
        logs = _log(prims.reshape(self.sum_keeping_axes(powers, (1,)), prims.shape_of(peak)))
        return logs + (peak - prims.take_along(logits, len(shape) - 1, labels))

    # Searches. The CPU's Sort rounds float64, and TopK orders ties freely.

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
