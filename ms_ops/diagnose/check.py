"""The steps of a check: run eagerly, compile, compare the modes, then the derivatives."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Parameter

from ..compat import observing, private
from ..compat.eager import recording_restored
from ..compat.ir import calls_python, compiled_nodes
from ..dispatch import Checks
from ..dryrun.standin import CHIPS
from ..spec import CONTINUOUS
from . import ascend, explanations, failures, host_calls, python_state, state
from .blame import Suspects
from .derivatives import Derivatives
from .differences import EPSILONS, alike
from .gradient_check import GradientCheck
from .progress import Progress
from .recording import Recording
from .report import Finding, Report
from .searches import FrozenResults
from .subject import GRAPH, PYNATIVE, Arrays, Subject, Uncompiled


def _same(first: Arrays, second: Arrays, dtypes: list[Any]) -> bool:
    epsilons = (EPSILONS.get(dtype, EPSILONS[ms.float32]) for dtype in dtypes)
    return len(first) == len(second) and all(map(alike, first, second, epsilons))


def _observe(subject: Subject, read_on_host: dict[int, Any]) -> tuple[Recording, str | None]:
    """Finds the function's steps, Cells and Parameters, and the error that stopped that, if any."""
    recording, tensors, stopped = Recording(subject.state), subject.prepare(PYNATIVE), None
    try:
        with recording_restored(), observing.entry_points, host_calls.collecting(read_on_host):
            recording.record(subject.forward.first_run, tensors)
    except Exception as error:
        # If it is the function's own, the real run that follows reports it.
        stopped = failures.headline(error)
    subject.state.notice(list(read_on_host.values()))
    subject.adopt_parameters()
    return recording, stopped


def _repeatable_outputs(
    subject: Subject, report: Report, outputs: Arrays, dtypes: list[Any]
) -> Arrays | None:
    """The function's outputs, if it can be made to give the same ones each time."""

    def repeats(expected: Arrays) -> bool:
        return all(
            _same(expected, subject.run(subject.forward, PYNATIVE), dtypes) for _ in range(3)
        )

    cells = [cell for cell, training in subject.state.cells.values() if training]
    # Few or rare drops can repeat by chance, so dropout is switched off on sight.
    droppers = [cell for cell in cells if "Dropout" in type(cell).__name__]
    for quietened, what in ((droppers, "Dropout"), (cells, "Every Cell")):
        for cell in quietened:
            cell.set_train(False)
        if quietened:
            outputs = subject.run(subject.forward, PYNATIVE)
        if repeats(outputs):
            if quietened:
                report.add(f"{what} was checked in evaluation mode, since training is random.")
            return outputs
    report.skip(
        "The function gives other values on each run, so neither its gradients nor the two "
        "modes were compared."
    )
    return None


def _compile(subject: Subject, report: Report, suspects: Suspects) -> Arrays | None:
    if not subject.can_compile:
        report.skip(
            "A graph takes tensors in tuples, lists and dicts only, so graph mode was not checked."
        )
        return None
    try:
        subject.forward.compile(*subject.prepare(GRAPH))
        if calls_python(subject.forward):
            again = Uncompiled(subject.forward)
            report.add(*failures.callbacks(compiled_nodes(again, subject.prepare(GRAPH))))
        return subject.run(subject.forward, GRAPH)
    except Exception as error:
        report.add(explanations.failed_graph(error, suspects))
        report.complete = False
        return None


def _searched(subject: Subject, recording: Recording) -> FrozenResults:
    frozen = FrozenResults(through_jit=not all(step.has_gradient for step in recording.steps))
    if frozen.through_jit:
        with contextlib.suppress(Exception), frozen.running():
            subject.run(subject.forward, PYNATIVE)
    return frozen


def _check_finite(
    subject: Subject, report: Report, outputs: Arrays, suspects: Suspects, searched: FrozenResults
) -> None:
    if all(np.isfinite(output).all() for output in outputs):
        return
    if not all(np.isfinite(state.to_array(x)).all() for x in subject.tensors):
        report.add("An input is not finite, so the result need not be.")
    elif not searched.gave_infinity or any(np.isnan(output).any() for output in outputs):
        report.add(explanations.value_not_finite(outputs, suspects))


def _mode_mismatch(suspects: Suspects) -> Finding:
    message = "GRAPH_MODE and PYNATIVE_MODE give different values."
    fix = (
        "Look for Python state that the compiler freezes into a constant, a branch on the "
        "mode, or a change in place to a view."
    )
    return explanations.skipped_in_place(suspects) or Finding("mode-mismatch", message, fix)


