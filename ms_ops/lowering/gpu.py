"""The GPU's primitives."""

from __future__ import annotations

import mindspore as ms
from mindspore import Tensor

from .device import Device
from .interfaces.basics import select_of_one_shape


class Gpu(Device):
    name = "GPU"

    def lacking_dtypes(self, float64: bool) -> tuple:
        return (ms.bfloat16,)

    def select(self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        """Before MindSpore 2.9, the GPU's Select does not broadcast."""
        return select_of_one_shape(condition, chosen, otherwise)
