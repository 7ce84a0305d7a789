"""The ReLU operators in MindSpore's primitives."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.vmap import unrolled
from ...dispatch import Form
from ...spec import Function, Shape, Spec, Target, is_dynamic
from .. import devices, prims

_angle, _complex, _greater = ops.Angle(), ops.Complex(), ops.Greater()
_relu, _stop_gradient = ops.ReLU(), ops.StopGradient()
# On the CPU it selects, and gives +0 at NaN. Its operands have one shape.
_relu_grad = unrolled(ops.auto_generate.ReluGrad())
# Older releases of MindSpore lack it.
_view_dtype: Any = getattr(ops.auto_generate, "ViewDtype", lambda: None)()
# A view of the bits waits for every queued operator, which only a large tensor repays.
FEWEST_FOR_BITS = 2**17
_BITS = {ms.float32: ms.int32, ms.float64: ms.int64}


def _sign_by_angle(x: Tensor) -> Tensor:
    """The angle of i*x is +-pi/2 even for a subnormal x."""
    return _angle(_complex(prims.zeros_like(x), x))


def _sign_by_bits(dtype: object) -> Function:
    """Read as an integer, a float keeps its sign and is never subnormal. Adding it keeps a NaN."""
    integer = _BITS[dtype]

    def sign(x: Tensor) -> Tensor:
        return prims.cast(_view_dtype(x, integer), dtype) + x

    return sign


def _sign(dtype: object, shape: Shape, target: Target) -> Function:
    """Returns a function whose result is positive where ``x`` is, and is never subnormal.

    Some of MindSpore's threads on the CPU compare subnormals as zero, in both modes.
    """
    if dtype not in _BITS or target.flush_subnormals:
        return prims.unchanged
    # Only PyNative mode can show the bits of a float.
    by_bits = target.eager and _view_dtype and math.prod(shape) >= FEWEST_FOR_BITS
    return _sign_by_bits(dtype) if by_bits else _sign_by_angle


def _on_cpu(x: Spec, y: Spec, shape: Shape, target: Target) -> Function:
    wide = prims.movable(x.dtype)
    widen, narrow = prims.converter(x.dtype, wide), prims.converter(wide, x.dtype)
    sign, surplus = _sign(wide, x.shape, target), max(0, len(y.shape) - len(shape))

    def same_shapes(x: Tensor, y: Tensor) -> Tensor:
        return narrow(_relu_grad(widen(y), sign(widen(_stop_gradient(x)))))

    def broadcast(x: Tensor, y: Tensor) -> Tensor:
        signs, values = sign(widen(x)), prims.reshape(widen(y), prims.shape_of(y)[surplus:])
        return narrow(
            _relu_grad(prims.broadcast_to(values, shape), prims.broadcast_to(signs, shape))
        )

    def dynamic(x: Tensor, y: Tensor) -> Tensor:
        values = prims.reshape(widen(y), prims.shape_of(y)[surplus:])
        positive = _greater(sign(widen(x)), prims.scalar(0, wide))
        # Against a lone zero, Select would build index tables several times the size of the result.
        return narrow(prims.select(positive, values, prims.zeros_like(values)))

    if is_dynamic(x.shape, y.shape):
        return dynamic
    return same_shapes if x.shape == y.shape else broadcast


def _by_comparison(x: Spec, y: Spec, shape: Shape, target: Target) -> Function:
    """For ONNX, and for the devices, whose ReluGrad is not known to give 0 at NaN."""
    wide = prims.movable(x.dtype) if target.device == "CPU" else x.dtype
    widen, narrow = prims.converter(x.dtype, wide), prims.converter(wide, x.dtype)
    zero, ones = Tensor(0, wide), (1,) * len(shape)

    def to_rank(y: Tensor) -> Tensor:
        return prims.reshape(y, ones)

    trim = to_rank if len(y.shape) > len(shape) else prims.unchanged

    def forward(x: Tensor, y: Tensor) -> Tensor:
        return narrow(prims.select(_greater(widen(x), zero), trim(widen(y)), zero))

    return forward


def _masking(op: str, x: Spec, y: Spec, shape: Shape, target: Target) -> Function:
    devices.require_served(op, "x", x, target, float64=True)
    make = _on_cpu if target.device == "CPU" and not target.onnx else _by_comparison
    return make(x, y, shape, target)


def _needs_rule(x: Spec, y: Spec, target: Target) -> bool:
    """ReluGrad is its own derivative to any order, which spares an eager call a bprop."""
    # MindSpore 2.7 cannot make the zero gradient of a bfloat16 `x` by itself.
    is_plain = x.shape == y.shape and x.dtype != ms.bfloat16
    return not (target.eager and target.device == "CPU" and is_plain)


def relu_grad_v3(x: Spec, y: Spec, shape: Shape, target: Target) -> Form:
    return Form(_masking("relu_grad_v3", x, y, shape, target), False, _needs_rule(x, y, target))


def relu(x: Spec, target: Target) -> Form:
    mask = _masking("relu", x, x, x.shape, target)

    def forward(x: Tensor) -> Tensor:
        return mask(x, x)

    def stock(x: Tensor) -> Tensor:
        return _relu(x)

    flushes = target.device == "CPU" and target.flush_subnormals and not target.onnx
    return Form(
        stock if flushes and x.dtype == ms.float32 else forward, False, _needs_rule(x, x, target)
    )
