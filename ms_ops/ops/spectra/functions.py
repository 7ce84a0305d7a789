"""The short-time Fourier transform, its inverse and the spectrogram, as in torch."""

from __future__ import annotations

import functools
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...dispatch import Checks, Composite, Op, kept_wide, operator, widened
from ...lowering import device_of, prims
from ...lowering.dft import from_complex, to_complex
from ...spec import COMPLEX, UNKNOWN, Function, Spec, Target, sum_dtype
from ..broadcast import broadcast_like, multiply, sum_like
from . import operators
from .framing import (
    ALLOW_GAPS,
    check_signal,
    checked_frames,
    checked_framing,
    checked_power,
    checked_uncovered,
)

_power = ops.Pow()


@operator
def _as_complex(pairs: Spec) -> Op:
    def backward(pairs: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (_as_pairs(dout, backend="primitives"),)

    dtype = COMPLEX[pairs.dtype == ms.float64]
    return Op(Spec(pairs.shape[:-1], dtype), to_complex, backward, onnx_lacks="complex numbers")


@operator
def _as_pairs(z: Spec) -> Op:
    def backward(z: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (_as_complex(dout, backend="primitives"),)

    return Op(
        Spec((*z.shape, 2), _real_dtype(z)), from_complex, backward, onnx_lacks="complex numbers"
    )


def _real_dtype(spec: Spec) -> Any:
    return {ms.complex64: ms.float32, ms.complex128: ms.float64}.get(spec.dtype, spec.dtype)


@functools.lru_cache(64)
def _window_in(dtype: Any, window: Spec | None, length: int) -> Function:
    """Returns ``window -> that window, or ones, in the dtype``."""
    if window is not None:
        return prims.converter(window.dtype, dtype)
    ones = Tensor(np.ones(length), dtype)

    def rectangular(window: None) -> Tensor:
        return ones

    return rectangular


@functools.lru_cache(64)
def _window_scaler(dtype: Any, normalized: Any, power: float) -> Function:
    """Returns ``(x, window) -> x``, times the window's energy to ``power`` if that is asked for."""
    exponent = Tensor([power], dtype)

    def as_it_is(x: Tensor, window: Tensor) -> Tensor:
        return x

    def scaled(x: Tensor, window: Tensor) -> Tensor:
        energy = sum_like(multiply(window, window), exponent)
        return multiply(x, broadcast_like(_power(energy, exponent), x))

    return scaled if isinstance(normalized, str) else as_it_is


def _checked_call(
    op: str, x: Any, options: tuple, window: Any, target: Target
) -> tuple[tuple, Function]:
    """Returns the framing, and ``(x, window) -> both in the dtype that they are computed in``."""
    framing = checked_framing(Checks(op), window, *options)
    check_signal(Checks(op), x, framing)
    device_of(target).require_dtype(op, "x", x)
    widen = prims.converter(x.dtype, sum_dtype(x.dtype))
    weights = _window_in(sum_dtype(x.dtype), window, framing.win_length)
    normalise = _window_scaler(sum_dtype(x.dtype), options[-1], -0.5)

    def operands(x: Tensor, window: Tensor | None) -> tuple[Tensor, Tensor]:
        window = weights(window)
        return widen(x), normalise(window, window)

    return tuple(framing), operands


@operator
def _stft(x: Any, options: tuple, window: Any, return_complex: Any, *, target: Target) -> Composite:
    framing, operands = _checked_call("stft", x, options, window, target)
    narrow = prims.converter(sum_dtype(x.dtype), x.dtype)

    def as_complex(pairs: Tensor) -> Tensor:
        return _as_complex(pairs, backend="primitives")

    finish = as_complex if Checks("stft").flag("return_complex", return_complex) else narrow

    def run(x: Tensor, window: Tensor | None) -> Tensor:
        x, window = operands(x, window)
        return finish(operators.stft(x, window, None, framing))

    return Composite(run)


@operator
def _spectrogram(x: Any, options: tuple, window: Any, power: Any, *, target: Target) -> Composite:
    framing, operands = _checked_call("spectrogram", x, options, window, target)
    power = checked_power(Checks("spectrogram"), power)
    narrow = prims.converter(sum_dtype(x.dtype), x.dtype)

    def run(x: Tensor, window: Tensor | None) -> Tensor:
        x, window = operands(x, window)
        return narrow(operators.spectrogram(x, window, framing, power))

    return Composite(run)


@operator
def _istft(
    spectrum: Any, options: tuple, window: Any, length: Any, uncovered: Any, *, target: Target
) -> Composite:
    check = Checks("istft")
    allows_gaps = int(checked_uncovered(check, uncovered) == "zero")
    framing = checked_framing(check, window, *options)._replace(inverse=1, allows_gaps=allows_gaps)
    frames, dtype = checked_frames(check, spectrum, framing), _real_dtype(spectrum)
    device_of(target).require_dtype("istft", "spectrum", Spec(spectrum.shape, dtype))
    length = 0 if length is None else check.integer("length", length, 1)
    gaps = framing.hop > framing.win_length and frames not in (1, UNKNOWN) and not length
    rule = f"be at most 'win_length', {framing.win_length}, or the windows leave samples uncovered"
    if gaps and not allows_gaps:
        raise ValueError(f"{check.message('hop_length', rule, framing.hop)} {ALLOW_GAPS}")
    wide, fields = sum_dtype(dtype), tuple(framing)
    narrow, weights = prims.converter(wide, dtype), _window_in(wide, window, framing.win_length)

    def as_pairs(z: Tensor) -> Tensor:
        return _as_pairs(z, backend="primitives")

    widen = as_pairs if spectrum.dtype in COMPLEX else prims.converter(dtype, wide)
    rescale = _window_scaler(wide, options[-1], 0.5)

    def run(spectrum: Tensor, window: Tensor | None) -> Tensor:
        window = weights(window)
        signal = operators.istft(widen(spectrum), window, fields, length)
        return narrow(rescale(signal, window))

    return Composite(run)


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool | str = False,
    *,
    return_complex: bool = False,
    backend: str | None = None,
) -> Tensor:
    """The one-sided short-time Fourier transform, with the values of ``torch.stft``.

    Args:
        x: Real signals, (..., length).
        n_fft: The size of a frame's transform, from 2.
        hop_length: The distance between frames; by default ``n_fft // 4``.
        win_length: The length of the window, which is centred in the frame; by default ``n_fft``.
        window: (win_length,), or None for ones. It gets its gradient.
        center: Whether to pad ``n_fft // 2`` samples on each side, which centres frame t on sample
            ``t * hop_length``.
        pad_mode: "reflect", "constant", "replicate" or "circular".
        normalized: True divides by ``sqrt(n_fft)``, as torch does. "window" divides by the root of
            the sum of the squared window, as torchaudio does.
        return_complex: Gives complex numbers in place of the last axis. MindSpore's ``abs`` of
            those stays complex, and their products have no gradient: keep the pairs, and use
            :func:`complex_abs`, :func:`complex_multiply` and their kin.
        backend: The back end, or None for the default.

    Returns:
        (..., n_fft // 2 + 1, frames, 2): real and imaginary parts, of the dtype of ``x``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: A number is out of range, the window is not of ``win_length``, or the signal is
            too short for its padding.

    Examples:
        >>> ms_ops.stft(ms.Tensor([1.0, 2, 3, 4]), 4, center=False)[:, 0].tolist()
        [[10.0, 0.0], [-2.0, 2.0], [-2.0, 0.0]]
    """
    options = (n_fft, hop_length, win_length, center, pad_mode, normalized)
    return kept_wide(_stft(widened(x), options, window, return_complex, backend=backend))


def spectrogram(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool | str = False,
    *,
    power: float = 2.0,
    backend: str | None = None,
) -> Tensor:
    """The magnitude of :func:`stft` to a power.

    Args:
        x: Real signals, (..., length).
        n_fft: The size of a frame's transform, from 2.
        hop_length: The distance between frames; by default ``n_fft // 4``.
        win_length: The length of the window; by default ``n_fft``.
        window: (win_length,), or None for ones. It gets its gradient.
        center: Whether to pad ``n_fft // 2`` samples on each side.
        pad_mode: "reflect", "constant", "replicate" or "circular".
        normalized: False, True or "window", as for ``stft``.
        power: A positive number: 2 for power, 1 for magnitude.
        backend: The back end, or None for the default.

    Returns:
        (..., n_fft // 2 + 1, frames). Where the magnitude is 0, its gradient is 0. Errors are
        those of ``stft``.

    Examples:
        >>> ms_ops.spectrogram(ms.Tensor([1.0, 2, 3, 4]), 4, center=False).tolist()
        [[100.0], [8.0], [4.0]]
    """
    options = (n_fft, hop_length, win_length, center, pad_mode, normalized)
    return kept_wide(_spectrogram(widened(x), options, window, power, backend=backend))


def istft(
    spectrum: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool | str = False,
    *,
    length: int | None = None,
    uncovered: str = "raise",
    backend: str | None = None,
) -> Tensor:
    """The inverse of :func:`stft` with the same arguments, with the values of ``torch.istft``.

    Args:
        spectrum: Real, (..., n_fft // 2 + 1, frames, 2), or complex without the last axis.
        n_fft: The size of a frame's transform, from 2.
        hop_length: The distance between frames; by default ``n_fft // 4``.
        win_length: The length of the window; by default ``n_fft``.
        window: (win_length,), or None for ones. It gets its gradient.
        center: Whether the signal was padded by ``n_fft // 2`` samples on each side.
        normalized: False, True or "window": what ``stft`` was given.
        length: The length of the result. Samples past the last frame are 0.
        uncovered: What becomes of a sample that no window covers. "raise" makes it an error, and
            "zero" makes it 0, with no gradient.
        backend: The back end, or None for the default.

    Returns:
        Real signals, (..., length). By default they end where the padding would begin.

    Raises:
        TypeError, ValueError: As for ``stft``, or the spectrum does not fit ``n_fft``.
        RuntimeError: The windows leave a sample uncovered, and ``uncovered`` is "raise".

    Examples:
        >>> ms_ops.istft(ms_ops.stft(ms.Tensor([1.0, 2, 3, 4]), 4), 4).tolist()
        [1.0, 2.0, 3.0, 4.0]
    """
    options = (n_fft, hop_length, win_length, center, "constant", normalized)
    return _istft(spectrum, options, window, length, uncovered, backend=backend)
