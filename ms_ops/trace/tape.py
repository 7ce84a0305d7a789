"""A trace that can be computed again: no step changes a tensor, or draws at random."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

from .. import places
from ..compat import autograd, eager, rules, tensors
from ..compat.observer import OperatorCall, observed_by
from ..spec import CONTINUOUS, Function
from ..trees import leaves, tree_map
from . import in_place
from .steps import Step, Trace, Value, operator_of, users_place

# Each scales its operand by a mask that it draws.
_DROPOUTS = frozenset({"Dropout", "Dropout2D", "Dropout3D"})
_ARITHMETIC = {"Add": ops.Add(), "Sub": ops.Sub(), "Mul": ops.Mul(), "Div": ops.Div()}
_copy = eager.guard_eager_call(rules.copied)


@functools.lru_cache(256)
def _number(text: str, dtype: Any) -> Tensor:
    return Tensor(np.array(float(text)), dtype)


def _with_tensor_operands(call: OperatorCall, result: Any) -> OperatorCall:
    """Makes a Python float an operand, so that a new one needs no new graph."""
    operands, operator = call.arguments, operator_of(call.name)
    if operator not in _ARITHMETIC or in_place.is_named_in_place(call.name):
        return call
    if call.keywords or len(operands) != 2:
        return call
    if not any(isinstance(x, float) for x in operands) or not isinstance(result, Tensor):
        return call
    if result.dtype not in (ms.float32, ms.float64):
        return call
    lifted = (
        _number(repr(float(x)), result.dtype) if isinstance(x, float) else x for x in operands
    )
    return call._replace(callee=_ARITHMETIC[operator], arguments=tuple(lifted))


def _unchanged(arguments: tuple, result: Any, cotangent: Tensor) -> tuple[Tensor]:
    return (cotangent,)


class Tape(Trace):
    """The observer of a function whose gradient is being differentiated. Inner ones share it."""

    def __init__(self, opens_graphs: bool = True) -> None:
        super().__init__(opens_graphs)
        self._first_values: dict[int, tuple[Parameter, Tensor]] = {}
        self._by_origin: dict[Hashable, Value] = {}
        self._unindexed: list[Value] = []

    def value_of(self, tensor: Tensor) -> Value:
        value = self._current.get(id(tensor))
        if value is not None:
            return value
        if isinstance(tensor, Parameter) or not autograd.is_tracked(tensor):
            return self._bind(tensor, is_made=False)
        while self._unindexed:
            known = self._unindexed.pop()
            self._by_origin[autograd.origin(known.tensor)] = known
        twin = self._by_origin.get(autograd.origin(tensor) or object())
        if twin is None:
            return self._bind(tensor, is_made=False)
        return self._follow(twin, tensor)

    def _bind(self, tensor: Tensor, is_made: bool = True) -> Value:
        value = self._current[id(tensor)] = Value(tensor, is_made)
        self._unindexed.append(value)
        return value

    def _follow(self, source: Value, tensor: Tensor, rule: Function = _unchanged) -> Value:
        """Binds a tensor that hands its gradient on to ``source``, whatever the two hold."""
        value = self._bind(tensor)
        call = OperatorCall("alias", None, None, (source,), {})
        self.steps.append(Step(call, places.NOWHERE, value, rule))
        return value

    def _record(self, call: OperatorCall, result: Any) -> None:
        given = self._with_values(call)
        self.steps.append(Step(given, users_place(), tree_map(self._bind, result, Tensor)))

    def _is_new(self, result: Any) -> bool:
        """A method may hand back its operand, or do its work through calls that were recorded."""
        return any(id(tensor) not in self._current for tensor in leaves(result, Tensor))

    def variable(self, tensor: Tensor) -> Tensor:
        """A tracked copy, which is told from every other use of ``tensor``."""
        if autograd.is_tracked(tensor):
            call = OperatorCall("copy", None, None, (tensor,), {})
            return self.with_rule(call, lambda: self._copied(tensor), _unchanged)
        leaf = self._copied(tensor)
        autograd.track(leaf)
        return self._bind(self._copied(leaf)).tensor

    def _copied(self, tensor: Tensor) -> Tensor:
        with observed_by(None), autograd.recording():
            return _copy(tensor)

    def with_rule(self, call: OperatorCall, run: Function, rule: Function) -> Any:
        given = OperatorCall(call.name, None, None, self._values(call.arguments), {})
        result = run()
        if eager.is_recording():
            made = tree_map(self._bind, result, Tensor)
            self.steps.append(Step(given, users_place(), made, rule))
        return result

    def _cut(self, tree: Any) -> Any:
        """Ends a graph here, so that what repeats is compiled once."""
        return tree_map(self.variable, tree, Tensor)

    def operator(self, call: OperatorCall) -> Any:
        if call.callee is not None and operator_of(call.name) in _DROPOUTS and eager.is_recording():
            return self._dropout(call)
        if in_place.may_write(call):
            return self._writing(call)
        result = call.run(*call.arguments, **call.keywords)
        if eager.is_recording() and self._is_new(result):
            self._record(_with_tensor_operands(call, result), result)
        return result

    def _dropout(self, call: OperatorCall) -> Any:
        """Draws once, on ones, so that the record holds a plain product."""
        x, *others = call.arguments
        scales, *masks = call.run(ops.ones(x.shape, x.dtype), *others, **call.keywords)
        return x * scales, *masks

    def _set_aside(self, tensor: Tensor) -> Value:
        """Gives the steps so far a copy of a tensor that is about to change."""
        value = self.value_of(tensor)
        value.tensor = self._copied(tensor)
        self._current[id(value.tensor)] = value
        if isinstance(tensor, Parameter):
            self._first_values.setdefault(id(tensor), (tensor, value.tensor))
        return value

    def undo_changes_of_parameters(self) -> None:
        with observed_by(None), autograd.recording(False):
            for parameter, first in self._first_values.values():
                ops.assign(parameter, first)

    def tensors(self) -> list[Tensor]:
        return [value.tensor for value in self._every_value()]

    def keep_copies(self) -> None:
        """For a sweep that comes after the run, and after a change that this tape did not see."""
        self._renew(self._copied, self._every_value())

    def leave_finished_gradient(self) -> None:
        """Cuts the tensors from MindSpore's record of the run, which is freed or will be."""
        values = (value for value in self._every_value() if not isinstance(value.tensor, Parameter))
        self._renew(tensors.unchanged, values)

    def _every_value(self) -> set[Value]:
        return {value for step in self.steps for value in (*step.operands, *step.outputs)}

    def _renew(self, make: Function, values: Iterable[Value]) -> None:
        for value in values:
            had_gradient = autograd.is_tracked(value.tensor) and value.tensor.dtype in CONTINUOUS
            with observed_by(None):
                value.tensor = ops.stop_gradient(make(value.tensor))
            if had_gradient:
                autograd.track(value.tensor)

    def _sharing_memory(self, tensor: Tensor) -> Iterator[Tensor]:
        address = autograd.memory(tensor)
        for number, value in list(self._current.items()):
            other = value.tensor
            if id(other) == number and other is not tensor and autograd.memory(other) == address:
                yield other

    def _writing(self, call: OperatorCall) -> Any:
        written, shares = in_place.written_by(call)
        views = {id(view): view for x in written if shares for view in self._sharing_memory(x)}
        changing = {**views, **{id(tensor): tensor for tensor in written}}
        before = {number: self._set_aside(tensor) for number, tensor in changing.items()}
        origin = written and autograd.origin(written[0])
        earlier = tree_map(lambda x: self.value_of(x).tensor, call.arguments, Tensor)
        result = call.run(*call.arguments, **call.keywords)
        # What changed by a recorded call inside this one needs no more.
        if any(self._current[number] is not value for number, value in before.items()):
            return result
        if shares:
            # The gradient's record of the tensor changes only once the queued call has run.
            eager.synchronize()
        if not written or autograd.origin(written[0]) == origin:
            # MindSpore's gradient does not see this change, as with ops.assign.
            for number, tensor in changing.items():
                self._follow(before[number], tensor)
            if eager.is_recording() and self._is_new(result):
                self._record(in_place.on_a_copy(call._replace(arguments=earlier)), result)
            return result
        target = written[0]
        if not self.opens_graphs:
            self.has_gap = True
            return result
        changed = in_place.out_of_place(call._replace(arguments=earlier))
        refusal = functools.partial(in_place.refuse_view, call.name, users_place())
        for view in views.values():
            new = in_place.view_after(view, before[id(view)].tensor, target, changed)
            self._follow(
                self.value_of(new), view, refusal if in_place.copy_breaks_views() else _unchanged
            )
        for tensor in {id(x): x for x in (target, result) if isinstance(x, Tensor)}.values():
            self._follow(self.value_of(changed), tensor)
        return result
