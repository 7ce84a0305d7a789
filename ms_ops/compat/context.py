"""What MindSpore is doing now: its device, and the compile in progress.

Pinned by tests/compat/test_private.py.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import mindspore as ms

from .private import find

_get_context = find("mindspore._c_expression:MSContext.get_instance", "reading its settings")
_keys = find("mindspore._c_expression:ms_ctx_param", "reading its settings")

# mindspore.get_context would take a quarter as long as a whole small call.
device: Callable[[], str] = (
    functools.partial(_get_context().get_param, _keys.device_target)
    if _get_context and _keys
    else functools.partial(ms.get_context, "device_target")
)


def chip() -> str:
    """The Ascend chip of this process, such as "Ascend910B"."""
    return _get_context().get_ascend_soc_version().upper().replace("ASCEND", "Ascend")


# Set in each process that runs on the stand-in for CANN, to the file that lists its launches.
STAND_IN_LOG = "MS_OPS_DRYRUN_LOG"
# Set too if another process computes those launches.
STAND_IN_COMPUTER = "MS_OPS_DRYRUN_COMPUTER"


def computes_values() -> bool:
    """False on the stand-in for CANN alone, whose results are whatever was in memory."""
    return STAND_IN_LOG not in os.environ or STAND_IN_COMPUTER in os.environ


class Compile(NamedTuple):
    thread: int
    for_onnx: bool


def compile_in_progress() -> Compile:
    """Who asked for the graph that is being traced, and what for.

    MindSpore traces parts of a graph on threads of its own, and records the purpose of a compile
    only in the arguments of its ``compile`` method.
    """
    frames, own = sys._current_frames(), threading.get_ident()
    for thread in sorted(frames, key=lambda thread: thread != own):
        phases = [
            str(frame.f_locals.get("phase"))
            for frame, _ in traceback.walk_stack(frames[thread])
            if frame.f_code.co_name == "compile"
            and frame.f_globals.get("__name__", "").startswith("mindspore.")
        ]
        if phases:
            return Compile(thread, any(phase.startswith("export.onnx") for phase in phases))
    return Compile(own, False)


@contextlib.contextmanager
def dumping_graphs_to(folder: str) -> Iterator[None]:
    """set_context warns that these settings are deprecated, and MS_DEV_SAVE_GRAPHS stays on."""
    settings = _get_context()
    wanted: dict[Any, Any] = {_keys.save_graphs: 1, _keys.save_graphs_path: folder}
    saved = {key: settings.get_param(key) for key in wanted}
    try:
        for key, value in wanted.items():
            settings.set_param(key, value)
        yield
    finally:
        for key, value in saved.items():
            settings.set_param(key, value)
