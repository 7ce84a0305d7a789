"""unfold and unfold_grad against torch, in half precision, and with dynamic shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import mindspore as ms
import numpy as np

import ms_ops

from . import peers
from .timing import (
    MODES,
    Row,
    half_rows,
    in_mode,
    make_row,
    measure_in,
    measure_in_turns,
    whole_call,
)

Geometry = tuple[tuple[int, ...], int, int, int]

USES: dict[str, Geometry] = {
    "audio frames": ((64, 160000), 1, 400, 160),
    "time-series patches": ((32, 224, 512), 2, 16, 8),
    "dense windows": ((256, 4096), 1, 64, 1),
    "local attention": ((32, 2048, 64), 1, 16, 8),
    "CANN test shape": ((1, 3, 3, 658, 658), 4, 20, 2),
    "image patches": ((64, 3, 224, 224), 2, 16, 16),
}
OTHER_KINDS: dict[str, Geometry] = {
    "one long row": ((8_000_000,), 0, 1024, 256),
    "dim 0": ((300, 20000), 0, 5, 2),
    "odd size and step": ((97, 50021), 1, 37, 11),
    "gaps": ((128, 100000), 1, 25, 40),
    "3-tap convolution": ((32, 16, 112, 112), 3, 3, 1),
    "3 channels last": ((48, 40000, 3), 1, 50, 20),
    "3 taps of 96 channels": ((64, 1024, 96), 1, 3, 1),
    "9 rows of 33": ((128, 2000, 33), 1, 9, 4),
    "7 rows of 4096": ((8, 256, 4096), 1, 7, 3),
    "patches of 14": ((32, 3, 336, 336), 2, 14, 14),
    "many image patches": ((320, 3, 224, 224), 2, 16, 16),
    "9 rows of 4096, dim 0": ((7200, 128, 32), 0, 9, 4),
}


def _rows(case: str, geometry: Geometry, backends: Sequence[str]) -> Iterator[Row]:
    shape, *window = geometry
    signal = np.random.default_rng(0).random(shape, np.float32)
    x = ms.Tensor(signal)
    windows = ms_ops.unfold(x, *window).asnumpy().copy()
    grad, moved = ms.Tensor(windows), signal.nbytes + windows.nbytes
    torch_grad = peers.timed(
        "torch", lambda t: lambda: t.ops.aten.unfold_backward(t.from_numpy(windows), shape, *window)
    )
    torch_unfold = peers.timed(
        "torch", lambda t: lambda: t.from_numpy(signal).unfold(*window).contiguous()
    )
    operators = (
        ("unfold_grad", ms_ops.UnfoldGrad, geometry, grad, ("aten.unfold_backward", torch_grad)),
        ("unfold", ms_ops.Unfold, window, x, ("torch unfold.contiguous", torch_unfold)),
    )
    for op, cell, arguments, operand, peer in operators:
        for mode in MODES:
            for backend in backends:
                timing = measure_in(mode, cell(*arguments, backend=backend), operand)
                yield make_row((op, case, mode, backend), timing, peer, moved)


def halves(_: Sequence[str]) -> Iterator[Row]:
    for case, (shape, dim, size, step) in {**USES, **OTHER_KINDS}.items():
        x = ms.ops.rand(shape)
        grad = ms_ops.unfold(x, dim, size, step)
        for op, cell, operand in (
            ("unfold_grad", ms_ops.UnfoldGrad(shape, dim, size, step), grad),
            ("unfold", ms_ops.Unfold(dim, size, step), x),
        ):
            yield from half_rows(op, case, "graph", cell, [operand])
    x = ms.ops.randn(2**24)
    yield from half_rows("relu_grad_v3", "2**24", "graph", ms_ops.ReluGradV3(), [x, -x])


class _RoundTrip(ms.nn.Cell):
    def __init__(self, window: Sequence[int], backend: str) -> None:
        super().__init__()
        (self.dim, self.size, self.step), self.backend = window, backend

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        frames = ms_ops.unfold(x, self.dim, self.size, self.step, backend=self.backend)
        return ms_ops.unfold_grad(
            frames, x.shape, self.dim, self.size, self.step, backend=self.backend
        )


def dynamic(backends: Sequence[str]) -> Iterator[Row]:
    shape, *window = USES["audio frames"]
    x = ms.Tensor(np.ones(shape, np.float32))
    for backend in (name for name in backends if name != "akg"):
        static, cell = _RoundTrip(window, backend), _RoundTrip(window, backend)
        cell.set_inputs(ms.Tensor(shape=[None, None], dtype=ms.float32))
        with in_mode("graph"):
            timings = measure_in_turns(
                {"static": whole_call(static, x), "dynamic": whole_call(cell, x)}
            )
        labels = ("unfold + unfold_grad, dynamic", "audio frames", "graph", backend)
        yield make_row(labels, timings["dynamic"], ("static shapes", timings["static"]))


def rows(backends: Sequence[str]) -> Iterator[Row]:
    """The slower back ends take the first six shapes only."""
    for case, geometry in USES.items():
        yield from _rows(case, geometry, backends)
    for case, geometry in OTHER_KINDS.items():
        yield from _rows(case, geometry, [name for name in backends if name == "native"])
