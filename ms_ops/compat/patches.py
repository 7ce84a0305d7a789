"""Replaces attributes of MindSpore's for a while, and puts them back.

Pinned by test_a_gradient_leaves_no_patch_behind in tests/test_compat.py.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from typing import Any, Callable

from .private import Missing

# (a class or module, the name of an attribute, a function from the original to its replacement)
Patch = tuple[Any, str, Callable[[Any], Any]]

_INHERITED = object()


class Patches:
    """A context manager that nests, and that threads share: the last to leave undoes it."""

    def __init__(self, listed: Callable[[], Iterable[Patch]]) -> None:
        self._listed, self._users, self._lock = listed, 0, threading.Lock()

    @functools.cached_property
    def _swaps(self) -> list[tuple[Any, str, Any, Any]]:
        swaps = []
        for owner, name, replace in self._listed():
            if isinstance(owner, Missing):
                raise RuntimeError(owner.message)
            own = vars(owner).get(name, _INHERITED)
            original = getattr(owner, name) if own is _INHERITED else own
            swaps.append((owner, name, own, replace(original)))
        return swaps

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                for owner, name, _, replacement in self._swaps:
                    setattr(owner, name, replacement)
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            for owner, name, own, _ in () if self._users else self._swaps:
                if own is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, own)
