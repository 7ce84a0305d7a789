"""The backward pass over a tape.

Runs of ordinary operators are differentiated in a graph, where MindSpore's higher derivatives are
right. A rule written in Python, such as a ``bprop`` or a hook, is called eagerly between them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ..compat import autograd, eager, rules, tensors
from ..spec import CONTINUOUS
from ..trace.steps import Step, Value, leading_to
from ..trees import paired, tree_map
from . import loops
from .families import graph_of
from .graphs import Graph, repeats

# Compile time grows faster than a graph does.
_LONGEST_GRAPH = 256
_add = eager.guard_eager_call(ops.Add())


def _varying(steps: Sequence[Step], variables: Sequence[Value]) -> set[Value]:
    """The Values that depend on the variables."""
    varying = set(variables)
    for step in steps:
        sources = [value for value in step.operands if value in varying]
        if not sources:
            continue
        # MindSpore differentiates integers too, but an index found from floats has no gradient.
        in_integers = any(value.spec.dtype not in CONTINUOUS for value in sources)
        for value in step.outputs:
            dtype = value.spec.dtype
            has_gradient = dtype in CONTINUOUS or (in_integers and dtype != ms.bool_)
            if has_gradient and autograd.is_tracked(value.tensor):
                varying.add(value)
    return varying


def _require_seen(
    steps: Sequence[Step], results: Sequence[Value], variables: Sequence[Value], since: int
) -> None:
    """Asks MindSpore's own record whether a tensor came from a variable by a missed call."""
    sources = [value.tensor for value in variables]
    used = [(value, step) for step in steps for value in step.operands] + [
        (x, None) for x in results
    ]
    for value, step in used:
        if not value.is_made and value.spec.dtype in CONTINUOUS:
            name = autograd.operator_between(value.tensor, sources, since)
            if name:
                user = f"an operand of {step.words}" if step else "the function's result"
                raise RuntimeError(
                    f"A nested gradient cannot follow '{name}', which made {user}: it ran where "
                    "ms_ops cannot observe it. Take this "
                    "gradient in graph mode."
                )


def _runs(steps: Sequence[Step], varying: set[Value]) -> Iterator[list[Step]]:
    """Cuts steps into what one graph can hold, and single steps that have a Python rule."""
    run: list[Step] = []
    heads = loops.heads(steps)
    for step in steps:
        if run and (step.rule or len(run) == _LONGEST_GRAPH or step.mark in heads):
            yield run
            run = []
        run.append(step)
        if step.rule or any(value.owner.hooks() for value in step.outputs if value in varying):
            yield run
            run = []
    if run:
        yield run


def _gives_the_same(
    graph: Graph, steps: Sequence[Step], given: tuple, results: list[Value]
) -> bool:
    """Tries a new graph against the eager run. A single step that fails this raises."""
    if graph.is_confirmed or all(isinstance(step.call.callee, Graph) for step in steps):
        return True
    try:
        graph.is_confirmed = repeats(lambda: graph.run_static(*given), _tensors_of(results))
    except Exception as error:
        if len(steps) == 1:
            raise graph.blame(error) from error
    if len(steps) == 1 and not graph.is_confirmed:
        raise RuntimeError(
            f"A nested gradient cannot follow {steps[0].words}: run again in a graph, it gives "
            "other values. If it is random, draw the random numbers in a call of their own."
        )
    return graph.is_confirmed


def _whole_graph(steps: Sequence[Step], results: list[Value], varying: set[Value]) -> Any:
    """As ``graph_of``, or None if the steps must be cut in two, to set apart one that fails."""
    graph, operands, numbers = found = graph_of(steps, results, varying)
    if graph.stays_static and graph.is_general and len(steps) > 1:
        return None
    given = (*[value.tensor for value in operands], *numbers)
    return found if _gives_the_same(graph, steps, given, results) else None


def _tensors_of(tree: Any) -> Any:
    return tree_map(lambda value: value.tensor, tree, Value)


