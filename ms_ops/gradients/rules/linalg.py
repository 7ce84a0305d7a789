"""Determinants, singular values and triangular systems."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...spec import COMPLEX, Function, Spec
from .scans import products_of_others
from .simple import (
    absolute,
    add_up,
    arange,
    expand,
    gather,
    is_static,
    kernels,
    nan_where,
    reciprocal_or_zero,
    reshape,
    select,
    shape_of,
    stop,
    swap_last,
    zeros_like,
)
from .table import EVERYWHERE, ON_CPU, custom_bprop, decomposition, planned_bprop

_NOT_TRANSPOSED = 0  # A caller gives this argument as a number.
# A matrix of n rows has n**4 elements in its minors.
_MOST_FOR_MINORS = 8
_inverse, _determinant = ops.MatrixInverse(), ops.Primitive("MatrixDeterminant")
_thin_svd = kernels.Svd(False, True)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return kernels.MatMul()(a, b) if len(a.shape) == 2 else kernels.BatchMatMul()(a, b)


def _adjoint(x: Tensor) -> Tensor:
    swapped = ops.swapaxes(x, -1, -2)
    return ops.conj(swapped) if x.dtype in COMPLEX else swapped


def _as_matrices(x: Tensor) -> Tensor:
    return expand(expand(x, -1), -1)


@custom_bprop("MatrixInverse", replaces=ON_CPU.wrong(1, lambda node: node.attributes["adjoint"]))
def _matrix_inverse(x: Tensor, out: Tensor, dout: Tensor, *, adjoint: bool = False) -> tuple:
    """It ignores ``adjoint=True``."""
    dx = -ops.matmul(_adjoint(out), ops.matmul(dout, _adjoint(out)))
    return (_adjoint(dx) if adjoint else dx,)


@custom_bprop("LogMatrixDeterminant", replaces=EVERYWHERE)
def _log_determinant(x: Tensor, out: tuple, dout: tuple) -> tuple:
    return (_as_matrices(dout[1]) * _inverse(_adjoint(x)),)


def _by_minors(size: int, dtype: Any) -> Function:
    """The cofactors as determinants, whose own rule is exact in turn."""
    others = np.array([np.delete(np.arange(size), n) for n in range(size)])
    places = Tensor((others[:, None, :, None] * size + others[:, None, :]).ravel(), ms.int32)
    signs = Tensor((-1.0) ** np.add.outer(range(size), range(size)), dtype)

    def cofactors(x: Tensor) -> Tensor:
        if size == 1:
            return zeros_like(x) + 1
        minors = reshape(gather(reshape(x, (-1, size * size)), places, 1), (-1, size - 1, size - 1))
        return reshape(minors if size == 2 else _determinant(minors), shape_of(x)) * signs

    return cofactors


def _by_singular_values(x: Tensor) -> Tensor:
    s, u, v = _thin_svd(x)
    others = products_of_others(s, len(s.shape) - 1)
    turn = _as_matrices(stop(_determinant(stop(u)) * _determinant(stop(v))))
    return turn * _product(u * expand(others, -2), swap_last(v))


def _has_a_singular_one(out: Tensor, x: Tensor) -> bool:
    return bool(_is_singular(x, out).any())


def _is_singular(x: Tensor, determinant: Tensor) -> Tensor:
    """Within rounding, where the product of the rows' lengths is a fair scale."""
    if x.dtype in COMPLEX or x.shape[-1] > _MOST_FOR_MINORS:
        return determinant == 0
    return absolute(determinant) <= 1e-5 * ops.prod(ops.sqrt(add_up(x * x, -1)), -1)


@planned_bprop("MatrixDeterminant", replaces=EVERYWHERE.wrong(1, when_eager=_has_a_singular_one))
def _det(x: Spec, out: Spec) -> Function:
    """At a singular matrix it is 0, not the cofactors."""
    size = x.shape[-1]
    is_known = size > 0 and x.dtype not in COMPLEX
    exact = _by_minors(size, x.dtype) if 0 < size <= _MOST_FOR_MINORS else _by_singular_values
    eye = Tensor(np.eye(max(size, 1)), x.dtype)

    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        if not is_known:
            # The quotient makes it NaN, and not 0, at a singular matrix.
            return (
                _as_matrices(dout)
                * _adjoint(_as_matrices(out / out * out))
                * _inverse(_adjoint(x)),
            )
        is_singular = _as_matrices(_is_singular(stop(x), stop(out)))
        is_singular = ops.broadcast_to(is_singular, shape_of(x))
        regular = select(is_singular, zeros_like(x) + eye, x)
        cofactors = select(is_singular, exact(x), _as_matrices(out) * _inverse(_adjoint(regular)))
        return (_as_matrices(dout) * cofactors,)

    return bprop


