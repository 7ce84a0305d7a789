"""The other libraries are optional: a row whose peer is missing has no ratio."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable

from .timing import Timing, measure


def timed(module: str, prepare: Callable[[Any], Callable[[], Any]]) -> Timing | None:
    """Times ``prepare(module)()``, if the module is installed."""
    try:
        library = importlib.import_module(module)
    except ImportError:
        return None
    return measure(prepare(library))


@functools.cache
def _streaming_call(torch: Any) -> Callable[[], Any]:
    a, b, c = (torch.ones(2**24) for _ in range(3))
    return lambda: torch.add(a, b, out=c)


def streaming_rate() -> float | None:
    """This machine's GB/s, right now, for ``torch.add(a, b, out=c)`` on 2**24 floats."""
    timing = timed("torch", _streaming_call)
    return 12 * 2**24 / timing.seconds / 1e9 if timing else None
