"""Sees the eager launches of chosen primitives, each with every operand that a graph would have.

A primitive is launched by a function of its own, or else by the executor. Both lie beneath the
entry points of ``observing.py``. Pinned by tests/gradients/test_corrections.py.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from mindspore import ops

from ..spec import Function
from .patches import Patch
from .private import EagerExecutor, find, kernels

_INNER = find("mindspore.ops.auto_generate:pyboost_inner_prim", "eager gradients")


def _after_own(after: Function, original: Function) -> Function:
    def launch(primitive: Any, operands: list) -> Any:
        return after(primitive, operands, original(primitive, operands))

    return launch


def _after_shared(afters: Mapping[str, Function], original: Function) -> Function:
    def launch(executor: Any, primitive: Any, name: str, operands: Any) -> Any:
        result = original(executor, primitive, name, operands)
        return afters[name](primitive, operands, result) if name in afters else result

    return launch


def _after_inner(after: Function, original: Function) -> Function:
    def launch(instance: Any, *operands: Any) -> Any:
        return after(None, operands, original(instance, *operands))

    return launch


def followed_by(afters: Mapping[str, Function]) -> Iterator[Patch]:
    """Patches under which a launch returns ``afters[name](primitive, operands, result)``."""
    yield EagerExecutor, "run_op_async", functools.partial(_after_shared, afters)
    for name, after in afters.items():
        kind = getattr(kernels, name, None) or getattr(ops, name, ops.Primitive)
        # A patch of the class may be in place, so its own call is found beneath that.
        call = getattr(kind.__call__, "__wrapped__", kind.__call__)
        for launcher in (x for x in call.__code__.co_names if x.startswith("pyboost_")):
            yield sys.modules[call.__module__], launcher, functools.partial(_after_own, after)
        # Some functions of `ops` launch through an object that is no primitive.
        for base in getattr(getattr(_INNER, f"_Pyboost{name}Prim", None), "__bases__", ()):
            yield base, "__call__", functools.partial(_after_inner, after)
