"""ms_ops.check on ResNet-18, against compiling and running that network's gradient once."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence

import mindspore as ms
import numpy as np
from mindspore import nn

import ms_ops

from .timing import Row, Timing, finish, in_mode, make_row

_ROUNDS = 5


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Cell]:
    return [nn.Conv2d(inputs, outputs, size, stride), nn.BatchNorm2d(outputs)]


class _Block(nn.Cell):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = (
            _convolution(inputs, outputs, 3, stride),
            _convolution(outputs, outputs, 3, 1),
        )
        self.body = nn.SequentialCell(*first, nn.ReLU(), *second)
        shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else [nn.Identity()]
        self.shortcut = nn.SequentialCell(shortcut)

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ms.ops.relu(self.body(x) + self.shortcut(x))


def _resnet18() -> nn.Cell:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = [*_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, "same")]
    blocks = map(_Block, widths, widths[1:])
    return nn.SequentialCell(*stem, *blocks, nn.Flatten(), nn.Dense(512, 10))


def rows(_: Sequence[str]) -> Iterator[Row]:
    """Each round has new weights, since the number of finite differences depends on them."""
    checks, gradients = [], []
    for seed in range(_ROUNDS):
        ms.set_seed(seed)
        images = ms.Tensor(np.random.default_rng(seed).random((2, 3, 32, 32), np.float32))
        network, checked, start = _resnet18(), _resnet18(), time.perf_counter()
        with in_mode("graph"):
            finish(ms.grad(network, 0, network.trainable_params())(images))
        middle = time.perf_counter()
        report = ms_ops.check(checked, images)
        if not report.ok:
            raise RuntimeError(str(report))
        gradients.append(middle - start)
        checks.append(time.perf_counter() - middle)
    ours, peer = (
        Timing(statistics.median(x), (max(x) - min(x)) / statistics.median(x), 0)
        for x in (checks, gradients)
    )
    yield make_row(("check", "ResNet-18", "both", "primitives"), ours, ("one gradient", peer))
