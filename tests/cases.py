"""One table of calls. Each property in test_table.py and test_features.py runs over all of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Callable

import mindspore as ms
import numpy as np
import pytest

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
    def op(self):
        return self.name.partition("-")[0]

    def inputs(self, dtype=np.float32, grown=0, seed=0):
        return list(self.sample(Draw(dtype, seed), grown))

    def dynamic_inputs(self):
        return [
            ms.Tensor(
                shape=[a if a == b else None for a, b in zip(x.shape, y.shape)], dtype=x.dtype
            )
            if x.shape != y.shape
            else x
            for x, y in zip(map(ms.Tensor, self.inputs()), self.inputs(grown=1))
        ]


class Draw:
    def __init__(self, dtype, seed):
        self.dtype, self.rng = dtype, np.random.default_rng(seed)

    def floats(self, *shape):
        """Away from ReLU's kink, and with few enough bits that every float dtype holds them."""
        magnitudes = self.rng.integers(8, 64, shape) / 32
        return np.asarray(magnitudes * self.rng.choice([-1, 1], shape), self.dtype)

    def ints(self, low, high, *shape, dtype=np.int32):
        return self.rng.integers(low, high, shape).astype(dtype)


class UnfoldGradLike(ms.nn.Cell):
    """unfold_grad with the sizes taken from a tensor, as dynamic shapes need."""

    def __init__(self, dim, size, step, *, backend):
        super().__init__()
        self.dim, self.size, self.step, self.backend = dim, size, step, backend

    def construct(self, grad_out, x):
        return ms_ops.unfold_grad(
            grad_out, x.shape, self.dim, self.size, self.step, backend=self.backend
        )


def _unfold(name, shape, growth, dim, size, step, akg=False):
    def signal(draw, grown):
        return draw.floats(*(extent + grown * extra for extent, extra in zip(shape, growth)))

    def windows_and_signal(draw, grown):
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


class Windowed(ms.nn.Cell):
    """A spectral function of (x, window), so that the window is an input too."""

    def __init__(self, function, n_fft, hop, width, options, *, backend):
        super().__init__()
        self.options = options
        self.function, self.sizes, self.backend = function, (n_fft, hop, width), backend

    def construct(self, x, window):
        n_fft, hop, width = self.sizes
        return self.function(x, n_fft, hop, width, window, **self.options, backend=self.backend)


class Function(ms.nn.Cell):
    """For the operators that have no Cell."""

    def __init__(self, function, *, backend):
        super().__init__()
        self.function, self.backend = function, backend

    def construct(self, *inputs):
        return self.function(*inputs, backend=self.backend)


def _on_pairs(op, sample, differentiable):
    cell = partial(Function, getattr(ms_ops, op))
    return Case(f"{op}-pairs", cell, getattr(reference, op), sample, differentiable, rtol=1e-6)


def _spectral(op, n_fft, hop, width, shape, **options):
    known = {name: value for name, value in options.items() if name != "uncovered"}
    return Case(
        f"{op}-{n_fft}",
        partial(Windowed, getattr(ms_ops, op), n_fft, hop, width, options),
        lambda x, window: getattr(reference, op)(x, window, n_fft, hop, **known),
        lambda draw, grown: [draw.floats(*shape(grown)) / 4, draw.floats(width)],
        (0, 1),
        rtol=2e-6,
    )


def _mask(name, sample, akg=False):
    return Case(
        f"relu_grad_v3-{name}", ms_ops.ReluGradV3, reference.relu_grad_v3, sample, (1,), akg
    )


def _corners(draw, g):
    batch, queries = 2 + g, 6 + 2 * g
    return [
        draw.floats(batch, 5 + g, 19),
        draw.ints(0, 5, batch, queries, 3),
        draw.floats(batch, queries, 3),
    ]


def _clouds(draw, g):
    return [draw.floats(2 + g, 40 + 7 * g, 3), draw.floats(2 + g, 9 + g, 3)]


def _ragged(draw, g):
    return [*_clouds(draw, g), np.array([2, 33, 47][: 2 + g])]


