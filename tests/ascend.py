"""Runs a function of a test module in a child process, on the stand-in for CANN."""

import os
import re
import sys
from pathlib import Path

from ms_ops.compat.eager import synchronize
from ms_ops.dryrun import standin

from .helpers import ROOT, run_process

_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def on_the_stand_in(function, *arguments, cpu_allowed=False):
    assert standin.unavailable_reason() is None
    script = f"""
import os, sys, traceback, mindspore
sys.path.append({str(ROOT)!r})
mindspore.set_device("Ascend")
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
    environment = standin.environment(Path("launches.txt").resolve())
    if not cpu_allowed:
        # With this set, a graph raises where it would move an operator to the CPU.
        environment["MS_DISABLE_KERNEL_BACKOFF"] = "1"
    done = run_process([sys.executable, "-c", script], environment, timeout=600)
    assert done.returncode == 0, f"{done.returncode}: {done.stderr[-1500:]}{done.stdout[-6000:]}"
    return done.stdout


def logged(call):
    """In the child: a call's result, its launches, and the float dtypes of each call into CANN."""
    log = Path(os.environ[standin.LOG_VARIABLE])
    synchronize()
    log.write_text("")
    result = call()
    synchronize()
    lines = log.read_text().splitlines()
    dtypes = [
        (
            line.split()[0].lstrip("?"),
            [_DTYPES[name] for name in re.findall(r"\b(b?f\d\d)\[", line)],
        )
        for line in lines
    ]
    return result, [line for line in lines if not line.startswith("?")], dtypes
