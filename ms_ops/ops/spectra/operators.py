"""The declarations behind the STFT. Their arguments are already checked.

The transform, its adjoint in the signal and its adjoint in the window are the three faces of one
trilinear form, so each one's backward is the other two. A tensor named ``like`` gives only a shape.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...dispatch import (
    Checks,
    Extents,
    Integers,
    NativeKernel,
    Op,
    needs_gradient,
    operator,
)
from ...lowering import Lowered
from ...spec import Function, Spec
from ..broadcast import multiply
from . import pairs, primitives
from .framing import Framing, check_coverage


def _packed(framing: tuple) -> Extents:
    """As csrc/spectra/framing.h reads it."""
    *sizes, padding, normalized, inverse, flat, gaps = framing
    return Extents((*sizes, padding + 4 * normalized + 8 * inverse + 16 * flat + 32 * gaps))


def _transform_pullback(framing: tuple) -> Function:
    """Returns ``(x, window, dout) -> the gradients of both``."""

    def pull(x: Tensor, window: Tensor, dout: Tensor) -> Any:
        for_x, for_window = None, None
        if needs_gradient(x):
            for_x = _stft_grad(dout, window, x, framing)
        if needs_gradient(window):
            for_window = _stft_window_grad(x, window, dout, framing)
        return for_x, for_window

    return pull


@operator
def stft(x: Spec, window: Spec, like: Spec | None, framing: tuple) -> Op:
    def backward(x: Tensor, window: Tensor, like: Tensor | None, out: Tensor, dout: Tensor) -> Any:
        return pull(x, window, dout) + (None,)

    cut, pull = Framing(*framing), _transform_pullback(framing)
    return Op(
        result=Spec(like.shape if like else cut.spectrum_shape(x.shape), x.dtype),
        primitives=Lowered(primitives.stft, cut, x, like),
        backward=backward,
        native=NativeKernel("Stft", ("x", "window", "like", _packed(framing))),
    )


@operator
def _stft_grad(spectrum: Spec, window: Spec, like: Spec, framing: tuple) -> Op:
    for_spectrum = _spectrum_gradient(framing)

    def backward(spectrum: Tensor, window: Tensor, like: Tensor, out: Tensor, dout: Tensor) -> Any:
        for_window = _stft_window_grad(dout, window, spectrum, framing)
        return for_spectrum(dout, window, spectrum), for_window, None

    return Op(
        result=like,
        primitives=Lowered(primitives.stft_grad, Framing(*framing), spectrum, like),
        backward=backward,
        native=NativeKernel("StftGrad", ("spectrum", "window", "like", _packed(framing))),
    )


@operator
def _stft_window_grad(x: Spec, like: Spec, spectrum: Spec, framing: tuple) -> Op:
    for_spectrum = _spectrum_gradient(framing)

    def backward(x: Tensor, like: Tensor, spectrum: Tensor, out: Tensor, dout: Tensor) -> Any:
        for_x = _stft_grad(spectrum, dout, x, framing)
        return for_x, None, for_spectrum(x, dout, spectrum)

    return Op(
        result=like,
        primitives=Lowered(primitives.stft_window_grad, Framing(*framing), x),
        backward=backward,
        native=NativeKernel("StftWindowGrad", ("x", "like", "spectrum", _packed(framing))),
    )


def _spectrum_gradient(framing: tuple) -> Function:
    def transformed(x: Tensor, window: Tensor, spectrum: Tensor) -> Tensor:
        return stft(x, window, spectrum, framing)

    def unused(x: Tensor, window: Tensor, spectrum: Tensor) -> None:
        return None

    return unused if Framing(*framing).flat else transformed


@operator
def spectrogram(x: Spec, window: Spec, framing: tuple, power: float) -> Op:
    cut, pull = Framing(*framing), pairs.magnitude_pullback(power, 1.0)
    pull_transform = _transform_pullback(framing)

    def backward(x: Tensor, window: Tensor, out: Tensor, dout: Tensor) -> Any:
        for_spectrum = pull(stft(x, window, None, framing), dout)
        return pull_transform(x, window, for_spectrum)

    return Op(
        result=Spec(cut.spectrum_shape(x.shape)[:-1], x.dtype),
        primitives=Lowered(primitives.spectrogram, cut, x, power),
        backward=backward,
        native=NativeKernel("Spectrogram", ("x", "window", power, _packed(framing))),
    )


def _envelope_pullback(framing: tuple) -> Function:
    """Returns ``(window, spectrum, out, dout) -> gradients`` of a signal over its envelope."""
    flat = tuple(Framing(*framing)._replace(flat=1))

    def pull(window: Tensor, spectrum: Tensor, out: Tensor, dout: Tensor) -> Any:
        for_signal = _divide_by_envelope(dout, window, spectrum, framing)
        if not needs_gradient(window):
            return for_signal, None
        sums = _stft_window_grad(multiply(for_signal, out), window, spectrum, flat)
        return for_signal, sums * window * -2

    return pull


@operator
def _divide_by_envelope(x: Spec, window: Spec, like: Spec, framing: tuple) -> Op:
    pull = _envelope_pullback(framing)

    def backward(x: Tensor, window: Tensor, like: Tensor, out: Tensor, dout: Tensor) -> Any:
        return pull(window, like, out, dout) + (None,)

    return Op(
        result=x,
        primitives=Lowered(primitives.divide_by_envelope, Framing(*framing), x),
        backward=backward,
        native=NativeKernel("DivideByEnvelope", ("x", "window", "like", _packed(framing))),
    )


@operator
def istft(spectrum: Spec, window: Spec, framing: tuple, length: int) -> Op:
    """A ``length`` of 0 stands for all that the frames cover."""
    cut, frames, pull = Framing(*framing), spectrum.shape[-2], _envelope_pullback(framing)
    signal = Spec(
        (*spectrum.shape[:-3], length or cut.covered(frames) - 2 * cut.pad), spectrum.dtype
    )

    def backward(spectrum: Tensor, window: Tensor, out: Tensor, dout: Tensor) -> Any:
        for_sums, for_window = pull(window, spectrum, out, dout)
        if needs_gradient(window):
            direct = _stft_window_grad(for_sums, window, spectrum, framing)
            for_window = direct + for_window
        return stft(for_sums, window, spectrum, framing), for_window

    def check_values(window: Tensor) -> None:
        check_coverage(Checks("istft"), window.asnumpy(), cut, frames, signal.shape[-1])

    return Op(
        result=signal,
        primitives=Lowered(primitives.istft, cut, spectrum, length),
        backward=backward,
        native=NativeKernel("Istft", ("spectrum", "window", Integers([length]), _packed(framing))),
        check_values=None if cut.allows_gaps else check_values,
    )
