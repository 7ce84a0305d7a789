"""The CPU's primitives. Its lookups stop at a bad index, and it moves no bfloat16."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat import observing, source, tensors
from ..compat.private import kernels
from ..compat.vmap import unrolled
from ..dispatch import Form
from ..spec import Function, Shape, Spec, Target, is_dynamic
from . import block_lookup, dft, overlap_add, prims
from .device import Device
from .geometry import Window

# A view of the bits waits for every queued operator, which only a large tensor repays.
FEWEST_FOR_BITS = 2**17
# Up to this many rounds, one eager search costs less than compiling it.
MOST_EAGER_ROUNDS = 16

_BITS = {ms.float32: ms.int32, ms.float64: ms.int64}
_angle, _complex, _greater, _relu = ops.Angle(), ops.Complex(), ops.Greater(), ops.ReLU()
_negated = ops.Neg()
# The eager Transpose gives a view, whose copy takes seven times as long as this kernel.
_transpose_by_kernel = ops.Primitive("Transpose")
_gather_nd, _segment_sum = ops.GatherNd(), unrolled(ops.UnsortedSegmentSum())
# It selects, and gives +0 at NaN. Its operands have one shape.
_relu_grad = unrolled(kernels.ReluGrad())
# Older releases of MindSpore lack it.
_view_dtype: Any = getattr(kernels, "ViewDtype", lambda: None)()


def _sign_by_angle(x: Tensor) -> Tensor:
    """The angle of i*x is +-pi/2 even for a subnormal x."""
    return _angle(_complex(prims.zeros_like(x), x))


def _sign_by_bits(dtype: Any) -> Function:
    """Read as an integer, a float keeps its sign and is never subnormal. Adding it keeps a NaN."""
    integer = _BITS[dtype]

    def sign(x: Tensor) -> Tensor:
        return prims.cast(_view_dtype(x, integer), dtype) + x

    return sign


def _positions_by_numpy(stop: int, size: int, step: int) -> Tensor:
    return Tensor.from_numpy(np.arange(0, stop, step)[:, None] + np.arange(size))


class Cpu(Device):
    name = "CPU"
    stops_at_bad_values = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.eager:
            # It spares three launches.
            self.positions = _positions_by_numpy  # type: ignore[method-assign]

    def movable(self, dtype: Any) -> Any:
        return tensors.movable(dtype)

    def long_sum_dtype(self, dtype: Any) -> Any:
        """ReduceSum adds one term at a time."""
        return ms.float64

    def in_range(self, values: Tensor, bound: Any) -> Tensor:
        """GatherD stops at an int64 that Gather would truncate, and GatherNd at a negative."""
        flat = prims.reshape(values, (-1,))
        table = prims.cast(self.arange(0, bound, 1), ms.int32)
        # GatherD overwrites a negative index with its wrapped value, so it gets a copy.
        checked = prims.take_along(table, 0, _negated(_negated(flat)))
        narrow = prims.minimum(prims.cast(flat, ms.int32), checked)
        return _gather_nd(table, prims.expand(narrow, 1))

    def checked_indices(self, values: Tensor, bound: Any) -> Any:
        return prims.reshape(self.in_range(values, bound), prims.shape_of(values)), None

    def nan_unless(self, valid: Any, rows: Tensor) -> Tensor:
        return rows

    def stop_where(self, values: Tensor, refused: Tensor, bound: Any) -> Tensor:
        table = prims.expand(prims.cast(self.arange(0, bound, 1), ms.int32), 1)
        return _gather_nd(table, self.stack_last((values, prims.cast(refused, ms.int32))))

    def checked_envelope(self, envelope: Tensor, uncovered: Tensor) -> Tensor:
        gaps = prims.reshape(self.sum(prims.cast(uncovered, envelope.dtype), 0), (1,))
        add, count, one = _segment_sum, prims.cast(gaps, ms.int64), prims.scalar(1, ms.int64)
        # A graph cannot raise a custom message, but this primitive's error quotes the calling line.
        stop = add(gaps, count, one)  # istft leaves a sample uncovered: see uncovered="zero".
        return prims.depend(envelope, stop)

    def require_shape(self, x: Tensor, given: Any, wanted: Any) -> Tensor:
        differences = prims.vector(given, ms.int64) - prims.vector(wanted, ms.int64)
        return prims.depend(x, self.in_range(differences, 1))

    def length_guard(self, window: Window) -> Function:
        return self.shape_guard(False)

    def add_perhaps_no_rows(self, rows: Tensor, numbers: Tensor, count: Any) -> Tensor:
        """UnsortedSegmentSum refuses empty rows, so this gives it one more, and a place for it."""
        rows = prims.concat((rows, prims.zeros((1, prims.shape_of(rows)[1]), rows.dtype)))
        numbers = prims.concat((numbers, prims.vector((count,), ms.int64)))
        return self.take(self.add_rows(rows, numbers, count + 1), self.arange(0, count, 1), 0)

    def row_adder(self, dynamic: bool) -> Function:
        return self.add_perhaps_no_rows if dynamic else self.add_rows

    def transposer(self, window: Window) -> Function:
        is_large = self.eager and math.prod(window.windows_shape) >= block_lookup.FEWEST_ELEMENTS
        return _transpose_by_kernel if is_large else prims.transpose

    def unfolder(self, window: Window) -> Form:
        block = block_lookup.best_block(window) if window.size else None
        if block is None:
            return super().unfolder(window)
        return Form(block_lookup.by_shifted_copies(window, block, self), may_return_view="own")

    def overlap_adder(self, window: Window, dtype: Any, dynamic: bool) -> Function:
        # Eager slices are copied several times slower than those of a graph.
        if self.eager:
            return overlap_add.by_col2im(window, dtype, self.transposer(window))
        return super().overlap_adder(window, dtype, dynamic)

    def _sign(self, dtype: Any, shape: Shape) -> Function:
        """Returns a function whose result is positive where ``x`` is, and is never subnormal.

        Some of MindSpore's threads compare subnormals as zero, in both modes. A branch round
        this detour, for a tensor with no zero, would not survive vmap.
        """
        if dtype not in _BITS or self.flush_subnormals:
            return prims.unchanged
        # Only PyNative mode can show the bits of a float.
        by_bits = self.eager and _view_dtype and math.prod(shape) >= FEWEST_FOR_BITS
        return _sign_by_bits(dtype) if by_bits else _sign_by_angle

    def masker(self, x: Spec, y: Spec, shape: Shape) -> Form:
        wide, select = self.movable(x.dtype), self.select
        widen, narrow = prims.converter(x.dtype, wide), prims.converter(wide, x.dtype)
        sign, surplus = self._sign(wide, x.shape), max(0, len(y.shape) - len(shape))

        def same_shapes(x: Tensor, y: Tensor) -> Tensor:
            return narrow(_relu_grad(widen(y), sign(widen(prims.stop_gradient(x)))))

        def broadcast(x: Tensor, y: Tensor) -> Tensor:
            signs, values = sign(widen(x)), prims.reshape(widen(y), prims.shape_of(y)[surplus:])
            return narrow(
                _relu_grad(prims.broadcast_to(values, shape), prims.broadcast_to(signs, shape))
            )

        def dynamic(x: Tensor, y: Tensor) -> Tensor:
            values = prims.reshape(widen(y), prims.shape_of(y)[surplus:])
            positive = _greater(sign(widen(x)), prims.scalar(0, wide))
            # Against a lone zero, Select would build index tables several times the result's size.
            return narrow(select(positive, values, prims.zeros_like(values)))

        if is_dynamic(x.shape, y.shape):
            return Form(dynamic, may_return_view=False)
        if x.shape != y.shape:
            return Form(broadcast, may_return_view=False)
        # ReluGrad is its own derivative to any order, which spares an eager call a bprop.
        # MindSpore 2.7 cannot make the zero gradient of a bfloat16 `x` by itself.
        return Form(same_shapes, False, needs_rule=not self.eager or x.dtype == ms.bfloat16)

    def rectifier(self, x: Spec) -> Form:
        def stock(x: Tensor) -> Tensor:
            return _relu(x)

        form = super().rectifier(x)
        is_stock = self.flush_subnormals and x.dtype == ms.float32
        return form._replace(forward=stock) if is_stock else form

    def real_transform(self, size: int, scales: np.ndarray, dtype: Any) -> dft.Transform:
        return dft.by_fft(size, scales, dtype)

    def looping(self, form: Function, in_graph: Callable[[], Function], rounds: int) -> Function:
        """An eager launch can take milliseconds, so a long or repeated search is compiled."""
        if not self.eager:
            return form
        compiled = functools.cache(lambda: observing.compiled_unobserved(in_graph()))
        is_worth_compiling = rounds > MOST_EAGER_ROUNDS

        def run(*operands: Any) -> Any:
            nonlocal is_worth_compiling
            chosen, is_worth_compiling = compiled() if is_worth_compiling else form, True
            return chosen(*operands)

        names = list(inspect.signature(form).parameters)
        return source.function(names, f"return search({', '.join(names)})", search=run)
