"""Finds the operator at fault by experiment: each step that ran is tried again on its own."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from .. import places
from ..compat.autograd import memory
from ..compat.eager import recording_restored, synchronize
from ..ops.relu import relu_grad_v3
from ..spec import FLOATS, Function
from .derivatives import Derivatives
from .differences import WRONG
from .progress import Progress
from .recording import Operand, Recording, Suspect
from .state import State, copy_of, to_array
from .subject import GRAPH, PYNATIVE, Subject, flattened


def _parabolas(values: Sequence[Tensor]) -> tuple:
    """For each tensor that is to be bent: a centre, and a scale."""
    scales = (float(np.abs(to_array(x)).max(initial=0)) or 1.0 for x in values)
    return tuple((copy_of(x), s) if x.dtype in FLOATS else None for x, s in zip(values, scales))


def _along_parabolas(values: tuple, parabolas: tuple) -> tuple:
    bent: tuple = ()
    for number in range(len(values)):
        x = values[number]
        if parabolas and parabolas[number] is not None:
            centre, scale = parabolas[number]
            x = x + (x - centre) * (x - centre) / scale
        bent = bent + (x,)
    return bent


def _is_from_ours(x: Operand) -> bool:
    """Whether it is the result of one of our operators, or a view of that."""
    if x.maker is None or x.maker.is_ours:
        return x.maker is not None
    viewed = (y for y in x.maker.inputs if memory(y.tensor) == memory(x.tensor))
    return any(map(_is_from_ours, viewed))


class _BetweenCurves(nn.Cell):
    """A wrong second derivative shows only between curves.

    These are parabolas through the recorded values, with the slope 1.
    """

    def __init__(self, step: Suspect, function: Function, is_last: bool) -> None:
        super().__init__(auto_prefix=False)
        self.function, inputs = function, [x.tensor for x in step.inputs]
        results = flattened(step.function(step.inputs)(*map(copy_of, inputs)))
        self.before, self.after = _parabolas(inputs), () if is_last else _parabolas(results)
        self.from_ours = tuple(map(_is_from_ours, step.inputs))

    def construct(self, *tensors: Tensor) -> tuple:
        bent = _along_parabolas(tensors, self.before)
        given: tuple = ()
        for number in range(len(bent)):
            x = bent[number]
            # Some of MindSpore's faults do not show right after an operator of ours.
            given = given + (
                relu_grad_v3(ops.ones(x.shape, x.dtype), x) if self.from_ours[number] else x,
            )
        return _along_parabolas(flattened(self.function(*given)), self.after)


def _subject(function: Function, inputs: Sequence[Tensor]) -> tuple[Subject, Any]:
    """The step as a function to check, and its outputs with their dtypes."""
    subject = Subject(function, [copy_of(x) for x in inputs], State())
    subject.positions = tuple(range(len(inputs)))
    return subject, subject.first_run()


def _drop_queued_error() -> None:
    """An eager operator fails after its call has returned, and the next call would raise that."""
    with contextlib.suppress(Exception):
        synchronize()


class Suspects:
    """Experiments on the steps of one recorded run."""

    def __init__(self, subject: Subject, recording: Recording, progress: Progress) -> None:
        self.subject, self.recording, self.progress = subject, recording, progress
        self.steps = recording.steps

    @property
    def identities(self) -> list[int]:
        """For each variable, the id by which the recording knows it."""
        inputs = (self.recording.inputs[position] for position in self.subject.positions)
        return [id(x) for x in (*inputs, *self.subject.parameters)]

    def _failing(
        self, test: Callable[[Suspect], Any], steps: Iterable[Suspect]
    ) -> Iterator[Suspect]:
        """A test that cannot be run on a step clears it."""
        for step in self.progress.over(list(steps), "trying each operator alone"):
            self.subject.prepare(PYNATIVE)
            fails = False
            with contextlib.suppress(Exception), recording_restored():
                fails = test(step)
            _drop_queued_error()
            if fails:
                yield step

    def _one_of_each_kind(self) -> Iterable[Suspect]:
        kinds: dict[Any, Suspect] = {}
        for step in self.steps:
            if step.inputs and step.has_gradient and any(x.sources for x in step.outputs):
                kinds.setdefault(step.kind, step)
        return kinds.values()

    def _derivatives(
        self, step: Suspect, mode: str, order: int, curved: bool = True
    ) -> Derivatives:
        """The step's own, with cotangents for each order up to ``order``."""
        ms.set_context(mode=ms.PYNATIVE_MODE)
        function = step.function(step.inputs, for_graph=mode == GRAPH)
        if curved and order > 1:
            is_last = any(x in self.recording.results for x in step.outputs)
            function = _BetweenCurves(step, function, is_last)
        subject, outputs = _subject(function, [x.tensor for x in step.inputs])
        derivatives = Derivatives(subject, *outputs)
        for _ in range(1, order):
            derivatives.add_order([np.ones(x.shape) for x in derivatives.point])
        return derivatives

    def _is_wrong(self, order: int, mode: str, step: Suspect) -> bool:
        if any(x.tensor.dtype not in FLOATS for x in step.inputs):
            return False
        derivatives = self._derivatives(step, mode, order)
        claim = derivatives.claim(mode, order)
        verdicts = (derivatives.verdict(mode, order, claim, g) for g in derivatives.groups())
        return any(verdict.outcome == WRONG for verdict in verdicts)

    def at_a_kink(self) -> Suspect | None:
        """The first step that is not smooth at its recorded operands."""
        rng = np.random.default_rng(0)

        def has_kink(step: Suspect) -> bool:
            function, point = step.function(step.inputs), [to_array(x.tensor) for x in step.inputs]
            line = [rng.uniform(-1, 1, x.shape) * (np.abs(x).max() or 1) for x in point]

            def at(by: float) -> np.ndarray:
                moved = (Tensor(np.asarray(x + by * d, x.dtype)) for x, d in zip(point, line))
                return to_array(flattened(function(*moved))[0]).astype(float)

            wide, narrow = (np.abs(at(by) + at(-by) - 2 * at(0)) for by in (2**-7, 2**-10))
            # A smooth bend would be 64 times smaller.
            return bool(((narrow > wide / 10) & (narrow > 2**-16 * np.abs(at(0)).max())).any())

        return next(self._failing(has_kink, self.recording.with_gradients_to_results()), None)

    def wrong(self, order: int, modes: Sequence[str]) -> list[Suspect]:
        """The steps whose derivative of this order is wrong in these modes."""

        def is_wrong(step: Suspect) -> bool:
            # Our operators are recorded as their eager plans, which no graph can call.
            tried = [PYNATIVE] if step.is_ours or (order == 1 and PYNATIVE in modes) else modes
            return all(self._is_wrong(order, mode, step) for mode in tried)

        return list(self._failing(is_wrong, self._one_of_each_kind()))

    def raising(self, order: int, mode: str) -> tuple[Suspect, Exception] | None:
        """The first step whose derivative of this order raises, and its own error."""
        errors = []

        def raises(step: Suspect) -> bool:
            derivatives = self._derivatives(step, mode, order)
            derivatives.claim(mode, order - 1)
            try:
                derivatives.claim(mode, order)
            except Exception as error:
                errors.append(error)
            return bool(errors)

        steps = (s for s in self._one_of_each_kind() if mode == PYNATIVE or not s.is_ours)
        step = next(self._failing(raises, steps), None)
        return (step, errors[0]) if step else None

    def without_finite_derivative(self, order: int) -> list[Suspect]:
        def fails(step: Suspect) -> bool:
            claim = self._derivatives(step, PYNATIVE, order, curved=False).claim(PYNATIVE, order)
            return not all(np.isfinite(array).all() for array in claim)

        return list(self._failing(fails, self.recording.with_gradients_to_results()))

    def starting(self, is_bad: Callable[[np.ndarray], np.ndarray]) -> Suspect | None:
        """The first step that makes bad values out of good ones."""

        def any_bad(operands: list[Operand]) -> bool:
            return any(is_bad(to_array(x.tensor)).any() for x in operands)

        return next((s for s in self.steps if any_bad(s.outputs) and not any_bad(s.operands)), None)

    def _backward_steps(self, order: int, steps: Iterable[Suspect]) -> Iterator[Suspect]:
        """What runs in the derivative of each step, up to an error."""

        def record(step: Suspect) -> None:
            derivatives = self._derivatives(step, PYNATIVE, order, curved=False)
            with recording.running():
                derivatives.claim(PYNATIVE, order)

        for step in steps:
            recording = Recording(State())
            next(self._failing(record, [step]), None)
            yield from recording.steps

    def overflowing(self, step: Suspect, order: int) -> Suspect | None:
        """What makes an infinity without a zero, before that step or in its backward pass."""

        def overflows(step: Suspect) -> bool:
            given = [to_array(x.tensor) for x in step.operands]
            places = (np.isinf(to_array(x.tensor)) for x in step.outputs)
            is_inf = next(filter(np.any, places), None)
            if is_inf is None or not given or not all(np.isfinite(x).all() for x in given):
                return False
            return not any(x.shape == is_inf.shape and not x[is_inf].all() for x in given)

        return next(filter(overflows, [*self.steps, *self._backward_steps(order, [step])]), None)

    def cured_by_position(self, order: int) -> Suspect | None:
        """A Cell with a bprop whose gradient compiles only if it is given no keyword."""

        def is_cured(step: Suspect) -> bool:
            _, cell, _, arguments, keywords = step.call
            bound = inspect.signature(cell.construct).bind(*arguments, **keywords)
            bound.apply_defaults()
            call = step.call._replace(arguments=bound.args, keywords={})
            self._derivatives(dataclasses.replace(step, call=call), GRAPH, order).claim(
                GRAPH, order
            )
            return True

        steps = (s for s in self.steps if s.call.name == "bprop" and s.call.keywords)
        return next(self._failing(is_cured, steps), None)

    def cutting_off(self, lost: Sequence[int]) -> dict[Suspect, list[int]]:
        """The steps that use these variables and pass no gradient back to them."""
        numbers = {self.identities[number]: number for number in lost}
        found: dict[Suspect, list[int]] = {}

        def cuts(step: Suspect) -> bool:
            cut = set(step.hidden)
            if any(x.sources & numbers.keys() for x in step.inputs):
                derivatives = self._derivatives(step, PYNATIVE, 1)
                claim = derivatives.claim(PYNATIVE, 1)
                for n, x in enumerate(step.inputs):
                    is_lost = x.sources & numbers.keys() and not claim[n].any()
                    if is_lost and derivatives.verdict(PYNATIVE, 1, claim, [n]).outcome == WRONG:
                        cut |= x.sources
            found[step] = sorted(numbers.pop(key) for key in cut & numbers.keys())
            return bool(found[step])

        steps = self.recording.with_gradients_to_results() if numbers else []
        return {step: found[step] for step in self._failing(cuts, reversed(steps))}

    def doing_nothing_in_place(self) -> list[Suspect]:
        """On a CPU, PyNative mode silently skips some in-place methods."""

        def is_skipped(step: Suspect) -> bool:
            return np.array_equal(
                to_array(step.operands[0].tensor), to_array(step.outputs[0].tensor)
            )

        return [step for step in self.steps if step.in_place and step.outputs and is_skipped(step)]

    def runs(self, step: Suspect, mode: str, dtype: Any = None) -> bool:
        """Whether a step runs: with its floats cast to ``dtype``, if that is given."""
        floats = list(dict.fromkeys(x for x in step.operands if x.tensor.dtype in FLOATS))

        def attempt(step: Suspect) -> bool:
            inputs = [copy_of(x.tensor).astype(dtype or x.tensor.dtype) for x in floats]
            subject, _ = _subject(step.function(floats, for_graph=mode == GRAPH), inputs)
            return bool(subject.run(subject.forward, mode))

        return any(self._failing(attempt, [step]))

    def with_mixed_floats(self) -> Iterator[Suspect]:
        mixed = {s.kind: s for s in reversed(self.steps) if len(s.floats) > 1 and not s.is_ours}
        return (step for step in reversed(mixed.values()) if not self.runs(step, GRAPH))

    def kernel_without_bprop(self, order: int) -> places.Place:
        """Where an ops.Custom with no bprop is launched, in the derivative before this order."""
        steps = self._backward_steps(order - 1, self._one_of_each_kind())
        kernels = (step for step in steps if isinstance(step.call.callee, ops.Custom))
        return next((s.place for s in kernels if s.call.callee.bprop is None), places.NOWHERE)
