"""The scaled real DFT of each frame and its adjoint: by an FFT, or by matrix products."""

from __future__ import annotations

from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..compat.private import kernels
from ..compat.vmap import unrolled
from ..spec import Function
from . import prims

_complex, _real, _imag = (unrolled(kind()) for kind in (ops.Complex, ops.Real, ops.Imag))
_rfft, _irfft = unrolled(kernels.RFFT()), unrolled(kernels.IRFFT())
_times, _times_transposed = (unrolled(ops.MatMul(False, b)) for b in (False, True))
_each_times, _each_times_transposed = (unrolled(ops.BatchMatMul(False, b)) for b in (False, True))
_stack_first, _unstack_first = unrolled(ops.Stack(0)), unrolled(ops.Unstack(0, 2))
_join = unrolled(ops.Concat(1))


class Transform(NamedTuple):
    forward: Function  # (batch, frames, n_fft) -> (batch, bins, frames, 2)
    adjoint: Function


def mirror_counts(size: int) -> np.ndarray:
    """How many bins of a whole spectrum each bin of a one-sided one stands for."""
    return np.where(2 * np.arange(size // 2 + 1) % size == 0, 1.0, 2.0)


# On the CPU, Stack and Unstack along the last axis are several times slower than a transpose.
def to_complex(pairs: Tensor) -> Tensor:
    last = len(prims.shape_of(pairs)) - 1
    real, imaginary = _unstack_first(prims.transpose(pairs, (last,) + tuple(range(last))))
    return _complex(real, imaginary)


def from_complex(z: Tensor) -> Tensor:
    order = tuple(range(1, len(prims.shape_of(z)) + 1)) + (0,)
    return prims.transpose(_stack_first((_real(z), _imag(z))), order)


def _scaling(scales: np.ndarray, dtype: Any) -> Function:
    """Returns ``z -> z * scales``, along the last axis."""
    factors = Tensor(scales.astype(np.complex128 if dtype == ms.float64 else np.complex64))

    def scaled(z: Tensor) -> Tensor:
        return z * factors

    return prims.unchanged if np.all(scales == 1) else scaled


def by_fft(size: int, scales: np.ndarray, dtype: Any) -> Transform:
    """One transpose moves both the frames and the pairs, where to_complex would add a second."""
    scaled = _scaling(scales, dtype)
    scaled_back = _scaling(scales * size / mirror_counts(size), dtype)

    def forward(frames: Tensor) -> Tensor:
        z = scaled(_rfft(frames, size, -1, None))
        return prims.transpose(_stack_first((_real(z), _imag(z))), (1, 3, 2, 0))

    def adjoint(spectrum: Tensor) -> Tensor:
        real, imaginary = _unstack_first(prims.transpose(spectrum, (3, 0, 2, 1)))
        return _irfft(scaled_back(_complex(real, imaginary)), size, -1, None)

    return Transform(forward, adjoint)


def _roots(turns: np.ndarray, size: int) -> np.ndarray:
    return np.exp(-2j * np.pi / size * np.arange(size))[turns % size]


def _on_rows(size: int, product: Function, transposed: Function) -> Transform:
    """``product`` takes (rows, n_fft) to (rows, 2 * bins), with each bin's parts side by side."""
    bins = size // 2 + 1

    def forward(frames: Tensor) -> Tensor:
        rows = product(prims.reshape(frames, (-1, size)))
        pairs = prims.reshape(rows, prims.shape_of(frames)[:2] + (bins, 2))
        return prims.transpose(pairs, (0, 2, 1, 3))

    def adjoint(spectrum: Tensor) -> Tensor:
        batch, _, count, _ = prims.shape_of(spectrum)
        rows = prims.reshape(prims.transpose(spectrum, (0, 2, 1, 3)), (-1, 2 * bins))
        return prims.reshape(transposed(rows), (batch, count, size))

    return Transform(forward, adjoint)


def by_matrix(size: int, scales: np.ndarray, dtype: Any) -> Transform:
    roots = _roots(np.outer(np.arange(size), np.arange(len(scales))), size)
    basis = Tensor((roots * scales).view(np.float64), dtype)

    def product(rows: Tensor) -> Tensor:
        return _times(rows, basis)

    def transposed(rows: Tensor) -> Tensor:
        return _times_transposed(rows, basis)

    return _on_rows(size, product, transposed)


def by_two_matrices(
    size: int, scales: np.ndarray, dtype: Any, second: int, cut: Function
) -> Transform:
    """One step of Cooley and Tukey, for ``size = first * second``. ``cut`` slices a matrix's rows.

    Sample ``second * a + b`` meets bin ``c + first * d``: the first product sums over a, and the
    second, which has a matrix for each c, over b.
    """
    first, bins = size // second, len(scales)
    groups = -(-bins // first)
    spare = 2 * (groups * first - bins)
    c, b, d = np.ogrid[:first, :second, :groups]
    weights = np.pad(scales, (0, spare // 2))[c + first * d] * _roots(b * (c + first * d), size)
    inner = Tensor(_roots(np.outer(c, c), first).view(np.float64), dtype)
    outer = np.stack([weights, 1j * weights], 2).view(np.float64)
    outer = Tensor(outer.reshape(first, 2 * second, 2 * groups), dtype)

    def moved(x: Tensor, shape: Any, order: Any, result: Any) -> Tensor:
        return prims.reshape(prims.transpose(prims.reshape(x, shape), order), result)

    def product(rows: Tensor) -> Tensor:
        x = _times(moved(rows, (-1, first, second), (0, 2, 1), (-1, first)), inner)
        x = moved(x, (-1, second, first, 2), (2, 0, 1, 3), (first, -1, 2 * second))
        x = _each_times(x, outer)
        x = moved(x, (first, -1, groups, 2), (1, 2, 0, 3), (-1, 2 * groups * first))
        return cut(x, 0, 2 * bins)

    def transposed(rows: Tensor) -> Tensor:
        x = _join((rows, prims.zeros((prims.shape_of(rows)[0], spare), dtype))) if spare else rows
        x = moved(x, (-1, groups, first, 2), (2, 0, 1, 3), (first, -1, 2 * groups))
        x = _each_times_transposed(x, outer)
        x = moved(x, (first, -1, second, 2), (1, 2, 0, 3), (-1, 2 * first))
        return moved(_times_transposed(x, inner), (-1, second, first), (0, 2, 1), (-1, size))

    return _on_rows(size, product, transposed)
