"""Determinants, singular values and triangular systems."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from ...compat.tensors import unchanged
from ...spec import COMPLEX, Function, Spec
from .simple import expand, kernels, reciprocal_or_zero, swap_last
from .table import EVERYWHERE, ON_CPU, by_hand, written

_NOT_TRANSPOSED = 0  # A caller gives this argument as a number.


def _product(a: Tensor, b: Tensor) -> Tensor:
    return kernels.MatMul()(a, b) if len(a.shape) == 2 else kernels.BatchMatMul()(a, b)


@by_hand("MatrixDeterminant", "LogMatrixDeterminant", replaces=EVERYWHERE)
def _determinant(x: Spec, out: Any, *, name: str) -> Function:
    """The built-in rules call MatrixInverse(adjoint=True), whose own rule ignores that flag."""
    inverse, is_log = ops.MatrixInverse(), name.startswith("Log")
    conjugate = ops.Conj() if x.dtype in COMPLEX else unchanged

    def bprop(x: Tensor, out: Any, dout: Any) -> tuple:
        scale = dout[1] if is_log else dout * out
        return (expand(expand(scale, -1), -1) * inverse(conjugate(ops.swapaxes(x, -1, -2))),)

    return bprop


def _tall_svd_backward(
    s: Tensor, u: Tensor, v: Tensor, ds: Tensor, du: Tensor, dv: Tensor
) -> Tensor:
    """For a matrix with no more columns than rows. ``u`` may have all its columns."""
    count = s.shape[-1]
    row, column = expand(s, -2), expand(s, -1)
    left, d_left = u[..., :count], du[..., :count]
    in_u, in_v = _product(swap_last(left), d_left), _product(swap_last(v), dv)
    gaps = reciprocal_or_zero(row * row - column * column)
    middle = gaps * ((in_u - swap_last(in_u)) * row + column * (in_v - swap_last(in_v)))
    outside = d_left - _product(left, in_u)
    if u.shape[-1] != count:
        outside = outside - _product(u[..., count:], _product(swap_last(du[..., count:]), left))
    spanned = left * expand(ds, -2) + _product(left, middle) + outside * reciprocal_or_zero(row)
    return _product(spanned, swap_last(v))


@by_hand("Svd", replaces=ON_CPU)
def _svd(x: Spec, is_full: bool, has_vectors: bool, out: Any) -> Function:
    """The built-in rule divides by 0 on a diagonal that it drops, which is NaN at second order."""
    thin = kernels.Svd(False, True)

    def bprop(x: Tensor, is_full: bool, has_vectors: bool, out: tuple, dout: tuple) -> tuple:
        if not has_vectors:
            _, u, v = thin(x)
            return (_product(u * expand(dout[0], -2), swap_last(v)),)
        if x.shape[-2] >= x.shape[-1]:
            return (_tall_svd_backward(out[0], out[1], out[2], dout[0], dout[1], dout[2]),)
        return (swap_last(_tall_svd_backward(out[0], out[2], out[1], dout[0], dout[2], dout[1])),)

    return bprop


@written("SolveTriangularGrad")
def _solve_triangular(
    a: Tensor, x: Tensor, dx: Tensor, transposed: int, lower: bool, unit: bool
) -> tuple:
    is_plain = transposed == _NOT_TRANSPOSED
    db = kernels.SolveTriangular()(a, dx, 1 if is_plain else 0, lower, unit)
    left, right = (expand(db, -1), expand(x, -1)) if len(x.shape) < len(a.shape) else (db, x)
    da = -_product(left, swap_last(right)) if is_plain else -_product(right, swap_last(left))
    return (ops.tril(da, -int(unit)) if lower else ops.triu(da, int(unit))), db


@written("CholeskyGrad")
def _cholesky(lower: Tensor, dy: Tensor) -> Tensor:
    inner = _product(swap_last(lower), ops.tril(dy))
    inner = (ops.tril(inner) + swap_last(ops.tril(inner, -1))) * 0.5
    solve = kernels.SolveTriangular()
    return solve(lower, swap_last(solve(lower, inner, 1, True, False)), 1, True, False)
