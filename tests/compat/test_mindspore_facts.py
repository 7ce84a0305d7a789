"""Faults of MindSpore's that the design works round. When one is mended, its test says so."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.compat import rules
from ms_ops.compat.eager import recording_restored

from ..helpers import Call

X = Tensor([1.0, 2.0])


def test_pynative_second_derivative_of_concat_is_lost():
    assert ms.grad(ms.grad(lambda x: ops.cat([x, x]) ** 3))(X).tolist() == [0, 0]


def test_pynative_passes_over_the_bprop_of_a_view():
    def third_derivative(copied):
        def forward(x, like):
            view = (x + x).reshape(1, 2).reshape(2)
            return rules.copied(view) if copied else view

        def rule(x, like, out, dout):
            return cell(dout, x), ops.zeros(2)

        cell = rules.when_eager(forward, rule)
        return ms.grad(ms.grad(ms.grad(lambda x: cell(x, x) ** 4)))(X).tolist()

    assert third_derivative(copied=False) == [0, 0]
    assert third_derivative(copied=True) == [384, 768]


def test_gather_wraps_and_truncates_indices():
    assert ops.gather(X, Tensor([-1, 2**32]), 0).tolist() == [2, 1]


def is_positive(x):
    return x > 0


def test_graphs_flush_subnormals(graph_mode):
    assert not Call(is_positive)(Tensor(np.full(4, 1e-40, np.float32))).asnumpy().any()


def choose(x, out, dout):
    return (ops.where(x > 0, 2 * x * dout, ops.zeros_like(x)),)


class WithBprop(ms.nn.Cell):
    def construct(self, x):
        return ops.where(x > 0, x * x, ops.zeros_like(x))

    def bprop(self, x, out, dout):
        return choose(x, out, dout)


def test_a_cells_bprop_may_hold_no_branch(graph_mode):
    with pytest.raises(RuntimeError, match="The func graph is empty"):
        ms.grad(ms.grad(Call(WithBprop())))(X)


def test_a_jit_function_misses_set_data_but_not_assign():
    weight = ms.Parameter(Tensor([2.0]), name="weight")

    @ms.jit
    def scaled(x):
        return x * weight

    assert scaled(X).tolist() == [2, 4]
    ops.assign(weight, Tensor([3.0]))
    assert scaled(X).tolist() == [3, 6]
    weight.set_data(Tensor([4.0]))
    assert scaled(X).tolist() == [3, 6]


@pytest.mark.skipif(not ms.__version__.startswith("2.10."), reason="seen on MindSpore 2.10")
def test_a_strided_slice_of_six_axes_has_no_eager_gradient():
    with (
        pytest.raises(RuntimeError, match=r"StridedSliceGrad.* out of bounds"),
        recording_restored(),
    ):
        ms.grad(lambda x: x[:, ::2])(ops.ones((2, 3, 4, 4, 4, 4))).asnumpy()


@pytest.mark.skipif(not ms.__version__.startswith("2.10."), reason="seen on MindSpore 2.10")
def test_a_graph_confuses_two_like_copies_that_change(graph_mode):
    def in_place(x):
        doubled = x * 1
        doubled += x
        square = x * 1
        square *= x
        return square

    assert [module.grad(in_place)(Tensor([3.0])).item() for module in (ms, ms_ops)] == [9, 6]
    assert "wrong in GRAPH_MODE" in str(ms_ops.check(in_place, Tensor([3.0])))
