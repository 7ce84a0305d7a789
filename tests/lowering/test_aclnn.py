"""Each limit of the Ascend contract, on both sides of its boundary."""

import pickle

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from ms_ops import aclnn
from ms_ops.samples import reference

from ..helpers import Call, Gradients, assert_same

NULL, INVALID, TILING = 161001, 161002, 561002


def ones(shape, dtype=ms.float32):
    return Tensor(np.ones(shape, np.float32), dtype)


def grad_call(shape, dim, size, step, dtype=ms.float32):
    windows = reference.unfold(np.ones(shape), dim, size, step)
    return ones(windows.shape, dtype), list(shape), dim, size, step


def assert_refused(stage, arguments, status, plain_accepts):
    with pytest.raises(aclnn.AclnnError) as caught:
        stage(*arguments)
    assert isinstance(caught.value, ValueError)
    assert caught.value.status == pickle.loads(pickle.dumps(caught.value)).status == status
    assert ("accepts the call" in str(caught.value)) == plain_accepts


def assert_unfold_grad(arguments):
    workspace, executor = aclnn.unfold_grad_get_workspace_size(*arguments)
    grad, *geometry = arguments
    assert workspace == 0
    expected = reference.unfold_grad(np.ones(grad.shape, np.float32), *geometry)
    assert_same(aclnn.unfold_grad(executor).astype(ms.float32), expected)


@pytest.mark.parametrize(
    ("dtype", "dim", "cap"),
    [(ms.float32, 1, 49088), (ms.float16, 1, 32720), (ms.float32, 0, 88), (ms.float16, 0, 72)],
)
def test_caps(dtype, dim, cap):
    shape = (2, cap + 1) if dim else (cap + 1, 2)
    for size, step in ((cap, 1), (1, cap)):
        assert_unfold_grad(grad_call(shape, dim, size, step, dtype))
    for size, step in ((cap + 1, 1), (1, cap + 1)):
        beyond = grad_call(shape, dim, size, step, dtype)
        assert_refused(aclnn.unfold_grad_get_workspace_size, beyond, TILING, True)
        assert_unfold_grad(grad_call(shape, dim, size, step, ms.bfloat16))


@pytest.mark.parametrize(
    "arguments", [((1,), 0, 1, 1), ((5,), 0, 5, 1), ((1,) * 5 + (4, 3), 5, 2, 1)]
)
def test_unfold_grad_accepts(arguments):
    assert_unfold_grad(grad_call(*arguments))


GRAD = ones((2, 2))


@pytest.mark.parametrize(
    ("arguments", "status", "plain_accepts"),
    [
        ((None, [5], 0, 2, 2), NULL, False),
        ((GRAD, None, 0, 2, 2), NULL, False),
        (grad_call((5,), 0, 2, 2, ms.float64), INVALID, True),
        (grad_call((5,), 0, 2, 2, ms.int32), INVALID, False),
        ((ones((1,)), [], 0, 1, 1), INVALID, True),
        ((ones(()), [1], 0, 1, 1), INVALID, False),
        (grad_call((1,) * 8, 7, 1, 1), INVALID, False),
        ((GRAD, [6], 0, 2, 2), TILING, False),
        ((ones((1, 2, 2)), [5], 0, 2, 2), TILING, False),
        (grad_call((5,), 0, 0, 2), TILING, True),
        ((GRAD, [1], 0, 2, 2), TILING, False),
        ((GRAD, [5], 0, 2, 0), TILING, False),
        (grad_call((4, 2, 2), 0, 2, 2), TILING, True),
        (grad_call((5,), -1, 2, 2), TILING, True),
        ((GRAD, [5], 1, 2, 2), TILING, False),
    ],
)
def test_unfold_grad_refuses(arguments, status, plain_accepts):
    assert_refused(aclnn.unfold_grad_get_workspace_size, arguments, status, plain_accepts)


@pytest.mark.parametrize(
    "dtype", [ms.float32, ms.float16, ms.bfloat16, ms.int32, ms.int8, ms.uint8]
)
@pytest.mark.parametrize(("x", "y"), [((3,), (3,)), ((1,) * 8, (1,)), ((2, 3), (1,) * 8)])
def test_relu_grad_v3_accepts(dtype, x, y):
    result = aclnn.relu_grad_v3(
        aclnn.relu_grad_v3_get_workspace_size(ones(x, dtype), ones(y, dtype))[1]
    )
    assert result.dtype == dtype
    assert_same(result.astype(ms.float32), np.ones(x, np.float32))


@pytest.mark.parametrize(
    ("arguments", "status", "plain_accepts"),
    [
        ((None, GRAD), NULL, False),
        ((GRAD, None), NULL, False),
        ((ones(2, ms.float64), ones(2, ms.float64)), INVALID, True),
        ((GRAD, ones((2, 2), ms.float16)), INVALID, False),
        ((ones(()), ones(1)), INVALID, True),
        ((GRAD, ones(())), INVALID, True),
        ((ones((1,) * 9), ones(1)), INVALID, False),
        ((GRAD, ones(2)), INVALID, True),
        ((GRAD, ones(3)), INVALID, False),
    ],
)
def test_relu_grad_v3_refuses(arguments, status, plain_accepts):
    assert_refused(aclnn.relu_grad_v3_get_workspace_size, arguments, status, plain_accepts)


def test_second_stage_needs_its_own_executor():
    assert_refused(aclnn.unfold_grad, [None], NULL, False)
    assert_refused(
        aclnn.unfold_grad, aclnn.relu_grad_v3_get_workspace_size(GRAD, GRAD)[1:], INVALID, False
    )


def test_first_stage_computes_nothing(no_eager_operators):
    assert aclnn.unfold_grad_get_workspace_size(GRAD, [5], 0, 2, 2)[0] == 0
    assert aclnn.relu_grad_v3_get_workspace_size(GRAD, GRAD, backend="primitives")[0] > 0


def both_operators(grad):
    _, executor = aclnn.unfold_grad_get_workspace_size(grad, [5], 0, 2, 2)
    summed = aclnn.unfold_grad(executor)
    _, executor = aclnn.relu_grad_v3_get_workspace_size(summed, summed)
    return aclnn.relu_grad_v3(executor)


def test_inside_a_cell(mode):
    grad = Tensor([[1.0, -2.0], [3.0, 4.0]])
    assert_same(Call(both_operators)(grad), np.array([1, 0, 3, 4, 0], np.float32))
    assert_same(Gradients(Call(both_operators))(grad), np.array([[1, 0], [1, 1]], np.float32))
    assert_refused(Call(both_operators), [ones((3, 2))], TILING, False)
