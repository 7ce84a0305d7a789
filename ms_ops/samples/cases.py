"""One table of small calls. Each property in the tests runs over all of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor
from numpy import ndarray

import ms_ops

from . import reference


@dataclass(frozen=True)
class Case:
    name: str
    cell: Callable  # backend -> Cell
    reference: Callable
    # (draw, grown) -> arrays. With `grown`, each axis that may be dynamic has another extent.
    sample: Callable
    differentiable: tuple = ()
    akg: bool = False
    # The error allowed in float32. Most operators are exact on these samples.
    rtol: float = 0.0

    @property
    def op(self) -> str:
        return self.name.partition("-")[0]

    def inputs(self, dtype: Any = np.float32, grown: int = 0, seed: int = 0) -> list:
        return list(self.sample(Draw(dtype, seed), grown))

    def dynamic_inputs(self) -> list:
        small, large = (map(Tensor, self.inputs(grown=grown)) for grown in (0, 1))
        return list(map(dynamic_like, small, large))


def dynamic_like(x: Tensor, y: Tensor) -> Tensor:
    """For ``set_inputs``: unknown on each axis along which the two differ."""
    shape = [a if a == b else None for a, b in zip(x.shape, y.shape)]
    return x if x.shape == y.shape else Tensor(shape=shape, dtype=x.dtype)


class Draw:
    def __init__(self, dtype: Any, seed: int) -> None:
        self.dtype, self.rng = dtype, np.random.default_rng(seed)

    def floats(self, *shape: Any) -> ndarray:
        """Away from ReLU's kink, and with few enough bits that every float dtype holds them."""
        magnitudes = self.rng.integers(8, 64, shape) / 32
        return np.asarray(magnitudes * self.rng.choice([-1, 1], shape), self.dtype)

    def ints(self, low: int, high: int, *shape: Any, dtype: Any = np.int32) -> ndarray:
        return self.rng.integers(low, high, shape).astype(dtype)


class UnfoldGradLike(ms.nn.Cell):
    """unfold_grad with the sizes taken from a tensor, as dynamic shapes need."""

    def __init__(self, dim: int, size: int, step: int, *, backend: str | None) -> None:
        super().__init__()
        self.dim, self.size, self.step, self.backend = dim, size, step, backend

    def construct(self, grad_out: Tensor, x: Tensor) -> Tensor:
        return ms_ops.unfold_grad(
            grad_out, x.shape, self.dim, self.size, self.step, backend=self.backend
        )


def window_cases(
    name: str, shape: Any, growth: tuple, dim: int, size: int, step: int, akg: bool = False
) -> Iterator[Case]:
    def signal(draw: Draw, grown: int) -> ndarray:
        return draw.floats(*(extent + grown * extra for extent, extra in zip(shape, growth)))

    def windows_and_signal(draw: Draw, grown: int) -> tuple:
        x = signal(draw, grown)
        return draw.floats(*reference.unfold(x, dim, size, step).shape), x

    yield Case(
        f"unfold-{name}",
        partial(ms_ops.Unfold, dim, size, step),
        lambda x: reference.unfold(x, dim, size, step),
        lambda draw, grown: [signal(draw, grown)],
        (0,),
        akg,
    )
    yield Case(
        f"unfold_grad-{name}",
        partial(UnfoldGradLike, dim, size, step),
        lambda grad_out, x: reference.unfold_grad(grad_out, x.shape, dim, size, step),
        windows_and_signal,
        (0,),
        akg,
    )


class UnfoldAxesGradLike(ms.nn.Cell):
    def __init__(self, *window: Any, backend: str | None) -> None:
        super().__init__()
        self.window, self.backend = window, backend

    def construct(self, grad_out: Tensor, x: Tensor) -> Tensor:
        dims, sizes, steps, dilation, padding = self.window
        return ms_ops.unfold_grad(
            grad_out,
            x.shape,
            dims,
            sizes,
            steps,
            dilation=dilation,
            padding=padding,
            backend=self.backend,
        )


class Col2ImLike(ms.nn.Cell):
    def __init__(self, *window: Any, reduction: str, backend: str | None) -> None:
        super().__init__()
        self.window, self.reduction, self.backend = window, reduction, backend

    def construct(self, columns: Tensor, x: Tensor) -> Tensor:
        sizes, dilation, padding, stride = self.window
        return ms_ops.col2im(
            columns,
            x.shape[2:],
            sizes,
            dilation,
            padding,
            stride,
            reduction=self.reduction,
            backend=self.backend,
        )