def _replay_graph(steps: Sequence[Step], varying: set[Value], used: set[Value]) -> None:
    results = [value for step in steps for value in step.outputs if value in used]
    found = _whole_graph(steps, results, varying)
    if not found:
        _replay_graph(steps[: len(steps) // 2], varying, used)
        _replay_graph(steps[len(steps) // 2 :], varying, used)
        return
    graph, operands, numbers = found
    for value, tensor in zip(results, graph(*_tensors_of(operands), *numbers)):
        value.tensor = tensor


def _replay_rule(step: Step) -> None:
    """The recorded results, as a function of the present operands."""
    recorded = tuple(_tensors_of(step.outputs))

    def filled(tree: Any, tensors: Any) -> Any:
        each = iter(tensors)
        return tree_map(lambda _: next(each), tree, Value)

    def rule(*given: Any) -> tuple:
        *operands, out, dout = given
        trees = (
            filled(step.call.arguments, operands),
            filled(step.result, out),
            filled(step.result, dout),
        )
        found = step.rule(*trees)  # type: ignore[misc]
        return tuple(gradient for _, gradient in paired(step.call.arguments, found, Value))

    again = rules.when_eager(lambda *_: rules.copied(recorded), rule)(*_tensors_of(step.operands))
    for value, tensor in zip(step.outputs, again):
        value.tensor = tensor


def replay(steps: Sequence[Step], results: Sequence[Value]) -> None:
    """Gives each Value a tensor whose every derivative, by any eager gradient, is right."""
    made = {value for step in steps for value in step.outputs}
    sources = (value for step in steps for value in step.operands if value not in made)
    varying = _varying(steps, [value for value in sources if autograd.is_tracked(value.tensor)])
    needed = leading_to(results, steps, varying.__contains__)
    used = varying & {*results, *(value for step in needed for value in step.operands)}
    for run in _runs(needed, varying):
        if run[0].rule:
            _replay_rule(run[0])
        else:
            _replay_graph(run, varying, used)


class _Sweep:
    def __init__(self, varying: set[Value]) -> None:
        self.varying = varying
        self.cotangents: dict[Value, Tensor] = {}

    def add(self, value: Value, gradient: Any) -> None:
        if gradient is None or value not in self.varying:
            return
        like = value.tensor
        if not isinstance(gradient, Tensor):
            gradient = Tensor(gradient, like.dtype)
        if gradient.dtype != like.dtype:
            gradient = gradient.astype(like.dtype)
        if gradient.shape != like.shape:
            gradient = gradient.broadcast_to(like.shape)
        known = self.cotangents.get(value)
        self.cotangents[value] = gradient if known is None else _add(known, gradient)

    def take(self, value: Value) -> Tensor:
        """The whole cotangent of a Value, once every use of it has been swept."""
        gradient = self.cotangents.pop(value, None)
        if gradient is None:
            return tensors.zeros_like(value.tensor)
        for hook in value.owner.hooks():
            changed = hook(gradient)
            gradient = gradient if changed is None else changed
        return gradient

    def by_rule(self, step: Step) -> None:
        arguments, result = _tensors_of(step.call.arguments), _tensors_of(step.result)
        gradients = step.rule(arguments, result, tree_map(self.take, step.result, Value))  # type: ignore[misc]
        try:
            for value, gradient in paired(step.call.arguments, gradients, Value):
                self.add(value, gradient)
        except ValueError as error:
            raise ValueError(f"The backward rule of {step.words} is wrong: {error}") from error

    def by_graph(self, steps: Sequence[Step]) -> None:
        results = [value for step in steps for value in step.outputs if value in self.cotangents]
        if not results:
            return
        found = _whole_graph(steps, results, self.varying)
        if not found:
            middle = len(steps) // 2
            self.by_graph(steps[middle:])
            self.by_graph(steps[:middle])
            return
        graph, operands, numbers = found
        wanted = tuple(n for n, value in enumerate(operands) if value in self.varying)
        given = [*(value.tensor for value in operands), *map(self.take, results), *numbers]
        for n, gradient in zip(wanted, graph.pullback(wanted)(*given)):
            self.add(operands[n], gradient)


def gradients(
    steps: Sequence[Step],
    seeds: Sequence[tuple[Value, Any]],
    variables: Sequence[Value],
    since: int,
) -> list[Tensor]:
    """The gradient of each variable, given the cotangent of each result.

    ``since`` is the age, in MindSpore's own record, at which the steps begin.
    """
    results = [value for value, _ in seeds]
    varying = _varying(steps, variables)
    _require_seen(leading_to(results, steps, lambda _: True), results, variables, since)
    sweep = _Sweep(varying)
    for value, cotangent in seeds:
        sweep.add(value, cotangent)
    needed = leading_to(results, steps, varying.__contains__)
    for run in reversed(list(_runs(needed, varying))):
        if not run[0].rule:
            sweep.by_graph(run)
        elif any(value in sweep.cotangents for value in run[0].outputs):
            sweep.by_rule(run[0])
    found = {value: sweep.take(value) for value in dict.fromkeys(variables)}
    return [found[value] for value in variables]
