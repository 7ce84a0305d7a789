"""Tells of the changes in place that MindSpore's eager gradient does not notice.

It keeps a tensor for the backward pass by reference, and counts only the changes made by methods
such as ``copy_``. It misses ``x[i] = v`` on a CPU, ``set_data``, ``ops.assign`` and their kin.
Pinned by tests/gradients/test_changes_in_place.py.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from mindspore import Parameter, Tensor

from .. import places
from ..spec import Function
from . import autograd
from .autograd import Differentiable
from .observer import observed_by, observer
from .patches import Patch, Patches
from .private import EagerExecutor

# These update running statistics, which are not their first operand.
NORMS = ("BatchNorm", "SyncBatchNorm", "InstanceNorm")


class Reader(Protocol):
    """Something that will read tensors in a backward pass."""

    def tensors(self) -> Iterable[Tensor]: ...

    def keep_copies(self) -> None:
        """Called once, before one of the tensors changes."""


# The memory that each reader needs. Asking for it waits for the device, so that is put off.
_readers: weakref.WeakKeyDictionary[Any, set[int] | None] = weakref.WeakKeyDictionary()


_latest_changes: collections.deque[places.Place] = collections.deque(maxlen=8)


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


class _Changed(Differentiable):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        context.mark_dirty(tensor)
        return tensor


def _count_change(tensor: Tensor) -> None:
    """MindSpore's backward pass will now raise if it needs what the tensor held before."""
    with autograd.recording(False), observed_by(None):
        _Changed.apply(tensor)
    _latest_changes.append(places.of_frame(sys._getframe()))


@contextlib.contextmanager
def stale_tensors_explained() -> Iterator[None]:
    """Goes round one of our gradients."""
    try:
        yield
    except RuntimeError as error:
        found = re.search(r"modified by an inplace operation, which is (.*?);", str(error))
        if not (found and _latest_changes):
            raise
        lines = ", ".join(f"{file}:{line}" for file, line in dict.fromkeys(_latest_changes))
        raise RuntimeError(
            f"The gradient needs a tensor that was changed in place after it was used, {found[1]}. "
            f"The latest changes were at {lines}. Compute with a copy, as `x * 1`, or change the "
            "tensor after the gradient."
        ) from error
    finally:
        _latest_changes.clear()


def _changing(tensors: list[Tensor], counts: bool, change: Function, *arguments: Any) -> Any:
    memory = set(map(autograd.memory, tensors)) if _readers else set()
    for reader, needed in list(_readers.items()):
        if needed is None:
            needed = _readers[reader] = set(map(autograd.memory, reader.tensors()))
        if not needed.isdisjoint(memory):
            release(reader)
            reader.keep_copies()
    result = change(*arguments)
    if tensors and counts and autograd.is_recording_for_us():
        _count_change(tensors[0])
    return result


def _launching(original: Function) -> Function:
    @functools.wraps(original)
    def launch(executor: Any, primitive: Any, name: str, operands: Any) -> Any:
        if "side_effect_mem" not in primitive.attrs:
            return original(executor, primitive, name, operands)
        written = written_by(name, [x for x in operands if isinstance(x, Tensor)])
        # A norm does not read its running statistics in the backward pass of training.
        return _changing(
            written, not name.startswith(NORMS), original, executor, primitive, name, operands
        )

    return launch


def _rebinding(original: Function) -> Function:
    def rebind(tensor: Tensor, value: Tensor) -> Any:
        return _changing([tensor], True, original, tensor, value)

    return rebind


def _setting_data(original: Function) -> Function:
    def set_data(tensor: Tensor, value: Tensor) -> Any:
        # A tape keeps its own copy, and a count would cut the tensor's views from the gradient.
        counts = isinstance(tensor, Parameter) or observer() is None
        return _changing([tensor], counts, original, tensor, value)

    return set_data


def _listed() -> Iterator[Patch]:
    yield EagerExecutor, "run_op_async", _launching
    yield Tensor, "assign_value_cpp", _rebinding
    yield Tensor, "data", lambda data: property(data.__get__, _setting_data(data.__set__))


# From the first call on, for good: a backward pass may come at any later time.
watch = functools.cache(Patches("writes", _listed).__enter__)
