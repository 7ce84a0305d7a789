"""A gradient under another one in PyNative mode: record the function, then sweep the record."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import mindspore as ms
from mindspore import Parameter, Tensor, ops

from ..compat import autograd, compiled_calls, eager, observing, writes
from ..compat.autograd import GradientRequest
from ..compat.observer import observed_by, observer
from ..compat.patches import Patches
from ..spec import Function
from ..trace.steps import Value
from ..trace.tape import Tape
from ..trees import leaves, paired, tree_map
from . import conversions, sweep
from .rules import when_eager

_NO_COTANGENT = object()
_ANY = Tensor(0.0, ms.float32)


class Recorded:
    """One eager call of a function, kept so that it can be differentiated."""

    def __init__(
        self,
        fn: Any,
        arguments: tuple,
        keywords: dict[str, Any],
        request: GradientRequest,
        tape: Tape | None = None,
    ) -> None:
        given = [*arguments, *keywords.values()]
        positions = range(len(given)) if request.positions is None else request.positions
        if request.weights is not None and not given:
            positions = ()
        if any(position >= len(given) for position in positions):
            raise ValueError(
                f"For 'grad', the 'grad_position' must be below the number of arguments, "
                f"{len(given)}, but got {request.positions}."
            )
        outer = observer()
        self.tape = tape = tape or (outer if isinstance(outer, Tape) else Tape())
        autograd.keep_until_the_end(observing.entry_points)
        with observed_by(tape):
            self.since = autograd.age(tape.variable(_ANY))
            self.inputs = []
            for position in positions:
                if leaves(given[position], Tensor):
                    given[position] = tree_map(
                        self._variable, given[position], Tensor, keeps_types=True
                    )
                    self.inputs.append(tree_map(tape.value_of, given[position], Tensor))
            self.first_values = {id(w): tape.value_of(w) for w in leaves(request.weights, Tensor)}
            start = len(tape.steps)
            count = len(arguments)
            self.result = fn(*given[:count], **dict(zip(keywords, given[count:])))
            self.values = tree_map(tape.value_of, self.result, Tensor)
            self.steps = tape.steps[start:]
        if request.has_aux and not (isinstance(self.result, tuple) and len(self.result) > 1):
            raise ValueError(
                "With has_aux, the function must return a tuple of two or more results."
            )
        # MindSpore's second derivative of the eager run may be wrong, and that of a graph is not.
        if tape is not outer and autograd.gradients_in_progress() > 1:
            self.replay()
            values = iter(leaves(self.values, Value))
            self.result = tree_map(
                lambda _: next(values).tensor, self.result, Tensor, keeps_types=True
            )

    def replay(self) -> None:
        """Computes the recorded values again, in graphs, for the gradient now in progress."""
        sweep.replay(self.steps, leaves(self.values, Value))

    def _variable(self, tensor: Tensor) -> Tensor:
        variable = self.tape.variable(tensor)
        self.tape.value_of(variable).owner = tensor
        return variable

    def _value_of_weight(self, weight: Parameter) -> Value:
        if not weight.requires_grad:
            return Value(weight, is_made=False)
        used = (x for step in self.steps for x in step.operands if x.owner is weight)
        known = self.first_values.get(id(weight)) or next(used, None)
        return known or self.tape.value_of(weight)

    def gradients(self, request: GradientRequest, cotangent: Any = _NO_COTANGENT) -> Any:
        """The gradients, in the structure that MindSpore's own function gives them."""
        values = self.values
        if request.has_aux:
            values = values[0]
            is_for_all = isinstance(cotangent, tuple) and isinstance(values, Value)
            cotangent = cotangent[0] if is_for_all else cotangent
        if cotangent is _NO_COTANGENT:
            cotangent = tree_map(lambda x: ops.ones(x.tensor.shape, x.tensor.dtype), values, Value)
        try:
            seeds = list(paired(values, cotangent, Value))
        except ValueError as error:
            raise ValueError(f"The 'sens' does not fit the function's result: {error}.") from None
        weights = request.weights
        weights = tuple(weights) if isinstance(weights, list) else weights
        variables = tuple(self.inputs), tree_map(self._value_of_weight, weights, Parameter)
        flat = leaves(variables, Value)
        found = dict(zip(flat, sweep.gradients(self.steps, seeds, flat, self.since)))
        of_inputs, of_weights = tree_map(found.get, variables, Value)
        if request.positions is not None and len(of_inputs) == 1:
            (of_inputs,) = of_inputs
        if weights is None:
            return of_inputs
        return of_weights if request.positions == () else (of_inputs, of_weights)


def safe_operands(arguments: tuple) -> tuple:
    """Inside a backward rule, MindSpore gives 0 for an input of the gradient that runs the rule."""

    def is_at_risk(x: Any) -> bool:
        return isinstance(x, Tensor) and not isinstance(x, Parameter) and autograd.is_tracked(x)

    if eager.is_recording() or not any(map(is_at_risk, arguments)):
        return arguments
    if not autograd.is_in_backward_pass():
        return arguments
    return tuple(ops.stop_gradient(x) if is_at_risk(x) else x for x in arguments)


def _gradient(fn: Any, request: GradientRequest, /, *arguments: Any, **keywords: Any) -> Any:
    cotangent = _NO_COTANGENT
    if request.takes_cotangent and "sens" in keywords:
        cotangent = keywords.pop("sens")
    elif request.takes_cotangent:
        arguments, cotangent = arguments[:-1], arguments[-1]
    recorded = Recorded(fn, arguments, keywords, request)
    gradients = recorded.gradients(request, cotangent)
    if request.returns_ids and (isinstance(gradients, Tensor) or gradients):
        gradients = autograd.with_ids(request.positions, request.weights, gradients)
    result = recorded.result
    if request.has_aux:
        # As in a graph, where MindSpore stops them.
        result = (result[0], *tree_map(ops.stop_gradient, result[1:], Tensor, keeps_types=True))
    if request.returns_value:
        return result, gradients
    return (gradients, result[1:]) if request.has_aux else gradients


def _recorded_vjp(fn: Any, inputs: tuple) -> tuple[Any, Function]:
    """The result of ``fn``, and a function of ``(request, cotangent)``."""
    recorded = Recorded(fn, inputs, {}, GradientRequest(None, None))
    return recorded.result, recorded.gradients


_inner = autograd.InnerGradients(_gradient, _recorded_vjp)
_takeover = _inner.patches()
_corrected = Patches(
    "corrections",
    lambda: [*when_eager.patches(), *compiled_calls.patches(), *conversions.patches()],
)


@contextlib.contextmanager
def inner_gradients_recorded() -> Iterator[None]:
    """Inside this block, any gradient that runs under another one is recorded and swept."""
    if autograd.is_under_our_gradient():
        yield
        return
    with contextlib.ExitStack() as exits:
        writes.watch()  # First, because those patches outlast the others.
        exits.enter_context(eager.launched_from_this_thread())
        exits.enter_context(_takeover)
        exits.enter_context(_corrected)
        if not eager.is_recording():
            exits.enter_context(eager.recording_restored())
        exits.enter_context(writes.stale_tensors_explained())
        exits.enter_context(autograd.under_our_gradient())
        exits.callback(_inner.pullbacks.clear)
        yield
