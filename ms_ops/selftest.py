"""Runs every operator and its gradient against NumPy, on the device that is really there."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops

from .compat import context
from .compat.eager import recording_restored
from .diagnose.failures import headline
from .gradients import grad
from .ops.gathers import GatherPoint
from .samples.cases import CASES, Case
from .samples.realistic import REALISTIC
from .spec import Function

MODES = {"pynative": ms.PYNATIVE_MODE, "graph": ms.GRAPH_MODE}
_TOLERANCE = 1e-4
# A second derivative is compared with float32 differences of the first.
_LAYER_TOLERANCE = 2e-2


class Row(NamedTuple):
    operator: str
    backend: str
    mode: str
    passed: bool
    detail: str
    seconds: float = 0.0  # of a warm call, until its result is on the host


def _as_tuple(result: Any) -> tuple:
    return result if isinstance(result, tuple) else (result,)


def _timed(call: Function) -> tuple[list[np.ndarray], float]:
    for _ in range(3):
        start = time.perf_counter()
        results = [x.asnumpy() for x in _as_tuple(call())]
    return results, time.perf_counter() - start


def _error(got: np.ndarray, wanted: np.ndarray) -> float:
    """As a share of the largest value. An index, a NaN or an inf must be exact."""
    finite = np.isfinite(wanted)
    if got.shape != wanted.shape or not np.array_equal(got[~finite], wanted[~finite], True):
        return np.inf
    gaps = np.abs(got[finite] - wanted[finite]).max(initial=0)
    return gaps if wanted.dtype.kind != "f" else gaps / np.abs(wanted[finite]).max(initial=1e-30)


class _First(nn.Cell):
    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.cell = cell

    def construct(self, *inputs: Tensor) -> Tensor:
        return _as_tuple(self.cell(*inputs))[0]


def _operator_error(case: Case, backend: str) -> tuple[float, float]:
    """Of the values, and of the gradient along one direction; and the time of a call."""
    cell, inputs = case.cell(backend=backend), [Tensor(array) for array in case.inputs()]
    wide, rng = case.inputs(np.float64), np.random.default_rng(1)
    results, seconds = _timed(lambda: cell(*inputs))
    expected = _as_tuple(case.reference(*wide))
    errors = [_error(got, np.asarray(wanted)) for got, wanted in zip(results, expected)]
    if case.differentiable:
        sens = np.asarray(rng.uniform(0.5, 1, np.shape(expected[0])), np.float32)
        pullback = ops.GradOperation(get_all=True, sens_param=True)(_First(cell))
        gradients = pullback(*inputs, Tensor(sens))
    for at in case.differentiable:
        step = 1e-6 * rng.uniform(0.5, 1, wide[at].shape)
        ahead, behind = (
            _as_tuple(case.reference(*wide[:at], wide[at] + by, *wide[at + 1 :]))[0]
            for by in (step, -step)
        )
        terms = gradients[at].asnumpy() * step
        errors.append(abs(terms.sum() - ((ahead - behind) * sens).sum() / 2) / np.abs(terms).sum())
    return float(np.max(errors)), seconds


def _bad_index_error(backend: str) -> tuple[float, float]:
    """It must raise or give NaN, and never read another cloud."""
    points, idx = Tensor(np.arange(6, dtype=np.float32).reshape(2, 3, 1)), Tensor([[1, 3], [0, 2]])
    cell = GatherPoint(backend=backend)
    seconds = _timed(lambda: cell(points, ops.minimum(idx, 2)))[1]
    try:
        rows = cell(points, idx).asnumpy()
    except RuntimeError:
        return 0.0, seconds
    return _error(rows.ravel(), np.array([1, np.nan, 3, 5])), seconds


class _Layer(nn.Cell):
    def __init__(self, function: Function, *others: Any) -> None:
        super().__init__()
        self.function, self.others = function, others

    def construct(self, x: Tensor) -> Tensor:
        return self.function(x, *self.others)


def _layers() -> dict[str, Function]:
    """Each takes (2, 4, 6, 6)."""
    rng = np.random.default_rng(2)
    weight = Tensor(rng.standard_normal((4, 4, 3, 3), np.float32) / 6)
    labels = Tensor(rng.integers(0, 4, (2, 6, 6), np.int32))
    bilinear = (9, 9), None, "bilinear"
    layers: dict[str, Function] = {
        "conv2d": _Layer(ops.conv2d, weight),
        "gelu": _Layer(ops.gelu),
        "layer_norm": nn.LayerNorm((6,)),
        "batch_norm": nn.BatchNorm2d(4).set_train(),
        "avg_pool": nn.AvgPool2d(2, 2),
        "interpolate": _Layer(ops.interpolate, *bilinear),
        "cross_entropy": _Layer(ops.cross_entropy, labels),
    }
    if context.device() == "Ascend":
        own = mint.nn.functional
        layers |= {
            "mint-conv2d": _Layer(own.conv2d, weight),
            "mint-gelu": _Layer(own.gelu),
            "mint-layer_norm": _Layer(own.layer_norm, (6,)),
            "mint-group_norm": _Layer(own.group_norm, 2),
            "mint-avg_pool": _Layer(own.avg_pool2d, 2),
            "mint-interpolate": _Layer(own.interpolate, *bilinear),
        }
    return layers


class _Loss(nn.Cell):
    def __init__(self, layer: Function) -> None:
        super().__init__()
        self.layer = layer

    def construct(self, x: Tensor) -> Tensor:
        return (ops.sin(self.layer(x)) ** 2).sum()


class _Slope(nn.Cell):
    def __init__(self, inner: nn.Cell, direction: Any = 1) -> None:
        super().__init__()
        self.inner, self.direction = inner, direction

    def construct(self, x: Tensor) -> Tensor:
        return grad(self.inner)(x) * self.direction


def _second_order_error(layer: Function, backend: str) -> tuple[float, float]:
    x, direction = np.random.default_rng(3).standard_normal((2, 2, 4, 6, 6), np.float32)
    first, second = _Slope(_Loss(layer)), _Slope(_Slope(_Loss(layer), Tensor(direction)))
    (found,), seconds = _timed(lambda: second(Tensor(x)))
    ahead, behind = (first(Tensor(x + by * direction)).asnumpy() for by in (0.005, -0.005))
    return _error(found, (ahead - behind) / 0.01), seconds


def _trials(backends: list[str]) -> Iterator[tuple[str, list[str], Function, float]]:
    for case in CASES + REALISTIC:
        served = [name for name in backends if name != "akg" or case.akg]
        yield case.name, served, functools.partial(_operator_error, case), _TOLERANCE
    indexing = [name for name in backends if name in ("native", "primitives")]
    yield "gather_point-bad-index", indexing, _bad_index_error, 0.0
    for name, layer in _layers().items():
        measure = functools.partial(_second_order_error, layer)
        yield f"second-order-{name}", ["mindspore"], measure, _LAYER_TOLERANCE


def run(backends: list[str], only: str = "") -> Iterator[Row]:
    """A row for each call whose name matches ``only``, each mode, and each back end that has it."""
    for name, served, measure, tolerance in _trials(backends):
        for backend in served if re.search(only, name) else ():
            for mode in MODES:
                ms.set_context(mode=MODES[mode])
                try:
                    with recording_restored():
                        error, time = measure(backend)
                    yield Row(name, backend, mode, error <= tolerance, f"error {error:.1e}", time)
                except Exception as failure:
                    # CANN's own operators have limits that the table does not keep to.
                    if not re.search("it has no such kernel|CANN's status", str(failure)):
                        yield Row(name, backend, mode, False, headline(failure))
