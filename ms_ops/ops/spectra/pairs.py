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
from ...spec import Function, Spec
from .. import prims

_power, _sqrt = ops.Pow(), ops.Sqrt()


def number(value: float) -> Tensor:
    """A constant operand of a native kernel."""
    return Tensor(np.array([value], np.float64))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return prims.reduce_sum(a * b, len(prims.shape_of(a)) - 1)


def magnitude_form(dtype: Any, power: float) -> Function:
    """Returns ``pairs -> magnitudes ** power``. A negative power of 0, or of a subnormal, is 0."""
    least = np.finfo(np.float64 if dtype == ms.float64 else np.float32).tiny
    zero, one, least, exponent = (Tensor(value, dtype) for value in (0, 1, least, power / 2))

    def squared(pairs: Tensor) -> Tensor:
        return _dot(pairs, pairs)

    def plain(pairs: Tensor) -> Tensor:
        return _sqrt(_dot(pairs, pairs))

    def raised(pairs: Tensor) -> Tensor:
        return _power(_dot(pairs, pairs), exponent)

    def inverted(pairs: Tensor) -> Tensor:
        squares = _dot(pairs, pairs)
        silent = squares < least
        return prims.select(silent, zero, _power(prims.select(silent, one, squares), exponent))

    return inverted if power < 0 else {2.0: squared, 1.0: plain}.get(power, raised)


def magnitude_pullback(power: float, factor: float, backend: str) -> Function:
    """Returns ``(pairs, dout) -> gradient`` for ``factor * magnitudes ** power``."""
    lower, slope = power - 2, factor * power

    def of_squares(pairs: Tensor, dout: Tensor) -> Tensor:
        return _scale_pairs(pairs, dout, slope, backend=backend)

    def of_others(pairs: Tensor, dout: Tensor) -> Tensor:
        steepness = _magnitude(pairs, lower, slope, backend=backend)
        return _scale_pairs(
            _scale_pairs(pairs, steepness, 1.0, backend=backend), dout, 1.0, backend=backend
        )

    return of_others if lower else of_squares


@operator
def _magnitude(pairs: Spec, power: float, factor: float, *, backend: str) -> Op:
    raised, pull = magnitude_form(pairs.dtype, power), magnitude_pullback(power, factor, backend)
    scale = Tensor(factor, pairs.dtype)

    def forward(pairs: Tensor) -> Tensor:
        return raised(pairs) * scale

    def backward(pairs: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (pull(pairs, dout),)

    kernel = NativeKernel("Magnitude", ("pairs", number(power), number(factor)))
    return Op(Spec(pairs.shape[:-1], pairs.dtype), forward, backward, kernel)


@operator
def _scale_pairs(pairs: Spec, scales: Spec, factor: float, *, backend: str) -> Op:
    scale = Tensor(factor, pairs.dtype)

    def forward(pairs: Tensor, scales: Tensor) -> Tensor:
        scales = scales * scale
        return pairs * prims.stack_last((scales, scales))

    def backward(pairs: Tensor, scales: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            _scale_pairs(dout, scales, factor, backend=backend),
            _dot_pairs(pairs, dout, factor, backend=backend),
        )

    return Op(
        pairs, forward, backward, NativeKernel("ScalePairs", ("pairs", "scales", number(factor)))
    )


@operator
def _dot_pairs(a: Spec, b: Spec, factor: float, *, backend: str) -> Op:
    scale = Tensor(factor, a.dtype)

    def forward(a: Tensor, b: Tensor) -> Tensor:
        return _dot(a, b) * scale

    def backward(a: Tensor, b: Tensor, out: Tensor, dout: Tensor) -> Any:
        return (
            _scale_pairs(b, dout, factor, backend=backend),
            _scale_pairs(a, dout, factor, backend=backend),
        )

    kernel = NativeKernel("DotPairs", ("a", "b", number(factor)))
    return Op(Spec(a.shape[:-1], a.dtype), forward, backward, kernel)
