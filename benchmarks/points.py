"""The PointNet++ operators against the best library for each. A peer's index build is timed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import nn

import ms_ops

from . import peers
from .timing import MODES, ForwardAndBackward, Row, make_row, measure_in

CHANNELS, SLOTS = 64, 32
# Primitives search by brute force, which is left out where it would take minutes.
_MOST_BRUTE_PAIRS = 2e8


def sphere(batch: int, points: int) -> np.ndarray:
    cloud = np.random.default_rng(0).standard_normal((batch, points, 3), np.float32)
    return cloud / np.linalg.norm(cloud, axis=2, keepdims=True)


def clustered(batch: int, points: int) -> np.ndarray:
    """Blobs whose widths span two orders of magnitude."""
    rng = np.random.default_rng(1)
    centres, widths = rng.uniform(-1, 1, (20, 3)), np.geomspace(0.002, 0.2, 20)[:, None]
    blob = rng.integers(0, 20, (batch, points))
    return (centres[blob] + widths[blob] * rng.standard_normal((batch, points, 3))).astype(
        np.float32
    )


CLOUDS = {
    "32 x 1024, 512": (sphere, 32, 1024, 512),
    "8 x 8192, 2048": (sphere, 8, 8192, 2048),
    "1 x 100000, 10000": (sphere, 1, 100000, 10000),
    "clustered 2 x 50000, 5000": (clustered, 2, 50000, 5000),
}


def _torch_rows(
    features: np.ndarray, idx: np.ndarray, weight: np.ndarray | None, sens: np.ndarray
) -> Any:
    def prepare(torch: Any) -> Callable[[], Any]:
        points, index = torch.from_numpy(features).requires_grad_(), torch.from_numpy(idx).long()
        clouds, seed = torch.arange(len(features))[:, None, None], torch.from_numpy(sens)
        if weight is None:
            return lambda: torch.autograd.grad(points[clouds, index], points, seed)
        w = torch.from_numpy(weight).requires_grad_()
        return lambda: torch.autograd.grad(
            (points[clouds, index] * w[..., None]).sum(2), (points, w), seed
        )

    return "torch indexing", peers.timed("torch", prepare)


def _best_fpsample(xyz: np.ndarray, samples: int) -> Any:
    def at_height(h: int) -> Any:
        return peers.timed(
            "fpsample",
            lambda f: lambda: [f.bucket_fps_kdline_sampling(c, samples, h, 0) for c in xyz],
        )

    timings = [at_height(h) for h in range(3, 10)]
    return "fpsample on one thread, best h", min(timings) if all(timings) else None


def _best_ball_query(xyz: np.ndarray, centres: np.ndarray, radius: float) -> Any:
    def timed(search: Callable[[Any, np.ndarray], Any]) -> Any:
        return peers.timed(
            "scipy.spatial",
            lambda s: lambda: [search(s.cKDTree(c), q) for c, q in zip(xyz, centres)],
        )

    timings = [
        timed(lambda tree, q: tree.query_ball_point(q, radius, workers=2)),
        timed(lambda tree, q: tree.query(q, SLOTS, distance_upper_bound=radius, workers=2)),
    ]
    return "cKDTree, the faster call", min(timings) if all(timings) else None


def _rows(case: str, xyz: np.ndarray, samples: int, backends: Sequence[str]) -> Iterator[Row]:
    rng, (batch, points, _) = np.random.default_rng(0), xyz.shape
    radius, cloud = 6.4 / points**0.5, ms.Tensor(xyz)
    centres = ms_ops.gather_point(cloud, ms_ops.farthest_point_sample(samples, cloud))
    known = centres.asnumpy().copy()
    groups = ms_ops.query_ball_point(radius, SLOTS, cloud, centres)[0].asnumpy().copy()
    corners = ms_ops.three_nn(cloud, centres)[1].asnumpy().copy()

    def floats(*shape: int) -> np.ndarray:
        return rng.random(shape, np.float32)

    grouping = floats(batch, points, CHANNELS), groups, floats(*groups.shape, CHANNELS)
    mixing = (
        floats(batch, samples, CHANNELS),
        corners,
        floats(*corners.shape),
        floats(batch, points, CHANNELS),
    )
    kdtree = peers.timed(
        "pykdtree.kdtree", lambda k: lambda: [k.KDTree(s).query(c, 3) for c, s in zip(xyz, known)]
    )
    both_ways = peers.timed(
        "pykdtree.kdtree",
        lambda k: (
            lambda: [(k.KDTree(s).query(c), k.KDTree(c).query(s)) for c, s in zip(xyz, known)]
        ),
    )
    table: list[tuple[str, Callable[..., nn.Cell], Sequence[np.ndarray], Any]] = [
        (
            "farthest_point_sample",
            lambda **b: ms_ops.FarthestPointSample(samples, **b),
            [xyz],
            _best_fpsample(xyz, samples),
        ),
        ("three_nn", ms_ops.ThreeNN, [xyz, known], ("pykdtree", kdtree)),
        (
            "chamfer_distance",
            lambda **b: ForwardAndBackward(ms_ops.ChamferDistance(**b)),
            [xyz, known, floats(batch)],
            ("pykdtree both ways, forward only", both_ways),
        ),
        (
            "query_ball_point",
            lambda **b: ms_ops.QueryBallPoint(radius, SLOTS, **b),
            [xyz, known],
            _best_ball_query(xyz, known, radius),
        ),
        (
            "group_point",
            lambda **b: ForwardAndBackward(ms_ops.GroupPoint(**b)),
            grouping,
            _torch_rows(*grouping[:2], None, grouping[2]),
        ),
        (
            "three_interpolate",
            lambda **b: ForwardAndBackward(ms_ops.ThreeInterpolate(**b)),
            mixing,
            _torch_rows(*mixing),
        ),
    ]
    for op, build, arrays, peer in table:
        inputs, searches = [ms.Tensor(array) for array in arrays], arrays[0] is xyz
        too_slow = searches and batch * points * samples > _MOST_BRUTE_PAIRS
        for backend in backends:
            for mode in () if backend == "akg" or (backend == "primitives" and too_slow) else MODES:
                timing = measure_in(mode, build(backend=backend), *inputs)
                yield make_row((op, case, mode, backend), timing, peer)


def rows(backends: Sequence[str]) -> Iterator[Row]:
    for case, (draw, batch, points, samples) in CLOUDS.items():
        yield from _rows(case, draw(batch, points), samples, backends)


def in_feature_space(backends: Sequence[str]) -> Iterator[Row]:
    """DGCNN's search: each point is a query, against the usual matmul and topk."""
    for shape in ((16, 1024, 64), (8, 2048, 128), (32, 1024, 6)):
        features = np.random.default_rng(0).standard_normal(shape, np.float32)

        def prepare(torch: Any, features: np.ndarray = features) -> Callable[[], Any]:
            x = torch.from_numpy(features)
            return lambda: torch.baddbmm(
                (x * x).sum(2)[:, None], x, x.transpose(1, 2), alpha=-2
            ).topk(20, largest=False)

        peer, x = ("torch matmul and topk", peers.timed("torch", prepare)), ms.Tensor(features)
        for backend in (name for name in backends if name == "native"):
            timing = measure_in("graph", ms_ops.KnnPoint(20, backend=backend), x, x)
            yield make_row(
                ("knn_point", " x ".join(map(str, shape)), "graph", backend), timing, peer
            )
