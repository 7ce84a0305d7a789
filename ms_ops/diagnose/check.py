"""The steps of a check: run eagerly, compile, compare the modes, then the derivatives."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Parameter

from ..compat.eager import recording_restored
from ..dispatch import Checks
from . import ascend, explanations, failures, host_calls, state
from .blame import Suspects
from .derivatives import DerivativeCheck
from .differences import EPSILONS, alike
from .graph import Node, compiled_nodes
from .report import Finding, Report
from .searches import Held
from .steps import DIFFERENTIABLE
from .subject import GRAPH, PYNATIVE, Arrays, Subject


def _same(first: Arrays, second: Arrays, dtypes: list[Any]) -> bool:
    epsilons = (EPSILONS.get(dtype, EPSILONS[ms.float32]) for dtype in dtypes)
    return len(first) == len(second) and all(map(alike, first, second, epsilons))


def _first_run(subject: Subject, report: Report) -> tuple[list[Any], Arrays]:
    tensors = subject.prepare(PYNATIVE)
    with (
        recording_restored(),
        host_calls.watching(report, subject.state),
        subject.state.watching(),
    ):
        outputs = subject.forward.first_run(*tensors)
    return [getattr(output, "dtype", None) for output in outputs], list(
        map(state.to_array, outputs)
    )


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


def _compile(
    subject: Subject, report: Report, suspects: Suspects
) -> tuple[list[Node], Arrays | None]:
    nodes: list[Node] = []
    if not subject.can_compile:
        report.skip(
            "A graph takes tensors in tuples, lists and dicts only, so graph mode was not checked."
        )
        return nodes, None
    try:
        nodes = compiled_nodes(subject.forward, subject.prepare(GRAPH))
        if not nodes:
            report.skip(
                "MindSpore dumped no operator, so calls back into Python were not looked for."
            )
        report.add(*failures.callbacks(nodes))
        return nodes, subject.run(subject.forward, GRAPH)
    except Exception as error:
        report.add(
            failures.unsupported(error, nodes)
            or failures.not_compiled(error, "The function", suspects.recording.codes)
        )
        report.complete = False
        return nodes, None


def _searched(subject: Subject) -> Held:
    held = Held()
    with contextlib.suppress(Exception), held.running(through_jit=True):
        subject.run(subject.forward, PYNATIVE)
    return held


def _check_finite(
    subject: Subject, report: Report, outputs: Arrays, suspects: Suspects, searched: Held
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


def _examine(subject: Subject, report: Report) -> None:
    suspects = Suspects(subject)
    try:
        dtypes, outputs = _first_run(subject, report)
    except Exception as error:
        finding = explanations.failed_run(error, 0, [], suspects)
        if not (finding or report.findings):
            raise
        report.add(finding or f"The function raised {failures.headline(error)}")
        report.skip("The function does not run, so its gradients were not checked.")
        return
    subject.adopt_parameters()
    repeatable = _repeatable_outputs(subject, report, outputs, dtypes)
    searched = _searched(subject)
    _check_finite(subject, report, outputs, suspects, searched)
    nodes, compiled = _compile(subject, report, suspects)
    modes = [PYNATIVE] if compiled is None else [PYNATIVE, GRAPH]
    if compiled is not None and repeatable is not None and not _same(repeatable, compiled, dtypes):
        modes = [PYNATIVE]
        report.add(_mode_mismatch(suspects))
        report.skip("The modes differ, so the gradients of graph mode were not checked.")
    if any(finding.code == "not-finite" for finding in report.findings):
        report.skip("The result is not finite, so its gradients were not checked.")
    elif not any(dtype in DIFFERENTIABLE for dtype in dtypes) or not subject.variables:
        report.add("No float output depends on a float variable: there is no gradient to check.")
    elif report.order:
        derivatives = DerivativeCheck(subject, report, nodes, suspects, searched)
        derivatives.run(dtypes, repeatable or outputs, modes, repeatable is not None)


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
        device: With ``"Ascend"``, it also names the operators that this device lacks. That needs
            g++, and no device.
        params: Parameters that ``fn`` uses, and that the check does not find by itself.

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
    checks.require(device in (None, "CPU", "Ascend"), "device", "be 'Ascend' or None", repr(device))
    params = [params] if isinstance(params, Parameter) else list(params or ())
    if not all(isinstance(parameter, Parameter) for parameter in params):
        raise TypeError(
            checks.message("params", "be Parameters", [type(p).__name__ for p in params])
        )
    with state.preserved() as seen, np.errstate(all="ignore"):
        seen.notice([fn, *params])
        seen.notice_function(fn)
        seen.notice(getattr(fn, "__self__", None))
        subject = Subject(fn, inputs, seen)
        subject.adopt_parameters()
        with (
            ascend.checking_meanwhile(subject, report)
            if device == "Ascend"
            else contextlib.nullcontext()
        ):
            _examine(subject, report)
    return report
