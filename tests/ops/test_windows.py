"""The contract of unfold and unfold_grad: its listed cases, dtypes, limits and errors."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from ms_ops.lowering import block_lookup
from ms_ops.lowering.geometry import Window
from ms_ops.samples import reference
from ms_ops.samples.cases import UnfoldGradLike

from ..helpers import Call, Gradients, assert_same, finish

every_backend = pytest.mark.parametrize("backend", ["native", "primitives", "akg"])


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).astype(dtype).reshape(shape)


def floats(values):
    return np.array(values, np.float32)


@every_backend
def test_listed_values(backend, mode):
    windows = ms_ops.Unfold(0, 2, 2, backend=backend)(Tensor(counting(7)))
    assert_same(windows, floats([[1, 2], [3, 4], [5, 6]]))
    summed = ms_ops.UnfoldGrad([7], 0, 2, 2, backend=backend)(windows)
    assert_same(summed, floats([1, 2, 3, 4, 5, 6, 0]))
    assert_same(
        ms_ops.UnfoldGrad([8, 2], 0, 3, 2, backend=backend)(Tensor(counting(3, 2, 3))),
        floats([[1, 4], [2, 5], [10, 16], [8, 11], [22, 28], [14, 17], [15, 18], [0, 0]]),
    )
    gradient = Gradients(ms_ops.Unfold(0, 2, 3, backend=backend))(Tensor(counting(8)))
    assert_same(gradient, floats([1, 1, 0, 1, 1, 0, 1, 1]))


@every_backend
@pytest.mark.parametrize(
    ("shape", "window", "result"),
    [
        ((), (0, 1, 1), (1,)),
        ((), (-1, 0, 1), (0,)),
        ((0, 5), (1, 2, 2), (0, 2, 2)),
        ((5,), (0, 0, 2), (3, 0)),
        ((0,), (0, 0, 1), (1, 0)),
        ((5,), (0, 2, 2**62), (1, 2)),
        ((2, 1, 1, 13, 1, 1, 2), (-4, 7, 2), (2, 1, 1, 4, 1, 1, 2, 7)),
    ],
)
def test_edge_shapes(backend, mode, shape, window, result):
    x, grad = counting(*shape), counting(*result)
    cell = ms_ops.Unfold(*window, backend=backend)
    assert_same(cell(Tensor(x)), reference.unfold(x, *window).reshape(result))
    expected = reference.unfold_grad(grad, shape, *window)
    assert_same(ms_ops.UnfoldGrad(shape, *window, backend=backend)(Tensor(grad)), expected)
    assert_same(Gradients(cell, sens=True)(Tensor(x), Tensor(grad)), expected)


@every_backend
def test_half_sums_do_not_stall(backend, mode):
    ones = Tensor(np.ones((3000, 3000), np.float16))
    assert ms_ops.UnfoldGrad([5999], 0, 3000, 1, backend=backend)(ones).asnumpy()[2999] == 3000


@every_backend
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2"])
def test_unfold_copies_any_dtype(backend, mode, dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(8 * 35), dtype)[:35].reshape(7, 5)
    x = x.view("u1") > 127 if dtype == "?" else x.copy()
    assert_same(ms_ops.Unfold(0, 3, 2, backend=backend)(Tensor(x)), reference.unfold(x, 0, 3, 2))


def test_special_values_stay_in_their_windows(backend, mode):
    grad = counting(2, 20, 5)
    grad[0, 3, 4], grad[1, 7, 0], grad[1, 19, 4] = np.nan, np.inf, -np.inf
    result = ms_ops.UnfoldGrad([2, 44], 1, 5, 2, backend=backend)(Tensor(grad))
    assert_same(result, reference.unfold_grad(grad, (2, 44), 1, 5, 2))


def test_numpy_integers_and_lists(backend, mode):
    dim, size, step, sizes = np.int64(-1), np.int32(3), np.uint8(2), [np.int64(2), 7]

    def both(x):
        windows = ms_ops.unfold(x, dim, size, step, backend=backend)
        return ms_ops.unfold_grad(windows, sizes, dim, size, step, backend=backend)

    x = counting(2, 7)
    expected = reference.unfold_grad(reference.unfold(x, 1, 3, 2), (2, 7), 1, 3, 2)
    assert_same(Call(both)(Tensor(x)), expected)


def test_results_that_differ_only_in_shape_are_not_confused(backend):
    for length in (6, 7):
        assert ms_ops.unfold_grad(ops.ones((3, 2)), [length], 0, 2, 2, backend=backend).shape == (
            length,
        )


def test_primitives_index_does_not_grow_with_the_batch(graph_mode, tmp_path):
    def exported_bytes(batch):
        network = Gradients(ms_ops.Unfold(1, 16, 4, backend="primitives"), sens=True)
        inputs = ops.ones((batch, 64)), ops.ones((batch, 13, 16))
        ms.export(Call(network), *inputs, file_name=f"b{batch}", file_format="MINDIR")
        return (tmp_path / f"b{batch}.mindir").stat().st_size

    assert exported_bytes(4000) < exported_bytes(1) + 1000


class Critic(nn.Cell):
    def __init__(self, backend, weight):
        super().__init__()
        self.backend, self.weight = backend, ms.Parameter(Tensor(weight), name="weight")

    def construct(self, x):
        windows = ms_ops.unfold(x, 0, 3, 2, backend=self.backend)
        return ms_ops.relu(ops.MatMul()(windows, self.weight), backend=self.backend) ** 2


class Penalty(nn.Cell):
    def __init__(self, critic):
        super().__init__()
        self.critic, self.grad = critic, ops.GradOperation()

    def construct(self, x):
        return (self.grad(self.critic)(x) - 1) ** 2


def test_weight_gradient_of_a_gradient_penalty(backend, mode):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal(10), rng.standard_normal((3, 4))

    def penalty(weight):
        hidden = reference.relu(reference.unfold(x, 0, 3, 2) @ weight)
        return ((reference.unfold_grad(2 * hidden @ weight.T, (10,), 0, 3, 2) - 1) ** 2).sum()

    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    expected = np.reshape(
        [(penalty(weight + h) - penalty(weight - h)) / 2e-6 for h in steps], (3, 4)
    )
    network = Penalty(Critic(backend, weight))
    weights = ms.ParameterTuple(network.trainable_params())
    assert_same(ops.GradOperation(get_by_list=True)(network, weights)(Tensor(x)), expected, 1e-6)


@pytest.mark.slow
def test_dynamic_length_below_size_raises(backend, graph_mode):
    length = 4
    cell = ms_ops.Unfold(1, 5, 2, backend=backend)
    cell.set_inputs(Tensor(shape=[2, None], dtype=ms.float32))
    with pytest.raises(RuntimeError, match=rf"the length {length} of axis 1|\[0, {length}\)"):
        finish(cell(ops.ones((2, length))))
    # MindSpore retires a graph that has failed, so the next call needs a Cell of its own.
    cell = ms_ops.Unfold(1, 5, 2, backend=backend)
    assert_same(cell(Tensor(counting(2, 8))), reference.unfold(counting(2, 8), 1, 5, 2))


# MindSpore takes seconds to give up a graph, so each misfit meets one route by default.
@pytest.mark.parametrize(
    ("size", "step", "beyond", "windows"),
    [
        pytest.param(*window, *misfit, marks=pytest.mark.exhaustive if (i + j) % 2 else ())
        for i, window in enumerate([(5, 2), (20, 8)])
        for j, misfit in enumerate([(-1, 0), (-1, 1), (0, 2), (30, 1)])
    ],
)
@pytest.mark.slow
def test_dynamic_windows_that_do_not_fit_raise(backend, graph_mode, size, step, beyond, windows):
    cell = UnfoldGradLike(1, size, step, backend=backend)
    cell.set_inputs(
        Tensor(shape=[2, None, size], dtype=ms.float32), Tensor(shape=[2, None], dtype=ms.float32)
    )
    with pytest.raises(RuntimeError, match=r"For 'unfold_grad'|must be in|does not index"):
        finish(cell(ops.ones((2, windows, size)), ops.ones((2, size + beyond))))


def test_calls_with_equal_shapes_keep_their_own_gradients(backend, mode):
    x, sens = Tensor(counting(9)), counting(2, 2)
    for step in (4, 5, 6):
        gradient = Gradients(ms_ops.Unfold(0, 2, step, backend=backend), sens=True)(x, Tensor(sens))
        assert_same(gradient, reference.unfold_grad(sens, (9,), 0, 2, step))


@pytest.mark.parametrize("step", [2, 8])
def test_windows_are_added_from_first_to_last(step, backend, mode):
    # In float32, (2**24 + 1) + 1 is 2**24, and (1 + 1) + 2**24 is not.
    grad_out = floats([2**24, 1, 1])[:, None].repeat(3 * step, 1)
    summed = ms_ops.UnfoldGrad([5 * step], 0, 3 * step, step, backend=backend)(Tensor(grad_out))
    assert summed.asnumpy()[2 * step : 3 * step].tolist() == [2**24] * step


@pytest.mark.parametrize(
    ("length", "size", "step"), [(700, 64, 1), (1659, 20, 2), (3001, 48, 9), (9001, 400, 160)]
)
def test_large_windows_that_start_off_the_grid_of_their_blocks(length, size, step, mode):
    x = counting(2, 3, length)
    expected = np.lib.stride_tricks.sliding_window_view(x, size, 2)[:, :, ::step]
    assert block_lookup.best_block(Window(x.shape, 2, size, step))
    assert_same(ms_ops.Unfold(2, size, step, backend="primitives")(Tensor(x)), expected)


def test_blocks_under_a_dynamic_length(graph_mode):
    cell = ms_ops.Unfold(1, 64, 24, backend="primitives")
    cell.set_inputs(Tensor(shape=[None, None], dtype=ms.float32))
    assert block_lookup.best_block(Window((-1, -1), 1, 64, 24))
    for shape in ((2, 64), (1, 87), (3, 88), (0, 100), (2, 301)):
        x = counting(*shape)
        assert_same(cell(Tensor(x)), np.lib.stride_tricks.sliding_window_view(x, 64, 1)[:, ::24])
    with pytest.raises((RuntimeError, ValueError)):
        finish(cell(Tensor(counting(2, 63))))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_large_eager_windows_along_an_earlier_axis(dtype):
    x = Tensor((counting(4, 301, 40) % 7).astype(dtype))
    windows = [ms_ops.unfold(x, 1, 6, 2, backend=name) for name in ("native", "primitives")]
    expected = np.lib.stride_tricks.sliding_window_view(x.asnumpy(), 6, 1)[:, ::2]
    assert_same(windows[1], expected)
    signal = ms_ops.unfold_grad(windows[0], x.shape, 1, 6, 2, backend="primitives")
    assert_same(signal, reference.unfold_grad(expected, x.shape, 1, 6, 2).astype(dtype))
