"""The two layers of PointNet++ (Qi, Yi, Su and Guibas, 2017), and EdgeConv. All channels last."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, nn, ops

import ms_ops


class SharedMLP(nn.Cell):
    """The same dense layers, each with a ReLU, on every point."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = zip(widths, widths[1:])
        self.layers = nn.CellList([nn.Dense(*pair, weight_init="he_uniform") for pair in pairs])

    def construct(self, points: Tensor) -> Tensor:
        rows = points.reshape(-1, points.shape[-1])
        for layer in self.layers:
            rows = ms_ops.relu(layer(rows))
        return rows.reshape(points.shape[:-1] + (-1,))


def max_pool(points: Tensor, axis: int) -> Tensor:
    """Several times faster than ``points.max(axis)`` on CPU, forward and backward."""
    return ops.ArgMaxWithValue(axis)(points)[1]


class SetAbstraction(nn.Cell):
    """Samples ``npoint`` centres, and sums up the ball around each in one feature vector."""

    def __init__(
        self, npoint: int, radius: float, nsample: int, channels: int, widths: Sequence[int]
    ) -> None:
        super().__init__()
        self.npoint, self.radius, self.nsample = npoint, radius, nsample
        self.mlp = SharedMLP([3 + channels, *widths])

    def construct(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, 3), (B, N, channels) -> (B, npoint, 3), (B, npoint, widths[-1])"""
        centres = ms_ops.gather_point(xyz, ms_ops.farthest_point_sample(self.npoint, xyz))
        idx, _ = ms_ops.query_ball_point(self.radius, self.nsample, xyz, centres)
        offsets = (ms_ops.group_point(xyz, idx) - centres.expand_dims(2)) / self.radius
        groups = ops.cat((offsets, ms_ops.group_point(features, idx)), -1)
        return centres, max_pool(self.mlp(groups), 2)


class FeaturePropagation(nn.Cell):
    """Carries features from few points back to many, by inverse squared distance."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        """``channels`` counts those of the fine and the coarse features together."""
        super().__init__()
        self.mlp = SharedMLP([channels, *widths])

    def construct(
        self, xyz: Tensor, features: Tensor, coarse_xyz: Tensor, coarse_features: Tensor
    ) -> Tensor:
        """-> (B, N, widths[-1])"""
        squared, idx = ms_ops.three_nn(xyz, coarse_xyz)
        closeness = 1 / (squared + 1e-8)
        weight = closeness / closeness.sum(2, keepdims=True)
        carried = ms_ops.three_interpolate(coarse_features, idx, weight)
        return self.mlp(ops.cat((features, carried), -1))


class EdgeConv(nn.Cell):
    """The layer of DGCNN (Wang and others, 2019). Its neighbours are those in feature space."""

    def __init__(self, k: int, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.k, self.mlp = k, SharedMLP([2 * channels, *widths])

    def construct(self, features: Tensor) -> Tensor:
        """(B, N, channels) -> (B, N, widths[-1]), for N of at least k."""
        neighbours = ms_ops.group_point(features, ms_ops.knn_point(self.k, features, features)[1])
        centres = features.expand_dims(2).broadcast_to(neighbours.shape)
        return max_pool(self.mlp(ops.cat((neighbours - centres, centres), -1)), 2)
