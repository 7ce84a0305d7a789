"""What every family needs of a device: its dtypes, its guards and a few primitives."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat.private import MISFOLDS_SELECT
from ...compat.tensors import copy_in_graph
from ...compat.vmap import unrolled
from ...dispatch import Checks
from ...spec import Function, Spec, Target, dtype_name
from .. import prims

_select, _range = unrolled(ops.Select()), ops.Range(maxlen=2**36)
# Only the CPU's lookups stop at a bad index, and shapes are on the host in any case.
_host_gather_nd = ops.GatherNd().set_device("CPU")


def real_constants(dtype: Any, *values: float) -> list[Tensor]:
    """Tensor(value, float64) would round to float32 on the way."""
    real = np.float64 if dtype == ms.float64 else np.float32
    return [Tensor(np.array(value, real)) for value in values]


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
class Basics:
    name = ""
    stops_at_bad_values = False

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

    def arange(self, start: Any, stop: Any, step: Any) -> Tensor:
        """An int64 range. The bounds may be known only at run time."""
        return _range(start, stop, step)

    def cutter(self, rank: int, axis: int) -> Function:
        """Returns ``(x, begin, end) -> x[begin:end]`` along one axis."""
        return prims.cutter(rank, axis)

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
