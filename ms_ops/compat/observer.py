"""Who is shown the operators that this thread calls. ``observing.py`` does the showing."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple


class OperatorCall(NamedTuple):
    """One call of an operator."""

    name: str
    callee: Any  # what a graph would call, or None for the method `name` of the first argument
    run: Any  # takes the arguments and keywords; None if the call cannot be made again
    arguments: tuple
    keywords: dict[str, Any]


class _State(threading.local):
    observer: Any = None


state = _State()


def observer() -> Any:
    """This thread's observer, or None."""
    return state.observer


@contextlib.contextmanager
def observed_by(new: Any) -> Iterator[None]:
    old, state.observer = state.observer, new
    try:
        yield
    finally:
        state.observer = old


def unobserved(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    old, state.observer = state.observer, None
    try:
        return function(*arguments, **keywords)
    finally:
        state.observer = old
