"""The checks of the searches' arguments."""

from __future__ import annotations

from typing import Any

import numpy as np
from mindspore import Tensor

from ...dispatch.checks import Checks, is_integer
from ...spec import FLOATS, INDICES, UNKNOWN, RangeError, Shape, Spec, agree, sum_dtype

MAX_POINTS = 2**31 - 2


def _check_coordinates(check: Checks, name: str, value: Spec) -> None:
    shape = check.tensor(name, value, FLOATS).shape
    rule = "have the shape (batch, points, dimensions), with at least one dimension"
    check.require(len(shape) == 3 and shape[2] != 0, name, rule, shape)


def check_cloud(
    check: Checks, name: str, xyz: Spec, lengths: Spec | None, lengths_name: str = "lengths"
) -> None:
    _check_coordinates(check, name, xyz)
    fits = xyz.shape[1] != 0 and xyz.shape[1] <= MAX_POINTS
    check.require(fits, name, "hold from 1 to 2**31 - 2 points", xyz.shape)
    if lengths is not None:
        check.tensor(lengths_name, lengths, INDICES)
        check.shape(lengths_name, lengths, xyz.shape[:1], "of the batch")


def checked_queries(
    check: Checks, name: str, xyz: Spec, queries: Spec, slots: int, own: str = "queries"
) -> Shape:
    """``name`` and ``own`` are what the operator's errors call ``xyz`` and ``queries``."""
    _check_coordinates(check, own, queries)
    if sum_dtype(queries.dtype) != sum_dtype(xyz.dtype):
        rule = f"have the precision of '{name}', {str(xyz.dtype).lower()}"
        raise TypeError(check.message(own, rule, queries))
    batch = f"have the batch size {xyz.shape[0]} of '{name}'"
    check.require(agree(queries.shape[:1], xyz.shape[:1]), own, batch, queries.shape)
    got = f"{queries.shape} for {xyz.shape}. If one is channels-first, transpose it with (0, 2, 1)"
    check.require(
        agree(queries.shape[2:], xyz.shape[2:]), own, f"have the last axis of '{name}'", got
    )
    return check.result((*queries.shape[:2], slots))


def checked_radius(check: Checks, radius: Any) -> float:
    if not (is_integer(radius) or isinstance(radius, (float, np.floating))):
        raise TypeError(check.message("radius", "be a constant number", repr(radius)))
    check.require(radius > 0, "radius", "be positive", radius)
    return float(radius)


def check_start(check: Checks, xyz: Spec, start: Any) -> None:
    if isinstance(start, Spec):
        check.tensor("start", start, INDICES)
        check.shape("start", start, xyz.shape[:1] if start.shape else (), "of the batch")
    else:
        points = MAX_POINTS if xyz.shape[1] == UNKNOWN else xyz.shape[1]
        fits = 0 <= check.integer("start", start) < points
        check.require(fits, "start", f"be in [0, {points})", start)


def check_on_host(
    check: Checks, points: int, lengths: Tensor | None, start: Any = 0, name: str = "lengths"
) -> None:
    """Checks ``lengths`` and ``start`` on the host, so that an eager error names the argument."""
    if lengths is not None:
        check.values_within(name, lengths.asnumpy(), 1, points + 1)
    ends = points if lengths is None else lengths.asnumpy()
    for first, end in np.broadcast(start.asnumpy() if isinstance(start, Tensor) else start, ends):
        if not 0 <= first < end:
            raise RangeError(check.message("start", f"be in [0, {end})", first))
