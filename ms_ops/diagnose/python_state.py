"""Findings about what a function keeps in Python: random generators, and lists of layers."""

from __future__ import annotations

import contextlib
import inspect
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np
from mindspore import Parameter, nn

from .. import places
from ..trees import leaves
from .report import Finding
from .subject import PYNATIVE, Subject


def _generators() -> tuple:
    _, key, *rest = np.random.get_state()
    return random.getstate(), bytes(key), rest  # type: ignore[arg-type]


def _line_that_draws(subject: Subject) -> places.Place:
    """The user's first line that advances the global generator of NumPy or of Python."""
    first, place, drawn = _generators(), places.NOWHERE, False

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal place, drawn
        if drawn or not places.is_users(frame.f_code.co_filename):
            return None
        drawn = _generators() != first
        if not drawn:
            place = frame.f_code.co_filename, frame.f_lineno
        return trace

    with contextlib.ExitStack() as stack:
        stack.callback(sys.settrace, sys.gettrace())
        sys.settrace(trace)
        subject.run(subject.forward, PYNATIVE)
    return place if drawn else places.NOWHERE


def frozen_by_a_graph(subject: Subject) -> Finding:
    message = (
        "The function gives other values on each run in PYNATIVE_MODE, and the same ones each "
        "time in GRAPH_MODE, which runs Python only while it compiles."
    )
    fix = "Draw random numbers with mindspore.ops, as ops.randn, or pass what changes as an input."
    return Finding("mode-mismatch", message, fix, *_line_that_draws(subject))


def untrained(function: Any, subject: Subject) -> Iterator[Finding]:
    """For each container of a Cell's that hides Parameters which the Cell uses."""
    network = getattr(function, "__self__", function)
    if not isinstance(network, nn.Cell):
        return
    hidden = set(map(id, subject.parameters)) - set(map(id, network.trainable_params()))
    for _, cell in network.cells_and_names() if hidden else ():
        for name, value in vars(cell).items():
            if type(value) not in (list, tuple, dict):
                continue
            layers = leaves(value, nn.Cell)
            held = [*leaves(value, Parameter), *(p for x in layers for p in x.get_parameters())]
            if hidden.isdisjoint(map(id, held)):
                continue
            message = (
                f"The parameters in {cell.cls_name}.{name} are not among trainable_params(), so "
                f"no optimizer or checkpoint sees them: it is a plain {type(value).__name__}."
            )
            holder = "nn.CellDict" if isinstance(value, dict) else "nn.CellList"
            fix = f"Keep them in {holder if layers else 'mindspore.ParameterTuple'}."
            code = getattr(inspect.unwrap(type(cell).__init__), "__code__", None)
            place = (code.co_filename, code.co_firstlineno) if code else places.NOWHERE
            yield Finding("no-gradient", message, fix, *place)
