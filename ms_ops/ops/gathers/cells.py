"""The Cells of the operators that move rows of point features."""

from __future__ import annotations

from mindspore import Tensor

from ...dispatch import OperatorCell
from .functions import gather_point, group_point, three_interpolate, three_interpolate_grad


class GatherPoint(OperatorCell):
    """:func:`gather_point` as a Cell: ``GatherPoint()(points, idx)``."""

    def construct(self, points: Tensor, idx: Tensor) -> Tensor:
        return gather_point(points, idx, backend=self.backend)


class GroupPoint(OperatorCell):
    """:func:`group_point` as a Cell: ``GroupPoint()(points, idx)``."""

    def construct(self, points: Tensor, idx: Tensor) -> Tensor:
        return group_point(points, idx, backend=self.backend)


class ThreeInterpolate(OperatorCell):
    """:func:`three_interpolate` as a Cell: ``ThreeInterpolate()(points, idx, weight)``."""

    def construct(self, points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
        return three_interpolate(points, idx, weight, backend=self.backend)


class ThreeInterpolateGrad(OperatorCell):
    """:func:`three_interpolate_grad` as a Cell, with the same four inputs."""

    def construct(self, points: Tensor, idx: Tensor, weight: Tensor, grad_out: Tensor) -> Tensor:
        return three_interpolate_grad(points, idx, weight, grad_out, backend=self.backend)
