"""The STFT and its adjoints in MindSpore's primitives: padding, our windows, and a DFT."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat.tensors import copy_in_graph
from ...compat.vmap import unrolled
from ...spec import Function, Spec, Target, is_dynamic, is_empty
from .. import prims
from ..windows import unfold, unfold_grad
from . import dft
from .framing import MIN_ENVELOPE, Framing

_cut, _join = prims.cutter(2, 1), unrolled(ops.Concat(1))


def _resizer(fill: Tensor) -> Function:
    """Returns ``(rows, length) -> rows``, cut or filled up to that length."""

    def resized(rows: Tensor, length: Any) -> Tensor:
        batch, given = prims.shape_of(rows)
        # At least one is added and cut off again: some kernels refuse an empty tensor.
        missing = (length - given) * ((length - given) // 2**40 + 1) + 1
        # Not zeros plus the fill: MindSpore 2.7 can fold those to the shape (0, 0).
        return _cut(_join((rows, prims.broadcast_to(fill, (batch, missing)))), 0, length)

    return resized


def _copied_samples(framing: Framing) -> Function:
    """Returns ``length -> the samples that pad the start, and those that pad the end``."""
    steps = np.arange(framing.pad)
    # Each is a constant, plus the length or not.
    before, after, wraps = {
        "reflect": (framing.pad - steps, -2 - steps, 0),
        "replicate": (0 * steps, 0 * steps - 1, 0),
    }.get(framing.pad_mode, (steps - framing.pad, steps, 1))
    before, after = Tensor(before), Tensor(after)

    def samples(length: Any) -> tuple[Tensor, Tensor]:
        return before + length * wraps, after + length * (1 - wraps)

    return samples


def _framer(framing: Framing, x: Spec, counted: bool, target: Target) -> Function:
    """Returns ``(x, spectrum) -> (batch, frames, n_fft)``.

    If ``counted``, there are as many frames as the spectrum has. Otherwise it is not used.
    """
    size, hop, pad, dtype = *framing[:2], framing.pad, x.dtype
    samples, resized = _copied_samples(framing), _resizer(Tensor(0, dtype))

    def with_copies(rows: Tensor, spectrum: Any) -> Tensor:
        before, after = samples(prims.shape_of(rows)[1])
        return _join((prims.gather(rows, before, 1), rows, prims.gather(rows, after, 1)))

    def with_zeros(rows: Tensor, spectrum: Any) -> Tensor:
        zeros = prims.zeros((prims.shape_of(rows)[0], pad), dtype)
        return _join((zeros, rows, zeros))

    def as_it_is(rows: Tensor, spectrum: Any) -> Tensor:
        return rows

    padded = with_copies if framing.padding else with_zeros if pad else as_it_is

    def to_count(rows: Tensor, spectrum: Tensor) -> Tensor:
        return resized(padded(rows, spectrum), (prims.shape_of(spectrum)[-2] - 1) * hop + size)

    # A graph may change an argument in place before Concat has read it.
    copied = prims.unchanged if target.eager or target.onnx else copy_in_graph
    extended = to_count if counted and not framing.padding else padded

    def frames(x: Tensor, spectrum: Any) -> Tensor:
        rows = prims.reshape(copied(x), (-1, prims.shape_of(x)[-1]))
        return unfold(extended(rows, spectrum), 1, size, hop, backend="primitives")

    return frames


def _overlap_adder(framing: Framing, dtype: Any) -> Function:
    """Returns ``(frames, length) -> (batch, length)``: the adjoint of framing."""
    size, hop, pad = *framing[:2], framing.pad
    samples, resized = _copied_samples(framing), _resizer(Tensor(0, dtype))

    def cropped(padded: Tensor, length: Any) -> Tensor:
        return _cut(padded, pad, pad + length)

    def with_copies_added(padded: Tensor, length: Any) -> Tensor:
        edges = _join((_cut(padded, 0, pad), _cut(padded, pad + length, 2 * pad + length)))
        sums = prims.segment_sum(
            prims.transpose(edges, (1, 0)),
            prims.concat(samples(length)),
            prims.scalar(length, ms.int64),
        )
        return cropped(padded, length) + prims.transpose(sums, (1, 0))

    unpadded = with_copies_added if framing.padding else cropped

    def add(frames: Tensor, length: Any) -> Tensor:
        batch, count, _ = prims.shape_of(frames)
        sums = unfold_grad(
            frames, (batch, (count - 1) * hop + size), 1, size, hop, backend="primitives"
        )
        return unpadded(resized(sums, length + 2 * pad), length)

    return add


def _centring(framing: Framing, dtype: Any) -> Function:
    """Returns ``window -> the window in the middle of n_fft zeros``."""
    width, left = framing.win_length, (framing.n_fft - framing.win_length) // 2
    places = np.arange(framing.n_fft) - left
    places, zero = (
        Tensor(np.where((places >= 0) & (places < width), places, width)),
        Tensor([0], dtype),
    )

    def as_it_is(window: Tensor) -> Tensor:
        return prims.reshape(window, (width,))

    def centred(window: Tensor) -> Tensor:
        return prims.gather(prims.concat((as_it_is(window), zero)), places, 0)

    return as_it_is if width == framing.n_fft else centred


def _synthesiser(framing: Framing, dtype: Any, target: Target) -> Function:
    """Returns ``spectrum -> (batch, frames, n_fft)``."""
    size, bins, adjoint = framing.n_fft, framing.bins, dft.adjoint(framing, dtype, target)

    def transformed(spectrum: Tensor) -> Tensor:
        shape = prims.shape_of(spectrum)
        return adjoint(prims.reshape(spectrum, (prims.product(shape[:-3]), bins, shape[-2], 2)))

    def flat(spectrum: Tensor) -> Tensor:
        shape = prims.shape_of(spectrum)
        return prims.zeros((prims.product(shape[:-3]), shape[-2], size), dtype) + 1

    return flat if framing.flat else transformed


def _unless_empty(run: Function, shape_of_result: Function, first: Spec) -> Function:
    """Returns ``run(a, b, c)``, or zeros where ``a`` has no batch, which many kernels refuse."""
    dtype = first.dtype

    def shaped(a: Tensor, b: Any, c: Any) -> Tensor:
        return prims.reshape(run(a, b, c), shape_of_result(a, c))

    def decided(a: Tensor, b: Any, c: Any) -> Tensor:
        if prims.size_of(a) == 0:
            return prims.zeros(shape_of_result(a, c), dtype)
        return shaped(a, b, c)

    return decided if is_dynamic(first.shape) or is_empty(first.shape) else shaped


def _shape_of_second(first: Tensor, second: Tensor) -> Any:
    return prims.shape_of(second)


def stft(framing: Framing, x: Spec, like: Spec | None, target: Target) -> Function:
    """Returns ``(x, window, like) -> spectrum``."""
    frames, centred = _framer(framing, x, like is not None, target), _centring(framing, x.dtype)
    transform, bins, hop = dft.forward(framing, x.dtype, target), framing.bins, framing.hop
    spare, least = 2 * framing.pad - framing.n_fft, framing.shortest_signal
    guard = prims.shape_guard(is_dynamic(x.shape[-1:]) and like is None)

    def run(x: Tensor, window: Tensor, like: Any) -> Tensor:
        return transform(frames(x, like) * centred(window))

    def fitting(x: Tensor, like: None) -> Any:
        shape = prims.shape_of(x)
        return shape[:-1] + (bins, (shape[-1] + spare) // hop + 1, 2)

    safely = _unless_empty(run, _shape_of_second if like else fitting, x)

    def forward(x: Tensor, window: Tensor, like: Any) -> Tensor:
        return safely(guard(x, (least // (prims.shape_of(x)[-1] + 1),), (0,)), window, like)

    return forward


def spectrogram(framing: Framing, x: Spec, magnitudes: Function, target: Target) -> Function:
    """Returns ``(x, window) -> magnitudes``."""
    transform = stft(framing, x, None, target)

    def forward(x: Tensor, window: Tensor) -> Tensor:
        return magnitudes(transform(x, window, None))

    return forward


def _windowed_sums(framing: Framing, dtype: Any, target: Target) -> Function:
    """Returns ``(spectrum, window, length) -> (batch, length)``."""
    synthesise, centred = _synthesiser(framing, dtype, target), _centring(framing, dtype)
    add = _overlap_adder(framing, dtype)

    def sums(spectrum: Tensor, window: Tensor, length: Any) -> Tensor:
        return add(synthesise(spectrum) * centred(window), length)

    return sums


def stft_grad(framing: Framing, spectrum: Spec, target: Target) -> Function:
    """Returns ``(spectrum, window, like) -> signal``."""
    sums = _windowed_sums(framing, spectrum.dtype, target)

    def run(spectrum: Tensor, window: Tensor, like: Tensor) -> Tensor:
        return sums(spectrum, window, prims.shape_of(like)[-1])

    return _unless_empty(run, _shape_of_second, spectrum)


def stft_window_grad(framing: Framing, x: Spec, target: Target) -> Function:
    """Returns ``(x, like, spectrum) -> window``."""
    frames, synthesise = _framer(framing, x, True, target), _synthesiser(framing, x.dtype, target)
    width, left = framing.win_length, (framing.n_fft - framing.win_length) // 2

    def run(x: Tensor, like: Tensor, spectrum: Tensor) -> Tensor:
        sums = prims.reduce_sum(frames(x, spectrum) * synthesise(spectrum), (0, 1))
        return prims.gather(sums, prims.arange(left, left + width, 1), 0)

    def shape_of_window(x: Tensor, spectrum: Tensor) -> Any:
        return (width,)

    return _unless_empty(run, shape_of_window, x)


def _envelope_divider(framing: Framing, dtype: Any, target: Target) -> Function:
    """Returns ``(x, window, like) -> x / envelope``, which is 0 past the last frame."""
    size, hop, pad, centred = *framing[:2], framing.pad, _centring(framing, dtype)
    infinity, least, nan, zero = (Tensor(x, dtype) for x in (math.inf, MIN_ENVELOPE, math.nan, 0))
    resized = _resizer(infinity)

    # A graph cannot raise a custom message, but this primitive's error quotes the calling line.
    def stop_at_a_gap(rows: Tensor, envelope: Tensor) -> Tensor:
        gaps = prims.reshape(prims.reduce_sum(prims.cast(envelope < least, dtype), 0), (1,))
        add, count, one = prims.segment_sum, prims.cast(gaps, ms.int64), prims.scalar(1, ms.int64)
        stop = add(gaps, count, one)  # istft leaves a sample uncovered: see uncovered="zero".
        return rows / prims.depend(envelope, stop)

    def nan_at_a_gap(rows: Tensor, envelope: Tensor) -> Tensor:
        return rows / prims.select(envelope < least, nan, envelope)

    def zero_at_a_gap(rows: Tensor, envelope: Tensor) -> Tensor:
        return prims.select(envelope < least, zero, rows / prims.maximum(envelope, least))

    refuse = stop_at_a_gap if target.device == "CPU" and not target.onnx else nan_at_a_gap
    divide = zero_at_a_gap if framing.allows_gaps else refuse

    def divided(x: Tensor, window: Tensor, like: Tensor) -> Tensor:
        count, weights = prims.shape_of(like)[-2], centred(window)
        length = prims.shape_of(x)[-1]
        squares = prims.zeros((1, count, size), dtype) + weights * weights
        sums = unfold_grad(
            squares, (1, (count - 1) * hop + size), 1, size, hop, backend="primitives"
        )
        envelope = _cut(resized(sums, pad + length), pad, pad + length)
        return divide(x, prims.reshape(envelope, (length,)))

    return divided


def divide_by_envelope(framing: Framing, x: Spec, target: Target) -> Function:
    """Returns ``(x, window, like) -> signal``."""
    return _envelope_divider(framing, x.dtype, target)


def istft(framing: Framing, spectrum: Spec, length: int, target: Target) -> Function:
    """Returns ``(spectrum, window) -> signal``."""
    sums = _windowed_sums(framing, spectrum.dtype, target)
    divided = _envelope_divider(framing, spectrum.dtype, target)
    hop, first = (0, length) if length else (framing.hop, framing.n_fft - 2 * framing.pad)

    def shape_of_signal(spectrum: Tensor, unused: None) -> Any:
        shape = prims.shape_of(spectrum)
        return shape[:-3] + ((shape[-2] - 1) * hop + first,)

    def run(spectrum: Tensor, window: Tensor, unused: None) -> Tensor:
        samples = shape_of_signal(spectrum, None)[-1]
        return divided(sums(spectrum, window, samples), window, spectrum)

    safely = _unless_empty(run, shape_of_signal, spectrum)

    def forward(spectrum: Tensor, window: Tensor) -> Tensor:
        return safely(spectrum, window, None)

    return forward
