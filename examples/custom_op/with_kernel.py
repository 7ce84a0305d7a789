"""The same operator, with a C++ kernel for float32."""

from pathlib import Path

import mindspore as ms
from mindspore import Tensor, ops

import ms_ops

SOURCE = Path(__file__).with_name("soft_shrink.cc")


@ms_ops.operator
def soft_shrink(x: ms_ops.Spec, threshold: float) -> ms_ops.Op:
    def forward(x: Tensor) -> Tensor:
        return ms_ops.relu(x - threshold) - ms_ops.relu(-x - threshold)

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (ms_ops.relu_grad_v3(ops.abs(x) - threshold, dout),)

    kernel = ms_ops.CppKernel(SOURCE, "SoftShrink", threshold) if x.dtype == ms.float32 else None
    return ms_ops.Op(result=x, primitives=forward, backward=backward, native=kernel)
