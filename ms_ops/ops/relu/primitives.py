"""The ReLU operators in MindSpore's primitives."""

from __future__ import annotations

import mindspore as ms
from mindspore import Tensor, ops

from ...spec import Function, Shape, Spec, Target
from .. import prims

_angle, _complex = ops.Angle(), ops.Complex()


def relu_grad_v3(x: Spec, y: Spec, shape: Shape, target: Target) -> Function:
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

    flushed = target.device == "CPU" and not target.onnx and wide in (ms.float32, ms.float64)
    positive = by_angle if flushed else by_comparison
    trim = to_rank if len(y.shape) > len(shape) else prims.unchanged

    def run(x: Tensor, y: Tensor) -> Tensor:
        y = trim(widen(y))
        # Against a lone zero, Select would build index tables several times the size of the result.
        return narrow(prims.select(positive(widen(x)), y, prims.zeros_like(y)))

    return run


def relu(x: Spec, target: Target) -> Function:
    mask = relu_grad_v3(x, x, x.shape, target)

    def forward(x: Tensor) -> Tensor:
        return mask(x, x)

    return forward
