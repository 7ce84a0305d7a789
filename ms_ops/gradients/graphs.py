"""Compiles recorded steps and their derivatives. A graph is found again by its structure."""

from __future__ import annotations

import collections
import functools
import itertools
import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from .. import replacements
from ..compat import autograd, context, observing, rules, source, tensors
from ..compat.observer import observed_by, observer
from ..spec import CONTINUOUS, FLOATS, INDICES, Function, Spec
from .tape import Step, Value

GRAPHS_KEPT = 1024
# How many graphs for the same lines, with other constants or other shapes, are worth a warning.
_PATIENCE, _PATIENCE_WITH_SHAPES = 3, 16
_PLAIN = frozenset({int, bool, str, bytes, type(None), type(...)})
_MOST_SIZES = 16
_TAKES_SIZES = re.compile(
    "Pad|Col2Im|Resize|Adaptive|Diag|Band|Affine|Tile|Reshape|Slice|Broadcast|Reduce|Cum|Repeat"
)
_numbers = itertools.count()
_all_gradients = ops.GradOperation(get_all=True, sens_param=True)


def at(step: Step) -> str:
    file, line = step.place
    return f"'{step.name}' at {file}:{line}" if file else f"'{step.name}'"


def _plain(x: Tensor) -> Tensor:
    """A graph would tell Parameters apart by name, and compile hooks and constant tensors in."""
    return x.view(x.shape) if x.param_info or x.const_arg or x.hooks() else x


class Graph:
    """A function from tensors to a tuple of tensors, which eager code can differentiate.

    Attributes:
        function: Its source form, for use in other graphs.
        operands, results: Their Specs.
        parts: For messages: each step that it computes or differentiates, as ``(words, make)``,
            where ``make()`` is the Graph of that step alone.
        order: How often those steps are differentiated here.
    """

    def __init__(
        self, function: Function, operands: tuple, results: tuple, parts: list, order: int = 0
    ) -> None:
        self.function, self.operands, self.results = function, operands, results
        self.parts, self.order = parts, order
        self.is_confirmed = False
        # MindSpore logs a warning when two jit functions have one name and one source.
        function.__name__ = f"graph{next(_numbers)}"
        self._compiled = ms.jit(function)
        self._pullbacks: dict[tuple[int, ...], Graph] = {}
        self._with_rules: dict[tuple[int, ...], Function] = {}

    def pullback(self, wanted: tuple[int, ...]) -> Graph:
        """(*operands, *cotangents) -> the gradients of the operands at these positions."""
        if wanted not in self._pullbacks:
            names = [f"a{n}" for n in range(len(self.operands))]
            cotangents = [f"d{n}" for n in range(len(self.results))]
            # The compiler drops the gradients that are not returned.
            backward = source.function(
                names + cotangents,
                f"found = gradients(forward)({', '.join(names)}, {source.as_tuple(cotangents)})",
                f"return {source.as_tuple(f'found[{n}]' for n in wanted)}",
                gradients=_all_gradients,
                forward=self.function,
            )
            results = tuple(self.operands[n] for n in wanted)
            self._pullbacks[wanted] = Graph(
                backward, self.operands + self.results, results, self.parts, self.order + 1
            )
        return self._pullbacks[wanted]

    def run(self, *operands: Tensor) -> tuple:
        """The results, with no gradient."""
        with autograd.compiling_aside(), observed_by(None):
            plain = [_plain(x) for x in operands]
            results = self._compiled(*plain)
            # A tensor has one place in the record of a gradient, so each result must be its own.
            own, taken = [], set(map(id, plain))
            for x in results:
                own.append(rules.copied(x) if id(x) in taken else x)
                taken.add(id(x))
            return tuple(own)

    def _explained(self, *operands: Tensor) -> tuple:
        try:
            return self.run(*operands)
        except Exception as error:
            raise self.blame(error) from error

    def blame(self, error: Exception) -> RuntimeError:
        """Compiles each step alone, to find the one that fails."""
        culprit, order = "the function", self.order
        for words, make, own_order in self.parts:
            try:
                graph = make()
                for _ in range(order + own_order):
                    kinds = (spec.dtype for spec in graph.operands)
                    graph = graph.pullback(tuple(n for n, k in enumerate(kinds) if k in CONTINUOUS))
                with autograd.compiling_aside(), observed_by(None):
                    autograd.compile_only(
                        graph.function, *(tensors.zeros(*x) for x in graph.operands)
                    )
            except Exception as own:
                culprit, order, error = words, order + own_order, own
                break
        lacking = re.search(r"Primitive (\w+)'s bprop not defined", str(error))
        lines = (line for line in str(error).splitlines() if re.search(r"\w", line))
        reason = " ".join(next(lines, "") for _ in range(2 if str(error).startswith("\n-") else 1))
        if lacking:
            reason = f"MindSpore's {lacking[1]} has no backward rule (bprop not defined)."
        row = replacements.matching(error)
        if row or lacking:
            reason += f" {row.fix if row else replacements.LAST_RESORT}"
        return RuntimeError(f"The derivative of order {order} of {culprit} fails: {reason}")

    def _with_rule(self, tracked: tuple[int, ...]) -> Function:
        if tracked not in self._with_rules:

            def rule(*given: Any) -> tuple:
                *operands, _, cotangents = given
                # MindSpore unpacks a tuple of one.
                cotangents = (cotangents,) if isinstance(cotangents, Tensor) else cotangents
                found = dict(zip(tracked, self.pullback(tracked)(*operands, *cotangents)))
                return tuple(found.get(n) for n in range(len(operands)))

            self._with_rules[tracked] = rules.when_eager(self._explained, rule)
        return self._with_rules[tracked]

    def __call__(self, *operands: Tensor) -> tuple:
        in_integers = any(spec.dtype not in CONTINUOUS for spec in self.results)
        tracked = tuple(
            n
            for n, x in enumerate(operands)
            if autograd.is_tracked(x) and (in_integers or self.operands[n].dtype in CONTINUOUS)
        )

        def run(*given: Tensor) -> tuple:
            with observed_by(None):
                return (self._with_rule(tracked) if tracked else self._explained)(*given)

        tape = observer()
        call = observing.Call("gradient", self, run, operands, {})
        return tape.operator(call) if tape else run(*operands)