def _apart(draw, g):
    """Two ragged clouds in which no small move changes a nearest point."""
    a, b = draw.floats(2 + g, 3 + g, 4) / 8, draw.floats(2 + g, 4 + g, 4) / 8
    a[..., 0], b[..., 0] = 3 * np.arange(3 + g), 3 * np.arange(4 + g) + 1
    return [a, b, np.array([3, 2, 4][: 2 + g]), np.array([4, 3, 1][: 2 + g], np.int32)]


CASES = [
    *_unfold("last", (2, 12), (1, 5), -1, 5, 2, akg=True),
    *_unfold("middle", (2, 9, 5), (1, 4, 1), 1, 3, 1, akg=True),
    *_unfold("blocks", (2, 41, 2), (1, 13, 1), 1, 19, 8),
    *_unfold("taps", (2, 7), (1, 3), 1, 3, 1),
    *_unfold("gaps", (9, 2), (6, 0), 0, 2, 3),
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
    _spectral(
        "istft", 4, 3, 2, lambda g: (3 + g, 3, 3 + g, 2), normalized="window", uncovered="zero"
    ),
    _spectral("spectrogram", 4, 3, 3, lambda g: (2 + g, 8 + 5 * g), normalized="window", power=1.5),
    _on_pairs("complex_multiply", lambda d, g: [d.floats(2 + g, 1, 2), d.floats(3, 2)], (0, 1)),
    _on_pairs("complex_abs", lambda d, g: [d.floats(2 + g, 5 + g, 2)], (0,)),
    _on_pairs("complex_angle", lambda d, g: [d.floats(2 + g, 5 + g, 2)], (0,)),
    _on_pairs("complex_polar", lambda d, g: [d.floats(2 + g, 3), d.floats(3)], (0, 1)),
    _spectral("stft", 6, 2, 5, lambda g: (2 + g, 9 + 5 * g)),
    _spectral("istft", 6, 2, 5, lambda g: (2 + g, 4, 5 + 2 * g, 2)),
    _spectral("spectrogram", 5, 3, 5, lambda g: (2 + g, 8 + 5 * g)),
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


def _parametrised(pairs):
    """One case of each of a few operators is the quick test of a property; the rest are slow."""
    quick = {id(case) for case in ONE_EACH if case.op in QUICK_OPERATORS}
    parameters = [
        pytest.param(
            case,
            backend,
            id=f"{case.name}-{backend}",
            marks=() if id(case) in quick and backend != "akg" else pytest.mark.slow,
        )
        for case, backend in pairs
    ]
    parametrise = pytest.mark.parametrize(("case", "backend"), parameters)
    return lambda test: pytest.mark.table(parametrise(test))


def over(cases, backends=("native", "primitives")):
    """Parametrises a test by case and back end. AKG compiles for seconds, so it gets a subset."""
    return _parametrised((c, b) for c in cases for b in backends if b != "akg" or c.akg)


def over_routes(cases):
    """One case of each operator, and on primitives, one more for each route of unfold_grad."""
    routes = [case for case in CASES if case.op == "unfold_grad" and case not in cases]
    return _parametrised(
        [
            *((c, b) for c in cases for b in ("native", "primitives")),
            *((c, "primitives") for c in routes),
        ]
    )


DIFFERENTIABLE = [case for case in CASES if case.differentiable]
SEARCHES = [case for case in CASES if not case.differentiable]
NOT_IN_ONNX = {
    "three_interpolate_grad",
    "chamfer_distance",
    *(case.op for case in SEARCHES),
}
# For the slower properties. The backward pass of this unfold takes the route by blocks.
ONE_EACH = [
    next(case for case in CASES if case.name == "unfold-blocks") if last.op == "unfold" else last
    for last in {case.op: case for case in CASES}.values()
]
QUICK_OPERATORS = ("unfold", "relu_grad_v3")
ONE_EACH_DIFFERENTIABLE = [case for case in ONE_EACH if case.differentiable]
EVERY_BACKEND = ("native", "primitives", "akg")
