"""Replaces attributes of MindSpore's for a while, and puts them back.

Pinned by test_a_gradient_leaves_no_patch_behind in tests/test_compat.py.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from types import FunctionType
from typing import Any, Callable, NamedTuple

from .private import Missing

# (a class, module or function, an attribute's name, a function from its value to the replacement)
Patch = tuple[Any, str, Callable[[Any], Any]]

_INHERITED = object()


def _own(owner: Any, name: str) -> Any:
    return (
        getattr(owner, name) if type(owner) is FunctionType else vars(owner).get(name, _INHERITED)
    )


class _Swap(NamedTuple):
    original: Any  # _INHERITED if the owner had no attribute of its own
    replacement: Any


class Patches:
    """A context manager that nests, and that threads share: the last to leave undoes it.

    A patch that another library has wrapped meanwhile stays under that wrapper. So a replacement
    must do what its original does whenever its feature is not in use.
    """

    def __init__(self, listed: Callable[[], Iterable[Patch]]) -> None:
        self._listed, self._users, self._lock = listed, 0, threading.Lock()
        self._swaps: dict[tuple[Any, str], _Swap] = {}

    @functools.cached_property
    def _patches(self) -> list[Patch]:
        patches = list(self._listed())
        for owner, _, _ in patches:
            if isinstance(owner, Missing):
                raise RuntimeError(owner.message)
        return patches

    def _apply(self, owner: Any, name: str, replace: Callable[[Any], Any]) -> None:
        own, swap = _own(owner, name), self._swaps.get((owner, name))
        if swap is None or (own is not swap.original and own is not swap.replacement):
            original = getattr(owner, name) if own is _INHERITED else own
            swap = self._swaps[owner, name] = _Swap(own, replace(original))
        setattr(owner, name, swap.replacement)

    def __enter__(self) -> None:
        with self._lock:
            for patch in () if self._users else self._patches:
                self._apply(*patch)
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            for (owner, name), swap in () if self._users else self._swaps.items():
                if _own(owner, name) is not swap.replacement:
                    continue
                if swap.original is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, swap.original)
