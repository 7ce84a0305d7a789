"""Keeps ``jit(capture_mode="bytecode")`` out of this package's own Python.

That mode rewrites every Python function that it can follow, and gets ours wrong: a NamedTuple
comes back as a tuple, or the process crashes. Pinned by tests/ops/test_features.py.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from .private import find

# Each returns whether it changed anything. Without them there is no capture to keep out.
_disable = find("mindspore._c_expression:jit_mode_pi_disable", "bytecode capture") or bool
_enable = find("mindspore._c_expression:jit_mode_pi_enable", "bytecode capture")


def uncaptured(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, which always runs as the ordinary Python that it is."""

    # The capture follows calls into Python functions, but not into this wrapper written in C.
    @functools.lru_cache(maxsize=0)
    def run(*arguments: Any) -> Any:
        if not _disable():
            return function(*arguments)
        try:
            return function(*arguments)
        finally:
            _enable()

    return run
