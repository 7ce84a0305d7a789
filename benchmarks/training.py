"""A training step of each example, against primitives, and against stock operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable

import mindspore as ms
import numpy as np

import ms_ops
from examples import train_digits
from examples.pointnet2 import data, models, train

from .timing import MODES, Row, in_mode, make_row, measure, measure_in_turns, whole_call


def _step(example: str) -> tuple[ms.nn.Cell, list[np.ndarray]]:
    ms.set_seed(0)
    if example == "train_digits":
        images, labels = train_digits.load_digits()[0]
        return train_digits.TrainStep(train_digits.UnfoldNet()), [images[:64], labels[:64]]
    task = data.digits() if example == "pointnet2 digits" else data.rooms(20)
    step = train.training_step(models.for_task(task), 1e-3)
    return step, [task.train.points[:16], task.train.labels[:16]]


class _StockDigitsNet(ms.nn.Cell):
    """The same model as train_digits.UnfoldNet. MindSpore has no operators for a PointNet++."""

    def __init__(self) -> None:
        super().__init__()
        first, second = (
            ms.nn.Conv2d(*widths, 3, pad_mode="valid", has_bias=True)
            for widths in ((1, 16), (16, 32))
        )
        self.layers = ms.nn.SequentialCell(
            first, ms.nn.ReLU(), second, ms.nn.ReLU(), ms.nn.Flatten(), ms.nn.Dense(512, 10)
        )

    def construct(self, images: ms.Tensor) -> ms.Tensor:
        return self.layers(images.reshape(-1, 1, 8, 8))


def _call(step: ms.nn.Cell, arrays: list[np.ndarray], backend: str) -> Callable[[], None]:
    call = whole_call(step, *map(ms.Tensor, arrays))

    def on_backend() -> None:
        with ms_ops.use_backend(backend):
            call()

    return on_backend


def rows(_: Sequence[str]) -> Iterator[Row]:
    for example in ("train_digits", "pointnet2 digits", "pointnet2 rooms"):
        for mode in MODES:
            with in_mode(mode):
                calls = {name: _call(*_step(example), name) for name in ("primitives", "native")}
                if example == "train_digits":
                    stock_step = train_digits.TrainStep(_StockDigitsNet())
                    calls["stock"] = _call(stock_step, _step(example)[1], "native")
                    timings = measure_in_turns(calls)
                else:
                    timings = {name: measure(call) for name, call in calls.items()}
            stock = timings.pop("stock", None)
            labels = ("training step", example, mode, "native")
            yield make_row(labels, timings["native"], ("primitives", timings["primitives"]))
            for backend, timing in timings.items() if stock else ():
                labels = ("training step, against stock", example, mode, backend)
                yield make_row(labels, timing, ("Conv2d and ReLU", stock))
