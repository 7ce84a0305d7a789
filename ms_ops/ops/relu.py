"""ReLU and its gradient. The gradient is linear in ``y``, and flat in ``x``."""

from __future__ import annotations

import itertools

import mindspore as ms
from mindspore import Tensor, ops

from ..backends import akg, choice, native
from ..backends.planning import UNKNOWN, Function, Planner, Shape, Spec, unchanged
from ..backends.primitives import with_rule
from . import on_akg, prims
from .broadcast import sum_like
from .checks import FLOATS, Checks, Operator

_DTYPES = (*FLOATS, ms.int32, ms.int8, ms.uint8)
_angle, _complex = ops.Angle(), ops.Complex()


def _broadcast(check: Checks, x: Shape, y: Shape) -> Shape:
    if all(extent == 1 for extent in y):
        return x
    result = []
    for a, b in itertools.zip_longest(reversed(x), reversed(y), fillvalue=1):
        fits = a == b or not {a, b}.isdisjoint({1, UNKNOWN})
        check.require(fits, "y", f"broadcast with the shape {x} of 'x'", y)
        result.append(b if a == 1 or (a == UNKNOWN and b != 1) else a)
    return tuple(reversed(result))


def _primitives_mask(x: Spec, y: Spec, shape: Shape, wish: choice.Request) -> Function:
    if prims.is_empty(x.shape, y.shape):
        return prims.constant_zeros(shape, x.dtype)
    wide = prims.movable(x.dtype)
    widen, narrow = prims.converter(x.dtype, wide), prims.converter(wide, x.dtype)
    zero = Tensor(0, wide)

    def by_comparison(x: Tensor) -> Tensor:
        return x > zero

    # A compiled graph on CPU compares subnormals as zero, but the angle of i*x is +-pi/2 for them.
    def by_angle(x: Tensor) -> Tensor:
        return _angle(_complex(prims.zeros_like(x), x)) > zero

    ones = (1,) * len(shape)

    def to_rank(y: Tensor) -> Tensor:
        return prims.reshape(y, ones)

    flushed = wish.device == "CPU" and not wish.onnx and wide in (ms.float32, ms.float64)
    positive = by_angle if flushed else by_comparison
    trim = to_rank if len(y.shape) > len(shape) else unchanged

    def run(x: Tensor, y: Tensor) -> Tensor:
        y = trim(widen(y))
        # Against a lone zero, Select would build index tables several times the size of the result.
        return narrow(prims.select(positive(widen(x)), y, prims.zeros_like(y)))

    return run


@Planner
def _plan_relu(x: Spec, wish: choice.Request) -> Function:
    check = Checks("relu")
    check.result(check.tensor("x", x, _DTYPES).shape)
    backend = choice.resolve(check.op, wish, akg.shape_obstacle(x.shape))

    def rule(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (relu_grad_v3(x, dout, backend=backend),)

    if backend == "native":
        return native.kernel("Relu", [(x.shape, x.dtype)], rule, traced=wish.traced)
    if backend == "akg":
        return on_akg.mask([x], x.shape, rule, wish.traced)
    mask = _primitives_mask(x, x, x.shape, wish)

    def forward(x: Tensor) -> Tensor:
        return mask(x, x)

    return with_rule(forward, rule, wish.traced)


def describe_mask(check: Checks, x: Spec, y: Spec) -> Shape:
    """Checks a call of ``relu_grad_v3``, and returns the shape of its result."""
    check.tensor("x", x, _DTYPES)
    check.tensor("y", y, [x.dtype])
    return check.result(_broadcast(check, x.shape, y.shape))


@Planner
def _plan_mask(x: Spec, y: Spec, wish: choice.Request) -> Function:
    check = Checks("relu_grad_v3")
    shape = describe_mask(check, x, y)
    backend = choice.resolve(check.op, wish, akg.shape_obstacle(x.shape, y.shape, shape))

    def rule(x: Tensor, y: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, Tensor]:
        return prims.zeros_like(x), sum_like(relu_grad_v3(x, dout, backend=backend), y)

    if backend == "native":
        return native.kernel("ReluGradV3", [(shape, x.dtype)], rule, traced=wish.traced)
    if backend == "akg":
        return on_akg.mask([x, y], shape, rule, wish.traced)
    return with_rule(_primitives_mask(x, y, shape, wish), rule, wish.traced)


def relu(x: Tensor, *, backend: str | None = None) -> Tensor:
    """``x`` where it is positive, and +0 elsewhere, also at NaN.

    Args:
        x: A float, int32, int8 or uint8 tensor.
        backend: The back end, or None for the default.

    Returns:
        A tensor of the shape and dtype of ``x``.

    Raises:
        TypeError: ``x`` is not a tensor of one of those dtypes.

    Examples:
        >>> ms_ops.relu(ms.Tensor([-1.0, 0.0, 2.0])).asnumpy().tolist()
        [0.0, 0.0, 2.0]
    """
    return _plan_relu(x, backend)(x)


def relu_grad_v3(x: Tensor, y: Tensor, *, backend: str | None = None) -> Tensor:
    """``y`` where ``x > 0``, and +0 elsewhere.

    It selects and never multiplies: an inf or NaN in ``y`` under ``x <= 0`` gives 0.

    Args:
        x: The input of the ReLU: a float, int32, int8 or uint8 tensor.
        y: The incoming gradient, of the same dtype. It broadcasts with ``x`` as in NumPy,
            except that a one-element ``y`` of any rank gives the shape of ``x``.
        backend: The back end, or None for the default.

    Returns:
        A tensor of the broadcast shape.

    Raises:
        TypeError: The dtypes differ or are not supported.
        ValueError: The shapes do not broadcast.

    Examples:
        >>> ms_ops.relu_grad_v3(ms.Tensor([-1.0, 0.0, 2.0]), ms.Tensor([0.25])).asnumpy().tolist()
        [0.0, 0.0, 0.25]
    """
    return _plan_mask(x, y, backend)(x, y)


class ReLU(Operator):
    """:func:`relu` as a Cell: ``ReLU()(x)``."""

    def construct(self, x: Tensor) -> Tensor:
        return relu(x, backend=self.backend)


class ReluGradV3(Operator):
    """:func:`relu_grad_v3` as a Cell: ``ReluGradV3()(x, y)``."""

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return relu_grad_v3(x, y, backend=self.backend)
