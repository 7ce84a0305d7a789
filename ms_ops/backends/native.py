"""Wraps a C++ kernel in ``ops.Custom``: one of the package's, or one of the user's."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops
from mindspore.common import dtype as mstype

from ..compat import eager, rules, source, tensors
from ..spec import UNKNOWN, BackendError, Extent, Function, Shape, Spec, extent_source, is_dynamic
from .call import PlannedCall
from .cpp import CppKernel
from .library import library, library_path, unusable_reason

__all__ = ["Extents", "Integers", "Kernel", "build", "library", "library_path"]

_NUMBER_BASE = 2**30
LARGEST_INTEGER = 2**58
# A graph takes no constant with a larger extent.
_LARGEST_CONSTANT_EXTENT = 2**31 - 1
# From this many elements in one tensor, a kernel gains more from a whole core than Python does from
# running ahead of it.
_LONG_LAUNCH, _LONG_SEARCH = 2**19, 2**12


class Integers(NamedTuple):
    """Constants from 0 to LARGEST_INTEGER: see ``Shapes::numbers`` in csrc/runtime/abi.h."""

    values: Sequence[int]


class Extents(NamedTuple):
    """An operand of shape (0, *shape), from which a graph infers the shape of a result."""

    shape: Shape


class Kernel(NamedTuple):
    """The entry point ``MsOps<symbol>`` of the package's library.

    An operand is the name of a tensor argument, a float, a constant Tensor, Integers or Extents.
    An argument that is None arrives with the shape (0, 0). The default is the tensor arguments.
    """

    symbol: str
    operands: Sequence[Any] | None = None
    is_search: bool = False


def unavailable_reason(kernel: Kernel | CppKernel | None, call: PlannedCall) -> str | None:
    if call.target.device != "CPU":
        return f"it runs on CPU only, and the device is {call.target.device}"
    if not isinstance(kernel, CppKernel):
        return unusable_reason()
    for extent in (extent for result in call.results for extent in result.shape):
        if extent == UNKNOWN and not isinstance(extent, Extent):
            return "an unknown extent of its result must be computed from those of its arguments"
        if extent > _LARGEST_CONSTANT_EXTENT:
            return "a kernel of yours takes extents below 2**31"
    return kernel.unavailable_reason()


def _packed(numbers: Sequence[int]) -> Tensor:
    return tensors.empty([digit for number in numbers for digit in divmod(number, _NUMBER_BASE)])


class _Operands:
    """The source of each operand of a kernel, and the constants that those sources name."""

    def __init__(self, call: PlannedCall) -> None:
        self.call = call
        self.sources: list[str] = []
        self.constants: dict[str, Any] = {}
        # Whether the library is to work out the results' shapes from the operands.
        self.inferable = not call.has_fixed_shapes

    def _named(self, constant: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = constant
        return name

    def add(self, operand: Any) -> None:
        if isinstance(operand, Extents):
            fits = max(operand.shape, default=0) <= _LARGEST_CONSTANT_EXTENT
            self.inferable &= fits
            self.add_extents(operand.shape if fits else (), ms.int8)
        elif isinstance(operand, Integers):
            self.add(_packed(operand.values))
        elif isinstance(operand, float):
            self.add(Tensor(np.array([operand])))
        elif not isinstance(operand, str):
            self.sources.append(self._named(operand))
        elif self.call.arguments[operand] is None:
            self.add(tensors.empty((0,)))
        else:
            self.sources.append(self.call.variable(operand))

    def add_extents(self, shape: Shape, dtype: Any) -> None:
        if is_dynamic(shape):
            extents = source.as_tuple(map(extent_source, (0, *shape)))
            self.sources.append(f"zeros({extents}, {self._named(dtype)})")
        else:
            self.add(tensors.empty(shape, dtype))


def _add_users_operands(operands: _Operands, kernel: CppKernel, call: PlannedCall) -> None:
    """Lays the operands out as include/ms_ops/kernel.h expects them."""
    operands.add(tensors.empty([len(call.results)]))
    for result in call.results:
        operands.add_extents(result.shape, result.dtype)
    for constant in kernel.constants:
        operands.add(Tensor(constant))
    operands.add(tensors.empty([len(kernel.constants)]))
    for name in call.tensor_names:
        operands.add(name)


def _custom(function: str, call: PlannedCall, operands: _Operands) -> Function:
    traced = not call.target.eager
    shapes: Any = tuple(tuple(map(int, result.shape)) for result in call.results)
    # Given a bare dtype, a compiled graph would return a 0-d result as a Python number.
    dtypes: Any = tuple(mstype.TensorType(result.dtype) for result in call.results)
    if len(call.results) == 1:
        shapes, dtypes = shapes[0], dtypes[0]
    # Inference in C++ serves dynamic shapes, a loaded MindIR, and eager calls of any length.
    custom = ops.Custom(
        function,
        out_shape=None if operands.inferable else shapes,
        out_dtype=None if traced and shapes != () else dtypes,
        func_type="aot",
        bprop=call.kernel_bprop(operands.sources) if traced else None,
    )
    custom.add_prim_attr("reg_op_name", function.rpartition(":MsOps")[2])
    custom.add_prim_attr("multi_output", len(call.results) > 1)
    if not operands.inferable:
        # MindSpore caches a call by its attributes and inputs, not by out_shape.
        custom.add_prim_attr("result_shapes", str(shapes))
    if not traced:
        return eager.renewed_after_failures(custom)
    rules.keep_rule_apart(custom)
    return custom


def _sleeping_through(custom: Function) -> Function:
    """Has Python sleep, where MindSpore would spin: see csrc/runtime/launches.h."""

    def run(*operands: Tensor) -> Any:
        ticket = library().MsOpsFinished()
        result = custom(*operands)
        library().MsOpsSleepThrough(ticket)
        return result

    return run


def _is_long(kernel: Kernel, specs: Iterable[Any]) -> bool:
    elements = max(math.prod(spec.shape) for spec in specs if isinstance(spec, Spec))
    return elements >= (_LONG_SEARCH if kernel.is_search else _LONG_LAUNCH)


def structure(kernel: Kernel, arguments: dict[str, Any], result: Spec) -> Hashable:
    """Equal for eager calls that differ only in their tensors' extents. One launch serves those."""
    operands = (
        (x.shape, x.size and x.asnumpy().tolist()) if isinstance(x, Tensor) else x
        for x in kernel.operands or ()
    )
    given = ((len(x.shape), x.dtype) if isinstance(x, Spec) else x for x in arguments.values())
    return repr((kernel.symbol, *operands, *given)), _is_long(kernel, (result, *arguments.values()))


def build(kernel: Kernel | CppKernel, call: PlannedCall) -> Function:
    operands = _Operands(call)
    if call.returns_tuple and len(call.results) == 1:
        raise BackendError(f"For '{call.name}', a kernel's one result must not be in a tuple.")
    if isinstance(kernel, CppKernel):
        _add_users_operands(operands, kernel, call)
        custom = _custom(kernel.entry_point(call.name, len(call.results)), call, operands)
    else:
        for operand in kernel.operands or call.tensor_names:
            operands.add(operand)
        custom = _custom(f"{library_path()}:MsOps{kernel.symbol}", call, operands)
        if call.target.eager and _is_long(kernel, (call.results[0], *call.arguments.values())):
            custom = _sleeping_through(custom)
    line = f"return custom({', '.join(operands.sources)})"
    launch = call.function(line, custom=custom, zeros=tensors.zeros, **operands.constants)
    return call.with_rule(launch, may_return_view=False) if call.target.eager else launch
