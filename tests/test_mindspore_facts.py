"""Faults of MindSpore's that the design works round. When one is mended, its test says so."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ms_ops.backends.primitives import with_rule

from .helpers import Call

X = Tensor([1.0, 2.0])


def test_pynative_second_derivative_of_concat_is_lost():
    assert ms.grad(ms.grad(lambda x: ops.cat([x, x]) ** 3))(X).tolist() == [0, 0]


def test_pynative_passes_over_the_bprop_of_a_view():
    def third_derivative(copied):
        def forward(x, like):
            return (x + x).reshape(1, 2).reshape(2)

        def rule(x, like, out, dout):
            return cell(dout, x), ops.zeros(2)

        cell = with_rule(forward, rule, traced=not copied)
        return ms.grad(ms.grad(ms.grad(lambda x: cell(x, x) ** 4)))(X).tolist()

    assert third_derivative(copied=False) == [0, 0]
    assert third_derivative(copied=True) == [384, 768]


def test_gather_wraps_and_truncates_indices():
    assert ops.gather(X, Tensor([-1, 2**32]), 0).tolist() == [2, 1]


def is_positive(x):
    return x > 0


def test_graphs_flush_subnormals(graph_mode):
    assert not Call(is_positive)(Tensor(np.full(4, 1e-40, np.float32))).asnumpy().any()
