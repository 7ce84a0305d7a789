"""Windows over several axes, im2col and col2im, against the fastest of torch and MindSpore."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple

import mindspore as ms
import numpy as np

import ms_ops

from . import peers
from .timing import MODES, Row, Timing, make_row, measure_in


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    size: int
    step: int = 1
    dilation: int = 1
    padding: int = 0
    # With these it is a call of unfold, and without them one of im2col.
    dims: tuple[int, ...] = ()

    @property
    def axes(self) -> tuple[int, ...]:
        return self.dims or tuple(range(2, len(self.shape)))

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def window(self) -> tuple[int, int, int, int]:
        return self.size, self.dilation, self.padding, self.step


GEOMETRIES = {
    "3x3": Geometry((16, 64, 56, 56), 3, padding=1),
    "3x3, stride 2": Geometry((32, 64, 112, 112), 3, 2, padding=1),
    "7x7": Geometry((4, 32, 64, 64), 7, padding=3),
    "7x7, stride 2": Geometry((16, 3, 224, 224), 7, 2, padding=3),
    "dilation 6": Geometry((8, 96, 65, 65), 3, dilation=6, padding=6),
    "patches of 16": Geometry((128, 3, 224, 224), 16, 16),
    "7x7 image, 2048 channels": Geometry((32, 2048, 7, 7), 3, padding=1),
    "one large image": Geometry((1, 3, 720, 1280), 3, padding=1),
    "volume": Geometry((2, 8, 32, 48, 48), 3, padding=1),
    "unfold 3x3": Geometry((16, 64, 56, 56), 3, padding=1, dims=(2, 3)),
    "unfold 7x7": Geometry((4, 32, 64, 64), 7, padding=3, dims=(2, 3)),
    "unfold channels last": Geometry((16, 28, 28, 192), 3, padding=1, dims=(1, 2)),
    "unfold RGB last, stride 2": Geometry((16, 224, 224, 3), 7, 2, padding=3, dims=(1, 2)),
    "unfold video patches": Geometry((8, 3, 16, 224, 224), 4, 4, dims=(2, 3, 4)),
}


def _in_columns(geometry: Geometry, windows: Any, permute: Callable[..., Any]) -> Any:
    if geometry.dims:
        return windows
    count = len(geometry.axes)
    return permute(windows, (0, 1, *range(2 + count, 2 + 2 * count), *range(2, 2 + count)))


def _pads(geometry: Geometry) -> list[int]:
    axes = reversed(range(len(geometry.shape)))
    return [geometry.padding * (axis in geometry.axes) for axis in axes for _ in range(2)]


def _torch_views(torch: Any, geometry: Geometry, x: Any) -> Any:
    x = torch.nn.functional.pad(x, _pads(geometry)) if geometry.padding else x
    for axis in geometry.axes:
        x = x.unfold(axis, geometry.span, geometry.step)[..., :: geometry.dilation]
    return _in_columns(geometry, x, torch.permute).contiguous()


def _fastest_peer(geometry: Geometry, source: np.ndarray, adds: bool) -> tuple[str, Timing | None]:
    def views(torch: Any) -> Callable[[], Any]:
        given = torch.from_numpy(source)
        if not adds:
            return lambda: _torch_views(torch, geometry, given)
        x = torch.zeros(geometry.shape, requires_grad=True)
        y = _torch_views(torch, geometry, x)
        return lambda: torch.autograd.grad(y, x, given.view(y.shape), retain_graph=True)

    def functional(torch: Any) -> Callable[[], Any]:
        layers, given = torch.nn.functional, torch.from_numpy(source)
        if adds:
            return lambda: layers.fold(given, geometry.shape[2:], *geometry.window)
        return lambda: layers.unfold(given, *geometry.window)

    timings = {"torch views": peers.timed("torch", views)}
    if not geometry.dims and len(geometry.shape) == 4:
        timings["torch F.fold" if adds else "torch F.unfold"] = peers.timed("torch", functional)
        size, window = ms.Tensor(geometry.shape[2:], ms.int32), geometry.window

        def stock(x: ms.Tensor) -> ms.Tensor:
            return ms.ops.fold(x, size, *window) if adds else ms.ops.unfold(x, *window)

        timings["ops.fold" if adds else "ops.unfold"] = measure_in(
            "graph", stock, ms.Tensor(source)
        )
    return min(timings.items(), key=lambda peer: peer[1].seconds if peer[1] else np.inf)


def _cells(geometry: Geometry) -> dict[str, Callable[..., ms.nn.Cell]]:
    shape, size, step, dilation, padding, dims = geometry
    if dims:
        options: Any = {"dilation": dilation, "padding": padding}
        return {
            "unfold, several axes": functools.partial(ms_ops.Unfold, dims, size, step, **options),
            "unfold_grad, several axes": functools.partial(
                ms_ops.UnfoldGrad, shape, dims, size, step, **options
            ),
        }
    return {
        "im2col": functools.partial(ms_ops.Im2Col, *geometry.window),
        "col2im": functools.partial(ms_ops.Col2Im, shape[2:], *geometry.window),
    }


def _operands(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).random(geometry.shape, np.float32)
    take, _ = _cells(geometry).values()
    return x, take()(ms.Tensor(x)).asnumpy().copy()


def rows(_: Sequence[str]) -> Iterator[Row]:
    for case, geometry in GEOMETRIES.items():
        operands = _operands(geometry)
        for adds, (op, cell) in enumerate(_cells(geometry).items()):
            peer = _fastest_peer(geometry, operands[adds], bool(adds))
            for mode in MODES:
                timing = measure_in(mode, cell(backend="native"), ms.Tensor(operands[adds]))
                labels = op, case, mode, "native"
                yield make_row(labels, timing, peer, sum(x.nbytes for x in operands))


def _chain(geometry: Geometry, adds: bool) -> Callable[[ms.Tensor], ms.Tensor]:
    """A pad, one call for each of two axes, and a transpose."""
    (first, second), (size, _, padding, step) = geometry.axes, geometry.window
    pads, is_windows = tuple(_pads(geometry)), bool(geometry.dims)
    padded = [n + 2 * padding * (axis in (first, second)) for axis, n in enumerate(geometry.shape)]
    counts = [(padded[axis] - size) // step + 1 for axis in (first, second)]
    halfway = (*padded[:first], counts[0], *padded[second:], size)
    spread = (*geometry.shape[:2], size, size, *counts)

    def take(x: ms.Tensor) -> ms.Tensor:
        x = ms_ops.unfold(ms.ops.pad(x, pads), first, size, step, backend="primitives")
        x = ms_ops.unfold(x, second, size, step, backend="primitives")
        return x if is_windows else x.transpose(0, 1, 4, 5, 2, 3).reshape(x.shape[0], -1)

    def add(x: ms.Tensor) -> ms.Tensor:
        x = x if is_windows else x.reshape(spread).transpose(0, 1, 4, 5, 2, 3)
        x = ms_ops.unfold_grad(x, halfway, second, size, step, backend="primitives")
        x = ms_ops.unfold_grad(x, padded, first, size, step, backend="primitives")
        x = ms.ops.narrow(x, first, padding, padded[first] - 2 * padding)
        return ms.ops.narrow(x, second, padding, padded[second] - 2 * padding)

    return add if adds else take


def chains(_: Sequence[str]) -> Iterator[Row]:
    """The form in primitives against calls along one axis, on a quarter of each batch."""
    for case in ("3x3", "7x7, stride 2", "patches of 16", "unfold 3x3", "unfold channels last"):
        batch, *others = GEOMETRIES[case].shape
        geometry = GEOMETRIES[case]._replace(shape=(batch // 4, *others))
        operands = [*map(ms.Tensor, _operands(geometry))]
        for adds, (op, cell) in enumerate(_cells(geometry).items()):
            for mode in MODES:
                timing = measure_in(mode, cell(backend="primitives"), operands[adds])
                peer = measure_in(mode, _chain(geometry, bool(adds)), operands[adds])
                yield make_row((op, case, mode, "primitives"), timing, ("one axis at a time", peer))
