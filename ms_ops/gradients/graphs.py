"""A compiled function of tensors that eager code can differentiate, to any order."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .. import replacements
from ..compat import autograd, context, rules, source, tensors
from ..compat.observer import OperatorCall, observed_by, observer
from ..spec import CONTINUOUS, HALVES, UNKNOWN, Function, Spec, is_dynamic

# At how many shapes a dynamic graph must agree with the static one.
_CONFIRMATIONS = 2
# How many compiles for one line are worth a warning.
PATIENCE = 16
_numbers = itertools.count()


class Part(NamedTuple):
    """For messages: one step that a graph computes or differentiates."""

    words: str
    make: Function  # gives the Graph of that step alone
    order: int


def warn_of_compiles(words: str, cause: str, cure: str) -> None:
    warnings.warn(
        f"The nested gradient through {words} is compiled again and again, because {cause}. "
        f"MindSpore keeps megabytes for each compile until the process ends. {cure}",
        RuntimeWarning,
        1,
    )


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.astype(ms.float32) if tensor.dtype in HALVES else tensor).asnumpy()


def are_close(computed: Tensor, seen: Tensor) -> bool:
    """Whether two runs of one computation agree, within rounding."""
    if (computed.shape, computed.dtype) != (seen.shape, seen.dtype):
        return False
    if not context.computes_values():
        return True
    share, expected = 5e-2 if seen.dtype in HALVES else 1e-3, _as_array(seen)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(_as_array(computed), expected, 0, share * max(scale, share), equal_nan=True)


def repeats(run: Function, expected: tuple) -> bool:
    """Some kernels keep state, and go wrong only from their second run on."""
    with autograd.outside_autograd(), observed_by(None):
        return all(all(map(are_close, run(), expected)) for _ in range(2))


def _plain(x: Tensor) -> Tensor:
    """A graph would tell Parameters apart by name, and compile hooks and constant tensors in."""
    return x.view(x.shape) if x.param_info or x.const_arg or x.hooks() else x


def _jit(function: Function) -> Function:
    # MindSpore logs a warning when two jit functions have one name and one source.
    function.__name__ = f"graph{next(_numbers)}"
    return ms.jit(function)


class Graph:
    """A function from tensors, and then Python numbers, to a tuple of tensors.

    With numbers or unknown extents it is *general*, and is compiled once for all their values.
    Until that graph has agreed with static ones, and for good if it does not, those are used.

    Attributes:
        function: Its source form, for use in other graphs.
        operands, results: Their Specs.
        count: Of the numbers.
        order: How often its parts are differentiated here.
        origin: The graph of order 0.
    """

    def __init__(
        self,
        function: Function,
        operands: tuple[Spec, ...],
        results: tuple[Spec, ...],
        count: int = 0,
        pulled: Graph | None = None,
    ) -> None:
        self.function, self.operands, self.results, self.count = function, operands, results, count
        self.origin: Graph = pulled.origin if pulled else self
        self.order: int = pulled.order + 1 if pulled else 0
        self.parts: list[Part] = pulled.parts if pulled else []
        # Whether it gave what the eager run gave. Whether it, or a derivative, cannot be general.
        self.is_confirmed = self.stays_static = False
        self._static = _jit(function)
        self.is_general = bool(count) or is_dynamic(*(spec.shape for spec in operands))
        self._general: Function | None = None
        self._has_failed = False
        self._static_runs: set[Hashable] = set()
        self._pullbacks: dict[tuple[int, ...], Graph] = {}

    def pullback(self, wanted: tuple[int, ...]) -> Graph:
        """(*operands, *cotangents, *numbers) -> the gradients of the operands at these places."""
        if wanted not in self._pullbacks:
            names = [f"a{n}" for n in range(len(self.operands))]
            cotangents = [f"d{n}" for n in range(len(self.results))]
            numbers = [f"s{n}" for n in range(self.count)]
            # The compiler drops the gradients that are not returned.
            backward = source.function(
                names + cotangents + numbers,
                f"found = pull({', '.join(names + numbers)}, {source.as_tuple(cotangents)})",
                f"return {source.as_tuple(f'found[{n}]' for n in wanted)}",
                pull=rules.pullback_in_graph(self.function, len(names + numbers)),
            )
            results = tuple(self.operands[n] for n in wanted)
            operands = self.operands + self.results
            self._pullbacks[wanted] = Graph(backward, operands, results, self.count, self)
        return self._pullbacks[wanted]

    def _run_general(self, operands: list[Tensor], numbers: tuple) -> tuple:
        if self._general is None:
            names = [f"a{n}" for n in range(len(operands) + self.count)]
            twin = source.function(names, f"return own({', '.join(names)})", own=self.function)
            unknown = {
                name: Tensor(shape=[None if n == UNKNOWN else n for n in shape], dtype=dtype)
                for name, (shape, dtype) in zip(names, self.operands)
                if is_dynamic(shape)
            }
            self._general = _jit(ms.enable_dynamic(**unknown)(twin) if unknown else twin)
        return self._general(*operands, *map(ms.mutable, numbers))

    def _results(self, operands: list[Tensor], numbers: tuple) -> tuple:
        if len(self._static_runs) >= _CONFIRMATIONS and not self._has_failed:
            with contextlib.suppress(Exception):
                return self._run_general(operands, numbers)
            self._has_failed = self.origin.stays_static = True
        results = self._static(*operands, *numbers)
        signature = self.is_general and (tuple(x.shape for x in operands), numbers)
        if signature and signature not in self._static_runs:
            self._static_runs.add(signature)
            self._has_failed = True
            with contextlib.suppress(Exception):
                general = functools.partial(self._run_general, operands, numbers)
                self._has_failed = self.origin.stays_static or not repeats(general, results)
            self.origin.stays_static |= self._has_failed
            if len(self._static_runs) == PATIENCE and self.order == 1:
                warn_of_compiles(
                    self.parts[0].words,
                    "MindSpore has no derivative of it for sizes or numbers that change",
                    "Pad its inputs to a few sizes, and keep its numbers to a few values.",
                )
        return results

    def run_static(self, *given: Any) -> tuple:
        count = len(self.operands)
        return self._static(*map(_plain, given[:count]), *given[count:])

    def run(self, *given: Any) -> tuple:
        """The results, with no gradient."""
        with autograd.outside_autograd(), observed_by(None):
            plain = [_plain(x) for x in given[: len(self.operands)]]
            numbers = given[len(plain) :]
            results = self._results(plain, numbers)
            # A tensor has one place in the record of a gradient, so each result must be its own.
            own, taken = [], set(map(id, plain))
            for x in results:
                own.append(rules.copied(x) if id(x) in taken else x)
                taken.add(id(x))
            return tuple(own)

    def blame(self, error: Exception) -> RuntimeError:
        """Compiles each step alone, to find the one that fails."""
        culprit, order = "the function", self.order
        for words, make, own_order in self.parts:
            try:
                graph = make()
                for _ in range(order + own_order):
                    kinds = (spec.dtype for spec in graph.operands)
                    graph = graph.pullback(tuple(n for n, k in enumerate(kinds) if k in CONTINUOUS))
                with autograd.outside_autograd(), observed_by(None):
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

    def _run_recorded(self, *given: Any) -> tuple:
        operands, numbers = given[: len(self.operands)], given[len(self.operands) :]
        in_integers = any(spec.dtype not in CONTINUOUS for spec in self.results)
        tracked = tuple(
            n
            for n, x in enumerate(operands)
            if autograd.is_tracked(x) and (in_integers or self.operands[n].dtype in CONTINUOUS)
        )

        def forward(*operands: Tensor) -> tuple:
            try:
                return self.run(*operands, *numbers)
            except Warning:
                raise
            except Exception as error:
                raise self.blame(error) from error

        def rule(*given: Any) -> tuple:
            *operands, _, cotangents = given
            # MindSpore unpacks a tuple of one.
            cotangents = (cotangents,) if isinstance(cotangents, Tensor) else cotangents
            found = dict(zip(tracked, self.pullback(tracked)(*operands, *cotangents, *numbers)))
            return tuple(found.get(n) for n in range(len(operands)))

        with observed_by(None):
            return (rules.when_eager(forward, rule) if tracked else forward)(*operands)

    def __call__(self, *given: Any) -> tuple:
        tape = observer()
        if tape is None:
            return self._run_recorded(*given)
        return tape.operator(OperatorCall("gradient", self, self._run_recorded, given, {}))
