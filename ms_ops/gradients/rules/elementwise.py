"""Powers, casts and special functions."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.compiles import is_our_gradient
from ...compat.tensors import zeros_like as zeros_of
from ...spec import COMPLEX, CONTINUOUS, Function, Spec
from .simple import (
    absolute,
    cast,
    first_of,
    kernels,
    log,
    ones_where,
    reciprocal_or_zero,
    select,
    sum_to,
    zeros_like,
)
from .table import EVERYWHERE, ON_CPU, custom_bprop, planned_bprop

_power = kernels.Pow()


def _is_to_whole_numbers(node: Any) -> bool:
    dtypes = [dtype for side in (node.operands, node.results) for dtype, _ in side[:1]]
    return len(dtypes) == 2 and "float" in dtypes[0] and "int" in dtypes[1]


def _is_flat(out: Tensor, x: Tensor, *_: Any) -> bool:
    return x.dtype in CONTINUOUS and out.dtype not in CONTINUOUS


@planned_bprop("Cast", replaces=EVERYWHERE.wrong(1, _is_to_whole_numbers, _is_flat))
def _cast(x: Any, dtype: Any, out: Any) -> Function:
    """A cast to integers or to bool has the slope 1, not 0."""
    is_tensor = isinstance(x, Spec)
    is_flat = is_tensor and _is_flat(out, x)

    def bprop(x: Any, dout: Tensor) -> tuple:
        if not is_tensor:
            return ()
        # Other code may count on that slope, to train through a quantisation.
        return (zeros_of(x) if is_flat and is_our_gradient() else cast(dout, x.dtype),)

    return bprop


def _may_meet_zero(out: Tensor, x: Any, exponent: Any) -> bool:
    return isinstance(exponent, Tensor) or exponent == 0


def _unbroadcaster(own: Any, other: Any) -> Function:
    """``sum_to``, or nothing where even a dynamic shape cannot have been broadcast."""
    return sum_to if isinstance(own, Spec) and isinstance(other, Spec) and other.shape else first_of


@planned_bprop("Pow", replaces=EVERYWHERE.wrong(1, lambda _: False, _may_meet_zero))
def _pow(x: Any, exponent: Any, out: Spec) -> Function:
    """It is NaN at 0 for the exponent 0, and so from some order on for every whole exponent."""
    to_x, to_exponent = _unbroadcaster(x, exponent), _unbroadcaster(exponent, x)
    if out.dtype in COMPLEX:
        # In the words of the built-in rule.
        raise TypeError("For 'Pow', gradient not support for complex type currently.")
    dtype, wide = out.dtype, out.dtype if out.dtype in CONTINUOUS else ms.float32
    x_dtype, exponent_dtype = (getattr(each, "dtype", dtype) for each in (x, exponent))

    def bprop(x: Any, exponent: Any, out: Tensor, dout: Tensor) -> tuple:
        base, times = cast(x, dtype), cast(exponent, dtype)
        is_flat = times == 0 if ops.isconstant(exponent) else ops.logical_and(times == 0, base == 0)
        slope = times * _power(base, times - 1 + cast(is_flat, dtype))
        positive = cast(base, wide)
        positive = select(base <= 0, zeros_like(positive) + 1, positive)
        of_exponent = cast(dout, wide) * (cast(out, wide) * log(positive))
        return (
            cast(to_x(slope * dout, base), x_dtype),
            cast(to_exponent(of_exponent, times), exponent_dtype),
        )

    return bprop


@custom_bprop("PowTensorScalar", replaces=EVERYWHERE.wrong(None))
def _power_of_scalar(x: Tensor, exponent: Any, out: Tensor, dout: Tensor) -> tuple:
    """The built-in rule refuses the exponents that other built-in rules give it."""
    if exponent == 0:
        return (zeros_like(x),)
    slope = kernels.Muls()(kernels.PowTensorScalar()(x, exponent - 1), exponent)
    return (cast(dout * (ops.conj(slope) if x.dtype in COMPLEX else slope), x.dtype),)


@custom_bprop("Hypot", replaces=ON_CPU.wrong(1, lambda _: False))
def _hypot(a: Tensor, b: Tensor, out: Tensor, dout: Tensor) -> tuple:
    """It is NaN at a length of 0."""
    share = dout * reciprocal_or_zero(out)
    return sum_to(a * share, a), sum_to(b * share, b)


def _series(x: Tensor, coefficients: tuple) -> Tensor:
    """In the even powers of ``x``."""
    total = zeros_like(x)
    for coefficient in coefficients[::-1]:
        total = total * x * x + coefficient
    return total


def _apart(x: Tensor) -> tuple:
    """Whether each element is near 0, and the elements for a series and for a quotient."""
    is_near = absolute(x) < 0.25
    near = ones_where(is_near, x)
    return is_near, select(is_near, x, zeros_like(x)), x * (1 - near) + near


_TERMS = range(7)
_OF_I1 = tuple((2 * k + 1) / (2 * 4**k * math.factorial(k) * math.factorial(k + 1)) for k in _TERMS)
_BESSEL = {
    "BesselI1": (ops.BesselI0(), ops.BesselI1(), _OF_I1),
    "BesselJ1": (ops.BesselJ0(), ops.BesselJ1(), tuple((-1) ** k * _OF_I1[k] for k in _TERMS)),
}
_OF_SINC = tuple(
    (-(math.pi**2)) ** (k + 1) * (2 * k + 2) / math.factorial(2 * k + 3) for k in _TERMS
)


@custom_bprop("BesselI1", "BesselJ1", replaces=ON_CPU.wrong(1))
def _bessel(x: Tensor, out: Tensor, dout: Tensor, *, name: str) -> tuple:
    """It is wrong or NaN at 0."""
    zeroth, first, coefficients = _BESSEL[name]
    is_near, near, far = _apart(x)
    return (dout * select(is_near, _series(near, coefficients), zeroth(far) - first(far) / far),)


@custom_bprop("Sinc", replaces=ON_CPU.wrong(None))
def _sinc(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
    """The derivative of the built-in rule is NaN at 0."""
    if x.dtype in COMPLEX:
        return (dout * ops.conj((ops.cos(x * math.pi) - out) / x),)
    is_near, near, far = _apart(cast(x, out.dtype))
    slope = (ops.cos(far * math.pi) - ops.sinc(far)) / far
    return (cast(dout * select(is_near, near * _series(near, _OF_SINC), slope), x.dtype),)


@custom_bprop("Mvlgamma", replaces=ON_CPU.wrong(None))
def _mvlgamma(x: Tensor, out: Tensor, dout: Tensor, *, p: int) -> tuple:
    return (dout * sum([ops.digamma(x - n / 2) for n in range(p)]),)
