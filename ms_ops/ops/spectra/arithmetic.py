"""Complex arithmetic on spectra of (real, imaginary) pairs, with derivatives of any order."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...dispatch import (
    Checks,
    Composite,
    NativeKernel,
    Op,
    in_float16,
    kept_wide,
    needs_gradient,
    operator,
    widened,
)
from ...lowering import Device, device_of, prims
from ...spec import FLOATS, Function, Spec, Target, is_dynamic, sum_dtype
from ..broadcast import broadcast_like, broadcast_shape
from .pairs import _dot_pairs, _magnitude, _radial, _scale_pairs

_cos, _sin = ops.Cos(), ops.Sin()
_FIRST, _SECOND = Tensor(0, ms.int32), Tensor(1, ms.int32)
_UNUSED = 0.0


def _parts(device: Device, pairs: Tensor) -> tuple[Tensor, Tensor]:
    last = len(prims.shape_of(pairs)) - 1
    return device.take(pairs, _FIRST, last), device.take(pairs, _SECOND, last)


@operator
def _multiply_pairs(a: Spec, b: Spec, sign: float, *, target: Target) -> Op:
    """With a ``sign`` of -1, the product with the conjugate of ``b``."""

    device = device_of(target)

    def forward(a: Tensor, b: Tensor) -> Tensor:
        (real, imaginary), (other_real, other) = _parts(device, a), _parts(device, b)
        other = other if sign > 0 else -other
        return device.stack_last(
            (real * other_real - imaginary * other, real * other + imaginary * other_real)
        )

    def backward(a: Tensor, b: Tensor, out: Tensor, dout: Tensor) -> Any:
        for_a, for_b = None, None
        if needs_gradient(a):
            for_a = _multiply_pairs(dout, b, -sign)
        if needs_gradient(b):
            first, second = (dout, a) if sign > 0 else (a, dout)
            for_b = _multiply_pairs(first, second, -1.0)
        return for_a, for_b

    return Op(a, forward, backward, NativeKernel("MultiplyPairs", ("a", "b", sign)))


@operator
def _turn(pairs: Spec, sign: float, *, target: Target) -> Op:
    """The product with ``sign * i``."""

    device = device_of(target)

    def forward(pairs: Tensor) -> Tensor:
        real, imaginary = _parts(device, pairs)
        return device.stack_last((-imaginary, real) if sign > 0 else (imaginary, -real))

    def backward(pairs: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (_turn(dout, -sign),)

    return Op(pairs, forward, backward, NativeKernel("TurnPairs", ("pairs", _UNUSED, sign)))


@operator
def _angle(z: Spec, *, target: Target) -> Op:
    device = device_of(target)
    zero = Tensor(0, z.dtype)

    def forward(z: Tensor) -> Tensor:
        real, imaginary = _parts(device, z)
        silent = prims.logical_and(prims.equal(real, zero), prims.equal(imaginary, zero))
        return device.select(silent, zero, device.atan2(imaginary, real))

    def backward(z: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        slopes = _turn(_radial(z, -2.0, 1.0), 1.0)
        return (_scale_pairs(slopes, dout, 1.0),)

    kernel = NativeKernel("Angle", ("z", _UNUSED, 1.0))
    return Op(Spec(z.shape[:-1], z.dtype), forward, backward, kernel)


@operator
def _phasor(angle: Spec, *, target: Target) -> Op:
    device = device_of(target)

    def forward(angle: Tensor) -> Tensor:
        return device.stack_last((_cos(angle), _sin(angle)))

    def backward(angle: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        slopes = _turn(_phasor(angle), 1.0)
        return (_dot_pairs(slopes, dout, 1.0),)

    return Op(Spec((*angle.shape, 2), angle.dtype), forward, backward, NativeKernel("Phasor"))


def _checked(op: str, target: Target, are_pairs: bool, **operands: Any) -> tuple[Function, ...]:
    """Returns each operand's cast to the dtype that is computed in, and the cast back."""
    check, dtypes = Checks(op), FLOATS
    for name, spec in operands.items():
        if isinstance(spec, Spec) and spec.dtype in (ms.complex64, ms.complex128):
            rule = "be real pairs, (..., 2), as stft gives without return_complex"
            raise TypeError(check.message(name, rule, spec))
        dtypes = (check.tensor(name, spec, dtypes).dtype,)  # type: ignore[assignment]
        device_of(target).require_dtype(op, name, spec)
        fits = not are_pairs or spec.shape[-1:] == (2,)
        check.require(
            fits, name, "have the shape (..., 2), of real and imaginary parts", spec.shape
        )
    wide = sum_dtype(dtypes[0])
    return *(prims.converter(dtypes[0], wide) for _ in operands), prims.converter(wide, dtypes[0])


