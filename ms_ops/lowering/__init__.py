"""Which of MindSpore's primitives do each step of a form: on the CPU, Ascend, a GPU or in ONNX.

A device's module is imported on first use, so a primitive that it lacks breaks no other device.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable

from ..dispatch import PerTarget
from ..spec import Target
from .device import Device

__all__ = ["Device", "Looping", "Lowered", "device_of"]


@functools.cache
def device_of(target: Target) -> Device:
    name = "Onnx" if target.onnx else target.device.capitalize()
    return getattr(importlib.import_module(f".{name.lower()}", __name__), name)(target)


class Lowered(PerTarget):
    """A form, made only if ``primitives`` is chosen, by ``make(*arguments, device)``."""

    def __call__(self, target: Target) -> Any:
        return self.make(*self.arguments, device_of(target))


class Looping(Lowered):
    """A form with no gradient that launches some operators in each of about ``rounds`` rounds."""

    def __init__(self, rounds: int, make: Callable[..., Any], *arguments: Any) -> None:
        super().__init__(make, *arguments)
        self.rounds = rounds

    def __call__(self, target: Target) -> Any:
        in_graph = functools.partial(super().__call__, target._replace(eager=False))
        return device_of(target).looping(super().__call__(target), in_graph, self.rounds)
