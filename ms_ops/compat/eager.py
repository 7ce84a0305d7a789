"""The state of PyNative mode's executor, and what an eager call needs in order to be safe.

Pinned by test_threads in tests/compat/test_python_life.py and test_mixed_precision in
tests/ops/test_features.py.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable

from mindspore import Tensor

from .private import Missing, eager_executor, find

_FEATURE = "calls in PyNative mode"
_CPP_EXECUTOR = "mindspore.ops.primitive:_pynative_executor._executor"
_set_precision = find(f"{_CPP_EXECUTOR}.set_mixed_precision_type", _FEATURE)
_set_dynamic = find(f"{_CPP_EXECUTOR}.set_cell_use_dynamic_shape_process", _FEATURE)
_AS_GIVEN = find("mindspore._c_expression:MixedPrecisionType.NOTSET", _FEATURE)
if isinstance(_AS_GIVEN, Missing):
    # MindSpore would refuse the stand-in with an error that does not name it.
    _set_precision = _AS_GIVEN

# Whether operators are being recorded for a gradient.
is_recording: Callable[[], bool] = find(f"{_CPP_EXECUTOR}.requires_grad", "eager gradients")
# Waits for every queued operator, and raises the error of one that failed.
synchronize: Callable[[], None] = eager_executor.sync
# The same for the operators of a CPU, but an error leaves the gradient in progress as it is.
# Reading any tensor waits for them all. `runtime.synchronize` logs an error on a CPU.
_wait = Tensor(0).asnumpy

# Held during each eager call, because MindSpore's dispatch is not thread-safe.
launch_lock = threading.RLock()
os.register_at_fork(after_in_child=launch_lock._at_fork_reinit)  # type: ignore[attr-defined]


def precisions_pushed(frame: FrameType) -> Iterator[Any]:
    """The precisions of the Cells and guarded calls that are running, innermost first."""
    caller: FrameType | None = frame
    while caller:
        if caller.f_code is _GUARD:
            yield _AS_GIVEN
        elif caller.f_code.co_name == "_complex_call":
            precision = caller.f_locals["self"].mixed_precision_type
            yield from () if precision is None else (precision,)
        caller = caller.f_back


def replace_precisions(precisions: list[Any]) -> None:
    """Puts these in the place of as many, innermost first."""
    for _ in precisions:
        _set_precision(_AS_GIVEN, False)
    for precision in reversed(precisions):
        _set_precision(precision, True)


def guard_eager_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs ``function`` under the launch lock, and with its operands' dtypes as they are given.

    Under ``Cell.to_float``, PyNative mode casts the operands of each primitive. That would hand a
    kernel other dtypes than were planned, and round float32 sums and coordinates to float16.
    """

    def run(*operands: Any) -> Any:
        with launch_lock:
            _set_precision(_AS_GIVEN, True)
            try:
                result = function(*operands)
            except BaseException:
                # Some errors empty MindSpore's stack of precisions, and popping an empty stack
                # crashes. So what the callers will pop is pushed again, on top of what is left.
                for precision in reversed(list(precisions_pushed(sys._getframe(1)))):
                    _set_precision(precision, True)
                raise
            _set_precision(_AS_GIVEN, False)
            return result

    return run


_GUARD = guard_eager_call(bool).__code__


class _SharedKernels:
    """The state of the kernels that serve every shape."""

    in_use = False
    failures = 0


def renewed_after_failures(primitive: Any) -> Callable[..., Any]:
    """A kernel whose launch has failed gives its next launch that one's result, of the old shape.

    MindSpore finds a kernel by its primitive's attributes, so a new attribute brings a new kernel.
    Dropping all its kernels would erase the gradient in progress too.
    """
    seen = 0

    def run(*operands: Any) -> Any:
        nonlocal seen
        if seen != _SharedKernels.failures:
            seen = _SharedKernels.failures
            primitive.add_prim_attr("ms_ops_renewal", seen)
        return primitive(*operands)

    return run


def from_shared_kernel_at_first(
    launch: Callable[..., Any], calls: int, make_own: Callable[[], Any] | None = None
) -> Callable[..., Any]:
    """The first ``calls`` of one shape use kernels that serve every shape, and wait for them.

    MindSpore keeps 30 to 200 KB for good for each shape that gets a kernel of its own. Only
    waiting shows a failure: any kernel here that can fail must be ``renewed_after_failures``.
    The later calls go to ``make_own()``, if that is given.
    """

    def run(*operands: Any) -> Any:
        nonlocal calls, launch, make_own
        if calls <= 0 and make_own:
            launch, make_own = make_own(), None
        if calls <= 0 or _SharedKernels.in_use:
            return launch(*operands)
        calls -= 1
        with launch_lock:
            # The failure of an earlier operator would cancel these launches, and spoil them too.
            _wait()
            _set_dynamic(True)
            _SharedKernels.in_use = True
            try:
                result = launch(*operands)
                _wait()
            except BaseException:
                _SharedKernels.failures += 1
                raise
            finally:
                _SharedKernels.in_use = False
                _set_dynamic(False)
        return result

    return run


@contextlib.contextmanager
def recording_restored() -> Iterator[None]:
    """A failed eager gradient leaves MindSpore recording, which breaks later jit calls."""
    recording = eager_executor.grad_flag()
    try:
        yield
    except BaseException:
        eager_executor.clear_res()
        eager_executor.set_grad_flag(recording)
        raise


# An eager operator passes through this many threads, and each spins while it waits.
_LAUNCH_THREADS = 4


@contextlib.contextmanager
def launched_from_this_thread() -> Iterator[None]:
    """On few cores, each wait for a shape or a gradient's record would take a time slice."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (cores or 1) > _LAUNCH_THREADS or eager_executor.disable_frontend_and_bprop_pipeline():
        yield
        return
    try:
        yield
    finally:
        eager_executor.enable_frontend_and_bprop_pipeline()
