"""The short-time Fourier transform, its inverse and the spectrogram, as in torch."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from ...dispatch import Checks, Op, operator
from ...dispatch.choice import ARGUMENT, Request
from ...dispatch.planning import Planner
from ...spec import UNKNOWN, Function, Spec, sum_dtype
from .. import devices, prims
from .dft import from_complex, to_complex
from .framing import (
    COMPLEX,
    check_signal,
    checked_frames,
    checked_framing,
    checked_power,
)
from .operators import _istft, _spectrogram, _stft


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


def _window_in(dtype: Any, window: Spec | None, length: int) -> Function:
    """Returns ``window -> that window, or ones, in the dtype``."""
    if window is not None:
        return prims.converter(window.dtype, dtype)
    ones = Tensor(np.ones(length), dtype)

    def rectangular(window: None) -> Tensor:
        return ones

    return rectangular


def _named_backend(request: Request) -> Any:
    return request.name if request.origin == ARGUMENT else None


def _checked_call(
    op: str, x: Any, options: tuple, window: Any, request: Request
) -> tuple[tuple, Function]:
    """Returns the framing, and ``(x, window) -> both in the dtype that they are computed in``."""
    framing = checked_framing(Checks(op), window, *options)
    check_signal(Checks(op), x, framing)
    devices.require_served(op, "x", x, request.target)
    widen = prims.converter(x.dtype, sum_dtype(x.dtype))
    weights = _window_in(sum_dtype(x.dtype), window, framing.win_length)

    def operands(x: Tensor, window: Tensor | None) -> tuple[Tensor, Tensor]:
        return widen(x), weights(window)

    return tuple(framing), operands


@Planner
def _plan_stft(
    x: Any, options: tuple, window: Any, return_complex: Any, request: Request
) -> Function:
    framing, operands = _checked_call("stft", x, options, window, request)
    backend, narrow = _named_backend(request), prims.converter(sum_dtype(x.dtype), x.dtype)

    def as_complex(pairs: Tensor) -> Tensor:
        return _as_complex(pairs, backend="primitives")

    finish = as_complex if Checks("stft").flag("return_complex", return_complex) else narrow

    def run(x: Tensor, window: Tensor | None) -> Tensor:
        x, window = operands(x, window)
        return finish(_stft(x, window, None, framing, backend=backend))

    return run


@Planner
def _plan_spectrogram(
    x: Any, options: tuple, window: Any, power: Any, request: Request
) -> Function:
    framing, operands = _checked_call("spectrogram", x, options, window, request)
    power, backend = checked_power(Checks("spectrogram"), power), _named_backend(request)
    narrow = prims.converter(sum_dtype(x.dtype), x.dtype)

    def run(x: Tensor, window: Tensor | None) -> Tensor:
        x, window = operands(x, window)
        return narrow(_spectrogram(x, window, framing, power, backend=backend))

    return run


@Planner
def _plan_istft(
    spectrum: Any, options: tuple, window: Any, length: Any, request: Request
) -> Function:
    check = Checks("istft")
    framing = checked_framing(check, window, *options)._replace(inverse=1)
    frames, dtype = checked_frames(check, spectrum, framing), _real_dtype(spectrum)
    devices.require_served("istft", "spectrum", Spec(spectrum.shape, dtype), request.target)
    length = 0 if length is None else check.integer("length", length, 1)
    gaps = framing.hop > framing.win_length and frames not in (1, UNKNOWN) and not length
    rule = f"be at most 'win_length', {framing.win_length}, or the windows leave samples uncovered"
    check.require(not gaps, "hop_length", rule, framing.hop)
    wide, fields, backend = sum_dtype(dtype), tuple(framing), _named_backend(request)
    narrow, weights = prims.converter(wide, dtype), _window_in(wide, window, framing.win_length)

    def as_pairs(z: Tensor) -> Tensor:
        return _as_pairs(z, backend="primitives")

    widen = as_pairs if spectrum.dtype in COMPLEX else prims.converter(dtype, wide)

    def run(spectrum: Tensor, window: Tensor | None) -> Tensor:
        return narrow(_istft(widen(spectrum), weights(window), fields, length, backend=backend))

    return run


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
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
        normalized: Whether to divide by ``sqrt(n_fft)``.
        return_complex: Gives complex numbers in place of the last axis.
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
    return _plan_stft(x, options, window, return_complex, backend)(x, window)


def spectrogram(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    *,
    power: float = 2.0,
    backend: str | None = None,
) -> Tensor:
    """The magnitude of :func:`stft` to a positive ``power``, with its arguments and errors.

    Returns:
        (..., n_fft // 2 + 1, frames). Where the magnitude is 0, its gradient is 0.

    Examples:
        >>> ms_ops.spectrogram(ms.Tensor([1.0, 2, 3, 4]), 4, center=False).tolist()
        [[100.0], [8.0], [4.0]]
    """
    options = (n_fft, hop_length, win_length, center, pad_mode, normalized)
    return _plan_spectrogram(x, options, window, power, backend)(x, window)


def istft(
    spectrum: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    *,
    length: int | None = None,
    backend: str | None = None,
) -> Tensor:
    """The inverse of :func:`stft` with the same arguments, with the values of ``torch.istft``.

    Args:
        spectrum: Real, (..., n_fft // 2 + 1, frames, 2), or complex without the last axis.
        length: The length of the result. Samples past the last frame are 0.

    Returns:
        Real signals, (..., length). By default they end where the padding would begin.

    Raises:
        TypeError, ValueError: As for ``stft``, or the spectrum does not fit ``n_fft``.
        RuntimeError: The windows leave a sample uncovered.

    Examples:
        >>> ms_ops.istft(ms_ops.stft(ms.Tensor([1.0, 2, 3, 4]), 4), 4).tolist()
        [1.0, 2.0, 3.0, 4.0]
    """
    options = (n_fft, hop_length, win_length, center, "constant", normalized)
    return _plan_istft(spectrum, options, window, length, backend)(spectrum, window)
