"""Products, and running products. No rule here divides, so each is right where an element is 0."""

from __future__ import annotations

import math
from typing import Any

from mindspore import Tensor

from ...compat import rules
from ...spec import UNKNOWN, UNKNOWN_RANK, Function, Spec, is_dynamic
from .simple import (
    cast,
    expand,
    first_of,
    kernels,
    ones_where,
    part,
    reshape,
    select,
    shape_of,
    stop,
    zero_unless,
    zeros_like,
)
from .table import EVERYWHERE, ON_CPU, derived, planned_bprop


def products_of_others(x: Tensor, axis: int) -> Tensor:
    """By doubling, with no division, so that every derivative is right where an element is 0."""
    before, after, length, reach = shifted(x, axis, 1), shifted(x, axis, -1), x.shape[axis], 1
    while reach < length:
        before, after = (
            before * shifted(before, axis, reach),
            after * shifted(after, axis, -reach),
        )
        reach = reach * 2
    return before * after


def shifted(x: Tensor, axis: int, by: int, edge: float = 1.0) -> Tensor:
    """``edge`` comes in at the edge."""
    length = x.shape[axis]
    if abs(by) >= length:
        return zeros_like(x) + cast(edge, x.dtype)
    new = zeros_like(part(x, axis, 0, abs(by))) + cast(edge, x.dtype)
    kept = part(x, axis, max(-by, 0), length - abs(by))
    return kernels.Concat(axis)((new, kept) if by > 0 else (kept, new))


@planned_bprop("ProdExt", replaces=EVERYWHERE)
def _product(x: Spec, axis: Any, keeps: Any, dtype: Any, out: Spec) -> Function:
    is_whole = axis is None or x.shape == ()
    line = (
        Spec((UNKNOWN if is_dynamic(x.shape) else math.prod(x.shape),), x.dtype) if is_whole else x
    )
    along = 0 if is_whole else axis
    is_static = not is_dynamic(line.shape) and x.shape != UNKNOWN_RANK and math.prod(x.shape) > 0
    forwards, backwards = kernels.CumProd(True), kernels.CumProd(True, True)

    def others(x: Tensor, along: int) -> Tensor:
        return forwards(x, along) * backwards(x, along)

    if is_static:
        # The short form gives the value, and the long one the derivatives.
        exact = rules.in_graph(derived(products_of_others, (line,), line, axis=along), 1, None)
    else:
        exact = first_of

    def bprop(x: Tensor, axis: Any, keeps: bool, dout: Tensor) -> tuple:
        if is_whole:
            flat = reshape(x, (-1,))
            slopes = reshape(exact(others(stop(flat) if is_static else flat, 0), flat), shape_of(x))
            return (slopes * cast(reshape(dout, ()), x.dtype),)
        slopes = exact(others(stop(x) if is_static else x, axis), x)
        return (slopes * cast(dout if keeps else expand(dout, axis), x.dtype),)

    return bprop


def _cumprod_grad(x: Tensor, dy: Tensor, *, axis: int, exclusive: bool, way: int) -> Tensor:
    """By doubling. ``way`` is -1 for a product from the end."""
    before, factors, reach = shifted(x, axis, way), shifted(x, axis, -way), 1
    after = shifted(dy, axis, -way, 0.0) if exclusive else dy
    while reach < x.shape[axis]:
        before = before * shifted(before, axis, way * reach)
        after = after + factors * shifted(after, axis, -way * reach, 0.0)
        factors, reach = factors * shifted(factors, axis, -way * reach), reach * 2
    return before * after


def _has_a_zero(out: Tensor, x: Tensor, *_: Any) -> bool:
    return bool((x == 0).any())


@planned_bprop("CumProd", replaces=ON_CPU.wrong(1, lambda _: False, _has_a_zero))
def _cumprod(x: Spec, axis: Any, exclusive: bool, reverse: bool, out: Spec) -> Function:
    """It is NaN where an element is 0."""
    product, count = kernels.CumProd(exclusive, reverse), kernels.CumSum(False, reverse)
    later = kernels.CumSum(exclusive, not reverse)
    is_static = isinstance(axis, int) and min(x.shape, default=0) > 0
    options = {"axis": axis, "exclusive": exclusive, "way": -1 if reverse else 1}
    exact = rules.in_graph(derived(_cumprod_grad, (x, x), x, **options), 2, None)

    def bprop(x: Tensor, axis: int, out: Tensor, dout: Tensor) -> tuple:
        is_zero = ones_where(x == 0, x)
        zeros_so_far = count(is_zero, axis)
        is_first = is_zero * ones_where(zeros_so_far == 1, x)
        at_first_zero = zero_unless(is_first == 1, later(dout * product(x + is_first, axis), axis))
        dx = select(zeros_so_far == 0, later(dout * out, axis) / (x + is_zero), at_first_zero)
        # That short form gives the value, and not the derivatives at a zero.
        if is_static:
            return (exact(dx, x, dout),)
        return (rules.with_slope_of(dx, later(dout * out, axis) / x),)

    return bprop
