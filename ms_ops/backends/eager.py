"""What a call needs in order to be safe in PyNative mode: under threads, forks and casts."""

from __future__ import annotations

import functools
import os
import sys
import threading
import traceback
from typing import Any, Callable

from mindspore._c_expression import MixedPrecisionType, fork_utils
from mindspore.ops.primitive import _pynative_executor

_set_precision = _pynative_executor._executor.set_mixed_precision_type
_AS_GIVEN = MixedPrecisionType.NOTSET
_launching = threading.RLock()


@functools.cache
def survive_forks() -> None:
    """Runs MindSpore's fork handlers on every fork, as mindspore.multiprocessing does on its own.

    Without them any operator hangs in the child, waiting for threads that it does not have.
    """
    fork = threading.local()

    def before() -> None:
        # Running the handlers a second time would abort the process.
        callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1)))
        fork.unhandled = not any("prepare_before_fork" in code.co_names for code in callers)
        if fork.unhandled:
            fork_utils.prepare_before_fork()

    def in_parent() -> None:
        if fork.unhandled:
            fork_utils.parent_at_fork()

    def in_child() -> None:
        global _launching
        _launching = threading.RLock()
        if fork.unhandled:
            fork_utils.child_at_fork()

    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def shielded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Guards an eager call against two habits of PyNative mode.

    Its dispatch is not thread-safe, so calls take turns. And under ``Cell.to_float`` it casts
    the operands of each primitive, which would hand a kernel other dtypes than were planned,
    and round float32 sums and coordinates to float16.
    """

    def run(*operands: Any) -> Any:
        with _launching:
            _set_precision(_AS_GIVEN, True)
            try:
                return function(*operands)
            finally:
                _set_precision(_AS_GIVEN, False)

    return run
