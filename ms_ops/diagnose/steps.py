"""Records the user's statements and Cells as they run, so that each can be run again alone."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Callable

import mindspore as ms
from mindspore import Tensor, nn

from .. import places
from ..compat import environment
from ..dispatch.assembly import interceptor
from ..spec import FLOATS
from .state import copy_of, leaves

DIFFERENTIABLE = (*FLOATS, ms.complex64, ms.complex128)
# A statement in a loop is recorded this many times.
_REPEATS = 2
_MOST_STEPS = 200


class Step:
    """A statement, or a call of a Cell, as a function of the float tensors that it reads."""

    def __init__(
        self,
        place: places.Place,
        inputs: list[Tensor],
        run: Callable[..., list[Any]],
        parent: Step | None,
    ) -> None:
        self.place, self._run, self.parent = place, run, parent
        self.inputs, self.input_ids = [copy_of(x) for x in inputs], [id(x) for x in inputs]
        self.cell: nn.Cell | None = None
        # The method that it calls in place on a tensor, if any.
        self.in_place: str | None = None
        # Nothing but the weighted sum follows it.
        self.is_last = False
        # For each input: whether it came straight from an operator of this package's.
        self.from_ours = [False] * len(inputs)

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        return [x for x in leaves(self._run(*tensors)) if _is_float(x)]

    def contains(self, other: Step) -> bool:
        return other.parent is not None and (other.parent is self or self.contains(other.parent))


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in DIFFERENTIABLE


@functools.lru_cache(64)
def _statements(text: str) -> dict[tuple[int, bool], ast.stmt]:
    """The simple statement on each line, and under True, the body of a lambda that starts there."""
    found: dict[tuple[int, bool], ast.stmt] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)):
            found.update({(n, False): node for n in range(node.lineno, (node.end_lineno or 0) + 1)})
        elif isinstance(node, ast.Lambda):
            found[node.lineno, True] = ast.copy_location(ast.Return(node.body), node)
    return found


def _statement_at(frame: FrameType) -> Any:
    code = frame.f_code
    if code.co_name in ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>", "__init__"):
        return None
    is_lambda = code.co_name == "<lambda>"
    try:
        statements = _statements("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    return statements.get((code.co_firstlineno if is_lambda else frame.f_lineno, is_lambda))


class _Inputs(ast.NodeTransformer):
    """Gives a name of its own to each float tensor that a statement reads by name or attribute."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[str, str] = {}

    def _value(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value)
            return None if isinstance(owner, Tensor) else getattr(owner, node.attr, None)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            with contextlib.suppress(LookupError):
                owner = self._value(node.value)
                key: Any = node.slice.value
                return owner[key] if isinstance(owner, (dict, tuple, list)) else None
        return self.scope.get(node.id) if isinstance(node, ast.Name) else None

    def visit(self, node: ast.AST) -> Any:
        value = self._value(node)
        if not _is_float(value):
            return self.generic_visit(node)
        name = self._names.setdefault(ast.unparse(node), f"ms_ops_input{len(self._names)}")
        self.tensors[name] = value
        return ast.copy_location(ast.Name(name, ast.Load()), node)


def _statement_step(statement: Any, frame: FrameType, parent: Step | None) -> Step | None:
    value = statement.value
    if isinstance(statement, ast.AugAssign):
        value = ast.BinOp(
            ast.parse(ast.unparse(statement.target), mode="eval").body, statement.op, value
        )
    if value is None:
        return None
    # Copies of containers, so that running a statement again changes nothing of the user's.
    own = {
        k: copy.copy(v) if type(v) in (list, dict, set) else v for k, v in frame.f_locals.items()
    }
    scope = {**frame.f_globals, **own}
    finder = _Inputs(scope)
    expression = finder.visit(ast.parse(ast.unparse(value), mode="eval").body)
    method = getattr(getattr(expression, "func", None), "attr", "")
    receiver = getattr(getattr(getattr(expression, "func", None), "value", None), "id", None)
    in_place = method.endswith("_") and not method.endswith("__") and receiver in finder.tensors
    if not finder.tensors or (isinstance(statement, ast.Expr) and not in_place):
        return None
    code = compile(ast.fix_missing_locations(ast.Expression(expression)), "<frozen step>", "eval")

    def run(*tensors: Tensor) -> list[Any]:
        given = dict(zip(finder.tensors, tensors))
        result = eval(code, {**scope, **given})
        return [given[str(receiver)] if in_place else result]

    inputs = list(finder.tensors.values())
    step = Step((frame.f_code.co_filename, statement.lineno), inputs, run, parent)
    step.in_place = method if in_place else None
    return step


def _cell_step(frame: FrameType, parent: Step | None) -> Step | None:
    cell, arguments = frame.f_locals.get("self"), frame.f_locals.get("args", ())
    positions = [number for number, value in enumerate(arguments) if _is_float(value)]
    if (
        not isinstance(cell, nn.Cell)
        or not positions
        or type(cell).__module__.startswith("ms_ops.")
        or frame.f_locals.get("kwargs")
    ):
        return None

    def run(*tensors: Tensor) -> list[Any]:
        given = dict(zip(positions, tensors))
        return [cell(*(given.get(number, value) for number, value in enumerate(arguments)))]

    code = getattr(inspect.unwrap(getattr(type(cell), "bprop", len)), "__code__", None)
    place = parent.place if parent else places.NOWHERE
    if code and places.is_users(code.co_filename):
        place = code.co_filename, code.co_firstlineno
    step = Step(place, [arguments[number] for number in positions], run, parent)
    step.cell = cell
    return step


class Recording:
    """The steps of one eager run, in the order in which they began."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.codes: list[CodeType] = []
        self._counts: Counter[Any] = Counter()
        # For each traced frame, outermost first: the step that it is in, and its statement.
        self._stack: list[list[Any]] = []
        self._our_results: dict[int, Any] = {}

    def _on_operator(
        self, name: str, has_gradient: bool, run: Callable[..., Any], *arguments: Any
    ) -> Any:
        result = run(*arguments)
        self._our_results[id(result)] = result
        return result

    def _add(self, key: Any, make: Callable[[Step | None], Step | None]) -> Step | None:
        self._counts[key] += 1
        if self._counts[key] > _REPEATS or len(self.steps) == _MOST_STEPS:
            return None
        parent = next((step for step, _ in reversed(self._stack[:-1]) if step), None)
        step = make(parent)
        if step:
            step.from_ours = [key in self._our_results for key in step.input_ids]
            self.steps.append(step)
        return step

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if places.is_users(code.co_filename):
            self._stack.append([None, None])
            self.codes += [code] * (code not in self.codes)
        elif code.co_name == "__call__" and isinstance(frame.f_locals.get("self"), nn.Cell):
            self._stack.append([None, None])
            self._stack[-1][0] = self._add(
                id(frame.f_locals["self"]), functools.partial(_cell_step, frame)
            )
            frame.f_trace_lines = False
        else:
            return None
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return":
            self._stack.pop()
        elif event == "line":
            statement = _statement_at(frame)
            if statement is not self._stack[-1][1]:
                step = statement and self._add(
                    statement, functools.partial(_statement_step, statement, frame)
                )
                self._stack[-1][:] = step, statement
                if step and isinstance(statement, ast.Return):
                    step.is_last = step.parent is None or (
                        step.parent.cell is not None and step.parent.parent is None
                    )
        return self._on_event

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Under this, jit functions run eagerly too, so that their lines are seen."""
        previous, token = sys.gettrace(), interceptor.set(self._on_operator)
        with environment.variables(MS_JIT="0"):
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(previous)
                interceptor.reset(token)
