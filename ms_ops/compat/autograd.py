"""Reads the graph that PyNative mode records for a gradient, and takes over inner gradients.

Pinned by tests/gradients/test_nested_gradients.py.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
import traceback
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import Tensor, ops

from ..spec import Function
from .eager import is_recording
from .patches import Patch, Patches
from .private import EagerExecutor, Jit, eager_executor, find

_FEATURE = "nested gradients in PyNative mode"
_Grad = find("mindspore.ops.composite:_Grad", _FEATURE)
_GRAD_FUNCTIONS = find("mindspore.ops.function.grad:grad_func", _FEATURE)
# (positions, weights, gradients) -> the result under return_ids.
with_ids = find("mindspore.ops.composite.base:_combine_with_ids", _FEATURE)
# The base class of a function with a backward rule in Python.
Differentiable = find("mindspore.common._grad_function:_Function", "eager gradients")
# Whether mindspore.vjp keeps its forward pass for its pullback. Older releases run it again.
VJP_RECORDS = hasattr(_GRAD_FUNCTIONS, "_pynative_func_grad_forward")
_RECORDER = "_pynative_func_grad_forward" if VJP_RECORDS else "_pynative_forward_run"


def is_tracked(tensor: Tensor) -> bool:
    """Whether a gradient that is being recorded flows through a tensor."""
    return tensor._requires_grad


def track(tensor: Tensor) -> None:
    tensor._requires_grad = True


def is_in_backward_pass() -> bool:
    """Whether MindSpore is calling a backward rule that is written in Python."""
    backward = EagerExecutor.grad.__code__
    return any(frame.f_code is backward for frame, _ in traceback.walk_stack(sys._getframe()))


def gradients_in_progress() -> int:
    """How many of MindSpore's own eager gradients are recording this call."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    recorders = sum(
        frame.f_code.co_name == _RECORDER and frame.f_globals["__name__"].startswith("mindspore.")
        for frame in frames
    )
    # Cell.set_grad records too, with no such frame.
    return max(recorders, 1) if is_recording() else 0


def origin(tensor: Tensor) -> Hashable:
    """Equal for tracked tensors that are one to the gradient, as ``x`` and ``Tensor(x)`` are."""
    node = tensor._grad_node
    if node is None or node.is_leaf():
        return node and (node.name(), memory(tensor))
    return node._sequence_nr(), tensor._output_index


def memory(tensor: Tensor) -> int:
    """An address that a tensor shares with its views."""
    # A tensor that no operator has read yet has no device memory.
    with contextlib.suppress(RuntimeError):
        return tensor.untyped_storage().data_ptr() or id(tensor)
    return id(tensor)


def age(tensor: Tensor) -> int:
    """The number of the operator that made a tracked tensor. Later operators have higher ones."""
    return tensor._grad_node._sequence_nr()


def operator_between(tensor: Tensor, sources: Sequence[Tensor], since: int) -> str | None:
    """The operator that made ``tensor``, if it came from a source at age ``since`` or later."""
    first = tensor._grad_node
    if first is None or first.is_leaf() or first._sequence_nr() < since:
        return None

    def key(node: Any) -> Any:
        return node.name() if node.is_leaf() else node._sequence_nr()

    wanted = {key(source._grad_node) for source in sources if source._grad_node}
    pending, seen = [first], set()
    while pending:
        node = pending.pop()
        if key(node) in wanted:
            return first.name()
        if not node.is_leaf() and key(node) >= since and key(node) not in seen:
            seen.add(key(node))
            pending += [earlier for earlier, _ in node.next_functions if earlier]
    return None


def may_record() -> bool:
    """False in a no_grad block."""
    return eager_executor.enable_grad()


@contextlib.contextmanager
def recording(enabled: bool = True) -> Iterator[None]:
    """Lets the gradient in progress record operators, or keeps it from doing so."""
    before = eager_executor.enable_grad()
    eager_executor.set_enable_grad(enabled)
    try:
        yield
    finally:
        eager_executor.set_enable_grad(before)


# A jit function that fails to compile erases the record of the gradient in progress.
_record_kept = Patches(
    "record kept", lambda: [(EagerExecutor, "clear_res", lambda _: lambda executor: None)]
)


@contextlib.contextmanager
def outside_autograd() -> Iterator[None]:
    """Runs jit functions out of the sight of the gradient in progress."""
    with recording(False), _record_kept:
        yield


