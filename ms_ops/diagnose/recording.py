"""Observes one eager run, so that each operator in it can be tried again alone."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType
from typing import Any

from mindspore import Parameter, Tensor, nn

from .. import places
from ..compat import autograd, observing, source
from ..compat.eager import synchronize
from ..compat.observer import OperatorCall, observed_by
from ..compat.patches import Patches
from ..dispatch.assembly import Intercepted, interceptor
from ..spec import CONTINUOUS, FLOATS, Function
from ..trace import in_place
from ..trace.steps import Step, Trace, Value, leading_to, users_place
from ..trace.writer import CallWriter
from ..trees import leaves, tree_map
from .state import State, copy_of


class Operand(Value):
    """A Value, with the variables that it came from."""

    def __init__(self, tensor: Tensor, sources: frozenset, maker: Suspect | None = None) -> None:
        super().__init__(tensor, maker is not None)
        self.sources, self.maker = sources, maker
        self.label = f"the parameter '{tensor.name}'" if isinstance(tensor, Parameter) else None


@dataclasses.dataclass(eq=False)
class Suspect(Step):
    """A step that can be tried alone: an operator, or a Cell with a bprop."""

    cell: str = ""  # the innermost Cell that was running, as "'blocks.0.act' (GELU)"
    has_gradient: bool = True  # False for an operator that declares none
    is_ours: bool = False
    in_place: bool = False
    was_recordable: bool = True  # False in a no_grad block
    # The trainable Parameters that a Cell with a bprop read for itself.
    hidden: frozenset = frozenset()
    error: Exception | None = None

    @property
    def inputs(self) -> list[Operand]:
        """The operands that depend on a variable."""
        return list(dict.fromkeys(x for x in self.operands if x.sources))

    @property
    def floats(self) -> dict[Any, Operand]:
        """An operand of each float dtype."""
        return {x.tensor.dtype: x for x in self.operands if x.tensor.dtype in FLOATS}

    @property
    def kind(self) -> Hashable:
        """Equal for steps that differ only in their operands' values and extents."""
        given = self.call.arguments, self.call.keywords
        described = tree_map(
            lambda x: (x.tensor.ndim, x.tensor.dtype, not x.sources), given, Operand
        )
        own = id(self.call.callee) if isinstance(self.call.callee, nn.Cell) else self.call.callee
        return self.call.name, self.place, repr(described), repr(getattr(own, "attrs", own))

    def function(self, inputs: Sequence[Operand], for_graph: bool = False) -> Function:
        """The call as a function of these operands. Each other one is a constant."""
        writer = CallWriter()
        names = list(map(writer.expression, inputs))
        for operand in self.operands:
            if operand not in writer.names:
                writer.names[operand] = writer.constant(copy_of(operand.tensor))
        line = writer.call(self.call if for_graph else self.call._replace(callee=self.call.run))
        return source.function(names, f"return {line}", **writer.constants)


