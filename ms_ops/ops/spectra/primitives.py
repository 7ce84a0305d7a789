"""The STFT and its adjoints in MindSpore's primitives: padding, our windows, and a DFT."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...lowering import Device, prims
from ...spec import UNKNOWN, Function, Spec, is_dynamic, is_empty
from ..windows import unfold, unfold_grad
from .framing import MIN_ENVELOPE, Framing
from .pairs import magnitude_form

_join = unrolled(ops.Concat(1))


def _resizer(fill: Tensor, device: Device) -> Function:
    """Returns ``(rows, length) -> rows``, cut or filled up to that length."""
    cut = device.cutter(2, 1)

    def resized(rows: Tensor, length: Any) -> Tensor:
        batch, given = prims.shape_of(rows)
        # At least one is added and cut off again: some kernels refuse an empty tensor.
        missing = (length - given) * ((length - given) // 2**40 + 1) + 1
        # Not zeros plus the fill: MindSpore 2.7 can fold those to the shape (0, 0).
        return cut(_join((rows, prims.broadcast_to(fill, (batch, missing)))), 0, length)

    return resized


def _copied_samples(framing: Framing, known_length: int) -> Function:
    """Returns ``length -> the samples that pad the start, those that pad the end, and both``."""
    steps = np.arange(framing.pad)
    # Each is a constant, plus the length or not.
    before, after, wraps = {
        "reflect": (framing.pad - steps, -2 - steps, 0),
        "replicate": (0 * steps, 0 * steps - 1, 0),
    }.get(framing.pad_mode, (steps - framing.pad, steps, 1))
    if known_length != UNKNOWN:
        before, after = before + known_length * wraps, after + known_length * (1 - wraps)
    before, after, both = Tensor(before), Tensor(after), Tensor(np.r_[before, after])

    def constant(length: Any) -> tuple[Tensor, Tensor, Tensor]:
        return before, after, both

    def computed(length: Any) -> tuple[Tensor, Tensor, Tensor]:
        first, last = before + length * wraps, after + length * (1 - wraps)
        return first, last, prims.concat((first, last))

    return computed if known_length == UNKNOWN else constant


def _framer(framing: Framing, x: Spec, counted: bool, device: Device) -> Function:
    """Returns ``(x, spectrum) -> (batch, frames, n_fft)``.

    If ``counted``, there are as many frames as the spectrum has. Otherwise it is not used.
    """
    size, hop, pad, dtype = *framing[:2], framing.pad, x.dtype
    samples, resized = _copied_samples(framing, x.shape[-1]), _resizer(Tensor(0, dtype), device)

    def with_copies(rows: Tensor, spectrum: Any) -> Tensor:
        before, after, _ = samples(prims.shape_of(rows)[1])
        return _join((device.take(rows, before, 1), rows, device.take(rows, after, 1)))

    def with_zeros(rows: Tensor, spectrum: Any) -> Tensor:
        zeros = prims.zeros((prims.shape_of(rows)[0], pad), dtype)
        return _join((zeros, rows, zeros))

    def as_it_is(rows: Tensor, spectrum: Any) -> Tensor:
        return rows

    padded = with_copies if framing.padding else with_zeros if pad else as_it_is

    def to_count(rows: Tensor, spectrum: Tensor) -> Tensor:
        return resized(padded(rows, spectrum), (prims.shape_of(spectrum)[-2] - 1) * hop + size)

    extended = to_count if counted and not framing.padding else padded

    def frames(x: Tensor, spectrum: Any) -> Tensor:
        rows = prims.reshape(device.protected(x), (-1, prims.shape_of(x)[-1]))
        return unfold(extended(rows, spectrum), 1, size, hop, backend="primitives")

    return frames


def _overlap_adder(framing: Framing, spectrum: Spec, known_length: int, device: Device) -> Function:
    """Returns ``(frames, length) -> (batch, length)``: the adjoint of framing."""
    size, hop, pad, cut = *framing[:2], framing.pad, device.cutter(2, 1)
    samples, resized = (
        _copied_samples(framing, known_length),
        _resizer(Tensor(0, spectrum.dtype), device),
    )

    def cropped(padded: Tensor, length: Any) -> Tensor:
        return cut(padded, pad, pad + length)

    def with_copies_added(padded: Tensor, length: Any) -> Tensor:
        edges = _join((cut(padded, 0, pad), cut(padded, pad + length, 2 * pad + length)))
        sums = device.add_rows(prims.transpose(edges, (1, 0)), samples(length)[2], length)
        return cropped(padded, length) + prims.transpose(sums, (1, 0))

    unpadded = with_copies_added if framing.padding else cropped

    def add(frames: Tensor, length: Any) -> Tensor:
        batch, count, _ = prims.shape_of(frames)
        sums = unfold_grad(
            frames, (batch, (count - 1) * hop + size), 1, size, hop, backend="primitives"
        )
        return unpadded(resized(sums, length + 2 * pad), length)

    def add_to_whole_signal(frames: Tensor, length: Any) -> Tensor:
        signal = (prims.shape_of(frames)[0], length + 2 * pad)
        return unpadded(unfold_grad(frames, signal, 1, size, hop, backend="primitives"), length)

    fitting = (known_length + 2 * pad - size) // hop + 1
    fits = UNKNOWN not in (known_length, spectrum.shape[-2]) and fitting == spectrum.shape[-2]
    return add_to_whole_signal if fits else add


def _centring(framing: Framing, dtype: Any) -> Function:
    """Returns ``window -> the window in the middle of n_fft zeros``."""
    width, spare = framing.win_length, framing.n_fft - framing.win_length
    before, after = (
        (Tensor(np.zeros(count), dtype),) if count else () for count in (spare // 2, -(-spare // 2))
    )

    def as_it_is(window: Tensor) -> Tensor:
        return prims.reshape(window, (width,))

    def centred(window: Tensor) -> Tensor:
        return prims.concat(before + (as_it_is(window),) + after)

    return centred if spare else as_it_is


def _synthesiser(framing: Framing, dtype: Any, device: Device) -> Function:
    """Returns ``spectrum -> (batch, frames, n_fft)``."""
    size, bins = framing.n_fft, framing.bins
    adjoint = device.real_transform(size, framing.bin_scales(), dtype).adjoint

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


def stft(framing: Framing, x: Spec, like: Spec | None, device: Device) -> Function:
    """Returns ``(x, window, like) -> spectrum``."""
    frames, centred = (
        _framer(framing, x, like is not None, device),
        _centring(framing, x.dtype),
    )
    transform = device.real_transform(framing.n_fft, framing.bin_scales(), x.dtype).forward
    bins, hop = framing.bins, framing.hop
    spare, least = 2 * framing.pad - framing.n_fft, framing.shortest_signal
    guard = device.shape_guard(is_dynamic(x.shape[-1:]) and like is None)

    def run(x: Tensor, window: Tensor, like: Any) -> Tensor:
        return transform(frames(x, like) * centred(window))

    def fitting(x: Tensor, like: None) -> Any:
        shape = prims.shape_of(x)
        return shape[:-1] + (bins, (shape[-1] + spare) // hop + 1, 2)

    safely = _unless_empty(run, _shape_of_second if like else fitting, x)

    def forward(x: Tensor, window: Tensor, like: Any) -> Tensor:
        return safely(guard(x, (least // (prims.shape_of(x)[-1] + 1),), (0,)), window, like)

    return forward


def spectrogram(framing: Framing, x: Spec, power: float, device: Device) -> Function:
    """Returns ``(x, window) -> magnitudes``."""
    transform, magnitudes = stft(framing, x, None, device), magnitude_form(x.dtype, power, device)

    def forward(x: Tensor, window: Tensor) -> Tensor:
        return magnitudes(transform(x, window, None))

    return forward


def _windowed_sums(framing: Framing, spectrum: Spec, known_length: int, device: Device) -> Function:
    """Returns ``(spectrum, window, length) -> (batch, length)``."""
    dtype = spectrum.dtype
    synthesise, centred = _synthesiser(framing, dtype, device), _centring(framing, dtype)
    add = _overlap_adder(framing, spectrum, known_length, device)

    def sums(spectrum: Tensor, window: Tensor, length: Any) -> Tensor:
        return add(synthesise(spectrum) * centred(window), length)

    return sums


def stft_grad(framing: Framing, spectrum: Spec, like: Spec, device: Device) -> Function:
    """Returns ``(spectrum, window, like) -> signal``."""
    sums = _windowed_sums(framing, spectrum, like.shape[-1], device)

    def run(spectrum: Tensor, window: Tensor, like: Tensor) -> Tensor:
        return sums(spectrum, window, prims.shape_of(like)[-1])

    return _unless_empty(run, _shape_of_second, spectrum)


def stft_window_grad(framing: Framing, x: Spec, device: Device) -> Function:
    """Returns ``(x, like, spectrum) -> window``."""
    frames, synthesise = _framer(framing, x, True, device), _synthesiser(framing, x.dtype, device)
    width, left = framing.win_length, (framing.n_fft - framing.win_length) // 2

    def run(x: Tensor, like: Tensor, spectrum: Tensor) -> Tensor:
        sums = device.sum(frames(x, spectrum) * synthesise(spectrum), (0, 1))
        return device.take(sums, device.arange(left, left + width, 1), 0)

    def shape_of_window(x: Tensor, spectrum: Tensor) -> Any:
        return (width,)

    return _unless_empty(run, shape_of_window, x)


def _envelope_divider(framing: Framing, dtype: Any, device: Device) -> Function:
    """Returns ``(x, window, like) -> x / envelope``, which is 0 past the last frame."""
    size, hop, pad, centred = *framing[:2], framing.pad, _centring(framing, dtype)
    infinity, least, zero = (Tensor(x, dtype) for x in (math.inf, MIN_ENVELOPE, 0))
    resized, cut = _resizer(infinity, device), device.cutter(2, 1)

    def refuse(rows: Tensor, envelope: Tensor) -> Tensor:
        return rows / device.checked_envelope(envelope, envelope < least)

    def zero_at_a_gap(rows: Tensor, envelope: Tensor) -> Tensor:
        return device.select(envelope < least, zero, rows / prims.maximum(envelope, least))

    divide = zero_at_a_gap if framing.allows_gaps else refuse

    def divided(x: Tensor, window: Tensor, like: Tensor) -> Tensor:
        count, weights = prims.shape_of(like)[-2], centred(window)
        length = prims.shape_of(x)[-1]
        squares = prims.zeros((1, count, size), dtype) + weights * weights
        sums = unfold_grad(
            squares, (1, (count - 1) * hop + size), 1, size, hop, backend="primitives"
        )
        envelope = cut(resized(sums, pad + length), pad, pad + length)
        return divide(x, prims.reshape(envelope, (length,)))

    return divided


def divide_by_envelope(framing: Framing, x: Spec, device: Device) -> Function:
    """Returns ``(x, window, like) -> signal``."""
    return _envelope_divider(framing, x.dtype, device)


def istft(framing: Framing, spectrum: Spec, length: int, device: Device) -> Function:
    """Returns ``(spectrum, window) -> signal``."""
    sums = _windowed_sums(framing, spectrum, UNKNOWN, device)
    divided = _envelope_divider(framing, spectrum.dtype, device)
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
