"""Writes a closure again, with other names for the variables that it captures."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
from types import CodeType, FunctionType
from typing import Any

_DEFAULT = "ms_ops: the default"


class NoSourceError(RuntimeError):
    """The source of a function cannot be found, or cannot be told from its neighbour's."""


@functools.lru_cache(1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The global and attribute names that the code, or any function inside it, uses."""
    inner = (names_in(item) for item in code.co_consts if isinstance(item, CodeType))
    return tuple(dict.fromkeys(sum(inner, code.co_names)))


def captured(function: FunctionType) -> dict[str, Any]:
    """The variables that a function may read from outside itself."""
    scope, code = function.__globals__, function.__code__
    found = {name: scope[name] for name in names_in(code) if name in scope}
    for name in (*code.co_varnames, *code.co_cellvars):
        found.pop(name, None)
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # It is not yet assigned.
            continue
    return found


def _is_node_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(item.lineno for item in node.decorator_list)])
        return node.name == code.co_name and first_line == code.co_firstlineno
    if not (isinstance(node, ast.Lambda) and code.co_name == "<lambda>"):
        return False
    parameters = tuple(item.arg for item in (*node.args.posonlyargs, *node.args.args))
    used = {getattr(item, "id", getattr(item, "attr", None)) for item in ast.walk(node.body)}
    same_names = used >= {*names_in(code), *code.co_freevars}
    return (
        node.lineno == code.co_firstlineno
        and parameters == code.co_varnames[: code.co_argcount]
        and same_names
    )


def _definition(function: FunctionType) -> Any:
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    nodes = [node for node in ast.walk(ast.parse(text)) if _is_node_of(node, code)]
    if len(nodes) != 1:
        cause = "shares its line with a similar lambda" if nodes else "has no source file"
        raise NoSourceError(
            f"In file {code.co_filename}:{code.co_firstlineno}, the function {cause}"
        )
    return nodes[0]


def defaults_of(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {f"default_of_{p.name}": p.default for p in parameters if p.default is not p.empty}


def rewritten(
    function: FunctionType, name: str, variables: dict[str, str]
) -> list[tuple[str, int]]:
    """The lines of a def of this name, each with the number of the user's line that it is from.

    ``variables`` has the new name of each captured variable, and of each of ``defaults_of``.
    """
    node = _definition(function)
    for item in ast.walk(node):
        if isinstance(item, ast.arg):
            item.annotation, item.arg = None, variables.get(item.arg, item.arg)
        elif isinstance(item, ast.Name):
            item.id = variables.get(item.id, item.id)
    # The compiler cannot take a variable as a default, so the body fills it in.
    parameters, marker = node.args, ast.Constant(_DEFAULT)
    parameters.defaults = [marker for _ in parameters.defaults]
    parameters.kw_defaults = [item and marker for item in parameters.kw_defaults]
    lines = [(f"def {name}({ast.unparse(parameters)}):", node.lineno)]
    for default in defaults_of(function):
        given = default.removeprefix("default_of_")
        is_default = f"isinstance({given}, str) and {given} == {_DEFAULT!r}"
        lines.append(
            (f"    {given} = {variables[default]} if {is_default} else {given}", node.lineno)
        )
    is_lambda = isinstance(node, ast.Lambda)
    for statement in [ast.copy_location(ast.Return(node.body), node)] if is_lambda else node.body:
        written = ast.unparse(statement).splitlines()
        starts = sorted({item.lineno for item in ast.walk(statement) if isinstance(item, ast.stmt)})
        numbers = starts if len(starts) == len(written) else starts[:1] * len(written)
        lines += [(f"    {line}", number) for line, number in zip(written, numbers)]
    return lines
