"""The operators as plain NumPy loops: the oracle. It imports nothing from ms_ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray


def unfold(x: ndarray, dim: int, size: int, step: int) -> ndarray:
    if x.ndim == 0:
        return x.reshape(1)[:size]
    dim %= x.ndim
    moved = np.moveaxis(x, dim, -1)
    starts = range(0, x.shape[dim] - size + 1, step)
    return np.stack([moved[..., start : start + size] for start in starts], axis=dim)


def unfold_grad(grad_out: ndarray, input_sizes: Any, dim: int, size: int, step: int) -> ndarray:
    if len(input_sizes) == 0:
        return np.asarray(grad_out.sum(), grad_out.dtype)
    dim %= len(input_sizes)
    result = np.zeros(input_sizes, np.promote_types(grad_out.dtype, np.float32))
    for number, window in enumerate(np.moveaxis(grad_out, dim, 0)):
        np.moveaxis(result, dim, -1)[..., number * step : number * step + size] += window
    return result.astype(grad_out.dtype)


def _taps(shape: Any, dims: Any, *window: Any) -> tuple[tuple, list]:
    """The shape of the windows, and an index into them and into the signal for each real tap."""
    result, sizes, axes = list(shape), [], []
    for dim, size, step, dilation, padding in zip(dims, *window):
        length, span = shape[dim], (size - 1) * dilation + 1
        if padding == "same":
            result[dim] = -(-length // step)
            before = max((result[dim] - 1) * step + span - length, 0) // 2
        else:
            before, after = np.broadcast_to(padding, 2).tolist()
            result[dim] = (before + length + after - span) // step + 1
        sizes.append(size)
        every = ((w, t, w * step + t * dilation - before) for w, t in np.ndindex(result[dim], size))
        axes.append([place for place in every if 0 <= place[2] < length])
    pairs = []
    for places in itertools.product(*axes):
        here: list = [slice(None)] * len(shape)
        there = here.copy()
        for dim, (number, _, position) in zip(dims, places):
            here[dim], there[dim] = number, position
        pairs.append(((*here, *(tap for _, tap, _ in places)), tuple(there)))
    return (*result, *sizes), pairs


def unfold_axes(x: ndarray, *window: Any) -> ndarray:
    """``window`` is the axes, sizes, steps, dilations and paddings, each with an entry per axis."""
    shape, pairs = _taps(x.shape, *window)
    result = np.zeros(shape, x.dtype)
    for here, there in pairs:
        result[here] = x[there]
    return result


def unfold_axes_grad(grad_out: ndarray, input_sizes: Any, *window: Any) -> ndarray:
    result = np.zeros(input_sizes, np.promote_types(grad_out.dtype, np.float32))
    for here, there in _taps(input_sizes, *window)[1]:
        result[there] += grad_out[here]
    return result.astype(grad_out.dtype)


def im2col(x: ndarray, sizes: Any, dilations: Any, paddings: Any, steps: Any) -> ndarray:
    count = len(sizes)
    windows = unfold_axes(x, range(-count, 0), sizes, steps, dilations, paddings)
    moved = np.moveaxis(windows, range(-count, 0), range(-2 * count, -count))
    *batch, channels = x.shape[:-count]
    return moved.reshape(*batch, channels * math.prod(sizes), math.prod(moved.shape[-count:]))


def col2im(columns: ndarray, output_size: Any, *window: Any, reduction: str = "sum") -> ndarray:
    shape = (*columns.shape[:-2], columns.shape[-2] // math.prod(window[0]), *output_size)
    # Element n of the image is numbered n + 1, and the padding 0.
    sources = im2col(np.arange(1, math.prod(shape) + 1).reshape(shape), *window)
    sums = np.zeros(math.prod(shape) + 1, np.promote_types(columns.dtype, np.float32))
    np.add.at(sums, sources, columns)
    if reduction == "mean":
        sums /= np.bincount(sources.ravel(), minlength=len(sums)).clip(1).astype(sums.dtype)
    return sums[1:].reshape(shape).astype(columns.dtype)


def relu_grad_v3(x: ndarray, y: ndarray) -> ndarray:
    return np.where(x > 0, y.reshape(()) if y.size == 1 else y, np.zeros((), y.dtype))


def relu(x: ndarray) -> ndarray:
    return relu_grad_v3(x, x)


def gather(points: ndarray, idx: ndarray) -> ndarray:
    result = np.zeros(idx.shape + points.shape[2:], points.dtype)
    for position in np.ndindex(idx.shape):
        result[position] = points[position[0], idx[position]]
    return result


def three_interpolate(points: ndarray, idx: ndarray, weight: ndarray) -> ndarray:
    result = np.zeros(idx.shape[:2] + points.shape[2:], np.promote_types(points.dtype, np.float32))
    for b, n, k in np.ndindex(idx.shape):
        result[b, n] += weight[b, n, k] * points[b, idx[b, n, k]].astype(result.dtype)
    return result.astype(points.dtype)


def three_interpolate_grad(
    points: ndarray, idx: ndarray, weight: ndarray, grad_out: ndarray
) -> ndarray:
    result = np.zeros(points.shape, np.promote_types(grad_out.dtype, np.float32))
    for b, n, k in np.ndindex(idx.shape):
        result[b, idx[b, n, k]] += weight[b, n, k] * grad_out[b, n].astype(result.dtype)
    return result.astype(grad_out.dtype)


def _widened(xyz: ndarray) -> ndarray:
    return xyz.astype(np.promote_types(xyz.dtype, np.float32))


def _candidates(xyz: ndarray, b: Any, lengths: Any) -> ndarray:
    cloud = xyz[b, : xyz.shape[1] if lengths is None else lengths[b]]
    return np.flatnonzero(np.isfinite(cloud).all(axis=1))


def _squared(points: ndarray, at: ndarray) -> Any:
    with np.errstate(over="ignore"):
        return sum(gap * gap for gap in (_widened(points) - _widened(at)).T)


def farthest_point_sample(
    npoint: int, xyz: ndarray, start: Any = 0, lengths: Any = None
) -> ndarray:
    result = np.zeros((len(xyz), npoint), np.int32)
    result[:, 0] = start
    for b in range(len(xyz)):
        ids = _candidates(xyz, b, lengths)
        nearest = np.full(len(ids), np.inf)
        for turn in range(1, npoint):
            latest = xyz[b, result[b, turn - 1]]
            if np.isfinite(latest).all():
                nearest = np.minimum(nearest, _squared(xyz[b, ids], latest))
            if not (nearest > 0).any():
                break
            result[b, turn] = ids[nearest.argmax()]
    return result


def _searches(xyz: ndarray, queries: ndarray, lengths: Any) -> Iterator[tuple]:
    for b in range(len(xyz)):
        ids = _candidates(xyz, b, lengths)
        for m, query in enumerate(queries[b]):
            if np.isfinite(query).all():
                yield (b, m), ids, _squared(xyz[b, ids], query)


def knn_point(k: int, xyz: ndarray, queries: ndarray, lengths: Any = None) -> tuple:
    distances = np.full((*queries.shape[:2], k), np.inf, _widened(xyz).dtype)
    idx = np.zeros(distances.shape, np.int32)
    for position, ids, squared in _searches(xyz, queries, lengths):
        order = np.argsort(squared, kind="stable")[:k]
        distances[position][: len(order)] = squared[order]
        idx[position][: len(order)] = ids[order]
    return distances, idx


def three_nn(queries: ndarray, known: ndarray, lengths: Any = None) -> tuple:
    return knn_point(3, known, queries, lengths)


def chamfer_distance(
    a: ndarray,
    b: Any,
    a_lengths: Any = None,
    b_lengths: Any = None,
    squared: bool = True,
    one_way: bool = False,
) -> ndarray:
    result = np.zeros(len(a), _widened(a).dtype)
    for xyz, queries, lengths, counts in (
        (b, a, b_lengths, a_lengths),
        (a, b, a_lengths, b_lengths),
    )[: 1 if one_way else 2]:
        for number, found in enumerate(knn_point(1, xyz, queries, lengths)[0]):
            found = found if squared else np.sqrt(found)
            result[number] += found[: None if counts is None else counts[number]].mean(
                dtype=np.float64
            )
    return result


def query_ball_point(
    radius: float, nsample: int, xyz: ndarray, queries: ndarray, lengths: Any = None
) -> tuple:
    idx = np.zeros((*queries.shape[:2], nsample), np.int32)
    count = np.zeros(queries.shape[:2], np.int32)
    for position, ids, squared in _searches(xyz, queries, lengths):
        hits = ids[np.sqrt(squared) < squared.dtype.type(radius)][:nsample]
        count[position] = len(hits)
        idx[position] = hits[0] if len(hits) else 0
        idx[position][: len(hits)] = hits
    return idx, count


def _centred(window: ndarray, n_fft: int) -> ndarray:
    padded, left = np.zeros(n_fft), (n_fft - len(window)) // 2
    padded[left : left + len(window)] = window
    return padded


def _complex_stft(
    x: ndarray,
    window: ndarray,
    n_fft: int,
    hop: int,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: Any = False,
) -> ndarray:
    mode: Any = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    padded = np.pad(
        x.astype(np.float64), [(0, 0)] * (x.ndim - 1) + [(n_fft // 2 * center,) * 2], mode
    )
    frames = unfold(padded, -1, n_fft, hop) * _centred(window, n_fft)
    return np.fft.rfft(frames).swapaxes(-1, -2) / _divisor(normalized, window, n_fft)


def _divisor(normalized: Any, window: ndarray, n_fft: int) -> float:
    return {False: 1, True: n_fft, "window": (window.astype(np.float64) ** 2).sum()}[
        normalized
    ] ** 0.5


def _as_complex(pairs: ndarray) -> ndarray:
    return pairs[..., 0].astype(np.float64) + 1j * pairs[..., 1].astype(np.float64)


def _as_pairs(z: ndarray, dtype: Any) -> ndarray:
    return np.stack([z.real, z.imag], -1).astype(dtype)


def complex_multiply(a: ndarray, b: Any) -> ndarray:
    return _as_pairs(_as_complex(a) * _as_complex(b), a.dtype)


def complex_abs(z: ndarray) -> ndarray:
    return np.abs(_as_complex(z)).astype(z.dtype)


def complex_angle(z: ndarray) -> ndarray:
    return np.angle(_as_complex(z)).astype(z.dtype)


def complex_polar(magnitude: ndarray, angle: ndarray) -> ndarray:
    return _as_pairs(magnitude * np.exp(1j * angle.astype(np.float64)), angle.dtype)


def stft(x: ndarray, window: ndarray, *arguments: Any, **options: Any) -> ndarray:
    return _as_pairs(_complex_stft(x, window, *arguments, **options), x.dtype)


def spectrogram(
    x: ndarray, window: ndarray, *arguments: Any, power: float = 2.0, **options: Any
) -> ndarray:
    return (np.abs(_complex_stft(x, window, *arguments, **options)) ** power).astype(x.dtype)


def istft(
    spectrum: ndarray,
    window: ndarray,
    n_fft: int,
    hop: int,
    center: bool = True,
    normalized: Any = False,
    length: int | None = None,
) -> ndarray:
    """A sample that no window covers is 0."""
    z = _as_complex(spectrum) * _divisor(normalized, window, n_fft)
    frames = np.fft.irfft(z.swapaxes(-1, -2), n_fft)
    window, pad, covered = (
        _centred(window, n_fft),
        n_fft // 2 * center,
        n_fft + hop * (z.shape[-1] - 1),
    )
    result = np.zeros((*z.shape[:-2], length or covered - 2 * pad))
    sums = unfold_grad(frames * window, (*z.shape[:-2], covered), -1, n_fft, hop)
    envelope = unfold_grad(np.tile(window**2, (z.shape[-1], 1)), (covered,), -1, n_fft, hop)
    for sample in range(min(result.shape[-1], covered - pad)):
        if envelope[pad + sample] >= 1e-11:
            result[..., sample] = sums[..., pad + sample] / envelope[pad + sample]
    return result.astype(spectrum.dtype)


def token_nll(logits: ndarray, labels: ndarray) -> tuple:
    picked = np.take_along_axis(logits, labels[..., None], -1)[..., 0]
    total = (np.log(np.exp(logits.astype(np.float64)).sum(-1)) - picked).sum()
    return np.asarray(total, logits.dtype), np.asarray(labels.size, np.int32)
