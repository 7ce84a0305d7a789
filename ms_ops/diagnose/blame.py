"""Finds the line at fault by experiment: each step that ran is tried again on its own."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .. import places
from ..compat import environment
from ..compat.eager import recording_restored, synchronize
from ..ops.relu import relu_grad_v3
from ..spec import FLOATS
from .differences import EPSILONS, WRONG, Differences
from .searches import Held
from .state import copy_of, to_array
from .steps import Recording, Step
from .subject import PYNATIVE, Arrays, Subject

Test = Callable[[Step], bool]


def _outputs(step: Step) -> Arrays:
    return [to_array(x) for x in step(*map(copy_of, step.inputs))]


def _derivatives(step: Step, order: int, curved: bool) -> list[Callable[..., list[Tensor]]]:
    """For each order up to ``order``, a function that gives weighted derivatives of that order.

    ``curved`` puts a parabola before and after the step, each through the recorded point with the
    slope 1. A wrong second derivative shows only between curves.
    """
    rng = np.random.default_rng(0)

    def weights_like(values: Sequence[Tensor]) -> list[Tensor]:
        real = (x.dtype if x.dtype in FLOATS else ms.float32 for x in values)
        return [Tensor(rng.uniform(0.5, 1.5, x.shape), dtype) for x, dtype in zip(values, real)]

    def bend(values: Sequence[Tensor], centres: Sequence[Tensor]) -> list[Tensor]:
        scales = (float(np.abs(to_array(centre)).max(initial=0)) or 1.0 for centre in centres)
        return [
            x + (x - centre) * (x - centre) / scale
            for x, centre, scale in zip(values, centres, scales)
        ]

    results = [copy_of(x) for x in step(*map(copy_of, step.inputs))]
    output_weights = weights_like(results)

    # Some of MindSpore's faults do not show right after an operator of ours, so one stays there.
    def as_they_came(values: Sequence[Tensor]) -> list[Tensor]:
        return [
            relu_grad_v3(ms.ops.ones(x.shape, x.dtype), x) if ours and x.dtype in FLOATS else x
            for x, ours in zip(values, step.from_ours)
        ]

    def value(*tensors: Tensor) -> list[Tensor]:
        outputs = step(*(as_they_came(bend(tensors, step.inputs)) if curved else tensors))
        outputs = bend(outputs, results) if curved and not step.is_last else outputs
        return [x * w if x.dtype in FLOATS else x for x, w in zip(outputs, output_weights)]

    def gradient_of(function: Callable[..., list[Tensor]], weights: list[Tensor] | None) -> Any:
        def gradient(*tensors: Tensor) -> list[Tensor]:
            found = ms.ops.GradOperation(get_all=True)(lambda *x: tuple(function(*x)))(*tensors)
            return [x * w for x, w in zip(found, weights)] if weights else list(found)

        return gradient

    functions = [value]
    for reached in range(1, order + 1):
        functions.append(
            gradient_of(functions[-1], weights_like(step.inputs) if reached < order else None)
        )
    return functions


def _claim(step: Step, order: int) -> Arrays:
    return [to_array(x) for x in _derivatives(step, order, False)[-1](*map(copy_of, step.inputs))]


def is_wrong(order: int, step: Step) -> bool:
    """Whether the step's derivative of this order disagrees with differences of the one before."""
    if any(x.dtype not in FLOATS for x in step.inputs):
        return False
    *_, lower, claimed = _derivatives(step, order, curved=order > 1)
    held = Held()

    def tensors(point: Arrays) -> list[Tensor]:
        return [Tensor(array, x.dtype) for array, x in zip(point, step.inputs)]

    def terms(point: Arrays) -> np.ndarray:
        with held.running(through_jit=False):
            return np.concatenate(
                [to_array(x).astype(np.float64).ravel() for x in lower(*tensors(point))]
            )

    def rounded(point: Arrays) -> Arrays:
        return [to_array(x).astype(np.float64) for x in tensors(point)]

    def wrong_at(point: Arrays, member: int) -> bool:
        held.values.clear()
        claim = [to_array(x).astype(np.float64) for x in claimed(*tensors(point))]
        return differences.judge(point, claim, [member]).outcome == WRONG

    differences = Differences(terms, max(EPSILONS[x.dtype] for x in step.inputs), rounded)
    point = [to_array(x).astype(np.float64) for x in step.inputs]
    return any(
        wrong_at(point, n) and wrong_at(differences.nearby(point), n) for n in range(len(point))
    )


