"""Broadcasting and its adjoint, for gradients. Each is the other's backward."""

from __future__ import annotations

import itertools

from mindspore import Tensor

from ..dispatch import Checks, Form, Op, operator
from ..lowering import Device, device_of, prims
from ..spec import UNKNOWN, Function, Shape, Spec, Target, is_empty, sum_dtype


def broadcast_shape(
    check: Checks, first_name: str, first: Shape, name: str, second: Shape
) -> Shape:
    result = []
    for a, b in itertools.zip_longest(reversed(first), reversed(second), fillvalue=1):
        fits = a == b or not {a, b}.isdisjoint({1, UNKNOWN})
        check.require(fits, name, f"broadcast with the shape {first} of '{first_name}'", second)
        result.append(b if a == 1 or (a == UNKNOWN and b != 1) else a)
    return tuple(reversed(result))


def _as_it_is(x: Tensor, like: Tensor) -> Tensor:
    return x


def _unless_empty(forward: Function, x: Spec, like: Spec) -> Function:
    empty = is_empty(x.shape, like.shape)
    return prims.constant_zeros(like.shape, x.dtype) if empty else forward


def _then_sum_if_single(earlier: Function, axis: int, like_axis: int, device: Device) -> Function:
    """Also sums an axis along which ``like`` has, at run time, either one element or as many."""

    def run(x: Tensor, like: Tensor) -> Tensor:
        x = earlier(x, like)
        shape, extent = prims.shape_of(x), prims.shape_of(like)[like_axis]
        # 1 // (extent + 1) is 1 for an empty axis and 0 for any other.
        repeats = shape[axis] // (extent + 1 // (extent + 1))
        split = prims.reshape(x, shape[:axis] + (repeats, extent) + shape[axis + 1 :])
        return device.sum(split, axis)

    return run


@operator
def _sum_like(x: Spec, like: Spec, *, target: Target) -> Op:
    def backward(x: Tensor, like: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, None]:
        return broadcast_like(dout, x), None

    if x.shape == like.shape and UNKNOWN not in x.shape:
        return Op(x, Form(_as_it_is, needs_rule=False), backward)
    # `like` has more axes than `x` only if it has one element.
    device, lead = device_of(target), len(x.shape) - len(like.shape)
    aligned = ((1,) * lead + like.shape)[max(0, -lead) :]
    single = tuple(axis for axis, extent in enumerate(aligned) if extent == 1)
    sum_unknown: Function = _as_it_is
    for axis, extent in enumerate(aligned):
        if extent == UNKNOWN:
            sum_unknown = _then_sum_if_single(sum_unknown, axis, axis - lead, device)
    dtype, wide = x.dtype, sum_dtype(x.dtype)
    guard = device.sum_guard(UNKNOWN in x.shape)

    def forward(x: Tensor, like: Tensor) -> Tensor:
        total = guard(sum_unknown(device.sum_keeping_axes(prims.cast(x, wide), single), like), x)
        return prims.cast(prims.reshape(total, prims.shape_of(like)), dtype)

    return Op(Spec(like.shape, dtype), _unless_empty(forward, x, like), backward)


@operator
def _broadcast_like(x: Spec, like: Spec, *, target: Target) -> Op:
    dtype, wide = x.dtype, device_of(target).movable(x.dtype)
    surplus, is_dynamic = max(0, len(x.shape) - len(like.shape)), UNKNOWN in like.shape

    def forward(x: Tensor, like: Tensor) -> Tensor:
        trimmed = prims.reshape(prims.cast(x, wide), prims.shape_of(x)[surplus:])
        if is_dynamic:
            # BroadcastTo refuses a shape that is empty at run time.
            return prims.cast(trimmed * (prims.zeros(prims.shape_of(like), wide) + 1), dtype)
        return prims.cast(prims.broadcast_to(trimmed, prims.shape_of(like)), dtype)

    def backward(x: Tensor, like: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, None]:
        return sum_like(dout, x), None

    return Op(Spec(like.shape, dtype), _unless_empty(forward, x, like), backward)


@operator
def _multiply(a: Spec, b: Spec) -> Op:
    def forward(a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def backward(a: Tensor, b: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, Tensor]:
        return multiply(dout, b), multiply(dout, a)

    return Op(a, Form(forward, may_return_view=False), backward)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """For tensors of one shape. MindSpore's Mul has no second derivative under dynamic shapes."""
    return _multiply(a, b, backend="primitives")


def sum_like(x: Tensor, like: Tensor) -> Tensor:
    """Sums ``x`` over the axes along which ``like`` was broadcast."""
    return _sum_like(x, like, backend="primitives")


def broadcast_like(x: Tensor, like: Tensor) -> Tensor:
    """Broadcasts ``x`` to the shape of ``like``."""
    return _broadcast_like(x, like, backend="primitives")
