"""The primitives that MindSpore's ONNX exporter knows."""

from __future__ import annotations

from typing import Any

from ..spec import Function
from . import overlap_add
from .cpu import Cpu
from .device import Device
from .geometry import Window


class Onnx(Cpu):
    checked_envelope = Device.checked_envelope
    masker = Device.masker
    rectifier = Device.rectifier
    real_transform = Device.real_transform

    def overlap_adder(self, window: Window, dtype: Any, dynamic: bool) -> Function:
        if dynamic:
            return super().overlap_adder(window, dtype, dynamic)
        return overlap_add.by_lookup(window, dtype)
