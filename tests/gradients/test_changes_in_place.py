"""An eager gradient is that of what was computed, whatever changes a tensor afterwards."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, ops

import ms_ops
from ms_ops.compat import writes

from ..cases import ONE_EACH_DIFFERENTIABLE, over
from ..derivatives import assert_gradients
from ..helpers import finish, tensors


def set_items(x):
    x[...] = x * -1


def set_items_of_a_part(x):
    x[:][...] = x * -1


def set_data(x):
    x.data = x * -1


CHANGES = {
    "items": set_items,
    "items of a part": set_items_of_a_part,
    "assign_value": lambda x: x.assign_value(-x),
    "assign": lambda x: ops.assign(x, -x),
    "index_add": lambda x: ops.index_add(x, ops.arange(len(x), dtype=ms.int32), x * -2, 0),
}
if not ms.__version__.startswith("2.7."):
    CHANGES["data"] = set_data


@over(ONE_EACH_DIFFERENTIABLE)
def test_every_operand_and_the_result_may_change(case, backend):
    arrays, cell = case.inputs(), case.cell(backend=backend)

    def function(*inputs):
        inputs = [x * 1 for x in inputs]
        result = cell(*inputs)
        loss = (result + 0) ** 4
        for x in (*inputs, result):
            x[...] = ops.zeros_like(x) + 1
        return loss

    gradients = finish(ms.grad(function, case.differentiable)(*tensors(arrays)))
    assert_gradients(case, arrays, dict(zip(case.differentiable, gradients)))


@ms_ops.operator
def x_exp_x(x):
    def backward(x, out, dout):
        return (dout * (out + ops.exp(x)),)

    return ms_ops.Op(x, lambda x: x * ops.exp(x), backward)


@pytest.mark.parametrize("module", [ms, ms_ops], ids=["theirs", "ours"])
@pytest.mark.parametrize("change", CHANGES)
def test_each_kind_of_change_under_a_users_operator(change, module):
    def function(x):
        hidden = x + 0
        result = x_exp_x(hidden.reshape(3))
        kept = result + 0
        CHANGES[change](hidden)
        CHANGES[change](result)
        return kept

    x = np.array([-1, 0.5, 2], np.float32)
    for order in (1, 2):
        function = module.grad(function)
        np.testing.assert_allclose(finish(function(Tensor(x)))[0], (x + order) * np.exp(x), 1e-5)


def test_a_parameter_may_change_before_a_pullback(backend):
    gate = Parameter(Tensor([-1.0, 1.0]), name="gate")
    _, pullback = ms_ops.vjp(lambda y: ms_ops.relu_grad_v3(gate, y, backend=backend), ops.ones(2))
    gate.set_data(-gate)
    assert pullback(ops.ones(2))[0].tolist() == [0, 1]


def test_nothing_is_kept_after_a_gradient():
    def function(x):
        hidden = x * 1
        result = x_exp_x(hidden), ms_ops.relu(hidden)
        set_items(hidden)
        return result[0]

    before = len(writes._readers)
    for _ in range(20):
        finish(ms.grad(function)(ops.ones(2)))
    assert len(writes._readers) <= before + 2
