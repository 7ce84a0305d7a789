"""Run with ``python test_soft_shrink.py``, or with pytest."""

import mindspore as ms
import numpy as np
from in_primitives import soft_shrink as in_primitives
from soft_shrink import soft_shrink as packaged

from ms_ops.testing import check_operator

X = ms.Tensor(np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4))


def reference(x: np.ndarray, threshold: float) -> np.ndarray:
    return np.sign(x) * np.maximum(np.abs(x) - threshold, 0)


def test_in_primitives() -> None:
    check_operator(in_primitives, X, 0.5, reference=reference, backends=["primitives"])


def test_packaged() -> None:
    check_operator(packaged, X, 0.5, reference=reference, backends=["native", "primitives"])


if __name__ == "__main__":
    test_in_primitives()
    test_packaged()
    print("soft_shrink passes, in primitives and with its kernel")