class Recording(Trace):
    """It also shows ``state`` each Cell and Parameter before that can change."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state
        self.inputs: list[Tensor] = []
        self.results: list[Operand] = []
        # The user's functions that led to a step.
        self.codes: dict[CodeType, None] = {}
        self._cells: list[nn.Cell] = []
        self._paths: dict[int, str] = {}
        self._read: set[int] = set()
        self._depth = 0

    def value_of(self, tensor: Tensor, is_variable: bool = False) -> Operand:
        """A variable is known by the id of its tensor."""
        if id(tensor) not in self._current:
            with observed_by(None):
                self.state.notice([tensor])
            is_variable |= isinstance(tensor, Parameter) and tensor.requires_grad
            sources = frozenset([id(tensor)] * (is_variable and tensor.dtype in CONTINUOUS))
            self._current[id(tensor)] = Operand(tensor, sources)
        return self._current[id(tensor)]

    def _cell_words(self) -> str:
        cell = self._cells[-1] if self._cells else None
        path = self._paths.get(id(cell))
        return "" if cell is None else f"'{path}' ({cell.cls_name})" if path else cell.cls_name

    def _step(self, call: OperatorCall, run: Function, **fields: Any) -> Any:
        """Whatever runs inside a step is part of it."""
        given = self._with_values(call)
        operands = leaves((given.arguments, given.keywords), Operand)
        self._read.update(*(x.sources for x in operands if x.label))
        if self._depth:
            return run()
        self.codes.update(dict.fromkeys(x.f_code for x in places.users_frames(sys._getframe())))
        step = Suspect(given, users_place(), cell=self._cell_words())
        vars(step).update(fields, was_recordable=autograd.may_record())
        if not step.was_recordable:
            step.call = step.call._replace(run=autograd.recording(False)(call.run))
        self.steps.append(step)
        written = in_place.written_by(call)[0] if in_place.may_write(call) else []
        if in_place.is_named_in_place(call.name) and call.name[:2] != "__":
            written = list(call.arguments[:1])
        for tensor in written:
            with observed_by(None):
                self.value_of(tensor).tensor = copy_of(tensor)
        self._depth, self._read = 1, set()
        try:
            result = run()
            # An eager operator would otherwise fail during some later call.
            synchronize()
        except Exception as error:
            step.error = error
            raise
        finally:
            self._depth = 0
        if isinstance(call.callee, nn.Cell):
            step.hidden = frozenset(self._read).difference(*(x.sources for x in step.operands))
        sources = step.hidden.union(*(x.sources for x in step.operands))
        step.in_place = any(x is call.arguments[0] for x in written)
        step.result = []
        for tensor in [*written[: step.in_place], *leaves(result, Tensor)]:
            if not isinstance(tensor, Parameter):
                made = Operand(tensor, sources if tensor.dtype in CONTINUOUS else frozenset(), step)
                self._current[id(tensor)] = made
                step.result.append(made)
        return result

    def operator(self, call: OperatorCall) -> Any:
        run = functools.partial(call.run, *call.arguments, **call.keywords)
        # Such a method is Python, and a graph knows it only by the calls inside.
        is_python = call.callee is None and observing.is_mindspores_python(call.run)
        return run() if is_python else self._step(call, run)

    def with_rule(self, call: OperatorCall, run: Function, rule: Function) -> Any:
        return self._step(call, run) if call.run else run()

    def _our_operator(self, op: Intercepted, run: Function, *arguments: Any) -> Any:
        call = OperatorCall(op.name, None, run, arguments, {})
        once = functools.partial(run, *arguments)
        return self._step(call, once, has_gradient=op.has_gradient, is_ours=True)

    def _cell_call(self, original: Function, cell: nn.Cell, /, *a: Any, **k: Any) -> Any:
        with observed_by(None):
            self.state.notice([cell])
        if type(cell).__module__.startswith("ms_ops.") and not hasattr(cell, "backend"):
            return original(cell, *a, **k)
        if id(cell) not in self._paths:
            self._paths.update({id(inner): path for path, inner in cell.cells_and_names()})
        self._cells.append(cell)
        try:
            code = getattr(inspect.unwrap(getattr(type(cell), "bprop", len)), "__code__", None)
            if code is None:
                return original(cell, *a, **k)
            own = {"place": (code.co_filename, code.co_firstlineno)}
            run = functools.partial(original, cell, *a, **k)
            call = OperatorCall("bprop", cell, cell, a, k)
            return self._step(call, run, **(own if places.is_users(code.co_filename) else {}))
        finally:
            self._cells.pop()

    def _noticing(self, original: Function, owner: Any, /, *a: Any, **k: Any) -> Any:
        with observed_by(None):
            self.state.notice([owner])
        return original(owner, *a, **k)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Under this, jit functions run as Python too."""
        handlers = [
            (nn.Cell, "__call__", self._cell_call),
            (nn.Cell, "set_train", self._noticing),
            (Parameter, "set_data", self._noticing),
        ]
        patches = Patches(
            "cells", lambda: [(o, name, observing.handled_by(h)) for o, name, h in handlers]
        )
        token = interceptor.set(self._our_operator)
        try:
            with observing.entry_points, patches, observed_by(self):
                yield
        finally:
            interceptor.reset(token)

    def record(self, function: Function, inputs: list[Tensor]) -> None:
        """Runs ``function``, which takes the inputs and returns a tuple."""
        self.inputs = inputs
        for tensor in inputs:
            self.value_of(tensor, is_variable=True)
        with self.running():
            self.results = list(map(self.value_of, leaves(function(*inputs), Tensor)))

    def with_gradients_to_results(self) -> list[Suspect]:
        """The steps that have a gradient, and from which floats flow to the function's result."""
        steps = leading_to(self.results, self.steps, lambda x: x.sources)
        return [step for step in steps if step.has_gradient]
