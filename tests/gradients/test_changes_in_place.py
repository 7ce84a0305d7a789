"""An eager gradient is that of what was computed, whatever changes a tensor afterwards."""

import sys

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, ops

import ms_ops
from ms_ops.compat import writes
from ms_ops.compat.private import IS_2_7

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


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_a_call_has_outlived_its_gradient(change):
    x, frames, profiler = ops.ones(2), set(), sys.getprofile()
    # Holds each call's variables, as a debugger or a stored traceback may.
    sys.setprofile(lambda frame, *_: frames.add(frame))
    try:
        gradient = ms.grad(lambda y: y * x_exp_x(x))(ops.ones(2))
    finally:
        sys.setprofile(profiler)
    np.testing.assert_allclose(finish(gradient)[0], np.e, 1e-6)
    CHANGES[change](x)
    assert x.tolist() == [-1, -1]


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


def two_sums(x):
    squares, total = ops.zeros(2), ops.zeros(2)
    squares += x * x
    total += x
    return squares * total


def one_of_two_copies(x):
    changed, kept = x * 2, x * 2
    changed -= x * x
    changed += 1
    return changed * kept


def scaled(x, factor):
    copy = x * 1
    copy *= factor
    copy /= 2
    return copy


def quotient_and_remainder(x):
    quotient, remainder, kept = x * 3, x * 3, x * 3
    quotient //= 4
    remainder %= 4
    return (remainder + ops.stop_gradient(quotient)) * kept


def one_helper_twice(x):
    return scaled(x, x) * scaled(x, 4)


@pytest.mark.parametrize(
    ("function", "slopes", "curvatures"),
    [
        (two_sums, [27, 12], [18, 12]),
        (one_of_two_copies, [-28, -6], [-28, -16]),
        (quotient_and_remainder, [36, 27], [18, 18]),
        (one_helper_twice, [27, 12], [18, 12]),
    ],
)
def test_like_tensors_stay_apart_under_augmented_assignment(function, slopes, curvatures, mode):
    x = Tensor([3.0, 2.0])
    assert ms_ops.grad(function)(x).tolist() == slopes
    assert ms_ops.grad(ms_ops.grad(function))(x).tolist() == curvatures


@pytest.mark.skipif(IS_2_7, reason="there, += always makes a new tensor")
def test_a_compiled_step_still_updates_its_parameters_and_keeps_a_float_dtype():
    weights = ms.ParameterTuple([Parameter(Tensor([3.0, 2.0]), name="weight")])

    @ms.jit
    def step(half):
        for weight in weights:
            weight -= ms_ops.grad(two_sums)(weight * 1)
        half += ops.ones(2)
        return half

    assert step(ops.ones(2, ms.float16)).dtype == ms.float16
    assert weights[0].tolist() == [-24, -10]