def _where_needed(numerator: Tensor, denominator: Tensor, is_needed: Tensor) -> Tensor:
    """A quotient by 0 is NaN if the function uses it, and else 0."""
    is_lost = ops.logical_and(denominator == 0, is_needed)
    return numerator * reciprocal_or_zero(denominator) + nan_where(is_lost, numerator)


def _off_the_span(s: Tensor, outside: Tensor, v: Tensor) -> Tensor:
    """The part of the gradient that turns the other side's vectors out of their span."""
    return _product(_where_needed(outside, expand(s, -2), outside != 0), swap_last(v))


def _thinned(vectors: Tensor, cotangent: Tensor, count: int) -> tuple:
    """The first ``count`` columns, with the cotangent of the others, if any, folded into theirs."""
    kept, of_kept = vectors[..., :count], cotangent[..., :count]
    others = _product(vectors, swap_last(cotangent)) - _product(kept, swap_last(of_kept))
    return kept, of_kept - _product(others, kept)


@custom_bprop("Svd", replaces=ON_CPU.wrong(1))
def _svd(x: Tensor, is_full: bool, has_vectors: bool, out: tuple, dout: tuple) -> tuple:
    """At equal singular values it is finite, and wrong. At second order it is NaN."""
    if not has_vectors:
        (_, u, v), ds = _thin_svd(x), dout[0]
        if not is_static(x):
            # The kernel then declares results of unknown rank.
            u, ds = reshape(u, x.shape[:-1] + (-1,)), reshape(ds, x.shape[:-2] + (-1,))
            v = reshape(v, x.shape[:-2] + (x.shape[-1], -1))
        return (_product(u * expand(ds, -2), swap_last(v)),)
    (s, u, v), (ds, du, dv), (rows, columns) = out, dout, x.shape[-2:]
    # A graph with a branch has no second derivative, so unknown extents take both.
    count, is_known = s.shape[-1], ops.isconstant((rows, columns))
    may_be_tall, may_be_wide = (rows > columns, columns > rows) if is_known else (True, True)
    if is_full and may_be_tall:
        u, du = _thinned(u, du, count)
    if is_full and may_be_wide:
        v, dv = _thinned(v, dv, count)
    row, column = expand(s, -2), expand(s, -1)
    in_u, in_v = _product(swap_last(u), du), _product(swap_last(v), dv)
    # The vectors of equal values have no derivative.
    turns = absolute(stop(in_u)) + absolute(stop(in_v))
    places = arange(0, count, 1)
    is_turned = ops.logical_and(turns + swap_last(turns) > 0, expand(places, 1) != places)
    skew = (in_u - swap_last(in_u)) * row + column * (in_v - swap_last(in_v))
    middle = _where_needed(skew, row * row - column * column, is_turned)
    dx = _product(u * expand(ds, -2) + _product(u, middle), swap_last(v))
    if may_be_tall:
        dx = dx + _off_the_span(s, du - _product(u, in_u), v)
    if may_be_wide:
        dx = dx + swap_last(_off_the_span(s, dv - _product(v, in_v), u))
    return (dx,)


@decomposition("SolveTriangularGrad")
def _solve_triangular(
    a: Tensor, x: Tensor, dx: Tensor, transposed: int, lower: bool, unit: bool
) -> tuple:
    is_plain = transposed == _NOT_TRANSPOSED
    db = kernels.SolveTriangular()(a, dx, 1 if is_plain else 0, lower, unit)
    left, right = (expand(db, -1), expand(x, -1)) if len(x.shape) < len(a.shape) else (db, x)
    da = -_product(left, swap_last(right)) if is_plain else -_product(right, swap_last(left))
    return (ops.tril(da, -int(unit)) if lower else ops.triu(da, int(unit))), db


@decomposition("CholeskyGrad")
def _cholesky(lower: Tensor, dy: Tensor) -> Tensor:
    inner = _product(swap_last(lower), ops.tril(dy))
    inner = (ops.tril(inner) + swap_last(ops.tril(inner, -1))) * 0.5
    solve = kernels.SolveTriangular()
    return solve(lower, swap_last(solve(lower, inner, 1, True, False)), 1, True, False)
