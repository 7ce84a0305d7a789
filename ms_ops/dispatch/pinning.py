"""Hands a named back end on to the operators that a user's ``forward`` or ``backward`` calls.

A graph is traced lazily and in no fixed order, so no setting can hold for one call inside it.
The function's source is therefore read, and written again with the argument added.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from typing import Any

from ..compat import source


def _takes_backend(value: Any) -> bool:
    ours = hasattr(value, "declaration") or getattr(value, "__module__", "").startswith("ms_ops.")
    return inspect.isfunction(value) and ours and "backend" in (value.__kwdefaults__ or ())


def _resolved(node: ast.expr, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        owner = _resolved(node.value, scope)
        return getattr(owner, node.attr, None) if inspect.ismodule(owner) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def with_backend(function: Any, backend: str) -> Any:
    """``function``, with ``backend`` given to each operator that it calls without one."""
    if not inspect.isfunction(function) or function.__defaults__ or function.__kwdefaults__:
        return function
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return function
    if not isinstance(definition, ast.FunctionDef):
        return function
    visible = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
    scope = {name: visible[name] for name in sorted(names & set(visible))}
    resolve = functools.partial(_resolved, scope=scope)
    calls = [
        node
        for node in ast.walk(definition)
        if isinstance(node, ast.Call)
        and _takes_backend(resolve(node.func))
        and not any(keyword.arg in ("backend", None) for keyword in node.keywords)
    ]
    if not calls:
        return function
    for call in calls:
        call.keywords.append(ast.keyword("backend", ast.Constant(backend)))
    definition.returns, definition.decorator_list = None, []
    for parameter in definition.args.args:
        parameter.annotation = None
    return source.define(ast.unparse(definition), definition.name, scope)
