"""Every change that ms_ops makes to MindSpore: the registry, and the one way to apply an entry."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from types import FunctionType
from typing import Any, Callable, NamedTuple

from .private import require

# (a class, module, function or registry, a name in it, a function from its value to the new one)
Patch = tuple[Any, str, Callable[[Any], Any]]


class Entry(NamedTuple):
    when: str
    what: str
    reason: str
    test: str  # the file in tests/ that pins it
    versions: str = "2.7 to 2.10"


_IMPORT, _CHECK = "from the import on", "during ms_ops.check"
_GRADIENT, _NESTED = "during an eager gradient of ours", "during a nested eager gradient of ours"

REGISTRY = {
    "rules": Entry(
        _IMPORT,
        "the table of backward rules",
        "MindSpore settles once, at the first compiled gradient, which built-in rules give way.",
        "gradients/test_rules.py",
    ),
    "compiles": Entry(
        _IMPORT,
        "the two compilers' compile, and grad_jit",
        "Lists the replaced rules, and compiles again when a trace has learnt something late.",
        "gradients/test_rules.py",
    ),
    "tracing": Entry(
        "during a compile",
        "the parser's reading of a function and of a name, and its key of an object",
        "Reads a function or a += with a wrong derivative as ours, and sees Cells in float16.",
        "gradients/test_corrections.py",
    ),
    "scopes": Entry(
        "while a user's operator is traced",
        "the parser's key of an object, and Parameter.name",
        "Shows a Parameter that the operator reaches, which would get no gradient.",
        "dispatch/test_own_operators.py",
    ),
    "vmap": Entry(
        "from the first graph with an operator or a gradient of ours",
        "some rules of vmap",
        "They fail on an operand that is not mapped. Other code's primitives keep them.",
        "compat/test_private.py",
    ),
    "graph keys": Entry(
        "from the first use_backend",
        "the compilers' key of a call",
        "A graph would be found again under another back end.",
        "dispatch/test_backends.py",
    ),
    "compile cache": Entry(
        "once an operator is traced with the compile cache on",
        "the files that the cache hashes",
        "A graph on disk would be replayed under another back end.",
        "dispatch/test_backends.py",
    ),
    "writes": Entry(
        "from the first eager gradient with an operator or a function of ours",
        "run_op_async, Tensor.data and assign_value_cpp",
        "MindSpore misses these changes to a tensor that a backward pass will read.",
        "gradients/test_changes_in_place.py",
    ),
    "inner gradients": Entry(
        _GRADIENT,
        "the calls of MindSpore's gradient operations, and of vjp",
        "Their nested eager derivatives are wrong, so ours takes them over.",
        "gradients/test_nested_gradients.py",
        "2.7 to 2.10; vjp only where it keeps its forward pass",
    ),
    "corrections": Entry(
        _GRADIENT,
        "the corrected functions and launches, jit, GraphCell, and conversions of a Tensor",
        "Their eager first derivatives are silently wrong.",
        "gradients/test_corrections.py",
    ),
    "observer": Entry(
        f"{_NESTED}, and {_CHECK}",
        "each way to call an operator",
        "MindSpore has no hook that sees every call before it runs.",
        "gradients/test_nested_gradients.py",
    ),
    "function context": Entry(
        _NESTED,
        "the forward of a user's _Function",
        "Its backward is called again, and needs the context.",
        "gradients/test_nested_gradients.py",
    ),
    "record kept": Entry(
        "while ms_ops runs a graph of its own",
        "the eager executor's clear_res",
        "A compile that fails would erase the gradient in progress.",
        "gradients/test_nested_gradients.py",
    ),
    "cells": Entry(
        _CHECK,
        "Cell.__call__, set_train and Parameter.set_data",
        "Shows each Cell and Parameter before it can change, so that it can be put back.",
        "diagnose/test_check.py",
    ),
    "host reads": Entry(
        _CHECK,
        "the methods by which a value leaves a Tensor",
        "Finds the line that loses a gradient.",
        "diagnose/test_check.py",
    ),
}

_ABSENT = object()


def _own(owner: Any, name: str) -> Any:
    if type(owner) is FunctionType:
        return getattr(owner, name)
    return (owner if isinstance(owner, dict) else owner.__dict__).get(name, _ABSENT)


def _put(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    elif value is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


class Patches:
    """The patches of one entry of the registry.

    It is a context manager that nests, and that threads share: the last to leave undoes it. A patch
    that another library has wrapped meanwhile stays under that wrapper. So a replacement must do
    what its original does whenever its feature is not in use.
    """

    def __init__(self, entry: str, listed: Callable[[], Iterable[Patch]]) -> None:
        self.entry, self._listed = REGISTRY[entry], listed
        self._users, self._lock = 0, threading.Lock()

    @functools.cached_property
    def _swaps(self) -> list[list[Any]]:
        """Each patch, and then the value that it last replaced, and its replacement of that."""
        swaps: dict[tuple[int, str], list[Any]] = {}
        for owner, name, replace in self._listed():
            require(owner)
            # Two public names may lead to one attribute.
            swaps.setdefault((id(owner), name), [owner, name, replace, None, None])
        return list(swaps.values())

    def __enter__(self) -> None:
        with self._lock:
            for swap in () if self._users else self._swaps:
                owner, name, replace, original, replacement = swap
                own = _own(owner, name)
                if replacement is None or (own is not original and own is not replacement):
                    replacement = replace(getattr(owner, name, None) if own is _ABSENT else own)
                    swap[3:] = own, replacement
                _put(owner, name, replacement)
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            for owner, name, _, original, replacement in () if self._users else self._swaps:
                if _own(owner, name) is replacement:
                    _put(owner, name, original)


def for_good(entry: str, patches: Iterable[Patch]) -> None:
    Patches(entry, lambda: patches).__enter__()
