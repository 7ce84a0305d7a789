"""Lets a forked child use MindSpore, where that cannot harm the parent.

A child hangs on its first operator unless MindSpore's three fork handlers ran. The first of them
stops MindSpore's queues in the parent, which aborts the process if another thread is using them,
and it raises any asynchronous error that has not been read. Pinned by tests/compat/test_forks.py.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Callable

import mindspore as ms
from mindspore import nn, ops

from .eager import launch_lock
from .private import find

_handlers = find("mindspore._c_expression:fork_utils", "operators in a forked child")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_WAITS = ("wait", "join", "_wait_for_tstate_lock")
# How far a thread's variables are followed through functions and containers.
_SEARCH_DEPTH = 3

_fork = threading.local()
_child_refusal: str | None = None
# Called in a child that cannot use MindSpore, to drop whatever would let a call skip the check.
on_unusable_child: list[Callable[[], None]] = []


def _is_ours_or_mindspores(module: str) -> bool:
    # The threads of mindspore.dataset only move data.
    is_dataset = module.startswith("mindspore.dataset")
    return module.partition(".")[0] in ("mindspore", "ms_ops") and not is_dataset


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "site-packages" not in file


def _named_by(code: Any, scope: dict[str, Any]) -> list[Any]:
    return [scope[name] for name in code.co_names if name in scope]


def _leads_to_mindspore(value: Any, depth: int = _SEARCH_DEPTH) -> bool:
    if isinstance(value, (ms.Tensor, nn.Cell, ops.Primitive)):
        return True
    if isinstance(value, ModuleType):
        return _is_ours_or_mindspores(value.__name__)
    inside: list[Any] = []
    if isinstance(value, FunctionType):
        if _is_ours_or_mindspores(value.__module__ or ""):
            return True
        with contextlib.suppress(ValueError):  # A closure's variable is not yet assigned.
            inside = _named_by(value.__code__, value.__globals__)
            inside += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, MethodType):
        inside = [value.__func__, value.__self__]
    elif isinstance(value, (tuple, list)):
        inside = list(value[:8])
    elif not isinstance(value, type):
        inside = list(getattr(value, "__dict__", {}).values())
    return depth > 0 and any(_leads_to_mindspore(item, depth - 1) for item in inside)


def _may_compute(innermost: FrameType) -> bool:
    """Whether the thread with this stack could launch an operator while the handlers run."""
    code = innermost.f_code
    if _is_standard(code.co_filename) and code.co_name in _WAITS:
        timeout = innermost.f_locals.get("timeout")
        if timeout is None or timeout == -1:
            return False
    for frame, _ in traceback.walk_stack(innermost):
        module = frame.f_globals.get("__name__", "")
        if _is_ours_or_mindspores(module):
            return True
        file = frame.f_code.co_filename
        if not (_is_standard(file) or "site-packages" in file):
            variables = [*frame.f_locals.values(), *_named_by(frame.f_code, frame.f_globals)]
            if any(map(_leads_to_mindspore, variables)):
                return True
    return False


def _callers() -> Iterator[Any]:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return (code for code in codes if code.co_filename != __file__)


def _unsafe_reason() -> str | None:
    if not _handlers:
        return _handlers.message
    if any(code.co_name == "_execute_child" for code in _callers()):
        return "it is about to run another program"
    own = threading.get_ident()
    if any(_may_compute(frame) for thread, frame in sys._current_frames().items() if thread != own):
        return "another thread could have been using MindSpore at the fork"
    return None


def _before() -> None:
    _fork.prepared, _fork.unread_error, _fork.refusal = False, None, _child_refusal
    # mindspore.multiprocessing runs the handlers itself, and a second run aborts the process.
    if _child_refusal or any("prepare_before_fork" in code.co_names for code in _callers()):
        return
    _fork.refusal = _unsafe_reason()
    if _fork.refusal:
        return
    if not launch_lock.acquire(blocking=False):
        _fork.refusal = "another thread was using MindSpore at the fork"
        return
    try:
        _handlers.prepare_before_fork()
    except Exception as error:
        _fork.unread_error = error
        _handlers.prepare_before_fork()
    _fork.prepared = True


def _queue_again(error: Exception) -> None:
    """Queues an operator that fails with ``error``, so that the next read still raises it."""

    def fail(_: Any) -> Any:
        raise error

    ops.Custom(fail, (1,), ms.float32, "pyfunc")(ms.Tensor([0.0]))


def _in_parent() -> None:
    if _fork.prepared:
        _handlers.parent_at_fork()
        if _fork.unread_error:
            _queue_again(_fork.unread_error)
        launch_lock.release()


def _in_child() -> None:
    global _child_refusal
    _child_refusal = _fork.refusal
    if _fork.prepared:
        _handlers.child_at_fork()
    for forget in on_unusable_child if _child_refusal else ():
        forget()


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


def require_usable_process(op: str) -> None:
    """Raises in a child where an operator would hang. Elsewhere, starts watching for forks."""
    if _child_refusal:
        raise RuntimeError(
            f"For '{op}', this forked process cannot use MindSpore, because {_child_refusal}. "
            'Start it with multiprocessing.get_context("spawn"), or fork before threads start.'
        )
    _watch_forks()
