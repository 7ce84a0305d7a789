"""Marks the stretch of a compile in which one call is traced, and sees what that call reaches.

The compiler infers a call's operands, then the callee's body, and then the user of its result. So
a primitive on each side of the call brackets the body.

Pinned by tests/dispatch/test_own_operators.py.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from mindspore import Parameter

from ..spec import Function
from . import source
from .patches import Patch, Patches
from .private import parser
from .tensors import unchanged
from .tracing import TraceTime

_numbers = itertools.count()


class _Scope:
    def __init__(self) -> None:
        self.number, self.exits = next(_numbers), contextlib.ExitStack()
        self.parameters: list[Parameter] = []


_open: list[_Scope] = []


def _keyed_by_scope(original: Function) -> Function:
    """A helper that was traced elsewhere would be reused, unseen."""

    def key(value: Any) -> tuple[str, str]:
        identity, shared = original(value)
        return f"{identity}_ms_ops_{_open[-1].number}", shared

    return key


def _noting_reads(original: property) -> property:
    """The compiler reads the name of each Parameter that it puts into the graph."""

    def name(parameter: Parameter) -> str:
        _open[-1].parameters.append(parameter)
        return original.__get__(parameter)

    return property(name, original.fset)


def _listed() -> Iterator[Patch]:
    yield parser, "get_object_key", _keyed_by_scope
    yield Parameter, "name", _noting_reads


_watching = Patches("scopes", _listed)


class _Enter(TraceTime):
    def __init__(self, function: Function, around: Function) -> None:
        super().__init__("ms_ops_enter")
        self.function, self.around = function, around

    def when_traced(self, *operands: Any) -> Function:
        _open.append(scope := _Scope())
        scope.exits.callback(_open.remove, scope)
        scope.exits.enter_context(_watching)
        scope.exits.enter_context(self.around())
        return self.function


class _Leave(TraceTime):
    def __init__(self, judge: Function) -> None:
        super().__init__("ms_ops_leave")
        self.judge = judge

    def when_traced(self, result: Any) -> Function:
        scope = _open[-1]
        scope.exits.close()
        self.judge(scope.parameters)
        return unchanged


def bracketed(function: Function, operands: int, around: Function, judge: Function) -> Function:
    """``function``, traced inside ``with around():``. ``judge`` gets the Parameters it reached."""
    names = [f"a{number}" for number in range(operands)]
    given = ", ".join(names)
    # A call of `leave` on a node that has a side effect would stay in the graph, and run again. So
    # it gets a parameter. The operands have `finish` traced as often as `enter` is.
    finish = source.function(
        ["result", *names], "return leave(result)(result)", leave=_Leave(judge)
    )
    line = f"return finish(enter({given})({given}), {given})"
    return source.function(names, line, enter=_Enter(function, around), finish=finish)


@contextlib.contextmanager
def closed_afterwards() -> Iterator[None]:
    """Goes round a compile. One that fails leaves its scopes open."""
    depth = len(_open)
    try:
        yield
    finally:
        while len(_open) > depth:
            _open[-1].exits.close()
