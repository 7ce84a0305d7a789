"""Soft shrinkage as a package, with C++ kernels for its forward and its backward pass."""

from pathlib import Path
from typing import Optional

import mindspore as ms
from mindspore import Tensor, ops

import ms_ops

# A wheel holds the built library. In a checkout, the first call compiles the source.
_BUILT = Path(__file__).with_name("libsoft_shrink.so")
KERNELS = _BUILT if _BUILT.exists() else _BUILT.with_name("kernels.cc")


def _kernel(name: str, x: ms_ops.Spec, threshold: float) -> Optional[ms_ops.CppKernel]:
    return ms_ops.CppKernel(KERNELS, name, threshold) if x.dtype == ms.float32 else None


@ms_ops.operator
def soft_shrink(x: ms_ops.Spec, threshold: float) -> ms_ops.Op:
    def forward(x: Tensor) -> Tensor:
        return ms_ops.relu(x - threshold) - ms_ops.relu(-x - threshold)

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (soft_shrink_grad(x, dout, threshold),)

    return ms_ops.Op(x, forward, backward, _kernel("SoftShrink", x, threshold))


@ms_ops.operator
def soft_shrink_grad(x: ms_ops.Spec, dout: ms_ops.Spec, threshold: float) -> ms_ops.Op:
    """A backward kernel is an operator too. Its own rule gives the higher derivatives."""

    def forward(x: Tensor, dout: Tensor) -> Tensor:
        return ms_ops.relu_grad_v3(ops.abs(x) - threshold, dout)

    def backward(x: Tensor, dout: Tensor, out: Tensor, cotangent: Tensor) -> tuple[None, Tensor]:
        return None, soft_shrink_grad(x, cotangent, threshold)

    return ms_ops.Op(x, forward, backward, _kernel("SoftShrinkGrad", x, threshold))
