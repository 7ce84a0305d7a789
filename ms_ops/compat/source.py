"""Writes small functions as text, in a form that MindSpore's graph compiler can read.

The compiler reads a function's source through ``inspect``, looks up its globals by module name,
and fails on ``*args`` under a backward rule. So glue for any number of operands is written out with
a fixed arity, and finds its helpers in a closure. Pinned by tests/compat/test_private.py.
"""

from __future__ import annotations

import ast
import functools
import linecache
import os
import textwrap
import threading
from collections.abc import Iterable
from typing import Any, Callable

from . import generated

# MindSpore logs an error for a file that does not exist. So all the functions claim to be in one
# that does, each on lines of its own, and linecache holds its supposed text.
_lines: list[str] = []
_adding = threading.RLock()
os.register_at_fork(after_in_child=_adding._at_fork_reinit)  # type: ignore[attr-defined]


@functools.cache
def _compiled(source: str) -> Any:
    with _adding:
        tree = ast.increment_lineno(ast.parse(source), len(_lines))
        _lines.extend(f"{line}\n" for line in source.splitlines())
    return compile(tree, generated.__file__, "exec")


def execute(source: str) -> dict[str, Any]:
    """Runs ``source``, and returns the names that it defines."""
    linecache.cache[generated.__file__] = (0, None, _lines, generated.__file__)
    scope: dict[str, Any] = {"__name__": generated.__name__}
    exec(_compiled(source), scope)
    return scope


@functools.lru_cache(1024)
def _factory(definition: str, name: str, helpers: tuple[str, ...]) -> str:
    body = textwrap.indent(f"{definition}\nreturn {name}\n", "    ")
    return f"def make({', '.join(helpers)}):\n{body}"


def define(definition: str, name: str, helpers: dict[str, Any]) -> Any:
    """The function or class ``name`` that ``definition`` defines, closed over ``helpers``."""
    return execute(_factory(definition, name, tuple(helpers)))["make"](*helpers.values())


def function(parameters: Iterable[str], *lines: str, **helpers: Any) -> Callable[..., Any]:
    """A function with these parameters and body."""
    body = "".join(f"\n    {line}" for line in lines)
    return define(f"def run({', '.join(parameters)}):{body}", "run", helpers)


def trace_each_call(function: Callable[..., Any]) -> None:
    """The compiler shares one trace among calls with equal constants, and -0.0 equals 0.0."""
    function.__function_forbid_reuse__ = True  # type: ignore[attr-defined]


def as_tuple(expressions: Iterable[str]) -> str:
    """The source of a tuple, of any length."""
    return f"({''.join(f'{expression}, ' for expression in expressions)})"
