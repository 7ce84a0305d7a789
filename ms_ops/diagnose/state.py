"""The Cells and Parameters that a function was seen to reach, and putting them back."""

from __future__ import annotations

import contextlib
import random
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from ..compat import environment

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


class State:
    """Each Cell's training flag, and each Parameter's name and value, on first sight."""

    def __init__(self) -> None:
        self.cells: dict[int, tuple[nn.Cell, bool]] = {}
        self.parameters: dict[int, tuple[Parameter, str, Tensor]] = {}

    def notice(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, Parameter) and id(value) not in self.parameters:
                self.parameters[id(value)] = (value, value.name, copy_of(value))
            elif isinstance(value, nn.Cell) and id(value) not in self.cells:
                self.cells[id(value)] = (value, value.training)
                self.notice([*value.get_parameters(expand=False), *value.cells()])

    def first_value(self, parameter: Parameter) -> Tensor:
        return self.parameters[id(parameter)][2]

    def restore(self) -> None:
        for parameter, name, value in self.parameters.values():
            overwrite(parameter, value)
            if parameter.name != name:
                parameter.name = name
        # set_train reaches down, and a Cell is listed before those inside it.
        for cell, training in self.cells.values():
            if cell.training != training:
                cell.set_train(training)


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
