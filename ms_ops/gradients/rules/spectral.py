"""Fourier transforms and complex numbers."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ...spec import COMPLEX, Function
from .simple import arange, gather, is_static, kernels, ones_where
from .table import ON_CPU, custom_bprop, instead_of, linear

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


def _rolled(x: Tensor, dim: Any, direction: int) -> Tensor:
    for axis in range(x.ndim) if dim is None else (dim,) if isinstance(dim, int) else dim:
        length = x.shape[axis]
        x = gather(x, (arange(0, length, 1) - direction * (length // 2)) % length, axis)
    return x


@instead_of("ops.fftshift", order=2)
def fftshift(stock: Function, input: Tensor, dim: Any) -> Tensor:
    """With a dynamic axis, the shift itself is wrong from the second run on."""
    return stock(input, dim) if is_static(input) else _rolled(input, dim, 1)


@instead_of("ops.ifftshift", order=2)
def ifftshift(stock: Function, input: Tensor, dim: Any) -> Tensor:
    """With a dynamic axis, the shift itself is wrong from the second run on."""
    return stock(input, dim) if is_static(input) else _rolled(input, dim, -1)


def _conjugate(z: Tensor) -> Tensor:
    return _joined(_real(z), -_imaginary(z)) if z.dtype in COMPLEX else z


def _other_way(norm: Any) -> str:
    """The norm under which a transform in the other direction has the same scale."""
    return "backward" if norm == "forward" else "ortho" if norm == "ortho" else "forward"


@instead_of("ops.rfft", order=2)
def rfft(stock: Function, input: Tensor, n: Any, dim: int, norm: Any) -> Tensor:
    """Along a dynamic axis, the transform itself is wrong."""
    return stock(input, input.shape[dim] if n is None else n, dim, norm)


def _declare_hermitian(suffix: str) -> None:
    to_real, from_real = getattr(ops, f"irfft{suffix}"), getattr(ops, f"rfft{suffix}")

    @instead_of(f"ops.hfft{suffix}")
    def hfft(stock: Function, x: Tensor, sizes: Any, dim: Any, norm: Any) -> Tensor:
        """It is wrong, and on a CPU so is the transform itself from one call to the next."""
        return to_real(_conjugate(x), sizes, dim, _other_way(norm))

    @instead_of(f"ops.ihfft{suffix}")
    def ihfft(stock: Function, x: Tensor, sizes: Any, dim: Any, norm: Any) -> Tensor:
        """It is wrong, and on a CPU so is the transform itself from one call to the next."""
        return _conjugate(from_real(x, sizes, dim, _other_way(norm)))


for _suffix in ("", "2", "n"):
    _declare_hermitian(_suffix)


@instead_of("ops.polar")
def polar(stock: Function, abs: Tensor, angle: Tensor) -> Tensor:
    """It is wrong."""
    return _joined(abs * ops.cos(angle), abs * ops.sin(angle))