def record_only(function: Function, inputs: tuple, weights: Any) -> None:
    """Calls a function as a gradient would, and takes no backward pass through it."""

    def ignored(anchor: Tensor, *given: Any) -> Tensor:
        function(*given)
        return anchor * 1

    if is_recording():
        function(*inputs)
    else:
        ms.grad(ignored, 0, weights)(Tensor(0.0), *inputs)


def compile_only(function: Function, *operands: Tensor) -> None:
    Jit(function, time.time_ns()).compile(function.__name__, *operands)


class GradientRequest(NamedTuple):
    """What one of MindSpore's gradient functions was asked for."""

    positions: tuple[int, ...] | None  # of the arguments; None for all of them
    weights: Any  # None if they are not asked for
    takes_cotangent: bool = False
    has_aux: bool = False
    returns_value: bool = False
    returns_ids: bool = False


def _request(operation: Any, weights: Any, positions: Any) -> GradientRequest:
    if operation.get_all:
        positions = None
    elif not getattr(operation, "get_by_position", False):
        positions = () if operation.get_by_list else (0,)
    return GradientRequest(
        positions,
        (() if weights is None else weights) if operation.get_by_list else None,
        operation.sens_param,
        *(getattr(operation, flag, False) for flag in ("has_aux", "get_value", "return_ids")),
    )


class _Thread(threading.local):
    exits: contextlib.ExitStack | None = None  # of the outermost gradient of ours, while it runs
    entered: Patches | None = None  # those that stay until it ends
    gradients_begun = 0


_thread = _Thread()


def is_under_our_gradient() -> bool:
    """Whether one of our gradient functions is running on this thread."""
    return _thread.exits is not None


def outermost_gradient() -> int:
    """A number that is the same throughout one call of an outermost gradient function of ours."""
    return _thread.gradients_begun


def is_recording_for_us() -> bool:
    return _thread.exits is not None and is_recording()


@contextlib.contextmanager
def under_our_gradient() -> Iterator[None]:
    _thread.gradients_begun += 1
    try:
        with contextlib.ExitStack() as _thread.exits:
            yield
    finally:
        _thread.exits = _thread.entered = None


def keep_until_the_end(patches: Patches) -> None:
    """Enters them once for the outermost gradient of ours. Wrapping the operators takes 3 ms."""
    if _thread.exits and _thread.entered is not patches:
        _thread.exits.enter_context(patches)
        _thread.entered = patches


class InnerGradients(threading.local):
    """While its patches are entered, any gradient that one of ours records is ours too.

    Args:
        gradient: Called as ``gradient(function, request, *arguments, **keywords)``.
        vjp: Called as ``vjp(function, inputs)``. It returns the function's result, and a function
            of ``(request, cotangent)``.
    """

    def __init__(self, gradient: Function, vjp: Function) -> None:
        self.gradient, self.vjp = gradient, vjp
        self.pullbacks: dict[tuple[int, ...], Function] = {}

    def _call(self, original: Function) -> Function:
        @functools.wraps(original)
        def call(operation: Any, fn: Any, weights: Any = None, *positions: Any) -> Function:
            # A gradient function calls a second operation, with this flag, each time that it runs.
            if not (operation.pynative_ and is_recording_for_us()):
                return original(operation, fn, weights, *positions)
            request = _request(operation, weights, positions[0] if positions else ())
            return functools.partial(self.gradient, fn, request)

        return call

    def _vjp_forward(self, original: Function) -> Function:
        def forward(fn: Any, *inputs: Any) -> Any:
            if not is_recording_for_us():
                return original(fn, *inputs)
            result, self.pullbacks[tuple(map(id, (fn, *inputs)))] = self.vjp(fn, inputs)
            return result

        return forward

    def _vjp_backward(self, original: Function) -> Function:
        def backward(fn: Any, operation: Any, weights: Any, _: Any, aux: bool, *given: Any) -> Any:
            pull = self.pullbacks.pop(tuple(map(id, (fn, *given[:-1]))), None)
            if pull is None:
                return original(fn, operation, weights, None, aux, *given)
            return pull(GradientRequest(None, weights, has_aux=aux), given[-1])

        return backward

    def patches(self) -> Patches:
        def listed() -> Iterator[Patch]:
            yield ops.GradOperation, "__call__", self._call
            yield _Grad, "__call__", self._call
            # Where these two are missing, mindspore.vjp goes through _Grad.
            if VJP_RECORDS:
                yield _GRAD_FUNCTIONS, "_pynative_func_grad_forward", self._vjp_forward
                yield _GRAD_FUNCTIONS, "_pynative_func_grad_backward", self._vjp_backward

        return Patches("inner gradients", listed)
