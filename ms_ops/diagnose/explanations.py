"""Words the findings that experiments on the function's steps have located."""

from __future__ import annotations

import dataclasses
import linecache
import os
import re
from collections.abc import Sequence

import mindspore as ms
import numpy as np

from .. import places, replacements
from ..dispatch.assembly import Intercepted
from ..spec import dtype_name
from . import failures
from .blame import Suspects
from .derivatives import JIT, OURS
from .recording import Suspect
from .report import CpuOnlyFinding, Finding
from .subject import GRAPH, PYNATIVE

BY_DESIGN = "carries no gradient by design"
_FIXES = {
    OURS: "take the gradients with ms_ops.grad or ms_ops.GradOperation",
    JIT: "put ms.jit on the function",
    GRAPH: "use GRAPH_MODE",
}


def source_at(place: places.Place) -> str:
    return linecache.getline(place[0], place[1]).strip() if place[0] and place[1] else ""


def _place_of(steps: Sequence[Suspect | None]) -> places.Place:
    return next((step.place for step in steps if step and step.place[0]), places.NOWHERE)


def _described(step: Suspect) -> str:
    file, line = step.place
    words = [step.call.name, step.cell and f"in {step.cell}"]
    return " ".join(filter(None, [*words, file and f"at {os.path.basename(file)}:{line}"]))


def _listed(steps: Sequence[Suspect], verb: str) -> str:
    return f" {verb} when tried alone: {', '.join(map(_described, steps))}." if steps else ""


def _tried(fixes: Sequence[str]) -> str:
    return f"Each of these was tried, and cures it: {'; or '.join(map(_FIXES.__getitem__, fixes))}."


def _fix_for(step: Suspect) -> str:
    if step.call.name == "bprop":
        return f"Check the bprop of {step.call.callee.cls_name}."
    if step.in_place:
        return replacements.out_of_place(source_at(step.place))
    if step.call.name == "StopGradient" or not step.was_recordable:
        culprit = "stop_gradient" if step.was_recordable else "no_grad block"
        return f"If the gradient is not meant to stop here, take the {culprit} out."
    if step.is_ours or isinstance(step.call.callee, ms.ops.Custom):
        return f"Check the backward rule of {step.call.name}."
    return f"MindSpore's backward rule for {step.call.name} is wrong. {replacements.LAST_RESORT}"


def wrong_gradient(
    code: str, message: str, steps: Sequence[Suspect], fixes: Sequence[str]
) -> Finding:
    """``fixes`` were tried, and worked."""
    rows = [replacements.matching(f"{step.call.name} is wrong") for step in steps]
    advice = (f"{row.message} {row.fix}" if row else _fix_for(s) for s, row in zip(steps, rows))
    fix = _tried(fixes) if fixes and not any(rows) else " ".join(dict.fromkeys(advice))
    fix = fix or "No operator is wrong when tried alone. Check smaller parts of the function."
    kind = CpuOnlyFinding if rows and all(row and row.on_cpu_only for row in rows) else Finding
    return kind(code, message + _listed(steps, "Wrong"), fix, *_place_of(steps))


def cut_off(names: str, step: Suspect) -> Finding:
    message = f"The result depends on {names}, but no gradient passes {_described(step)}."
    return Finding("no-gradient", message, _fix_for(step), *step.place)


def cut_by_design(names: str, op: Intercepted, place: places.Place) -> Finding:
    message = f"The output depends on {names}, but its whole gradient is 0: {op.name} {BY_DESIGN}."
    fix = op.hints.for_a_gradient or f"Give {op.name} a backward rule."
    return Finding("no-gradient", message, fix, *place)


def value_not_finite(outputs: Sequence[np.ndarray], suspects: Suspects) -> Finding:
    has_nan = any(np.isnan(output).any() for output in outputs)
    what, step = (
        ("NaN", suspects.starting(np.isnan))
        if has_nan
        else ("infinity", suspects.starting(np.isinf))
    )
    fix = (
        "Select with ops.where or masked_fill in place of multiplying by a mask, since 0 * inf is "
        "NaN, and keep the arguments of log, sqrt, exp and division in range."
    )
    start = f", which starts from {_described(step)}" if step else ""
    return Finding("not-finite", f"The result holds {what}{start}.", fix, *_place_of([step]))


def derivative_not_finite(
    order: int, name: str, fixes: Sequence[str], suspects: Suspects
) -> Finding:
    steps = suspects.without_finite_derivative(order)
    message = f"The values are finite, but the derivative of order {order} in {name} is nan or inf."
    fix = (
        "Keep sqrt, log, norm and division away from 0, as in sqrt(x + 1e-12). That holds inside a "
        "branch that ops.where does not select, too."
    )
    overflow = suspects.overflowing(steps[0], order) if steps else None
    if overflow:
        fix = (
            f"{_described(overflow)} overflows. Clamp its operand, or write the expression with a "
            "function that cannot overflow, such as ops.sigmoid."
        )
    message += _listed(steps[:1], "Not finite")
    return Finding("not-finite", message, _tried(fixes) if fixes else fix, *_place_of(steps))


