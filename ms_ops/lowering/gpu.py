"""The GPU's primitives."""

from __future__ import annotations

import mindspore as ms
from mindspore import Tensor

from . import prims
from .device import Device

_select = Device.select


class Gpu(Device):
    name = "GPU"

    def lacking_dtypes(self, float64: bool) -> tuple:
        return (ms.bfloat16,)

    def select(self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        """Before MindSpore 2.9, the GPU's Select does not broadcast."""
        shape = prims.shape_of(prims.cast(condition, chosen.dtype) + chosen + otherwise)
        return _select(
            prims.broadcast_to(condition, shape),
            prims.broadcast_to(chosen, shape),
            prims.broadcast_to(otherwise, shape),
        )
