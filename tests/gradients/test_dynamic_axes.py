"""Second derivatives in a graph whose inputs have dynamic axes."""

import zlib
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops

from .. import dynamic, layers
from ..helpers import assert_same

pytestmark = pytest.mark.slow

# MindSpore's rules for these find their axes at run time, each with other operands.
BASIC = {
    "x * y + x / p": "x * y + x / p",
    "ops.matmul(x, y.T)": "x @ y.T",
    "ops.dense(x[None], y)": "x[None] @ y.T",
    "x.mean(0) * mint.mean(y, 1, True) + x.sum()": "x.mean(0) * y.mean(1)[:, None] + x.sum()",
    "ops.where(x > 0, x, y[0])": "np.where(x > 0, x, y[0])",
    "ops.cat([x, y * x], 0)": "np.concatenate([x, y * x])",
    "ops.fftshift(x) * ops.ifftshift(y, 0)": "np.fft.fftshift(x) * np.fft.ifftshift(y, 0)",
    "ops.sort(x, 0)[0]": "np.sort(x, 0)",
    "x[1:, ::-1][:, None] - y[None]": "x[1:, ::-1][:, None] - y[None]",
    "ops.unsorted_segment_sum(x * y, labels, 4)": "np.eye(4)[labels].T @ (x * y)",
}
CALLS = BASIC | layers.FORWARDS
# Their first derivative raises already, in MindSpore's shape inference.
NO_FIRST = ("ops.interpolate(volume", "ops.kl_div", "fft(", "fft2(", "ops.matrix_solve")
NO_SECOND = ("ops.LSTM", "ops.pinv")
# Their rules have a route of their own for dynamic shapes.
OWN_ROUTE = ("logit(p)", "BatchNorm2d", '2, "same")(image)', "ReflectionPad2d", "svd(x.T)", "pdist")


def combinations():
    for call in CALLS:
        for kind in (kind for kind in dynamic.AXES if dynamic.has_axes(call, kind)):
            draw = zlib.crc32(f"{call} {kind}".encode())
            is_special = call in BASIC or any(part in call for part in OWN_ROUTE)
            is_chosen = draw % 2 == 0 if is_special else draw % 24 == 0
            yield pytest.param(call, kind, marks=() if is_chosen else pytest.mark.exhaustive)


@pytest.mark.parametrize(("call", "kind"), list(combinations()))
def test_a_second_derivative_is_right(call, kind, graph_mode, monkeypatch):
    # MindSpore's own interpolate and narrow check a dynamic shape in Python.
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    try:
        values = dynamic.derivative(call, kind, 2, CALLS)
    except (RuntimeError, ValueError):
        if not any(part in call for part in NO_FIRST + NO_SECOND):
            raise
        return
    assert layers.is_close(values, layers.expected(call, CALLS)[0][1])
    assert not list(Path().rglob("*.ir"))


def test_a_third_derivative(graph_mode):
    call = "ops.where(x > 0, x, y[0])"
    values = dynamic.derivative(call, "batch", 3, CALLS)
    assert layers.is_close(values, layers.expected(call, CALLS)[0][2])


def mean_cube(x):
    return (ops.cat([x, x * 2]) ** 3).mean()


def curvature(x):
    return ms_ops.grad(ms_ops.grad(mean_cube))(x)


def test_jit_with_dynamic_shapes_of_its_own_choosing():
    compiled = ms.jit(curvature, dynamic=1)
    for length in (2, 3, 5, 1, 8):
        x = np.arange(length, dtype=np.float32) + 1
        assert_same(compiled(Tensor(x)), 27 * x / length, 1e-5)


def cut_by_its_size(x):
    rows, columns = x.shape
    y = x * 1
    y[:, columns // 2 :: -1] = x[:, : columns // 2 + 1] ** 2
    parts = y[..., : columns - 1], y[rows + 3 :: -1], y[rows - 1 :, rows::-1], y[rows - 1, ::rows]
    return sum([(part**2).sum() * (n + 1) for n, part in enumerate(parts)])


def stepped_by_its_size(x):
    step = 2 * x.shape[0] - 5  # -1 for two rows, and 1 for three
    y = x * 1
    y[:, 2::step] = x[:, :3] ** 2
    parts = y[7::step], y[1:, ::step][:, :1], y[:, 9 : 1 : 2 * step], y[1::step]
    return sum([(part**2).sum() * (n + 1) for n, part in enumerate(parts)])


@pytest.mark.parametrize("function", [cut_by_its_size, stepped_by_its_size])
def test_an_index_that_holds_a_size_of_the_run(function, graph_mode):
    class Slope(nn.Cell):
        def construct(self, x):
            return ms_ops.grad(function)(x)

    cell = Slope()
    cell.set_inputs(Tensor(shape=[None, None], dtype=ms.float32))
    for shape in ((2, 4), (3, 5)):
        x = np.random.default_rng(0).uniform(0.5, 1.5, shape)
        steps = np.eye(x.size).reshape(-1, *shape) * 1e-6
        expected = [(function(x + d) - function(x - d)) / 2e-6 for d in steps]
        assert_same(cell(Tensor(x, ms.float32)), np.float32(expected).reshape(shape), 1e-4)


def test_a_transform_along_a_dynamic_axis(graph_mode):
    call, forwards = "ops.Real()(ops.rfft(x))", layers.FORWARDS
    values = dynamic.derivative(call, "size", 1)
    assert layers.is_close(values, layers.expected(call, forwards)[0][0])


def test_a_recurrent_layer_with_a_dynamic_batch(graph_mode):
    class Curvature(nn.Cell):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(2, 2)

        def outputs(self, x):
            return self.lstm(x)[0]

        def construct(self, x):
            return ms_ops.grad(ms_ops.grad(self.outputs))(x)

    cell, x = Curvature(), np.random.default_rng(0).random((2, 3, 2), np.float32)
    static = cell(Tensor(x)).asnumpy()
    cell.set_inputs(Tensor(shape=[2, None, 2], dtype=ms.float32))
    for batch in (3, 2):
        assert_same(cell(Tensor(x[:, :batch].copy())), static[:, :batch], 1e-4)
