"""Soft shrinkage as an operator, made of operators that exist."""

from mindspore import Tensor, ops

import ms_ops


@ms_ops.operator
def soft_shrink(x: ms_ops.Spec, threshold: float) -> ms_ops.Op:
    """Moves each value towards 0 by ``threshold``, and stops at 0."""
    if threshold < 0:
        raise ValueError(f"the 'threshold' must be at least 0, but got {threshold}")

    def forward(x: Tensor) -> Tensor:
        return ms_ops.relu(x - threshold) - ms_ops.relu(-x - threshold)

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (ops.where(ops.abs(x) > threshold, dout, ops.zeros_like(dout)),)

    return ms_ops.Op(result=x, primitives=forward, backward=backward)