def _frozen(value: Any, kept: list[Any]) -> Any:
    """A key that is equal only for constants that a graph cannot tell apart."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if isinstance(value, (tuple, list)):
        return kind, *(_frozen(item, kept) for item in value)
    if isinstance(value, dict):
        return kind, *((key, _frozen(item, kept)) for key, item in value.items())
    if isinstance(value, (float, complex, slice, np.generic, ms.Type)):
        return kind, repr(value)
    if isinstance(value, Tensor):
        return _frozen(value.asnumpy(), kept)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, ops.Primitive):
        return kind, _frozen(vars(value), kept)
    kept.append(value)
    return id(value)


def _spec(value: Value) -> Spec:
    return Spec(value.tensor.shape, value.tensor.dtype)


class _Writer:
    """Writes steps as source. A Value that none of them computes becomes an operand."""

    def __init__(self, steps: Sequence[Step], varying: set[Value]) -> None:
        self.operands: list[Value] = []
        self.names: dict[Value, str] = {}
        self.constants: dict[str, Any] = {}
        self.lines: list[str] = []
        self._varying = varying
        for step in steps:
            self._write(step)

    def _constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _expression(self, item: Any) -> str:
        if (
            isinstance(item, Value)
            and item not in self._varying
            and self._may_be_shape(item.tensor)
        ):
            return self._constant(Tensor(item.tensor.asnumpy().copy()))
        if isinstance(item, Value):
            if item not in self.names:
                self.names[item] = f"a{len(self.operands)}"
                self.operands.append(item)
            return self.names[item]
        if isinstance(item, (tuple, list)):
            parts = [self._expression(part) for part in item]
            return f"[{', '.join(parts)}]" if isinstance(item, list) else source.as_tuple(parts)
        return self._constant(item.item() if isinstance(item, np.generic) else item)

    def _may_be_shape(self, tensor: Tensor) -> bool:
        """As an operand, a size or a padding would make the graph's shapes dynamic."""
        is_small = tensor.dtype in INDICES and tensor.size <= _MOST_SIZES
        return is_small and bool(_TAKES_SIZES.search(self._step.name)) and context.computes_values()

    def _write(self, step: Step) -> None:
        self._step = step
        given = [self._expression(item) for item in step.arguments]
        # Mixed precision casts the operands where no observer sees it, so go by the result.
        dtype = step.outputs[0].tensor.dtype
        if dtype in FLOATS and not isinstance(step.callee, Graph):
            for n, item in enumerate(step.arguments[: 1 if "Norm" in step.name else None]):
                if isinstance(item, Value) and dtype != item.tensor.dtype in FLOATS:
                    given[n] = f"cast({given[n]}, {self._constant(dtype)})"
        given += [f"{key}={self._expression(item)}" for key, item in step.keywords.items()]
        if step.callee is not None:
            callee = self._constant(step.callee)
        elif step.name == "__getitem__":
            callee = self._constant(_item)
        else:
            callee = f"{given.pop(0)}.{step.name}"
        result = f"r{len(self.lines)}"
        self.lines.append(f"{result} = {callee}({', '.join(given)})")
        self._name(step.result, result)

    def _name(self, result: Any, expression: str) -> None:
        if isinstance(result, Value) and result in self._varying:
            self.names[result] = expression
        elif isinstance(result, (tuple, list)):
            for n, item in enumerate(result):
                self._name(item, f"{expression}[{n}]")


