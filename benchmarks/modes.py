"""PyNative mode against graph mode, and an eager call of a new length against a repeated one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from mindspore.ops.composite import _Grad

import ms_ops

from .timing import Row, finish, make_row, measure_in, measure_in_turns


class _ValueAndGradient(nn.Cell):
    """For the first input, with a given cotangent. The public functions run the forward twice."""

    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.cell, self.grad = cell, _Grad(get_value=True, sens_param=True)

    def construct(self, sens: Tensor, x: Tensor, *others: Tensor) -> Any:
        def function(x: Tensor) -> Tensor:
            return self.cell(x, *others)

        return self.grad(function)(x, sens)


class _ByOurVjp(_ValueAndGradient):
    """For PyNative mode. In a graph, MindSpore's vjp fails on the closure."""

    def construct(self, sens: Tensor, x: Tensor, *others: Tensor) -> Any:
        def function(x: Tensor) -> Tensor:
            return self.cell(x, *others)

        value, pullback = ms_ops.vjp(function, x)
        return value, pullback(sens)[0]


def _uniform(*shape: int) -> Tensor:
    return Tensor(np.random.default_rng(0).random(shape, np.float32))


def _indices(bound: int, *shape: int) -> Tensor:
    return Tensor(np.random.default_rng(0).integers(0, bound, shape, np.int32))


def _differentiable() -> Iterator[tuple[str, nn.Cell, list[Tensor]]]:
    features, window = _uniform(8, 2048, 64), Tensor(np.hanning(400).astype(np.float32))
    yield "spectrogram", ms_ops.Spectrogram(400, 160, window=window), [_uniform(16, 160000)]
    corners = [features, _indices(2048, 8, 8192, 3), _uniform(8, 8192, 3)]
    yield "three_interpolate", ms_ops.ThreeInterpolate(), corners
    yield "group_point", ms_ops.GroupPoint(), [features, _indices(2048, 8, 512, 32)]
    yield (
        "chamfer_distance",
        ms_ops.ChamferDistance(),
        [_uniform(8, 8192, 3), features[..., :3] + 0],
    )
    frames = nn.SequentialCell(ms_ops.Unfold(1, 400, 160), ms_ops.ReLU())
    yield "relu(unfold)", frames, [_uniform(16, 160000)]


def _value_and_gradient(cell: nn.Cell, inputs: list[Tensor]) -> tuple[nn.Cell, list[Tensor]]:
    return _ValueAndGradient(cell), [_uniform(*cell(*inputs).shape), *inputs]


def _row(group: str, case: str, backend: str, cell: nn.Cell, inputs: list[Tensor]) -> Row:
    eager, graph = (measure_in(mode, cell, *inputs) for mode in ("pynative", "graph"))
    return make_row((group, case, "pynative", backend), eager, ("graph mode", graph))


def _new_length(case: str, cell: nn.Cell) -> Row:
    signal, lengths = np.ones(20000, np.float32), itertools.count(8001)

    def call(length: int) -> Any:
        return finish(cell(Tensor(signal[:length])))

    timings = measure_in_turns({"new": lambda: call(next(lengths)), "old": lambda: call(8000)})
    labels = ("a new length", case, "pynative", "native")
    return make_row(labels, timings["new"], ("a repeated length", timings["old"]))


def rows(backends: Sequence[str]) -> Iterator[Row]:
    ms.set_context(mode=ms.PYNATIVE_MODE)
    for case, cell, inputs in _differentiable():
        both, inputs = _value_and_gradient(cell, inputs)
        graph = "graph mode", measure_in("graph", both, *inputs)
        for group, eager in (("value and gradient", both), ("the same by vjp", _ByOurVjp(cell))):
            timing = measure_in("pynative", eager, *inputs)
            yield make_row((group, case, "pynative", "native"), timing, graph)
    stock = nn.SequentialCell(nn.Tanh(), nn.ReLU())
    signals = [_uniform(16, 400000)]
    yield _row(
        "value and gradient, stock", "relu(tanh)", "stock", *_value_and_gradient(stock, signals)
    )
    yield _new_length("relu", ms_ops.ReLU())
    yield _new_length("spectrogram", ms_ops.Spectrogram(400, 160))
    if "primitives" in backends:
        clouds = [_uniform(8, 8192, 3), _uniform(8, 256, 3)]
        for case, search, count in (
            ("farthest_point_sample", ms_ops.FarthestPointSample(2048, backend="primitives"), 1),
            ("knn_point", ms_ops.KnnPoint(16, backend="primitives"), 2),
            ("query_ball_point", ms_ops.QueryBallPoint(0.1, 32, backend="primitives"), 2),
        ):
            yield _row("searches", case, "primitives", search, clouds[:count])
