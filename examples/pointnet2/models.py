"""Small PointNet++ networks for clouds that fit the unit cube. Coordinates are features too."""

from __future__ import annotations

from mindspore import Tensor, nn, ops

from .data import Task
from .layers import FeaturePropagation, SetAbstraction, SharedMLP, max_pool


class Classifier(nn.Cell):
    """(B, N, channels) -> (B, classes)"""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.fine = SetAbstraction(24, 0.4, 12, channels, [32, 64])
        self.coarse = SetAbstraction(8, 0.8, 8, 64, [64, 96])
        self.whole = SharedMLP([3 + 96, 128])
        self.head = nn.SequentialCell(SharedMLP([128, 64]), nn.Dense(64, classes))

    def construct(self, points: Tensor) -> Tensor:
        xyz, features = self.coarse(*self.fine(points[..., :3], points))
        return self.head(max_pool(self.whole(ops.cat((xyz, features), -1)), 1))


class Segmenter(nn.Cell):
    """(B, N, channels) -> (B, N, classes)"""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.fine = SetAbstraction(128, 0.25, 16, channels, [32, 32])
        self.coarse = SetAbstraction(32, 0.6, 16, 32, [64, 64])
        self.to_fine = FeaturePropagation(32 + 64, [64])
        self.to_points = FeaturePropagation(channels + 64, [64, 32])
        self.head = nn.Dense(32, classes)

    def construct(self, points: Tensor) -> Tensor:
        xyz = points[..., :3]
        fine_xyz, fine = self.fine(xyz, points)
        fine = self.to_fine(fine_xyz, fine, *self.coarse(fine_xyz, fine))
        return self.head(self.to_points(xyz, points, fine_xyz, fine))


def for_task(task: Task) -> nn.Cell:
    network = Segmenter if task.per_point else Classifier
    return network(task.train.points.shape[2], len(task.classes))
