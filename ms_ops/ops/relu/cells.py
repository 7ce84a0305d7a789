"""The Cells of the ReLU operators."""

from __future__ import annotations

from mindspore import Tensor

from ...dispatch import OperatorCell
from .functions import relu, relu_grad_v3


class ReLU(OperatorCell):
    """:func:`relu` as a Cell: ``ReLU()(x)``."""

    def construct(self, x: Tensor) -> Tensor:
        return relu(x, backend=self.backend)


class ReluGradV3(OperatorCell):
    """:func:`relu_grad_v3` as a Cell: ``ReluGradV3()(x, y)``."""

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return relu_grad_v3(x, y, backend=self.backend)