def _broadcaster(op: str, **operands: Spec) -> Function:
    """Returns ``(first, second) -> both in their common shape``."""
    (first_name, first), (name, second) = operands.items()
    shape = broadcast_shape(Checks(op), first_name, first.shape, name, second.shape)
    is_static = not is_dynamic(first.shape, second.shape)
    keeps_first, keeps_second = (is_static and x.shape == shape for x in (first, second))

    def broadcast(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        if keeps_first:
            return first, second if keeps_second else broadcast_like(second, first)
        like = second if keeps_second else prims.zeros_like(first) + prims.zeros_like(second)
        return broadcast_like(first, like), second if keeps_second else broadcast_like(second, like)

    return broadcast


@operator
def _complex_multiply(a: Any, b: Any, *, target: Target) -> Composite:
    widen_a, widen_b, narrow = _checked("complex_multiply", target, True, a=a, b=b)
    broadcast = _broadcaster("complex_multiply", a=a, b=b)

    def run(a: Tensor, b: Tensor) -> Tensor:
        a, b = broadcast(widen_a(a), widen_b(b))
        return narrow(_multiply_pairs(a, b, 1.0))

    return Composite(run)


@operator
def _complex_abs(z: Any, *, target: Target) -> Composite:
    widen, narrow = _checked("complex_abs", target, True, z=z)

    def run(z: Tensor) -> Tensor:
        return narrow(_magnitude(widen(z), 1.0, 1.0))

    return Composite(run)


@operator
def _complex_angle(z: Any, *, target: Target) -> Composite:
    widen, narrow = _checked("complex_angle", target, True, z=z)

    def run(z: Tensor) -> Tensor:
        return narrow(_angle(widen(z)))

    return Composite(run)


@operator
def _complex_polar(magnitude: Any, angle: Any, *, target: Target) -> Composite:
    operands = {"magnitude": magnitude, "angle": angle}
    widen_magnitude, widen_angle, narrow = _checked("complex_polar", target, False, **operands)
    broadcast = _broadcaster("complex_polar", **operands)

    def run(magnitude: Tensor, angle: Tensor) -> Tensor:
        magnitude, angle = broadcast(widen_magnitude(magnitude), widen_angle(angle))
        return narrow(_scale_pairs(_phasor(angle), magnitude, 1.0))

    return Composite(run)


def complex_multiply(a: Tensor, b: Tensor, *, backend: str | None = None) -> Tensor:
    """The complex product of two spectra of pairs, as for applying a complex mask.

    Args:
        a: Float pairs of real and imaginary parts, (..., 2).
        b: The same, of the same dtype. The two broadcast.
        backend: The back end, or None for the default.

    Returns:
        Pairs, (..., 2).

    Raises:
        TypeError: The dtypes differ, or are not float.
        ValueError: A last axis is not 2, or the shapes do not broadcast.

    Examples:
        >>> ms_ops.complex_multiply(ms.Tensor([1.0, 2.0]), ms.Tensor([3.0, 4.0])).tolist()
        [-5.0, 10.0]
    """
    # Otherwise two calls of one helper would hide from the compiler which operand is read.
    if in_float16():
        a, b = widened(a), widened(b)
    return kept_wide(_complex_multiply(a, b, backend=backend))


def complex_abs(z: Tensor, *, backend: str | None = None) -> Tensor:
    """The magnitude of each pair. At 0 its gradient is 0.

    Args:
        z: Float pairs of real and imaginary parts, (..., 2).
        backend: The back end, or None for the default.

    Returns:
        (...), of the dtype of ``z``. Errors are those of :func:`complex_multiply`.

    Examples:
        >>> ms_ops.complex_abs(ms.Tensor([[3.0, 4.0]])).tolist()
        [5.0]
    """
    return kept_wide(_complex_abs(widened(z), backend=backend))


def complex_angle(z: Tensor, *, backend: str | None = None) -> Tensor:
    """The phase of each pair, from -pi to pi. At 0 it is 0, and so is its gradient.

    Args:
        z: Float pairs of real and imaginary parts, (..., 2).
        backend: The back end, or None for the default.

    Returns:
        (...), of the dtype of ``z``. Errors are those of :func:`complex_multiply`.

    Examples:
        >>> round(ms_ops.complex_angle(ms.Tensor([0.0, 2.0])).item(), 4)
        1.5708
    """
    return _complex_angle(z, backend=backend)


def complex_polar(magnitude: Tensor, angle: Tensor, *, backend: str | None = None) -> Tensor:
    """The pairs that have these magnitudes and phases.

    Args:
        magnitude: A float tensor.
        angle: Radians, of the same dtype. The two broadcast.
        backend: The back end, or None for the default.

    Returns:
        Pairs, (..., 2). Errors are those of :func:`complex_multiply`.

    Examples:
        >>> ms_ops.complex_polar(ms.Tensor([2.0]), ms.Tensor([0.0])).tolist()
        [[2.0, 0.0]]
    """
    return _complex_polar(magnitude, angle, backend=backend)