def through_a_kink(message: str, step: Suspect) -> Finding:
    message += f" The function is smooth here, but {_described(step)} has a kink at this point."
    fix = (
        "No way of taking the gradient cures that. Write the function without this operator: for "
        "a squared distance, sum the squared differences."
    )
    return Finding("wrong-gradient", message, fix, *step.place)


def skipped_in_place(suspects: Suspects) -> Finding | None:
    for step in suspects.doing_nothing_in_place():
        message = (
            f"In PyNative mode, {_described(step)} leaves its tensor as it was, with no error."
        )
        return CpuOnlyFinding("mode-mismatch", message, _fix_for(step), *step.place)
    return None


def _cast(step: Suspect, mode: str, suspects: Suspects) -> str | None:
    """The advice to cast a step's operands, if that lets it run."""
    if set(step.floats) <= {ms.float32} or not suspects.runs(step, mode, ms.float32):
        return None
    return "Cast the operands with .astype(mindspore.float32): that was tried, and works."


def mixed_floats(step: Suspect, mode: str, suspects: Suspects) -> Finding | None:
    fix = _cast(step, mode, suspects) if len(step.floats) > 1 else None
    if not fix:
        return None
    dtypes = (
        dtype_name(d) + (f" from {x.label}" if x.label else "") for d, x in step.floats.items()
    )
    message = f"{_described(step)} gets {' and '.join(dtypes)}, and in {mode} takes only one dtype."
    fix += " For a Cell, to_float(dtype) casts its inputs and weights alike."
    return Finding("unsupported", message, fix, *step.place)


def _twin_in_ops(step: Suspect, suspects: Suspects) -> str | None:
    """Many mint functions have kernels for Ascend only."""
    for name in re.findall(r"\b(?:mint[\w.]*|F|functional)\.(\w+)\(", source_at(step.place)):
        for count in range(len(step.call.arguments), 0, -1) if hasattr(ms.ops, name) else ():
            call = step.call._replace(
                run=getattr(ms.ops, name), arguments=step.call.arguments[:count]
            )
            if suspects.runs(dataclasses.replace(step, call=call), PYNATIVE):
                return (
                    f"On a CPU, use ops.{name}, which was tried and runs. If the code is for "
                    'Ascend, check it with device="Ascend".'
                )
    return None


def of_error(error: Exception, step: Suspect | None, suspects: Suspects) -> Finding | None:
    """The finding for an error that is MindSpore's, or None for one of the user's own."""
    place = step.place if step and step.place[0] else places.of_error(error)
    finding = failures.known(error, place, source_at(place))
    if step and step.error:
        finding = mixed_floats(step, PYNATIVE, suspects) or finding
    if not (finding and step) or _described(step) in finding.message:
        return finding
    fix = finding.fix
    if fix == replacements.LAST_RESORT and step.error:
        fix = _cast(step, PYNATIVE, suspects) or _twin_in_ops(step, suspects) or fix
    message = f"{finding.message} It fails in {_described(step)}."
    return dataclasses.replace(finding, message=message, fix=fix)


def failed_graph(error: Exception, suspects: Suspects) -> Finding:
    """The finding for a function that runs in PyNative mode, and not in a graph."""
    mixed = (mixed_floats(step, GRAPH, suspects) for step in suspects.with_mixed_floats())
    codes = list(suspects.recording.codes)
    return (
        next(filter(None, mixed), None)
        or of_error(error, None, suspects)
        or failures.not_compiled(error, "The function", codes)
    )


def failed_derivative(
    errors: dict[str, Exception], order: int, fixes: Sequence[str], suspects: Suspects
) -> Finding:
    """One finding for a derivative that raises, in the modes that are the keys of ``errors``."""
    what = f"The derivative of order {order}"
    if order > 1 and any("Custom's bprop not defined" in str(e) for e in errors.values()):
        message = (
            f"This kernel of a backward pass has no bprop, so order {order} has no derivative."
        )
        fix = "Give this ops.Custom a bprop of its own."
        return Finding("unsupported", message, fix, *suspects.kernel_without_bprop(order))
    with_keyword = suspects.cured_by_position(order) if GRAPH in errors else None
    if with_keyword:
        names = ", ".join(with_keyword.call.keywords)
        message = (
            f"{what} does not compile: {with_keyword.cell} has a bprop, and gets {names} by name."
        )
        fix = "Pass each argument of that Cell by position: that was tried, and works."
        return Finding("out-of-graph", message, fix, *with_keyword.place)
    # A graph has more rules than PyNative mode, so what fails there fails by every road.
    for mode in sorted(errors):
        step, error = suspects.raising(order, mode) or (None, errors[mode])
        if step:
            break
    finding = of_error(error, step, suspects)
    if finding is None and PYNATIVE not in errors:
        return failures.not_compiled(error, what, list(suspects.recording.codes))
    if finding is None:
        message = f"{what} cannot be computed in {mode} ({failures.headline(error)})."
        message += _listed([step] if step else [], "Fails")
        place = step.place if step else places.of_error(error)
        code = "unsupported" if order > 1 else "no-gradient"
        finding = Finding(code, message, replacements.LAST_RESORT, *place)
    return dataclasses.replace(finding, fix=_tried(fixes)) if fixes else finding
