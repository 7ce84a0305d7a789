"""Time and peak memory of large calls. Each gets a new process, as MindSpore keeps memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops

import ms_ops

from .points import sphere
from .processes import in_fresh_process
from .timing import Call, Row, Timing, finish, make_row, measure_in, peak_growth

_VOCABULARY = 32000


def _cross_entropy(logits: ms.Tensor, labels: ms.Tensor) -> ms.Tensor:
    return ops.cross_entropy(logits.reshape(-1, _VOCABULARY), labels.reshape(-1), reduction="sum")


def _call(op: str, scale: int, backend: str) -> tuple[Any, list[np.ndarray]]:
    rng = np.random.default_rng(0)
    if op in ("token_nll", "cross_entropy"):
        logits = rng.random((8, 512, _VOCABULARY), np.float32)
        labels = rng.integers(0, _VOCABULARY, (8, 512), np.int32)
        return ms_ops.token_nll if op == "token_nll" else _cross_entropy, [logits, labels]
    if op == "unfold":
        return ms_ops.Unfold(1, 400, 160, backend=backend), [
            rng.random((64 * scale, 160000), np.float32)
        ]
    if op == "unfold_grad":
        cell = ms_ops.UnfoldGrad((64 * scale, 160000), 1, 400, 160, backend=backend)
        return cell, [rng.random((64 * scale, 998, 400), np.float32)]
    if op == "relu_grad_v3":
        return ms_ops.ReluGradV3(backend=backend), list(rng.random((2, scale * 2**24), np.float32))
    if op == "stft":
        return ms_ops.STFT(1024, backend=backend), [rng.random(scale * 60 * 44100, np.float32)]
    if op == "istft":
        return ms_ops.ISTFT(1024, backend=backend), [
            rng.random((513, scale * 10336, 2), np.float32)
        ]
    xyz = sphere(1, 100000 * scale)
    some = xyz[:, : 10000 * scale]
    return {
        "farthest_point_sample": (
            ms_ops.FarthestPointSample(10000 * scale, backend=backend),
            [xyz],
        ),
        "three_nn": (ms_ops.ThreeNN(backend=backend), [some, xyz]),
        "query_ball_point": (
            ms_ops.QueryBallPoint(0.02 / scale**0.5, 32, backend=backend),
            [xyz, some],
        ),
    }[op]


def _measure(op: str, scale: int, backend: str) -> tuple[Timing, int]:
    function, arrays = _call(op, scale, backend)
    cell, inputs = Call(function), [ms.Tensor(array) for array in arrays]
    ms.set_context(mode=ms.GRAPH_MODE)
    cell.compile(*inputs)
    peak = peak_growth(lambda: finish(cell(*inputs)))
    return measure_in("graph", cell, *inputs), peak


def _alone(op: str, scale: int = 1, backend: str = "native") -> tuple[Timing, int]:
    return in_fresh_process(_measure, op, scale, backend)


def _row(group: str, case: str, backend: str, result: tuple[Timing, int], peer: Any) -> Row:
    row = make_row((group, case, "graph", backend), result[0], peer)
    row.peak_mb = result[1] / 1e6
    return row


def rows(backends: Sequence[str]) -> Iterator[Row]:
    searches = ("farthest_point_sample", "three_nn", "query_ball_point")
    for op in ("unfold", "unfold_grad", "relu_grad_v3", "stft", "istft", *searches):
        base = _alone(op)
        peer = ("native, size x1", base[0])
        yield _row("size x1", op, "native", base, peer)
        yield _row("size x10", op, "native", _alone(op, 10), peer)
        if op in searches and "primitives" in backends:
            yield _row("size x1", op, "primitives", _alone(op, 1, "primitives"), peer)


def perplexity(_: Sequence[str]) -> Iterator[Row]:
    stock = _alone("cross_entropy")
    for op, result in (("cross_entropy", stock), ("token_nll", _alone("token_nll"))):
        yield _row(op, "(8, 512, 32000): 524 MB", "primitives", result, ("cross_entropy", stock[0]))
