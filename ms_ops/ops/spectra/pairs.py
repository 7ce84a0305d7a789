"""Operators on (real, imaginary) pairs, which are closed under differentiation.

MindSpore's own products and sums lack right second derivatives, in PyNative mode or under dynamic
shapes.
"""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...dispatch import NativeKernel, Op, operator
from ...lowering import Device, device_of, prims
from ...spec import Function, Spec, Target

_power, _sqrt, _logical_or = ops.Pow(), ops.Sqrt(), ops.LogicalOr()


def _dot(device: Device, a: Tensor, b: Tensor) -> Tensor:
    return device.sum(a * b, len(prims.shape_of(a)) - 1)


def _measurer(dtype: Any, device: Device) -> Function:
    """Returns ``pairs -> (squares, whether a square is extreme, magnitudes)``.

    An extreme square may have overflowed or lost digits. Its magnitude is found at another scale.
    """
    bound, boost = (2.0**900, 2.0**600) if dtype == ms.float64 else (2.0**100, 2.0**90)
    least, most, up, down, one = (Tensor(x, dtype) for x in (1 / bound, bound, boost, 1 / boost, 1))

    def measure(pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        squares = _dot(device, pairs, pairs)
        small, large = squares < least, squares > most
        scales = device.select(small, up, device.select(large, down, one))
        scaled = pairs * _for_both(device, scales)
        return squares, _logical_or(small, large), _sqrt(_dot(device, scaled, scaled)) / scales

    return measure


def _for_both(device: Device, values: Tensor) -> Tensor:
    return device.stack_last((values, values))


def _least_normal(dtype: Any) -> Tensor:
    return Tensor(np.finfo(np.float64 if dtype == ms.float64 else np.float32).tiny, dtype)


def magnitude_form(dtype: Any, power: float, device: Device) -> Function:
    """Returns ``pairs -> magnitudes ** power``. A negative power of 0, or of a subnormal, is 0."""
    measure, least = _measurer(dtype, device), _least_normal(dtype)
    zero, whole, half = (Tensor(value, dtype) for value in (0, power, power / 2))

    def squared(pairs: Tensor) -> Tensor:
        return _dot(device, pairs, pairs)

    def plain(pairs: Tensor) -> Tensor:
        return measure(pairs)[2]

    def raised(pairs: Tensor) -> Tensor:
        squares, extreme, lengths = measure(pairs)
        bases, exponents = (
            device.select(extreme, lengths, squares),
            device.select(extreme, whole, half),
        )
        found = _power(bases, exponents)
        return device.select(lengths < least, zero, found) if power < 0 else found

    return {2.0: squared, 1.0: plain}.get(power, raised)


def magnitude_pullback(power: float, factor: float) -> Function:
    """Returns ``(pairs, dout) -> gradient`` for ``factor * magnitudes ** power``."""
    lower, slope = power - 2, factor * power

    def of_squares(pairs: Tensor, dout: Tensor) -> Tensor:
        return _scale_pairs(pairs, dout, slope)

    def of_others(pairs: Tensor, dout: Tensor) -> Tensor:
        slopes = _radial(pairs, lower, slope)
        return _scale_pairs(slopes, dout, 1.0)

    return of_others if lower else of_squares


@operator
def _magnitude(pairs: Spec, power: float, factor: float, *, target: Target) -> Op:
    device = device_of(target)
    raised, pull = magnitude_form(pairs.dtype, power, device), magnitude_pullback(power, factor)
    scale = Tensor(factor, pairs.dtype)

    def forward(pairs: Tensor) -> Tensor:
        return raised(device.protected(pairs)) * scale

    def backward(pairs: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (pull(pairs, dout),)

    kernel = NativeKernel("Magnitude", ("pairs", power, factor))
    return Op(Spec(pairs.shape[:-1], pairs.dtype), forward, backward, kernel)


@operator
def _radial(pairs: Spec, power: float, factor: float, *, target: Target) -> Op:
    """``factor * pairs * magnitudes ** power``, with no step larger than the result. 0 at 0."""
    device = device_of(target)
    measure, least = _measurer(pairs.dtype, device), _least_normal(pairs.dtype)
    constants = 0, 1, factor, power + 1, power / 2
    zero, one, scale, whole, half = (Tensor(value, pairs.dtype) for value in constants)

    def forward(pairs: Tensor) -> Tensor:
        pairs = device.protected(pairs)
        squares, extreme, lengths = measure(pairs)
        silent, lengths = lengths < least, prims.maximum(lengths, least)
        bases, exponents = (
            device.select(extreme, lengths, squares),
            device.select(extreme, whole, half),
        )
        scales = device.select(silent, zero, _power(bases, exponents) * scale)
        return (
            pairs
            / _for_both(device, device.select(extreme, lengths, one))
            * _for_both(device, scales)
        )

    def backward(pairs: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        directions = _radial(pairs, -1.0, 1.0)
        along = _dot_pairs(directions, dout, 1.0)
        bent = dout + _scale_pairs(directions, along, power)
        scales = _magnitude(pairs, power, factor)
        return (_scale_pairs(bent, scales, 1.0),)

    kernel = NativeKernel("Radial", ("pairs", power, factor))
    return Op(pairs, forward, backward, kernel)


@operator
def _scale_pairs(pairs: Spec, scales: Spec, factor: float, *, target: Target) -> Op:
    device = device_of(target)
    scale = Tensor(factor, pairs.dtype)

    def forward(pairs: Tensor, scales: Tensor) -> Tensor:
        return pairs * _for_both(device, scales * scale)

    def backward(pairs: Tensor, scales: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            _scale_pairs(dout, scales, factor),
            _dot_pairs(pairs, dout, factor),
        )

    return Op(pairs, forward, backward, NativeKernel("ScalePairs", ("pairs", "scales", factor)))


@operator
def _dot_pairs(a: Spec, b: Spec, factor: float, *, target: Target) -> Op:
    device = device_of(target)
    scale = Tensor(factor, a.dtype)

    def forward(a: Tensor, b: Tensor) -> Tensor:
        return _dot(device, a, b) * scale

    def backward(a: Tensor, b: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            _scale_pairs(b, dout, factor),
            _scale_pairs(a, dout, factor),
        )

    kernel = NativeKernel("DotPairs", ("a", "b", factor))
    return Op(Spec(a.shape[:-1], a.dtype), forward, backward, kernel)
