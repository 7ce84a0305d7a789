"""Tells of the changes in place that MindSpore's eager gradient does not notice.

It keeps a tensor for the backward pass by reference, and counts only the changes made by methods
such as ``copy_``. It misses ``x[i] = v`` on a CPU, ``set_data``, ``ops.assign`` and their kin.
Pinned by tests/test_changes_in_place.py.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Callable, Protocol

from mindspore import Parameter, Tensor

from . import autograd
from .patches import Patch, Patches
from .private import find

_Executor = find("mindspore.ops.primitive:_pynative_executor.__class__", "eager gradients")
# These update running statistics, which are not their first operand.
NORMS = ("BatchNorm", "SyncBatchNorm", "InstanceNorm")

Function = Callable[..., Any]


class Reader(Protocol):
    """Something that will read tensors in a backward pass."""

    def tensors(self) -> Iterable[Tensor]: ...

    def keep_copies(self) -> None:
        """Called once, before one of the tensors changes."""


# The memory that each reader needs. Asking for it waits for the device, so that is put off.
_readers: weakref.WeakKeyDictionary[Any, set[int] | None] = weakref.WeakKeyDictionary()


def protect(reader: Reader) -> None:
    watch()
    _readers[reader] = None


def release(reader: Reader) -> None:
    _readers.pop(reader, None)


def written_by(name: str, tensors: list[Tensor]) -> list[Tensor]:
    """Of the operands of a primitive that writes, those that may change, the chief one first."""
    if name.startswith(NORMS):
        return tensors[3:5]
    return tensors[:1] + [x for x in tensors[1:] if isinstance(x, Parameter)]


def _changing(tensors: list[Tensor], change: Function, *arguments: Any) -> Any:
    memory = set(map(autograd.memory, tensors)) if _readers else set()
    for reader, needed in list(_readers.items()):
        if needed is None:
            needed = _readers[reader] = set(map(autograd.memory, reader.tensors()))
        if not needed.isdisjoint(memory):
            release(reader)
            reader.keep_copies()
    return change(*arguments)


def _launching(original: Function) -> Function:
    @functools.wraps(original)
    def launch(executor: Any, primitive: Any, name: str, operands: Any) -> Any:
        if "side_effect_mem" not in primitive.attrs:
            return original(executor, primitive, name, operands)
        written = written_by(name, [x for x in operands if isinstance(x, Tensor)])
        return _changing(written, original, executor, primitive, name, operands)

    return launch


def _rebinding(original: Function) -> Function:
    def rebind(tensor: Tensor, value: Tensor) -> Any:
        return _changing([tensor], original, tensor, value)

    return rebind


def _listed() -> Iterator[Patch]:
    yield _Executor, "run_op_async", _launching
    yield Tensor, "assign_value_cpp", _rebinding
    yield Tensor, "data", lambda data: property(data.__get__, _rebinding(data.__set__))


# From the first call on, for good: a backward pass may come at any later time.
watch = functools.cache(Patches(_listed).__enter__)