def _item(x: Tensor, index: Any) -> Tensor:
    return x[index]


def _built(lines: tuple[str, ...], constants: dict, operands: tuple, results: tuple) -> Graph:
    helpers = {k: c.function if isinstance(c, Graph) else c for k, c in constants.items()}
    names = (f"a{n}" for n in range(len(operands)))
    function = source.function(names, *lines, cast=tensors.cast, **helpers)
    return Graph(function, operands, results, [])


def _recipe(steps: Sequence[Step], results: Sequence[Value], varying: set[Value]) -> tuple:
    writer = _Writer(steps, varying)
    lines = (*writer.lines, f"return {source.as_tuple(writer.names[x] for x in results)}")
    specs = tuple(map(_spec, writer.operands)), tuple(map(_spec, results))
    return writer.operands, (lines, writer.constants, *specs)


_graphs: collections.OrderedDict[Hashable, tuple[Graph, list]] = collections.OrderedDict()
_compiles: collections.Counter[int] = collections.Counter()


def _warn_if_repeated(structure: Hashable, steps: Sequence[Step]) -> None:
    lines = tuple((step.name, step.place) for step in steps)
    by_numbers = (
        "an operator gets a new Python number on each call. MindSpore keeps about 1 MB for each "
        "compile until the process ends. Make the number a Tensor."
    )
    by_shapes = (
        "its shapes keep changing. MindSpore keeps megabytes for each compile until the process "
        "ends. Pad the inputs to a few sizes, and mask the padding."
    )
    for key, patience, cause in (
        (hash((structure, lines)), _PATIENCE, by_numbers),
        (hash(lines), _PATIENCE_WITH_SHAPES, by_shapes),
    ):
        _compiles[key] += 1
        if _compiles[key] == patience:
            start = f"The nested gradient that begins with {at(steps[0])}"
            warnings.warn(
                f"{start} is compiled again and again, because {cause}", RuntimeWarning, 1
            )
        if _compiles[key] > 1:
            return


def graph_of(
    steps: Sequence[Step], results: Sequence[Value], varying: set[Value]
) -> tuple[Graph, list[Value]]:
    """The graph that computes ``results`` by these steps, and its operands.

    Only Values in ``varying`` are computed again. So an index or a mask is the one that was seen.
    """
    operands, recipe = _recipe(steps, results, varying)
    lines, constants, *specs = recipe
    kept: list[Any] = []
    structure = lines, *specs
    key = structure, _frozen(constants, kept)
    if key not in _graphs:
        graph = _built(*recipe)
        used = varying & {*results, *(value for step in steps for value in step.inputs)}
        for step in steps:
            if isinstance(step.callee, Graph):
                inner = step.callee
                graph.parts += [(words, make, n + inner.order) for words, make, n in inner.parts]
            elif used.intersection(step.outputs):
                _, alone = _recipe([step], [x for x in step.outputs if x in used], varying)
                graph.parts.append((at(step), functools.partial(_built, *alone), 0))
        if len(steps) > 1 or not isinstance(steps[0].callee, Graph):
            _warn_if_repeated(structure, steps)
        _graphs[key] = graph, kept
        if len(_graphs) > GRAPHS_KEPT:
            _graphs.popitem(last=False)
    _graphs.move_to_end(key)
    return _graphs[key][0], operands
