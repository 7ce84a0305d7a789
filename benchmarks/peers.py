"""The other libraries are optional: a row whose peer is missing has no ratio."""

from __future__ import annotations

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


def streaming_rate() -> float | None:
    """This machine's GB/s for ``torch.add(a, b, out=c)`` on 2**24 floats."""

    def prepare(torch: Any) -> Callable[[], Any]:
        a, b, c = (torch.ones(2**24) for _ in range(3))
        return lambda: torch.add(a, b, out=c)

    timing = timed("torch", prepare)
    return 12 * 2**24 / timing.seconds / 1e9 if timing else None
