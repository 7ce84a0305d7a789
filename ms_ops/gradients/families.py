"""Finds the graph for a run of steps. Runs that differ only in sizes and numbers are one family."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from mindspore import Parameter

from ..compat import autograd, source
from ..compat.private import OVERRUNS_WHEN_DYNAMIC
from ..spec import UNKNOWN, Shape, Spec
from ..trace.steps import Step, Value
from .graphs import PATIENCE, Graph, Part, warn_of_compiles
from .writer import Writer, frozen

FAMILIES_KEPT = 1024
# How many members get a static graph, if they come up in the family's first step.
_MOST_FIXED = 8


class _Sizes(NamedTuple):
    """What tells the members of a family apart."""

    shapes: tuple[Shape, ...]  # of the operands, and then of the results
    numbers: tuple[int | float, ...]


class _Run(NamedTuple):
    steps: Sequence[Step]
    results: Sequence[Value]
    varying: set[Value]

    def recipe(self, shapes: Sequence[Shape] = (), parameters: Sequence[int | None] = ()) -> tuple:
        """The arguments of its Graph. They hold none of the run's tensors."""
        writer = Writer(self.steps, self.varying, parameters)
        function = writer.function(source.as_tuple(writer.names[x] for x in self.results))
        specs = [value.spec for value in (*writer.operands, *self.results)]
        specs[: len(shapes)] = (Spec(shape, spec.dtype) for shape, spec in zip(shapes, specs))
        count = len(writer.operands)
        return function, tuple(specs[:count]), tuple(specs[count:]), len({*parameters} - {None})

    def graph(self, shapes: Sequence[Shape] = (), parameters: Sequence[int | None] = ()) -> Graph:
        graph = Graph(*self.recipe(shapes, parameters))
        graph.stays_static = any(step.operator in OVERRUNS_WHEN_DYNAMIC for step in self.steps)
        used = self.varying & {*self.results, *(x for step in self.steps for x in step.operands)}
        for step in self.steps:
            if isinstance(step.call.callee, Graph):
                inner = step.call.callee
                graph.parts += [x._replace(order=x.order + inner.order) for x in inner.parts]
            elif results := [x for x in step.outputs if x in used]:
                alone = _Run([step], results, self.varying).recipe()
                graph.parts.append(Part(step.words, functools.partial(Graph, *alone), 0))
        return graph


class _Family:
    def __init__(self, first: _Sizes, kept: list[Any]) -> None:
        self.first, self.kept, self.born = first, kept, autograd.outermost_gradient()
        # One model may run the same lines at several scales, none of which ever changes.
        self.fixed: dict[_Sizes, Graph] = {}
        self.general: Graph | None = None
        self.shapes = first.shapes
        self.parameters: list[int | None] = [None] * len(first.numbers)

    def _widen(self, sizes: _Sizes) -> bool:
        """Whether something that was constant so far is not. Like numbers share a parameter."""
        shapes = tuple(
            old if old == new else tuple(a if a == b else UNKNOWN for a, b in zip(old, new))
            for old, new in zip(self.shapes, sizes.shapes)
        )
        histories: dict[tuple, int] = {}
        parameters = [
            None
            if parameter is None and first == now
            else histories.setdefault((parameter, first, now, type(now)), len(histories))
            for parameter, first, now in zip(self.parameters, self.first.numbers, sizes.numbers)
        ]
        before, self.shapes, self.parameters = (self.shapes, self.parameters), shapes, parameters
        return before != (shapes, parameters)

    def member(self, run: _Run, sizes: _Sizes) -> tuple[Graph, tuple]:
        """The graph, and the numbers that it takes."""
        is_young = self.born == autograd.outermost_gradient() and len(self.fixed) < _MOST_FIXED
        if is_young and sizes not in self.fixed:
            self.fixed[sizes] = run.graph()
        if sizes in self.fixed:
            return self.fixed[sizes], ()
        if self._widen(sizes) or self.general is None:
            self.general = run.graph(self.shapes, self.parameters)
        numbers = {key: n for key, n in zip(self.parameters, sizes.numbers) if key is not None}
        return self.general, tuple(numbers.values())


_families: collections.OrderedDict[Hashable, _Family] = collections.OrderedDict()
# For the step at which a run begins: in which outermost gradients it was new, and how it last was.
_novelties: dict[Hashable, tuple[set[int], list]] = {}


def _warn_if_always_new(steps: Sequence[Step], lines: list[str]) -> None:
    gradients, earlier = _novelties.get(steps[0].mark, (set(), []))
    count = len(gradients)
    if count >= PATIENCE:
        return
    gradients.add(autograd.outermost_gradient())
    now = [(line, frozen(Writer([step], set()).constants, [])) for step, line in zip(steps, lines)]
    _novelties[steps[0].mark] = gradients, now
    if len(gradients) == PATIENCE:
        changed = (step for step, new, old in zip(steps, now, earlier) if new != old)
        warn_of_compiles(
            next(changed, steps[-1]).words,
            "what is computed there keeps changing: a path, the length of a list, or a constant",
            "Make such a constant a Tensor, and pad such a list to a few lengths.",
        )


def _outline(value: Value) -> Hashable:
    """A weight keeps its shape, and an extent of 0 or 1 decides how a tensor broadcasts."""
    shape, dtype = value.spec
    return dtype, shape if isinstance(value.owner, Parameter) else (
        *[n < 2 and n + 1 for n in shape],
    )


def graph_of(
    steps: Sequence[Step], results: Sequence[Value], varying: set[Value]
) -> tuple[Graph, list[Value], tuple]:
    """The graph that computes ``results`` by these steps, with its operands and its numbers."""
    writer, kept = Writer(steps, varying), []  # type: ignore[var-annotated]
    key = (
        (*writer.lines, *[writer.names[x] for x in results]),
        frozen(list(writer.constants.values()), kept),
        (*map(_outline, writer.operands), *[_outline(x) for s in steps for x in s.outputs]),
        tuple([step.place for step in steps]),
    )
    shapes = tuple([value.spec.shape for value in (*writer.operands, *results)])
    sizes = _Sizes(shapes, tuple(writer.numbers))
    family = _families.pop(key, None)
    if family is None:
        family = _Family(sizes, kept)
        if len(steps) > 1 or not isinstance(steps[0].call.callee, Graph):
            _warn_if_always_new(steps, writer.lines)
    _families[key] = family
    if len(_families) > FAMILIES_KEPT:
        _families.popitem(last=False)
    graph, numbers = family.member(_Run(steps, results, varying), sizes)
    return graph, writer.operands, numbers
