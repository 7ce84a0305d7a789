"""Nested gradients in PyNative mode equal those of graph mode, or raise."""

import functools
import os

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops
from mindspore.ops.primitive import _pynative_executor

import ms_ops

from ..helpers import Call, assert_same, finish

X = np.random.default_rng(0).uniform(0.5, 1.5, (2, 2, 3)).astype(np.float32)
DENSE = nn.Dense(3, 2, "normal", "ones")
STEPS = {
    "reshape": lambda: nn.Flatten(),
    "transpose": lambda: transposed,
    "concat": lambda: joined,
    "sum": lambda: summed,
    "mean": lambda: averaged,
    "matmul": lambda: multiplied,
    "softmax": lambda: nn.Softmax(),
    "dense": lambda: DENSE,
}


def transposed(x):
    return x.transpose(2, 0, 1)


def joined(x):
    return ops.cat([x, x])


def summed(x):
    return x.sum(1)


def averaged(x):
    return x.mean()


def multiplied(x):
    return ops.matmul(x, x[0].T)


def in_graph_mode(function, *inputs):
    ms.set_context(mode=ms.GRAPH_MODE)
    result = finish(Call(function)(*inputs))
    ms.set_context(mode=ms.PYNATIVE_MODE)
    return result


@pytest.mark.parametrize("name", STEPS)
def test_second_and_third_order(name):
    step = STEPS[name]()

    def cubed(x):
        return step(x * x) ** 3

    def orders(grad):
        def both(x):
            return grad(grad(cubed))(x), grad(grad(grad(cubed)))(x)

        return both

    assert_same(orders(ms_ops.grad)(Tensor(X)), in_graph_mode(orders(ms.grad), Tensor(X)), 1e-4)


def test_a_captured_tensor_keeps_its_gradient_and_its_value(compiles):
    dense, x = nn.Dense(1, 1, Tensor([[2.0]]), has_bias=False), ops.ones((1, 1, 1))

    def penalty(v, grad=ms_ops.grad):
        held = {"v": [v]}

        def scaled(y, by=v):
            return y * (by + held["v"][0]) / 2

        return (grad(lambda x: functools.partial(scaled)(dense(x)))(x) ** 2).sum()

    assert ms.grad(lambda v: penalty(v, ms.grad))(Tensor(3.0)).item() == 0
    assert ms_ops.grad(penalty)(Tensor(3.0)).item() == 24
    compiles.clear()
    assert [ms_ops.grad(penalty)(Tensor(v)).item() for v in (5.0, 1.0, 2.0)] == [40, 8, 16]
    assert not compiles


class Critic(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Dense(*n, "he_normal", dtype=ms.float64) for n in ((3, 4), (8, 1))
        )
        self.flatten, self.gain = nn.Flatten(), 1.0

    def construct(self, x):
        hidden = ops.tanh(self.first(x))
        return self.second(self.flatten(hidden)).mean() * self.gain, hidden


class Penalty(nn.Cell):
    def __init__(self, critic, module):
        super().__init__(auto_prefix=False)
        self.critic, self.weights = critic, ms.ParameterTuple(critic.trainable_params())
        self.operation = (ops if module is ms else module).GradOperation(True, True, True)
        self.grad, self.value_and_grad = module.grad, module.value_and_grad

    def construct(self, x):
        slope, (hidden,) = self.grad(self.critic, has_aux=True)(x)
        (score, _), for_weights = self.value_and_grad(self.critic, None, self.weights, True)(x)
        sens = ops.ones_like(hidden)
        (pulled,), pulled_weights = self.operation(self.critic, self.weights)(x, (score, sens))
        return (slope * pulled).sum() + (for_weights[0] * pulled_weights[0]).sum() * score


