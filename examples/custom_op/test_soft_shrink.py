"""Run with ``python test_soft_shrink.py``, or with pytest."""

import mindspore as ms
import numpy as np
from in_primitives import soft_shrink as in_primitives
from with_kernel import soft_shrink as with_kernel

import ms_ops

X = ms.Tensor(np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4))


def reference(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * np.maximum(np.abs(x) - 0.5, 0)


def test_in_primitives() -> None:
    def shrink(x: ms.Tensor) -> ms.Tensor:
        return in_primitives(x, 0.5)

    ms_ops.testing.check_operator(shrink, X, reference=reference, backends=["primitives"])


def test_with_kernel() -> None:
    def shrink(x: ms.Tensor) -> ms.Tensor:
        return with_kernel(x, 0.5)

    ms_ops.testing.check_operator(shrink, X, reference=reference, backends=["native", "primitives"])


if __name__ == "__main__":
    test_in_primitives()
    test_with_kernel()
    print("soft_shrink passes, in primitives and with its kernel")