def starts_bad_values(is_bad: Callable[[np.ndarray], np.ndarray], step: Step) -> bool:
    def any_bad(arrays: Arrays) -> bool:
        return any(is_bad(array).any() for array in arrays)

    return not any_bad([to_array(x) for x in step.inputs]) and any_bad(_outputs(step))


def has_no_finite_derivative(order: int, step: Step) -> bool:
    return not all(np.isfinite(array).all() for array in _claim(step, order))


def raises_like(error: BaseException, order: int, step: Step) -> bool:
    """Whether the step, or its derivative of this order, fails with the same words."""
    try:
        with recording_restored():
            derivative = _derivatives(step, order, curved=order > 1)[-1]
            for result in derivative(*map(copy_of, step.inputs)):
                to_array(result)
    except Exception as own:
        return _gist(own) == _gist(error)
    return False


def _gist(error: BaseException) -> str:
    """An error's first words. The operator that meets a complex gradient first may be another."""
    return re.sub(r"For '\w+', (?=gradient not)", "", str(error).partition("\n")[0])[:80]


def does_nothing_in_place(step: Step) -> bool:
    """On a CPU, PyNative mode silently skips some in-place methods."""
    before = [to_array(x) for x in step.inputs]
    return bool(step.in_place) and any(np.array_equal(_outputs(step)[0], x) for x in before)


def _drop_queued_error() -> None:
    """An eager operator fails after its call has returned, and the next call would raise that."""
    with contextlib.suppress(Exception):
        synchronize()


class Suspects:
    """The steps of the subject, recorded when they are first needed."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @functools.cached_property
    def recording(self) -> Recording:
        _drop_queued_error()
        recording, tensors = Recording(), self.subject.prepare(PYNATIVE)
        # A function that fails has still run the steps up to that one.
        with contextlib.suppress(Exception), recording_restored(), recording.running():
            self.subject.forward.call(tuple(tensors))
        _drop_queued_error()
        return recording

    def guilty(self, test: Test, first_only: bool = False) -> list[Step]:
        """The innermost steps that fail the test, in the order in which they ran.

        The lines of a Cell with a bprop are never differentiated, so only the Cell is tried.
        """
        steps = self.recording.steps
        found: list[Step] = []
        self.subject.prepare(PYNATIVE)
        with environment.variables(MS_JIT="0"):
            for step in steps:
                if first_only and found and not found[-1].contains(step):
                    break
                if not first_only and any(
                    s.contains(step) and hasattr(s.cell, "bprop") for s in steps
                ):
                    continue
                with contextlib.suppress(Exception), recording_restored():
                    if test(step):
                        found.append(step)
                _drop_queued_error()
        return [step for step in found if not any(step.contains(other) for other in found)]

    def kernel_without_bprop(self, order: int) -> places.Place:
        """Where an ops.Custom with no bprop is launched, in the derivative before this order."""
        found: list[places.Place] = []

        def on_event(frame: FrameType, event: str, _: Any) -> None:
            kernel = frame.f_locals.get("self") if frame.f_code.co_name == "__call__" else None
            if event == "call" and isinstance(kernel, ms.ops.Custom) and kernel.bprop is None:
                found.append(
                    places.innermost((f.filename, f.lineno) for f in traceback.extract_stack(frame))
                )

        def launches_one(step: Step) -> bool:
            previous = sys.getprofile()
            sys.setprofile(on_event)
            try:
                _claim(step, order - 1)
            finally:
                sys.setprofile(previous)
            return bool(found)

        self.guilty(launches_one, first_only=True)
        return found[0] if found else places.NOWHERE
