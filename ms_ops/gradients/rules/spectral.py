"""Fourier transforms and complex numbers."""

from __future__ import annotations

from mindspore import Tensor, ops

from ...spec import Function, Spec
from .simple import kernels, ones_where
from .table import ON_CPU, by_hand, linear

linear("FFTShapeCopy", lambda dy, shape: (kernels.FFTShapeCopy(), dy.shape))
linear("IRFFTDouble", lambda dy, length, axis: (kernels.IRFFTDouble(), length, axis))


@by_hand("ComplexAbs", replaces=ON_CPU)
def _magnitude(z: Spec, out: Spec) -> Function:
    """The built-in rule multiplies complex numbers, which has no gradient."""
    joined, real, imaginary = ops.Complex(), ops.Real(), ops.Imag()

    def bprop(z: Tensor, out: Tensor, dout: Tensor) -> tuple:
        length = out + ones_where(out == 0, out)
        return (joined(dout * real(z) / length, dout * imaginary(z) / length),)

    return bprop