def _examine(subject: Subject, report: Report, suspects: Suspects, read_on_host: dict) -> None:
    try:
        with host_calls.watching(report, read_on_host):
            outputs, dtypes = subject.first_run()
    except Exception as error:
        failed = next((step for step in suspects.steps[-1:] if step.error), None)
        finding = explanations.of_error(error, failed, suspects)
        if not (finding or report.findings):
            raise
        report.add(finding or f"The function raised {failures.headline(error)}")
        report.skip("The function does not run here, so its values and gradients were not checked.")
        return
    repeatable = _repeatable_outputs(subject, report, outputs, dtypes)
    searched = _searched(subject, suspects.recording)
    _check_finite(subject, report, outputs, suspects, searched)
    suspects.progress.show("compiling the function")
    compiled = _compile(subject, report, suspects)
    modes = [PYNATIVE] if compiled is None else [PYNATIVE, GRAPH]
    if compiled is not None and repeatable is not None and not _same(repeatable, compiled, dtypes):
        modes = [PYNATIVE]
        report.add(_mode_mismatch(suspects))
        report.skip("The modes differ, so the gradients of graph mode were not checked.")
    if compiled is not None and repeatable is None:
        again = (subject.run(subject.forward, GRAPH) for _ in range(3))
        if all(all(map(np.array_equal, compiled, outputs)) for outputs in again):
            report.add(python_state.frozen_by_a_graph(subject))
    if any(finding.code == "not-finite" for finding in report.findings):
        report.skip("The result is not finite, so its gradients were not checked.")
    elif not any(dtype in CONTINUOUS for dtype in dtypes) or not subject.variables:
        report.add("No float output depends on a float variable: there is no gradient to check.")
    elif report.order:
        derivatives = Derivatives(subject, repeatable or outputs, dtypes)
        derivatives.frozen, is_finite = searched, all(np.isfinite(x).all() for x in outputs)
        GradientCheck(derivatives, report, suspects).run(modes, repeatable is not None, is_finite)


def check(
    fn: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    device: str | None = None,
    params: Sequence[Parameter] | None = None,
) -> Report:
    """Says why a function leaves the graph or loses its gradient, by running and compiling it.

    The context, parameters and inputs are left as they were. It switches MindSpore's global mode
    while it works, so no other thread should use MindSpore meanwhile.

    Args:
        fn: A function or a Cell.
        *inputs: Its arguments. Derivatives are taken in the float tensors among them, and in the
            trainable parameters that ``fn`` reaches.
        order: The highest order of derivative to check; 0 checks none.
        device: ``"Ascend910B"`` (or ``"Ascend"``), ``"Ascend910"`` or ``"Ascend310P"``. It then
            also names what that chip lacks, and what only the CPU lacks is no finding. That needs
            g++, and no device.
        params: More Parameters to check. Those that ``fn`` uses are found as it runs.

    Returns:
        A :class:`Report`. Print it, or read its ``ok``, ``complete``, ``findings`` and ``notes``.

    Raises:
        TypeError, ValueError: ``fn`` is not callable, or ``order`` is not a count.
        Exception: Whatever ``fn`` itself raises in PyNative mode, unless a finding explains it.

    Examples:
        >>> ms_ops.check(ms.ops.exp, ms.Tensor([2.0]), order=2).ok
        True
    """
    checks = Checks("check")
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(checks.message("fn", "be a function or a Cell", repr(fn)))
    report = Report(getattr(fn, "__name__", type(fn).__name__), checks.integer("order", order, 0))
    devices = (None, "CPU", "Ascend", *CHIPS)
    checks.require(device in devices, "device", f"be one of {devices}", repr(device))
    report.device = {"CPU": None, "Ascend": "Ascend910B"}.get(device or "CPU", device)
    params = [params] if isinstance(params, Parameter) else list(params or ())
    if not all(isinstance(parameter, Parameter) for parameter in params):
        raise TypeError(
            checks.message("params", "be Parameters", [type(p).__name__ for p in params])
        )
    # Otherwise the function would be blamed for the error.
    private.require(*private.looked_up.values())
    progress = Progress()
    read_on_host: dict[int, Any] = {}
    with state.preserved() as seen, np.errstate(all="ignore"), contextlib.ExitStack() as stack:
        stack.callback(progress.show, "")
        progress.show("running the function")
        seen.notice([fn, getattr(fn, "__self__", None), *params])
        subject = Subject(fn, inputs, seen)
        recording, stopped = _observe(subject, read_on_host)
        if report.device:
            stack.enter_context(ascend.checking_meanwhile(subject, report))
        _examine(subject, report, Suspects(subject, recording, progress), read_on_host)
        for finding in python_state.untrained(fn, subject):
            # Such Parameters also miss their prefixes, so a graph refuses their equal names.
            report.findings[:] = [f for f in report.findings if "already exis" not in f.message]
            report.add(finding)
        is_explained = not report.ok and any(step.error for step in recording.steps)
        if stopped and not is_explained:
            report.skip(
                f"The run under observation, in which a jit function runs as Python, stopped on "
                f"{stopped}. So Parameters and lines may have been missed."
            )
        progress.show(f"compiling for {report.device}" if report.device else "")
    return report
