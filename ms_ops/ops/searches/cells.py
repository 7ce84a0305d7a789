"""The Cells of the searches in point clouds."""

from __future__ import annotations

from typing import Any

import numpy as np
from mindspore import Tensor

from ...dispatch import Checks, OperatorCell
from .chamfer import REDUCTIONS, chamfer_distance
from .checks import checked_radius
from .functions import _query_ball_point, farthest_point_sample, knn_point, three_nn


class FarthestPointSample(OperatorCell):
    """:func:`farthest_point_sample` as a Cell: ``FarthestPointSample(npoint)(xyz)``."""

    def __init__(self, npoint: int, *, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        self.npoint = Checks("FarthestPointSample").integer("npoint", npoint, 1)

    def construct(
        self, xyz: Tensor, start: int | Tensor = 0, lengths: Tensor | None = None
    ) -> Tensor:
        return farthest_point_sample(
            self.npoint, xyz, start=start, lengths=lengths, backend=self.backend
        )


class QueryBallPoint(OperatorCell):
    """:func:`query_ball_point` as a Cell: ``QueryBallPoint(radius, nsample)(xyz, queries)``."""

    def __init__(self, radius: float, nsample: int, *, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        check = Checks("QueryBallPoint")
        self.radius = checked_radius(check, radius)
        self.nsample = check.integer("nsample", nsample, 1)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # A graph would round a Python float to float32, but leaves an int alone.
        if name == "radius":
            self.radius_bits = int(np.float64(value).view(np.int64))

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        # An older pickle has no radius_bits.
        self.radius = self.radius

    def construct(
        self, xyz: Tensor, queries: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return _query_ball_point(
            self.radius_bits, self.nsample, xyz, queries, lengths, True, backend=self.backend
        )


class _Nearest(OperatorCell):
    # A pickle of version 0.1 has no value of its own.
    differentiable = False

    def __init__(self, *, differentiable: bool = False, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        self.differentiable = Checks(type(self).__name__).flag("differentiable", differentiable)


class KnnPoint(_Nearest):
    """:func:`knn_point` as a Cell: ``KnnPoint(k)(xyz, queries)``."""

    def __init__(self, k: int, *, differentiable: bool = False, backend: str | None = None) -> None:
        super().__init__(differentiable=differentiable, backend=backend)
        self.k = Checks("KnnPoint").integer("k", k, 1)

    def construct(
        self, xyz: Tensor, queries: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return knn_point(
            self.k,
            xyz,
            queries,
            lengths=lengths,
            differentiable=self.differentiable,
            backend=self.backend,
        )


class ThreeNN(_Nearest):
    """:func:`three_nn` as a Cell: ``ThreeNN()(queries, known)``."""

    def construct(
        self, queries: Tensor, known: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return three_nn(
            queries,
            known,
            lengths=lengths,
            differentiable=self.differentiable,
            backend=self.backend,
        )


class ChamferDistance(OperatorCell):
    """:func:`chamfer_distance` as a Cell: ``ChamferDistance()(a, b)``."""

    # An older pickle has no values of its own.
    squared, one_way, reduction = True, False, "mean"

    def __init__(
        self,
        *,
        squared: bool = True,
        one_way: bool = False,
        reduction: str = "mean",
        backend: str | None = None,
    ) -> None:
        super().__init__(backend=backend)
        check = Checks("ChamferDistance")
        self.squared, self.one_way = check.flag("squared", squared), check.flag("one_way", one_way)
        self.reduction = check.choice("reduction", reduction, REDUCTIONS)

    def construct(
        self, a: Tensor, b: Tensor, a_lengths: Tensor | None = None, b_lengths: Tensor | None = None
    ) -> Tensor:
        return chamfer_distance(
            a,
            b,
            a_lengths=a_lengths,
            b_lengths=b_lengths,
            squared=self.squared,
            one_way=self.one_way,
            reduction=self.reduction,
            backend=self.backend,
        )
