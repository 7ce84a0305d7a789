"""The contract of relu and relu_grad_v3: special values, dtypes and broadcasting."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops.compat.ir import compiled_nodes
from ms_ops.lowering.cpu import FEWEST_FOR_BITS
from ms_ops.samples import reference

from ..helpers import Gradients, assert_same, finish, fixed_arity

every_backend = pytest.mark.parametrize("backend", ["native", "primitives", "akg"])
NUMPY = {ms.float16: "f2", ms.bfloat16: "f4", ms.float32: "f4", ms.float64: "f8"}


@every_backend
@pytest.mark.parametrize("dtype", NUMPY, ids=str)
def test_special_values(backend, mode, dtype):
    tiny = 2.0**-133 if dtype == ms.bfloat16 else np.finfo(NUMPY[dtype]).smallest_subnormal
    if (backend, mode) == ("akg", "graph"):
        # A limit that the docs state: AKG cannot see bits, and graph threads flush subnormals.
        tiny = np.finfo(NUMPY[dtype]).smallest_normal
    signs = np.array(
        [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny, 1, -1], NUMPY[dtype]
    )
    x, y = (grid.copy() for grid in np.meshgrid(signs, signs))
    inputs = Tensor(x).astype(dtype), Tensor(y).astype(dtype)
    results = ms_ops.ReluGradV3(backend=backend)(*inputs), ms_ops.ReLU(backend=backend)(inputs[0])
    assert_same(results, (reference.relu_grad_v3(x, y), reference.relu(x)))
    for result in finish(results):
        assert not np.signbit(result[~(x > 0)]).any()


@every_backend
@pytest.mark.parametrize("dtype", ["i4", "i1", "u1"])
def test_integers(backend, mode, dtype):
    limits = np.iinfo(dtype)
    x = np.resize(np.array([limits.min, 0, 1, limits.max, limits.min + 1], dtype), 77)
    y = x[::-1].copy()
    assert_same(
        ms_ops.ReluGradV3(backend=backend)(Tensor(x), Tensor(y)), reference.relu_grad_v3(x, y)
    )
    assert_same(ms_ops.ReLU(backend=backend)(Tensor(x)), reference.relu(x))


@every_backend
@pytest.mark.parametrize(
    ("x_shape", "y_shape"),
    [
        ((), ()),
        ((), (1, 1)),
        ((), (4,)),
        ((3, 4), ()),
        ((4, 1), (5,)),
        ((0, 3), (1,)),
        ((1,), (2, 0)),
    ],
)
@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16], ids=str)
def test_broadcasting_and_its_gradient(backend, mode, x_shape, y_shape, dtype):
    rng = np.random.default_rng(0)
    x, y = (np.asarray(rng.integers(-3, 5, shape), np.float32) for shape in (x_shape, y_shape))
    cell, inputs = ms_ops.ReluGradV3(backend=backend), (Tensor(x, dtype), Tensor(y, dtype))
    assert_same(cell(*inputs), reference.relu_grad_v3(x, y))
    units = np.eye(y.size, dtype=np.float32).reshape(y.size, *y_shape)
    passed = np.array([reference.relu_grad_v3(x, unit).sum() for unit in units], np.float32)
    assert_same(Gradients(cell)(*inputs), (np.zeros_like(x), passed.reshape(y_shape)))


def test_dynamic_axes_may_broadcast_at_run_time(backend, graph_mode):
    network = fixed_arity(Gradients(ms_ops.ReluGradV3(backend=backend)), 2)
    network.set_inputs(*[Tensor(shape=[None, None], dtype=ms.float32)] * 2)
    x = np.array([[1, -1, 1], [1, 1, -1]], np.float32)
    for shape, passed in (((1, 3), [[2, 1, 1]]), ((2, 1), [[2], [2]]), ((2, 3), x > 0)):
        gradient = network(Tensor(x), ms.ops.ones(shape))[1]
        assert_same(gradient, np.array(passed, np.float32))


def operators_in(cell, *inputs):
    return {node.name for node in compiled_nodes(cell, inputs)}


def test_flushing_subnormals_leaves_only_stock_operators(graph_mode, monkeypatch):
    x = Tensor([np.nan, -0.0, -1, 2, np.inf], ms.float32)
    assert "Angle" in operators_in(ms_ops.ReLU(backend="primitives"), x)
    with ms_ops.use_backend("primitives", flush_subnormals=True):
        assert operators_in(ms_ops.ReLU(), x) == {"ReLU"}
        assert operators_in(ms_ops.ReluGradV3(), x, x) == {"ReluGrad"}
        for result in (ms_ops.ReLU()(x), ms_ops.ReluGradV3()(x, x), ms_ops.relu(x)):
            assert result.asnumpy().tobytes() == np.float32([0, 0, 0, 2, np.inf]).tobytes()
    monkeypatch.setenv("MS_OPS_FLUSH_SUBNORMALS", "1")
    assert operators_in(ms_ops.ReLU(backend="primitives"), x) == {"ReLU"}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_eager_subnormals_pass_on_every_thread(dtype):
    """MindSpore tries several ways to share a kernel out, and only some of its threads flush."""
    x = Tensor(np.full(2**18, np.finfo(dtype).smallest_subnormal))
    for _ in range(40):
        assert ms_ops.relu(x, backend="primitives").asnumpy().all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values_of_a_large_eager_tensor(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.resize(
        np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny, 1], dtype),
        FEWEST_FOR_BITS,
    )
    cell = ms_ops.ReLU(backend="primitives")
    assert_same(cell(Tensor(x)), reference.relu(x))
    assert_same(Gradients(cell)(Tensor(x)), (x > 0).astype(dtype))