def test_weights_aux_sens_changing_shapes_and_one_compile(compiles):
    critic = Critic()
    ours, stock = Penalty(critic, ms_ops), Penalty(critic, ms)
    weight = critic.first.weight
    direction = np.random.default_rng(0).standard_normal(weight.shape)
    for x, gain, is_new in (
        (X, 1.0, True),
        (X * 2, 1.0, False),
        (X[:1], 1.0, True),
        (X, 3.0, False),
    ):
        before, critic.gain, x = len(compiles), gain, Tensor(x, ms.float64)
        slope = (ms_ops.grad(ours, None, ours.weights)(x)[0].asnumpy() * direction).sum()
        assert (len(compiles) > before) == is_new
        # MindSpore's own first derivatives are right, so differences of them are the oracle.
        start, ends = weight.asnumpy().copy(), []
        for by in (1e-4, -1e-4, 0.1):
            weight.set_data(Tensor(start + by * direction))
            ends.append(stock(x).item())
        assert slope == pytest.approx((ends[0] - ends[1]) / 2e-4, 1e-4)


def test_in_a_graph_they_are_mindspores_own(graph_mode, compiles):
    operation = ms_ops.GradOperation()

    def cubes(x):
        return x**3

    def nested(x):
        return ms_ops.value_and_grad(ms_ops.grad(operation(cubes)))(x)

    assert finish(Call(nested)(Tensor([2.0]))) == [12, 6]
    assert ms_ops.grad(operation(cubes))(Tensor([2.0])).item() == 12
    assert not compiles


def test_first_order_stays_eager(compiles):
    def with_try(x):
        try:
            return x * x
        except ValueError:
            return x

    assert ms_ops.GradOperation()(with_try)(Tensor([3.0])).item() == 6
    assert not compiles
    assert ms_ops.grad(ms_ops.grad(with_try))(Tensor([3.0])).item() == 2


def test_an_error_in_a_closure_names_the_users_line():
    def outer(v):
        def inner(x):
            y = x * v
            return y.no_such_method()

        return ms_ops.grad(inner)(v)

    with pytest.raises(AttributeError, match="no_such_method") as caught:
        ms_ops.grad(outer)(Tensor([3.0]))
    assert caught.traceback[-1].lineno + 1 == outer.__code__.co_firstlineno + 3


def test_a_new_number_on_each_step_is_seen_and_needs_no_compile(compiles):
    def second(scale):
        return ms_ops.grad(ms_ops.grad(lambda x: x * x * scale))(Tensor([1.0])).item()

    assert second(1.0) == 2
    compiles.clear()
    assert [second(scale) for scale in (2.0, 3.0, 4.0, 1.0)] == [4, 6, 8, 2]
    assert not compiles
    assert [second(Tensor(scale)) for scale in (5.0, 6.0)] == [10, 12]


class Holder(nn.Cell):
    def construct(self, x):
        return x * x * self.scale


def test_a_tensor_in_a_cell_is_never_stale_and_never_loses_its_gradient():
    cell = Holder()

    def slope(x):
        return ms_ops.grad(cell)(x)

    for scale in (2.0, 3.0):
        cell.scale = Tensor(scale)
        assert ms_ops.grad(slope)(Tensor(1.0)).item() == 2 * scale

    def through_the_cell(x):
        cell.scale = x * 2
        return slope(x)

    assert ms_ops.grad(through_the_cell)(Tensor(1.0)).item() == 8


def test_loose_layers_with_equal_names():
    first, second = (nn.Dense(1, 1, Tensor([[w]]), has_bias=False) for w in (2.0, 3.0))

    def penalty(x):
        return ms_ops.grad(lambda x: second(first(x)))(x) ** 2

    gradients = ms_ops.grad(penalty, None, [first.weight, second.weight])(ops.ones((1, 1, 1)))
    assert [gradient.item() for gradient in gradients] == [36, 24]
    assert first.weight.name == second.weight.name == "weight"


def test_the_launch_threads_are_bypassed_during_a_gradient_alone(monkeypatch):
    def is_bypassed():
        was = _pynative_executor.disable_frontend_and_bprop_pipeline()
        if not was:
            _pynative_executor.enable_frontend_and_bprop_pipeline()
        return was

    def function(x):
        seen.append(is_bypassed())
        return x * x

    seen = []
    for cores in (2, 16):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, n=cores: range(n))
        assert ms_ops.grad(function)(Tensor(2.0)).item() == 4
    assert seen == [True, False] and not is_bypassed()
