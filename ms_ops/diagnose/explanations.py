"""Words the findings that experiments on the function's steps have located."""

from __future__ import annotations

import functools
import linecache
import os
import re
from collections.abc import Sequence

import numpy as np

from .. import places
from . import blame, failures, habits
from .graph import Node
from .report import Finding
from .steps import Step
from .subject import GRAPH, PYNATIVE

BY_DESIGN = "carries no gradient by design"
_CURES = {
    "nested": "take both gradients with ms_ops.grad or ms_ops.GradOperation",
    "jit": "put ms.jit on the function",
    "graph": "use GRAPH_MODE",
}


def source_at(place: places.Place) -> str:
    return linecache.getline(place[0], place[1]).strip() if place[0] and place[1] else ""


def _place_of(guilty: Sequence[Step]) -> places.Place:
    return next((step.place for step in guilty if step.place[0]), places.NOWHERE)


def _described(step: Step) -> str:
    file, line = step.place
    place = f"{os.path.basename(file)}:{line}" if file else ""
    return " at ".join(filter(None, [type(step.cell).__name__ if step.cell else "", place]))


def _listed(guilty: Sequence[Step]) -> str:
    names = list(dict.fromkeys(map(_described, guilty)))
    worth_saying = len(names) > 1 or (names and guilty[0].cell is not None)
    return f" Wrong when tried alone: {', '.join(names)}." if worth_saying else ""


def _fix_for(step: Step) -> str:
    if hasattr(step.cell, "bprop"):
        return f"Check the bprop of {type(step.cell).__name__}."
    if step.in_place:
        return habits.out_of_place(source_at(step.place))
    if "stop_gradient" in source_at(step.place):
        return "If the gradient is not meant to stop here, take the stop_gradient out."
    return "Check the backward rule of what this line calls."


def wrong_gradient(
    code: str, message: str, order: int, guilty: Sequence[Step], cures: Sequence[str]
) -> Finding:
    """``cures`` are the changes that were tried, and that worked."""
    if cures:
        fix = f"Each of these was tried, and cures it: {'; or '.join(_CURES[c] for c in cures)}."
    elif guilty:
        fix = " ".join(dict.fromkeys(map(_fix_for, guilty)))
    else:
        fix = "No line is wrong when tried alone. Check smaller parts of the function."
    return Finding(code, message + _listed(guilty), fix, *_place_of(guilty))


def cut_by_design(names: str, operator: str, place: places.Place) -> Finding:
    message = f"The output depends on {names}, but its whole gradient is 0: {operator} {BY_DESIGN}."
    fix = f"Give {operator} a backward rule."
    if operator in ("knn_point", "three_nn"):
        fix = f"Pass differentiable=True to {operator}, or use ms_ops.chamfer_distance."
    return Finding("no-gradient", message, fix, *place)


def value_not_finite(outputs: Sequence[np.ndarray], suspects: blame.Suspects) -> Finding:
    has_nan = any(np.isnan(output).any() for output in outputs)
    what, is_bad = ("NaN", np.isnan) if has_nan else ("infinity", np.isinf)
    guilty = suspects.guilty(functools.partial(blame.starts_bad_values, is_bad), first_only=True)
    fix = (
        "Select with ops.where or masked_fill in place of multiplying by a mask, since 0 * inf is "
        "NaN, and keep the arguments of log, sqrt, exp and division in range."
    )
    start = ", which starts here" if _place_of(guilty)[0] else ""
    return Finding("not-finite", f"The result holds {what}{start}.", fix, *_place_of(guilty))


def derivative_not_finite(order: int, name: str, guilty: Sequence[Step]) -> Finding:
    message = f"The values are finite, but the derivative of order {order} in {name} is nan or inf."
    fix = (
        "Keep sqrt, log, norm and division away from 0, as in sqrt(x + 1e-12). That holds inside a "
        "branch that ops.where does not select, too."
    )
    return Finding("not-finite", message, fix, *_place_of(guilty))


def skipped_in_place(suspects: blame.Suspects) -> Finding | None:
    guilty = suspects.guilty(blame.does_nothing_in_place)
    if not guilty:
        return None
    message = f"In PyNative mode, {guilty[0].in_place} leaves its tensor as it was, with no error."
    return Finding(
        "mode-mismatch", message + _listed(guilty), _fix_for(guilty[0]), *guilty[0].place
    )


def failed_run(
    error: Exception, order: int, nodes: Sequence[Node], suspects: blame.Suspects
) -> Finding | None:
    """The finding for an eager error that is MindSpore's, or None for one of the user's own."""
    finding = failures.unsupported(error, nodes)
    if not (finding or habits.matching(error, ".method_(")):
        return None
    # An eager operator fails some time after its line, so the traceback may blame another.
    guilty = suspects.guilty(functools.partial(blame.raises_like, error, order), first_only=True)
    place = _place_of(guilty)
    if not place[0] and order > 1:
        # What raises in a graph may be silently wrong in PyNative mode.
        place = _place_of(suspects.guilty(functools.partial(blame.is_wrong, order)))
    if not place[0]:
        place = (finding.file, finding.line) if finding else places.of_error(error)
    habit = habits.matching(error, source_at(place))
    if habit:
        return Finding(
            "no-gradient" if habit.name == "complex" else "unsupported",
            habit.message,
            habit.fix,
            *place,
        )
    if finding and (finding.file, finding.line) != place:
        return Finding(
            finding.code, finding.message, finding.fix + failures.twin_in_ops(place), *place
        )
    return finding


def _backward_kernel(error: Exception, order: int, suspects: blame.Suspects) -> Finding | None:
    """A kernel that a bprop launches needs a bprop of its own for the next order."""
    if order < 2 or not re.search(r"Custom's bprop not defined", str(error)):
        return None
    place = suspects.kernel_without_bprop(order)
    message = f"This kernel of a backward pass has no bprop, so order {order} has no derivative."
    return Finding("unsupported", message, "Give this ops.Custom a bprop of its own.", *place)


def failed_derivative(
    errors: dict[str, Exception], order: int, nodes: Sequence[Node], suspects: blame.Suspects
) -> Finding:
    """One finding for a derivative that raises, in the modes that are the keys of ``errors``."""
    what = f"The derivative of order {order}"
    if PYNATIVE not in errors:
        error = errors[GRAPH]
        return failed_run(error, order, nodes, suspects) or failures.not_compiled(
            error, what, suspects.recording.codes
        )
    error = errors[PYNATIVE]
    finding = _backward_kernel(error, order, suspects) or failed_run(error, order, nodes, suspects)
    if finding:
        return finding
    guilty = suspects.guilty(functools.partial(blame.raises_like, error, order), first_only=True)
    message = f"{what} cannot be computed in {PYNATIVE} ({failures.headline(error)})."
    fix = "Write this step with ms_ops.operator, and give it a backward rule."
    if GRAPH not in errors and nodes:
        fix = "Graph mode was tried, and computes it. ms_ops.grad compiles a nested gradient."
    return Finding(
        "unsupported" if order > 1 else "no-gradient",
        message,
        fix,
        *(_place_of(guilty) if guilty else places.of_error(error)),
    )
