"""Runs a function of a test module in a child process, on the stand-in for CANN."""

import contextlib
import ctypes
import mmap
import os
import socket
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np

from ms_ops.compat import context
from ms_ops.compat.eager import synchronize
from ms_ops.dryrun import cann_calls, standin

from . import cann_layers, cann_numpy
from .helpers import ROOT, run_process

_MEMORY = 128 << 30


def _judge(chip, on_ai_core, name, operands):
    arrays = [x for item in operands for x in (item if isinstance(item, list) else [item])]
    described = [(x.dtype.name, x.shape) for x in arrays if isinstance(x, np.ndarray)]
    is_known = name in cann_calls.TABLE or name in cann_layers.NAMES
    assert is_known or not name.startswith("aclnn"), f"{name} has no limits"
    assert cann_calls.refusal(name, described, chip) is None
    if on_ai_core and not {"float64"} & {dtype for dtype, _ in described}:
        assert not cann_calls.runs_on_ai_cpu(name, described, chip), (name, described)


@contextlib.contextmanager
def _computer(judge, failures):
    """Gives the descriptors through which a child has its launches computed."""
    # Conda's Python has no os.memfd_create.
    file = ctypes.CDLL(None).memfd_create(b"device", 0)
    os.ftruncate(file, _MEMORY)
    ours, theirs = socket.socketpair()
    server = threading.Thread(
        target=cann_numpy.serve, args=(ours, mmap.mmap(file, _MEMORY), judge, failures)
    )
    server.start()
    try:
        yield file, theirs.fileno()
    finally:
        theirs.close()
        server.join()
        ours.close()
        os.close(file)


def on_the_stand_in(
    function, *arguments, cpu_allowed=False, computes=False, chip="Ascend910B", on_ai_core=False
):
    """With `computes`, each launch is held to CANN's limits for the chip, and run in NumPy."""
    assert standin.unavailable_reason() is None
    script = f"""
import os, sys, traceback, mindspore
sys.path.append({str(ROOT)!r})
mindspore.set_device("Ascend")
mindspore.set_context(jit_level="O0")
status = 0
try:
    from {function.__module__} import {function.__name__} as function
    function(*{arguments!r})
except BaseException:
    print(traceback.format_exc()[:5000])
    status = 1
sys.stdout.flush()
os._exit(status)
"""
    environment, failures = standin.environment(Path("launches.txt").resolve(), chip), []
    if not cpu_allowed:
        # With this set, a graph raises where it would move an operator to the CPU.
        environment["MS_DISABLE_KERNEL_BACKOFF"] = "1"
    with contextlib.ExitStack() as stack:
        shared = ()
        if computes:
            shared = stack.enter_context(_computer(partial(_judge, chip, on_ai_core), failures))
            environment[context.STAND_IN_COMPUTER] = ",".join(map(str, shared))
        done = run_process([sys.executable, "-c", script], environment, 900, shared)
    assert not failures, f"{failures[0]}{done.stdout[-600:]}"
    assert done.returncode == 0, f"{done.returncode}: {done.stderr[-1500:]}{done.stdout[-6000:]}"
    return done.stdout


def logged(call):
    """In the child: a call's result, and its launches."""
    log = Path(os.environ[standin.LOG_VARIABLE])
    synchronize()
    log.write_text("")
    result = call()
    synchronize()
    return result, [line for line in log.read_text().splitlines() if not line.startswith("?")]