def patch_cases() -> Iterator[Case]:
    sizes, steps, dilation, padding = (3, 2), (2, 1), (1, 2), ("same", (1, 0))
    axes, columns = ((2, 1), sizes, steps, dilation, padding), (sizes, dilation, padding, steps)

    def image(draw: Draw, grown: int) -> list:
        return [draw.floats(2 + grown, 3, 4 + grown, 5 + 2 * grown)]

    def with_patches(take: Callable, window: tuple, draw: Draw, grown: int) -> tuple:
        (x,) = image(draw, grown)
        return draw.floats(*take(x, *window).shape), x

    def folding(reduction: str) -> Case:
        return Case(
            f"col2im-{reduction}",
            partial(Col2ImLike, *columns, reduction=reduction),
            lambda y, x: reference.col2im(y, x.shape[2:], *columns, reduction=reduction),
            partial(with_patches, reference.im2col, columns),
            (0,),
            rtol=1e-6 * (reduction == "mean"),
        )

    cell = partial(ms_ops.Unfold, *axes[:3], dilation=dilation, padding=padding)
    yield Case("unfold-axes", cell, lambda x: reference.unfold_axes(x, *axes), image, (0,))
    yield Case(
        "unfold_grad-axes",
        partial(UnfoldAxesGradLike, *axes),
        lambda grad_out, x: reference.unfold_axes_grad(grad_out, x.shape, *axes),
        partial(with_patches, reference.unfold_axes, axes),
        (0,),
    )
    cell = partial(ms_ops.Im2Col, *columns)
    yield Case("im2col-image", cell, lambda x: reference.im2col(x, *columns), image, (0,))
    yield from map(folding, ("sum", "mean"))


class Windowed(ms.nn.Cell):
    """A spectral function of (x, window), so that the window is an input too."""

    def __init__(
        self,
        function: Callable,
        n_fft: int,
        hop: int,
        width: int,
        options: Any,
        *,
        backend: str | None,
    ) -> None:
        super().__init__()
        self.options = options
        self.function, self.sizes, self.backend = function, (n_fft, hop, width), backend

    def construct(self, x: Tensor, window: Tensor) -> Tensor:
        n_fft, hop, width = self.sizes
        return self.function(x, n_fft, hop, width, window, **self.options, backend=self.backend)


class Function(ms.nn.Cell):
    """For the operators that have no Cell."""

    def __init__(self, function: Callable, *, backend: str | None) -> None:
        super().__init__()
        self.function, self.backend = function, backend

    def construct(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs, backend=self.backend)


def _on_pairs(op: str, sample: Callable, differentiable: tuple) -> Case:
    cell = partial(Function, getattr(ms_ops, op))
    return Case(f"{op}-pairs", cell, getattr(reference, op), sample, differentiable, rtol=1e-6)


def spectral_case(op: str, n_fft: int, hop: int, width: int, shape: Any, **options: Any) -> Case:
    known = {name: value for name, value in options.items() if name != "uncovered"}
    return Case(
        f"{op}-{n_fft}",
        partial(Windowed, getattr(ms_ops, op), n_fft, hop, width, options),
        lambda x, window: getattr(reference, op)(x, window, n_fft, hop, **known),
        lambda draw, grown: [draw.floats(*shape(grown)) / 4, draw.floats(width)],
        (0, 1),
        rtol=2e-6,
    )


def _mask(name: str, sample: Callable, akg: bool = False) -> Case:
    return Case(
        f"relu_grad_v3-{name}", ms_ops.ReluGradV3, reference.relu_grad_v3, sample, (1,), akg
    )


def _corners(draw: Draw, g: int) -> list:
    batch, queries = 2 + g, 6 + 2 * g
    return [
        draw.floats(batch, 5 + g, 19),
        draw.ints(0, 5, batch, queries, 3),
        draw.floats(batch, queries, 3),
    ]


def _clouds(draw: Draw, g: int) -> list:
    return [draw.floats(2 + g, 40 + 7 * g, 3), draw.floats(2 + g, 9 + g, 3)]


def _ragged(draw: Draw, g: int) -> list:
    return [*_clouds(draw, g), np.array([2, 33, 47][: 2 + g])]


def _apart(draw: Draw, g: int) -> list:
    """Two ragged clouds in which no small move changes a nearest point."""
    a, b = draw.floats(2 + g, 3 + g, 4) / 8, draw.floats(2 + g, 4 + g, 4) / 8
    a[..., 0], b[..., 0] = 3 * np.arange(3 + g), 3 * np.arange(4 + g) + 1
    return [a, b, np.array([3, 2, 4][: 2 + g]), np.array([4, 3, 1][: 2 + g], np.int32)]


