"""Calls of the sizes, and with the awkward values, at which a device's kernels may give way."""

from __future__ import annotations

from functools import partial

import numpy as np
from mindspore import Tensor, nn
from numpy import ndarray

import ms_ops

from . import reference
from .cases import Case, Draw, spectral_case, window_cases


class _TokenNll(nn.Cell):
    def __init__(self, *, backend: str | None) -> None:
        super().__init__()
        if backend not in (None, "primitives"):
            raise ms_ops.BackendError("it has no such kernel")

    def construct(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return ms_ops.token_nll(logits, labels)


def _with_nan(array: ndarray) -> ndarray:
    array.flat[::7], array.flat[3::11] = np.nan, np.inf
    return array


def _on_a_grid(draw: Draw, *counts: int) -> list[ndarray]:
    """Clouds with many equal distances."""
    return [draw.ints(0, 6, 2, count, 3, dtype=draw.dtype) for count in counts]


REALISTIC = [
    *window_cases("long", (2, 40_000), (0, 0), 1, 5, 1),
    *window_cases("wide", (2, 20_000), (0, 0), 1, 4000, 1500),
    *window_cases("patches", (4, 3, 224, 224), (0, 0, 0, 0), 2, 16, 16),
    spectral_case("stft", 4096, 1024, 4096, lambda _: (2, 20_000)),
    spectral_case("istft", 4096, 1024, 4096, lambda _: (2, 2049, 12, 2)),
    spectral_case("spectrogram", 8192, 2048, 8000, lambda _: (1, 30_000)),
    Case(
        "relu_grad_v3-nan",
        ms_ops.ReluGradV3,
        reference.relu_grad_v3,
        lambda d, _: [_with_nan(d.floats(300, 100)), _with_nan(d.floats(100, 300)).T.copy()],
    ),
    Case(
        "group_point-large",
        ms_ops.GroupPoint,
        reference.gather,
        lambda d, _: [d.floats(2, 1024, 64), d.ints(0, 1024, 2, 256, 32)],
        (0,),
    ),
    Case(
        "farthest_point_sample-ties",
        partial(ms_ops.FarthestPointSample, 240),
        partial(reference.farthest_point_sample, 240),
        lambda d, _: _on_a_grid(d, 2048),
    ),
    Case(
        "knn_point-ties",
        partial(ms_ops.KnnPoint, 20),
        partial(reference.knn_point, 20),
        lambda d, _: _on_a_grid(d, 4096, 700),
    ),
    Case(
        "query_ball_point-ties",
        partial(ms_ops.QueryBallPoint, 1.0, 16),
        partial(reference.query_ball_point, 1.0, 16),
        lambda d, _: _on_a_grid(d, 4096, 700),
    ),
    Case(
        "three_nn-nan",
        ms_ops.ThreeNN,
        reference.three_nn,
        lambda d, _: [_with_nan(d.floats(2, 50, 3)), _with_nan(d.floats(2, 40, 3))],
    ),
    Case(
        "token_nll-large",
        _TokenNll,
        reference.token_nll,
        lambda d, _: [d.floats(2, 16, 32_000), d.ints(0, 32_000, 2, 16)],
        (0,),
        rtol=1e-6,
    ),
]
