"""A training step of each example, on native against primitives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import mindspore as ms
import numpy as np

import ms_ops
from examples import train_digits
from examples.pointnet2 import data, models, train

from .timing import MODES, Row, make_row, measure_in


def _step(example: str) -> tuple[ms.nn.Cell, list[np.ndarray]]:
    ms.set_seed(0)
    if example == "train_digits":
        images, labels = train_digits.load_digits()[0]
        return train_digits.TrainStep(train_digits.UnfoldNet()), [images[:64], labels[:64]]
    task = data.digits() if example == "pointnet2 digits" else data.rooms(20)
    step = train.training_step(models.for_task(task), 1e-3)
    return step, [task.train.points[:16], task.train.labels[:16]]


def rows(_: Sequence[str]) -> Iterator[Row]:
    for example in ("train_digits", "pointnet2 digits", "pointnet2 rooms"):
        for mode in MODES:
            timings = {}
            for backend in ("primitives", "native"):
                step, arrays = _step(example)
                with ms_ops.use_backend(backend):
                    timings[backend] = measure_in(mode, step, *map(ms.Tensor, arrays))
            labels = ("training step", example, mode, "native")
            yield make_row(labels, timings["native"], ("primitives", timings["primitives"]))