CASES = [
    *patch_cases(),
    *window_cases("last", (2, 12), (1, 5), -1, 5, 2, akg=True),
    *window_cases("middle", (2, 9, 5), (1, 4, 1), 1, 3, 1, akg=True),
    *window_cases("blocks", (2, 41, 2), (1, 13, 1), 1, 19, 8),
    *window_cases("taps", (2, 7), (1, 3), 1, 3, 1),
    *window_cases("gaps", (9, 2), (6, 0), 0, 2, 3),
    Case(
        "relu-matrix",
        ms_ops.ReLU,
        reference.relu,
        lambda d, g: [d.floats(3 + g, 21 + g)],
        (0,),
        akg=True,
    ),
    _mask("same", lambda d, g: [d.floats(3 + g, 21), d.floats(3 + g, 21)]),
    _mask("one", lambda d, g: [d.floats(5 + g, 4), d.floats(1, 1, 1)], akg=True),
    _mask("both", lambda d, g: [d.floats(2 + g, 1, 5), d.floats(3 + g, 1)]),
    Case(
        "gather_point-int64",
        ms_ops.GatherPoint,
        reference.gather,
        lambda d, g: [d.floats(2 + g, 5 + g, 3), d.ints(0, 5, 2 + g, 7 + g, dtype=np.int64)],
        (0,),
    ),
    Case(
        "group_point-int32",
        ms_ops.GroupPoint,
        reference.gather,
        lambda d, g: [d.floats(2 + g, 5 + g, 18), d.ints(0, 5, 2 + g, 3 + g, 4)],
        (0,),
    ),
    Case(
        "three_interpolate-wide",
        ms_ops.ThreeInterpolate,
        reference.three_interpolate,
        _corners,
        (0, 2),
    ),
    Case(
        "three_interpolate_grad-wide",
        ms_ops.ThreeInterpolateGrad,
        reference.three_interpolate_grad,
        lambda d, g: [*_corners(d, g), d.floats(2 + g, 6 + 2 * g, 19)],
        (2, 3),
    ),
    spectral_case(
        "istft", 4, 3, 2, lambda g: (3 + g, 3, 3 + g, 2), normalized="window", uncovered="zero"
    ),
    spectral_case(
        "spectrogram", 4, 3, 3, lambda g: (2 + g, 8 + 5 * g), normalized="window", power=1.5
    ),
    _on_pairs("complex_multiply", lambda d, g: [d.floats(2 + g, 1, 2), d.floats(3, 2)], (0, 1)),
    _on_pairs("complex_abs", lambda d, g: [d.floats(2 + g, 5 + g, 2)], (0,)),
    _on_pairs("complex_angle", lambda d, g: [d.floats(2 + g, 5 + g, 2)], (0,)),
    _on_pairs("complex_polar", lambda d, g: [d.floats(2 + g, 3), d.floats(3)], (0, 1)),
    spectral_case("stft", 6, 2, 5, lambda g: (2 + g, 9 + 5 * g)),
    spectral_case("istft", 6, 2, 5, lambda g: (2 + g, 4, 5 + 2 * g, 2)),
    spectral_case("spectrogram", 5, 3, 5, lambda g: (2 + g, 8 + 5 * g)),
    Case(
        "farthest_point_sample-full",
        partial(ms_ops.FarthestPointSample, 6),
        partial(reference.farthest_point_sample, 6),
        lambda d, g: _clouds(d, g)[:1],
    ),
    Case(
        "farthest_point_sample-ragged",
        partial(ms_ops.FarthestPointSample, 6),
        partial(reference.farthest_point_sample, 6),
        lambda d, g: [_clouds(d, g)[0], np.array([1, 20, 5][: 2 + g]), _ragged(d, g)[2]],
    ),
    Case(
        "query_ball_point-ragged",
        partial(ms_ops.QueryBallPoint, 1.75, 4),
        partial(reference.query_ball_point, 1.75, 4),
        _ragged,
    ),
    Case("knn_point-ragged", partial(ms_ops.KnnPoint, 5), partial(reference.knn_point, 5), _ragged),
    Case(
        "chamfer_distance-roots",
        partial(ms_ops.ChamferDistance, squared=False, one_way=True),
        partial(reference.chamfer_distance, squared=False, one_way=True),
        _apart,
        (0, 1),
        rtol=1e-6,
    ),
    Case(
        "chamfer_distance-ragged",
        ms_ops.ChamferDistance,
        reference.chamfer_distance,
        _apart,
        (0, 1),
        rtol=1e-6,
    ),
    Case("three_nn-full", ms_ops.ThreeNN, reference.three_nn, lambda d, g: _clouds(d, g)[::-1]),
]
