"""The primitives that MindSpore's ONNX exporter knows."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor

from ..spec import Function
from . import overlap_add, prims
from .cpu import Cpu
from .device import Device
from .geometry import Window


class Onnx(Cpu):
    checked_envelope = Device.checked_envelope
    masker = Device.masker
    rectifier = Device.rectifier
    real_transform = Device.real_transform
    unfolder = Device.unfolder

    def in_range(self, values: Tensor, bound: Any) -> Tensor:
        """ONNX counts a negative index from the end, so that is moved to below the start."""
        flat = prims.cast(prims.reshape(values, (-1,)), ms.int64)
        table = prims.cast(self.arange(0, bound, 1), ms.int32)
        return prims.take_along(table, 0, self.select(flat < 0, flat - bound, flat))

    def overlap_adder(self, window: Window, dtype: Any, dynamic: bool) -> Function:
        if dynamic:
            return super().overlap_adder(window, dtype, dynamic)
        return overlap_add.by_lookup(window, dtype)
