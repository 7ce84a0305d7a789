"""Finds the Cells and Parameters that a function reaches, and puts them back as they were."""

from __future__ import annotations

import contextlib
import dataclasses
import random
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from .. import places
from ..compat import environment

_SEARCH_DEPTH = 3


class State:
    """Everything stateful that a function was seen to reach, as it was on first sight."""

    def __init__(self) -> None:
        self.cells: dict[int, tuple[nn.Cell, bool]] = {}
        self.parameters: dict[int, tuple[Parameter, str, Tensor]] = {}
        self.constants: dict[int, Tensor] = {}

    def notice(self, value: Any, lasting: bool = True, depth: int = _SEARCH_DEPTH) -> None:
        """Records what ``value`` holds. ``lasting`` says that it is not merely an argument."""
        if isinstance(value, Parameter):
            if id(value) not in self.parameters:
                self.parameters[id(value)] = (value, value.name, copy_of(value))
        elif isinstance(value, Tensor):
            if lasting:
                self.constants[id(value)] = value
        elif isinstance(value, nn.Cell):
            if id(value) not in self.cells and not type(value).__module__.startswith("ms_ops."):
                self.cells[id(value)] = (value, value.training)
                own = value.get_parameters(expand=False)
                self.notice([*own, *value.cells(), *vars(value).values()])
            elif id(value) not in self.cells:
                self.notice(list(value.cells()))
        elif depth and isinstance(value, (tuple, list, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                self.notice(item, lasting, depth - 1)
        elif depth and _is_users_object(value):
            self.notice(list(vars(value).values()), lasting, depth - 1)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notices what each of the user's functions can name, at the moment that it is called."""

        def on_event(frame: FrameType, event: str, _: Any) -> None:
            code = frame.f_code
            if event != "call":
                return
            if places.is_users(code.co_filename):
                self.notice_names(code, frame.f_globals)
                for name, value in frame.f_locals.items():
                    self.notice(value, lasting=name in code.co_freevars)
            elif code.co_name == "__call__" and isinstance(frame.f_locals.get("self"), nn.Cell):
                self.notice(frame.f_locals["self"])
            elif code.co_name == "staging_specialize":
                # A jit function is compiled, never called, so no frame of its own will come.
                self.notice_function(frame.f_locals.get("func"))
                self.notice(frame.f_locals.get("args"), lasting=False)

        previous = sys.getprofile()
        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(previous)

    def notice_names(self, code: Any, scope: dict[str, Any]) -> None:
        values = [scope[name] for name in code.co_names if name in scope]
        modules = [vars(value) for value in values if isinstance(value, ModuleType)]
        self.notice(values + [m[name] for m in modules for name in code.co_names if name in m])

    def notice_function(self, function: Any) -> None:
        if hasattr(function, "__code__"):
            for code in _codes_in(function.__code__):
                self.notice_names(code, function.__globals__)
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # It is not yet assigned.
                    self.notice(cell.cell_contents)
            self.notice(getattr(function, "__self__", None))

    def reset_values(self) -> None:
        for parameter, _, value in self.parameters.values():
            overwrite(parameter, value)

    def restore(self) -> None:
        self.reset_values()
        for parameter, name, _ in self.parameters.values():
            if parameter.name != name:
                parameter.name = name
        # set_train reaches down, and a Cell is listed before those inside it.
        for cell, training in self.cells.values():
            if cell.training != training:
                cell.set_train(training)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _is_users_object(value: Any) -> bool:
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    return bool(file) and places.is_users(str(file)) and hasattr(value, "__dict__")


def leaves(value: Any) -> list[Any]:
    """What is inside tuples, lists, dicts and dataclasses, at any depth."""
    if isinstance(value, dict):
        value = list(value.values())
    elif is_record(value):
        value = list(vars(value).values())
    return (
        [x for item in value for x in leaves(item)]
        if isinstance(value, (tuple, list, deque))
        else [value]
    )


def is_record(value: Any) -> bool:
    """Whether a value is an object that only holds data, as a dataclass does."""
    return isinstance(value, SimpleNamespace) or (
        dataclasses.is_dataclass(value)
        and not isinstance(value, type)
        and hasattr(value, "__dict__")
    )


# Bound now, because the name is patched while host calls are watched.
_asnumpy = Tensor.asnumpy


def to_array(value: Any) -> np.ndarray:
    """A private NumPy copy; bfloat16 comes as float32."""
    if not isinstance(value, Tensor):
        return np.array(value)
    if value.has_init:
        value = value.init_data()
    return np.array(_asnumpy(value.astype(ms.float32) if value.dtype == ms.bfloat16 else value))


def copy_of(value: Tensor) -> Tensor:
    return Tensor(to_array(value), value.dtype)


def overwrite(parameter: Parameter, value: Tensor) -> None:
    """In place: after set_data, a jit function that is already compiled keeps the old values."""
    if parameter.has_init:
        parameter.init_data()
    parameter.copy_(value)


@contextlib.contextmanager
def preserved() -> Iterator[State]:
    """Undoes, on leaving, what running and compiling a function did."""
    state, mode = State(), ms.get_context("mode")
    generators = random.getstate(), np.random.get_state(), ms.get_rng_state()
    # The compiler explains a failure in a file under MS_OM_PATH.
    with (
        tempfile.TemporaryDirectory(prefix="ms_ops_") as folder,
        environment.variables(MS_OM_PATH=folder),
    ):
        try:
            yield state
        finally:
            try:
                ms.set_context(mode=ms.PYNATIVE_MODE)
                state.restore()
                random.setstate(generators[0])
                np.random.set_state(generators[1])
                ms.set_rng_state(generators[2])
            finally:
                ms.set_context(mode=mode)
