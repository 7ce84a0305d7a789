"""Fourier transforms and complex numbers."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ...spec import COMPLEX
from .simple import arange, gather, is_static, kernels, ones_where
from .table import ON_CPU, custom_bprop, instead_of, linear, stock

_joined, _real, _imaginary = ops.Complex(), ops.Real(), ops.Imag()

linear("FFTShapeCopy", lambda dy, shape: (kernels.FFTShapeCopy(), dy.shape))
linear("IRFFTDouble", lambda dy, length, axis: (kernels.IRFFTDouble(), length, axis))


@custom_bprop("ComplexAbs", replaces=ON_CPU)
def _magnitude(z: Tensor, out: Tensor, dout: Tensor) -> tuple:
    """The built-in rule multiplies complex numbers, which has no gradient."""
    length = out + ones_where(out == 0, out)
    return (_joined(dout * _real(z) / length, dout * _imaginary(z) / length),)


@custom_bprop("FFTShift", "IFFTShift", replaces=ON_CPU.wrong(1))
def _shift(x: Tensor, axes: Any, out: Tensor, dout: Tensor, *, name: str) -> tuple:
    """On an axis of odd length, it shifts the wrong way."""
    return ((kernels.IFFTShift() if name == "FFTShift" else kernels.FFTShift())(dout, axes),)


_fftshift, _ifftshift = stock("ops.fftshift"), stock("ops.ifftshift")


def _rolled(x: Tensor, dim: Any, direction: int) -> Tensor:
    for axis in range(x.ndim) if dim is None else (dim,) if isinstance(dim, int) else dim:
        length = x.shape[axis]
        x = gather(x, (arange(0, length, 1) - direction * (length // 2)) % length, axis)
    return x


@instead_of("ops.fftshift", 2)
def fftshift(input: Tensor, dim: Any = None) -> Tensor:
    """With a dynamic axis, the shift itself is wrong from the second run on."""
    return _fftshift(input, dim) if is_static(input) else _rolled(input, dim, 1)


@instead_of("ops.ifftshift", 2)
def ifftshift(input: Tensor, dim: Any = None) -> Tensor:
    """With a dynamic axis, the shift itself is wrong from the second run on."""
    return _ifftshift(input, dim) if is_static(input) else _rolled(input, dim, -1)


def _conjugate(z: Tensor) -> Tensor:
    return _joined(_real(z), -_imaginary(z)) if z.dtype in COMPLEX else z


def _other_way(norm: Any) -> str:
    """The norm under which a transform in the other direction has the same scale."""
    return "backward" if norm == "forward" else "ortho" if norm == "ortho" else "forward"


_rfft = stock("ops.rfft")


@instead_of("ops.rfft", 2)
def rfft(input: Tensor, n: Any = None, dim: int = -1, norm: Any = None) -> Tensor:
    """Along a dynamic axis, the transform itself is wrong."""
    return _rfft(input, input.shape[dim] if n is None else n, dim, norm)


@instead_of("ops.hfft")
def hfft(input: Tensor, n: Any = None, dim: int = -1, norm: Any = None) -> Tensor:
    """It is wrong, and on a CPU so is the transform itself from one call to the next."""
    return ops.irfft(_conjugate(input), n, dim, _other_way(norm))


@instead_of("ops.hfft2")
def hfft2(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: Any = None) -> Tensor:
    """It is wrong, and on a CPU so is the transform itself from one call to the next."""
    return ops.irfft2(_conjugate(input), s, dim, _other_way(norm))


@instead_of("ops.hfftn")
def hfftn(input: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
    """It is wrong, and on a CPU so is the transform itself from one call to the next."""
    return ops.irfftn(_conjugate(input), s, dim, _other_way(norm))


@instead_of("ops.ihfft")
def ihfft(input: Tensor, n: Any = None, dim: int = -1, norm: Any = None) -> Tensor:
    """It is wrong, and on a CPU so is the transform itself from one call to the next."""
    return _conjugate(ops.rfft(input, n, dim, _other_way(norm)))


@instead_of("ops.ihfft2")
def ihfft2(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: Any = None) -> Tensor:
    """It is wrong, and on a CPU so is the transform itself from one call to the next."""
    return _conjugate(ops.rfft2(input, s, dim, _other_way(norm)))


@instead_of("ops.ihfftn")
def ihfftn(input: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
    """It is wrong, and on a CPU so is the transform itself from one call to the next."""
    return _conjugate(ops.rfftn(input, s, dim, _other_way(norm)))


@instead_of("ops.polar")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """It is wrong."""
    return _joined(abs * ops.cos(angle), abs * ops.sin(angle))
