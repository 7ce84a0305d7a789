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
    got = str(shape)
    if len(shape) == 3 and shape[1] == 3:
        got += ", which looks channels-first: transpose it with (0, 2, 1)"
    fits = agree(shape, (UNKNOWN, UNKNOWN, 3))
    check.require(fits, name, "have the shape (batch, points, 3)", got)


def check_cloud(check: Checks, name: str, xyz: Spec, lengths: Spec | None) -> None:
    _check_coordinates(check, name, xyz)
    fits = xyz.shape[1] != 0 and xyz.shape[1] <= MAX_POINTS
    check.require(fits, name, "hold from 1 to 2**31 - 2 points", xyz.shape)
    if lengths is not None:
        check.tensor("lengths", lengths, INDICES)
        check.shape("lengths", lengths, xyz.shape[:1], "of the batch")


def checked_queries(check: Checks, name: str, xyz: Spec, queries: Spec, slots: int) -> Shape:
    _check_coordinates(check, "queries", queries)
    if sum_dtype(queries.dtype) != sum_dtype(xyz.dtype):
        rule = f"have the precision of '{name}', {str(xyz.dtype).lower()}"
        raise TypeError(check.message("queries", rule, queries))
    batch = f"have the batch size {xyz.shape[0]} of '{name}'"
    check.require(agree(queries.shape[:1], xyz.shape[:1]), "queries", batch, queries.shape)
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


def check_on_host(check: Checks, points: int, lengths: Tensor | None, start: Any = 0) -> None:
    """Checks ``lengths`` and ``start`` on the host, so that an eager error names the argument."""
    if lengths is not None:
        check.values_within("lengths", lengths.asnumpy(), 1, points + 1)
    ends = points if lengths is None else lengths.asnumpy()
    for first, end in np.broadcast(start.asnumpy() if isinstance(start, Tensor) else start, ends):
        if not 0 <= first < end:
            raise RangeError(check.message("start", f"be in [0, {end})", first))
