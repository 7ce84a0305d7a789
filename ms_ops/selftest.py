"""Runs every operator and its gradient against NumPy, on the device that is really there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from .compat.eager import recording_restored
from .diagnose.failures import headline
from .ops import gathers, relu, searches, spectra, windows
from .ops.nll import token_nll
from .spec import BackendError, Function

MODES = {"pynative": ms.PYNATIVE_MODE, "graph": ms.GRAPH_MODE}
_TOLERANCE = 1e-4


class Sample(NamedTuple):
    cell: Function  # takes `backend`
    arrays: list[np.ndarray]
    reference: Function
    differentiable: tuple[int, ...] = ()


class Row(NamedTuple):
    operator: str
    backend: str
    mode: str
    passed: bool
    detail: str


def _unfold(x: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(x, 5, 1)[:, ::2]


def _unfold_grad(grad_out: np.ndarray) -> np.ndarray:
    signal = np.zeros((2, 12, 3))
    for number in range(4):
        signal[:, 2 * number : 2 * number + 5] += grad_out[:, number].transpose(0, 2, 1)
    return signal


def _gather(points: np.ndarray, idx: np.ndarray) -> np.ndarray:
    return np.stack([cloud[numbers] for cloud, numbers in zip(points, idx)])


def _interpolate(points: np.ndarray, idx: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return (_gather(points, idx) * weight[..., None]).sum(2)


def _interpolate_grad(points: Any, idx: Any, weight: Any, grad_out: Any) -> np.ndarray:
    picks = idx[..., None] == np.arange(points.shape[1])
    return np.einsum("bnkm,bnk,bnc->bmc", picks, weight, grad_out)


def _squared(xyz: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return ((queries[:, :, None] - xyz[:, None]) ** 2).sum(-1)


def _nearest(xyz: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    squared = _squared(xyz, queries)
    return np.sort(squared)[..., :3], np.argsort(squared, kind="stable")[..., :3]


def _chamfer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _squared(a, b).min(1).mean(1) + _squared(a, b).min(2).mean(1)


def _ball(xyz: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inside = _squared(xyz, queries) < 1.5**2
    idx, count = np.argsort(~inside, kind="stable")[..., :4], np.minimum(inside.sum(-1), 4)
    return np.where(np.arange(4) < count[..., None], idx, idx[..., :1]), count


def _farthest(xyz: np.ndarray) -> np.ndarray:
    idx = np.zeros((len(xyz), 1), int)
    for _ in range(3):
        idx = np.c_[idx, _squared(xyz, _gather(xyz, idx)).min(1).argmax(1)]
    return idx


def _stft(x: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (2, 2)), "reflect"), 4, 1)
    z = np.fft.rfft(frames[:, ::2]).swapaxes(1, 2)
    return np.stack([z.real, z.imag], -1)


def _istft(spectrum: np.ndarray) -> np.ndarray:
    frames = np.fft.irfft(spectrum[..., 0] + 1j * spectrum[..., 1], 4, axis=1)
    return ((frames[:, 2:, :-1] + frames[:, :2, 1:]) / 2).swapaxes(1, 2).reshape(len(spectrum), -1)


def _nll(logits: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
    picked = np.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return (np.log(np.exp(logits).sum(-1)) - picked).sum(), labels.size


class _TokenNll(nn.Cell):
    def __init__(self, backend: str) -> None:
        super().__init__()
        if backend != "primitives":
            raise BackendError("it has no such kernel")

    def construct(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return token_nll(logits, labels)


def samples() -> dict[str, Sample]:
    rng = np.random.default_rng(0)

    def floats(*shape: int) -> np.ndarray:
        return (rng.uniform(0.25, 2, shape) * rng.choice([-1, 1], shape)).astype(np.float32)

    def cell(kind: Any, *arguments: Any) -> Function:
        return lambda backend: kind(*arguments, backend=backend)

    x, xyz, queries = floats(2, 12, 3), floats(2, 12, 3), floats(2, 5, 3)
    idx, weight = rng.integers(0, 12, (2, 5, 3), np.int32), floats(2, 5, 3)
    return {
        "unfold": Sample(cell(windows.Unfold, 1, 5, 2), [x], _unfold, (0,)),
        "unfold_grad": Sample(
            cell(windows.UnfoldGrad, x.shape, 1, 5, 2), [floats(2, 4, 3, 5)], _unfold_grad, (0,)
        ),
        "relu": Sample(relu.ReLU, [x], lambda x: np.maximum(x, 0), (0,)),
        "relu_grad_v3": Sample(relu.ReluGradV3, [x, xyz], lambda x, y: np.where(x > 0, y, 0), (1,)),
        "gather_point": Sample(gathers.GatherPoint, [x, idx[..., 0].copy()], _gather, (0,)),
        "group_point": Sample(gathers.GroupPoint, [x, idx], _gather, (0,)),
        "three_interpolate": Sample(
            gathers.ThreeInterpolate, [x, idx, weight], _interpolate, (0, 2)
        ),
        "three_interpolate_grad": Sample(
            gathers.ThreeInterpolateGrad, [x, idx, weight, queries], _interpolate_grad, (2, 3)
        ),
        "farthest_point_sample": Sample(cell(searches.FarthestPointSample, 4), [xyz], _farthest),
        "query_ball_point": Sample(cell(searches.QueryBallPoint, 1.5, 4), [xyz, queries], _ball),
        "knn_point": Sample(cell(searches.KnnPoint, 3), [xyz, queries], _nearest),
        "three_nn": Sample(searches.ThreeNN, [queries, xyz], lambda q, xyz: _nearest(xyz, q)),
        "chamfer_distance": Sample(searches.ChamferDistance, [xyz, queries], _chamfer, (0, 1)),
        "stft": Sample(cell(spectra.STFT, 4, 2), [floats(2, 12)], _stft, (0,)),
        "istft": Sample(cell(spectra.ISTFT, 4, 2), [floats(2, 3, 5, 2)], _istft, (0,)),
        "spectrogram": Sample(
            cell(spectra.Spectrogram, 4, 2),
            [floats(2, 12)],
            lambda x: (_stft(x) ** 2).sum(-1),
            (0,),
        ),
        "token_nll": Sample(_TokenNll, [floats(2, 5, 12), idx[..., 0].copy()], _nll, (0,)),
    }


def _as_tuple(result: Any) -> tuple:
    return result if isinstance(result, tuple) else (result,)


class _First(nn.Cell):
    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.cell = cell

    def construct(self, *inputs: Tensor) -> Tensor:
        return _as_tuple(self.cell(*inputs))[0]


def _largest_error(sample: Sample, cell: nn.Cell) -> float:
    """Of the values, and of the gradient along one direction, as a share of their size."""
    inputs = [Tensor(array) for array in sample.arrays]
    wide = [a.astype(np.float64) if a.dtype.kind == "f" else a for a in sample.arrays]
    expected, rng = _as_tuple(sample.reference(*wide)), np.random.default_rng(1)
    errors = [
        np.abs(got.asnumpy() - wanted).max() / np.abs(wanted).max()
        if got.shape == np.shape(wanted)
        else np.inf
        for got, wanted in zip(_as_tuple(cell(*inputs)), expected)
    ]
    if sample.differentiable:
        sens = np.asarray(rng.uniform(0.5, 1, np.shape(expected[0])), np.float32)
        gradients = ops.GradOperation(get_all=True, sens_param=True)(_First(cell))(
            *inputs, Tensor(sens)
        )
    for position in sample.differentiable:
        step = 1e-6 * rng.uniform(0.5, 1, wide[position].shape)
        ahead, behind = (
            _as_tuple(
                sample.reference(*wide[:position], wide[position] + by, *wide[position + 1 :])
            )[0]
            for by in (step, -step)
        )
        terms = gradients[position].asnumpy() * step
        errors.append(abs(terms.sum() - ((ahead - behind) * sens).sum() / 2) / np.abs(terms).sum())
    return float(np.max(errors))


def run(backends: list[str]) -> Iterator[Row]:
    """A row for each operator, mode, and back end that has a kernel for it."""
    for name, sample in samples().items():
        for backend in backends:
            for mode in MODES:
                ms.set_context(mode=MODES[mode])
                try:
                    with recording_restored():
                        error = _largest_error(sample, sample.cell(backend=backend))
                    yield Row(name, backend, mode, error <= _TOLERANCE, f"error {error:.1e}")
                except Exception as failure:
                    if "it has no such kernel" not in str(failure):
                        yield Row(name, backend, mode, False, headline(failure))
