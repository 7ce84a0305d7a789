"""The scaled real DFT of each frame and its adjoint, by the best primitives of each device."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...spec import Function, Target
from .. import prims
from .framing import Framing

# Ascend has matrix units, and runs an FFT on its AI CPU. Past this size the matrix is too large.
LARGEST_MATRIX = 4096

_complex, _real, _imag = (unrolled(kind()) for kind in (ops.Complex, ops.Real, ops.Imag))
_rfft, _irfft = unrolled(ops.auto_generate.RFFT()), unrolled(ops.auto_generate.IRFFT())
_times, _times_transposed = unrolled(ops.MatMul()), unrolled(ops.MatMul(transpose_b=True))
_stack_first, _unstack_first = unrolled(ops.Stack(0)), unrolled(ops.Unstack(0, 2))


# On the CPU, Stack and Unstack along the last axis are several times slower than a transpose.
def to_complex(pairs: Tensor) -> Tensor:
    last = len(prims.shape_of(pairs)) - 1
    real, imaginary = _unstack_first(prims.transpose(pairs, (last,) + tuple(range(last))))
    return _complex(real, imaginary)


def from_complex(z: Tensor) -> Tensor:
    order = tuple(range(1, len(prims.shape_of(z)) + 1)) + (0,)
    return prims.transpose(_stack_first((_real(z), _imag(z))), order)


def _by_matrix(framing: Framing, target: Target) -> bool:
    on_ascend = target.device == "Ascend" and framing.n_fft <= LARGEST_MATRIX
    return on_ascend or target.device == "GPU" or target.onnx


def _basis(framing: Framing, dtype: Any) -> Tensor:
    """(n_fft, 2 * bins), with the real and imaginary part of each bin side by side."""
    turns = np.outer(np.arange(framing.n_fft), np.arange(framing.bins)) % framing.n_fft
    roots = np.exp(-2j * np.pi / framing.n_fft * np.arange(framing.n_fft))
    return Tensor((roots[turns] * framing.bin_scales()).view(np.float64), dtype)


def _scaling(scales: np.ndarray, dtype: Any) -> Function:
    """Returns ``z -> z * scales``, along the last axis."""
    factors = Tensor(scales.astype(np.complex128 if dtype == ms.float64 else np.complex64))

    def scaled(z: Tensor) -> Tensor:
        return z * factors

    return prims.unchanged if np.all(scales == 1) else scaled


def forward(framing: Framing, dtype: Any, target: Target) -> Function:
    """Returns ``(batch, frames, n_fft) -> (batch, bins, frames, 2)``."""
    size, bins, scaled = framing.n_fft, framing.bins, _scaling(framing.bin_scales(), dtype)
    basis = _basis(framing, dtype) if _by_matrix(framing, target) else None

    def by_matrix(frames: Tensor) -> Tensor:
        rows = _times(prims.reshape(frames, (-1, size)), basis)
        return prims.transpose(
            prims.reshape(rows, prims.shape_of(frames)[:2] + (bins, 2)), (0, 2, 1, 3)
        )

    def by_fft(frames: Tensor) -> Tensor:
        # One transpose moves both the frames and the pairs, where from_complex would add a second.
        z = scaled(_rfft(frames, size, -1, None))
        return prims.transpose(_stack_first((_real(z), _imag(z))), (1, 3, 2, 0))

    return by_fft if basis is None else by_matrix


def adjoint(framing: Framing, dtype: Any, target: Target) -> Function:
    """Returns ``(batch, bins, frames, 2) -> (batch, frames, n_fft)``."""
    size, bins = framing.n_fft, framing.bins
    scaled = _scaling(framing.bin_scales() * size / framing.mirror_counts(), dtype)
    basis = _basis(framing, dtype) if _by_matrix(framing, target) else None

    def by_matrix(spectrum: Tensor) -> Tensor:
        batch, _, count, _ = prims.shape_of(spectrum)
        rows = prims.reshape(prims.transpose(spectrum, (0, 2, 1, 3)), (-1, 2 * bins))
        return prims.reshape(_times_transposed(rows, basis), (batch, count, size))

    def by_fft(spectrum: Tensor) -> Tensor:
        # One transpose moves both the frames and the pairs, where to_complex would add a second.
        real, imaginary = _unstack_first(prims.transpose(spectrum, (3, 0, 2, 1)))
        return _irfft(scaled(_complex(real, imaginary)), size, -1, None)

    return by_fft if basis is None else by_matrix
