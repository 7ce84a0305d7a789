"""Windows over several axes, im2col and col2im: any geometry, dtypes, torch's calls and errors."""

import math
import random

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.samples import reference
from ms_ops.samples.cases import Col2ImLike, UnfoldAxesGradLike

from .. import layers
from ..helpers import Call, Gradients, assert_same, finish


def whole_numbers(shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def random_window(rng, lengths):
    """The sizes, steps, dilations and paddings of windows that fit."""

    def one(length):
        while True:
            size, step, dilation = rng.randint(1, 4), rng.randint(1, 4), rng.choice([1, 1, 2, 3])
            padding = rng.choice([0, 1, "same", (rng.randint(0, 4), rng.randint(0, 4))])
            if (
                padding == "same"
                or (size - 1) * dilation < length + np.broadcast_to(padding, 2).sum()
            ):
                return size, step, dilation, padding

    return tuple(zip(*map(one, lengths)))


def seeds(quick, count):
    marked = [pytest.param(n, marks=[pytest.mark.exhaustive] * (n >= quick)) for n in range(count)]
    return pytest.mark.parametrize("seed", marked)


@seeds(4, 60)
def test_windows_along_any_axes(seed, backend, mode):
    rng, count = random.Random(seed), seed % 4 + 1
    shape = [rng.randint(1, 6 - count) for _ in range(rng.randint(count, 8 - count))]
    dims = tuple(
        axis - rng.choice([0, len(shape)]) for axis in rng.sample(range(len(shape)), count)
    )
    sizes, steps, dilation, padding = window = random_window(rng, [shape[axis] for axis in dims])
    options = {"dilation": dilation, "padding": padding, "backend": backend}
    x = whole_numbers(shape)
    windows = reference.unfold_axes(x, dims, *window)
    assert_same(ms_ops.Unfold(dims, sizes, steps, **options)(Tensor(x)), windows)
    grad = whole_numbers(windows.shape)
    given = [n if {axis, axis - len(shape)} & set(dims) else None for axis, n in enumerate(shape)]
    summed = ms_ops.UnfoldGrad(given, dims, sizes, steps, **options)(Tensor(grad))
    assert_same(summed, reference.unfold_axes_grad(grad, shape, dims, *window))


@seeds(3, 60)
def test_columns_of_any_image(seed, backend, mode):
    rng, reduction = random.Random(seed), ("sum", "mean")[seed % 2]
    spatial = [rng.randint(1, 7) for _ in range(seed % 3 + 1)]
    sizes, steps, dilation, padding = random_window(rng, spatial)
    window, x = (
        (sizes, dilation, padding, steps),
        whole_numbers([*[2] * rng.randint(0, 1), 3, *spatial]),
    )
    columns = reference.im2col(x, *window)
    assert_same(ms_ops.Im2Col(*window, backend=backend)(Tensor(x)), columns)
    columns = whole_numbers(columns.shape)
    image = ms_ops.Col2Im(spatial, *window, reduction=reduction, backend=backend)(Tensor(columns))
    assert_same(image, reference.col2im(columns, spatial, *window, reduction=reduction), 1e-6)


def test_listed_values(backend):
    x = Tensor([1, 2, 3, 4, 5])
    for options, windows in (
        ({"padding": (1, 0)}, [[0, 1], [2, 3], [4, 5]]),
        ({"padding": "same"}, [[1, 2], [3, 4], [5, 0]]),
        ({"padding": 1, "dilation": 3}, [[0, 3], [2, 5]]),
    ):
        assert ms_ops.unfold(x, 0, 2, 2, **options, backend=backend).tolist() == windows
    image = Tensor(whole_numbers((2, 5, 6)))
    in_turn = ms_ops.unfold(ms_ops.unfold(image, 2, 3, 2), 1, 2, 1)
    assert_same(ms_ops.unfold(image, (2, 1), (3, 2), (2, 1), backend=backend), in_turn.asnumpy())
    assert ms_ops.im2col(ops.ones((2, 3, 4, 4, 4)), 2, backend=backend).shape == (2, 24, 27)


@pytest.mark.parametrize("window", [(3, 1, 1, 1), ((2, 3), (2, 1), (0, 2), (1, 2))])
def test_the_layout_is_that_of_mindspores_two_dimensional_operators(window, backend):
    x = Tensor(whole_numbers((2, 3, 6, 7)))
    columns = ops.unfold(x, *window)
    assert_same(ms_ops.im2col(x, *window, backend=backend), columns.asnumpy())
    folded = ops.fold(columns, Tensor([6, 7], ms.int32), *window).asnumpy()
    assert_same(ms_ops.col2im(columns, (6, 7), *window, backend=backend), folded)


def test_the_mean_undoes_im2col_and_leaves_zero_where_no_window_is(backend):
    x = whole_numbers((1, 2, 6, 7))
    columns = ms_ops.im2col(Tensor(x), 3, stride=2, backend=backend)
    x[:, :, 5] = 0
    assert_same(ms_ops.col2im(columns, (6, 7), 3, stride=2, reduction="mean", backend=backend), x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f8"])
def test_any_dtype_is_copied(dtype, backend, mode):
    x = np.frombuffer(np.random.default_rng(0).bytes(8 * 70), dtype)[:70].reshape(2, 7, 5)
    x = x.view("u1") > 127 if dtype == "?" else x.copy()
    window = (3, 2), (1, 1), (1, 1), (2, 2)
    assert_same(ms_ops.Im2Col(*window, backend=backend)(Tensor(x)), reference.im2col(x, *window))


def test_half_sums_do_not_stall(backend):
    ones = Tensor(np.ones((50, 50, 50, 50), np.float16))
    assert ms_ops.unfold_grad(ones, [99, 99], (0, 1), 50, 1, backend=backend)[49, 49].item() == 2500


def test_special_values_stay_in_their_windows(backend, mode):
    window, columns = ((3, 3), (1, 2), (1, 2), (1, 1)), whole_numbers((2, 9, 30))
    columns[0, 0, 0], columns[0, 4, 7], columns[1, 8, 9] = np.nan, np.inf, np.nan
    image = ms_ops.Col2Im((5, 6), *window, backend=backend)(Tensor(columns))
    assert_same(image, reference.col2im(columns, (5, 6), *window))


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((0, 4, 4), ((2, 2), (1, 1), (1, 1), (1, 0))),
        ((2, 0, 4), ((2, 2), (1, 1), (1, 1), (1, 0))),
        ((2, 0, 4), ((2, 2), (1, 1), (1, 1), ("same", 0))),
        ((2, 3, 4), ((0, 2), (2, 1), (2, 1), (0, 0))),
        ((2, 3, 4), ((3, 3), (1, 1), (10**5, 10**5), (10**5, 10**5))),
    ],
)
def test_edge_shapes(shape, window, backend, mode):
    x, (size, step, dilation, padding) = whole_numbers(shape), window
    cell = ms_ops.Unfold((1, 2), size, step, dilation=dilation, padding=padding, backend=backend)
    windows = reference.unfold_axes(x, (1, 2), *window)
    assert_same(cell(Tensor(x)), windows)
    gradient = Gradients(cell, sens=True)(Tensor(x), Tensor(windows))
    assert_same(gradient, reference.unfold_axes_grad(windows, shape, (1, 2), *window))


@pytest.mark.parametrize("dim", [1, (1,)])
def test_one_cell_serves_any_batch(dim, backend, mode):
    cell = ms_ops.UnfoldGrad([None, 7], dim, 3, 2, backend=backend)
    if mode == "graph":
        cell.set_inputs(Tensor(shape=[None, 3, 3], dtype=ms.float32))
    for batch in (2, 5):
        grad = whole_numbers((batch, 3, 3))
        assert_same(cell(Tensor(grad)), reference.unfold_grad(grad, (batch, 7), 1, 3, 2))


def test_calls_that_differ_only_in_padding_are_not_confused(backend, mode):
    x = whole_numbers((6,))
    for padding in ((2, 0), (1, 1), [0, 2]):
        call = f"ms_ops.unfold(x, [0], 3, 1, padding=[{padding}], backend={backend!r})"
        windows = Call(layers.define(f"def run(x):\n    return {call}", ms_ops=ms_ops))(Tensor(x))
        assert_same(windows, reference.unfold_axes(x, [0], [3], [1], [1], [padding]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda backend: ms_ops.Im2Col(3, 2, backend=backend), [(1, 1, 4, 9)]),
        (
            lambda backend: UnfoldAxesGradLike((0, 1), 2, 1, 1, 1, backend=backend),
            [(4, 5, 2, 2), (3, 3)],
        ),
        (
            lambda backend: Col2ImLike(2, 1, 0, 1, reduction="sum", backend=backend),
            [(2, 4, 6), (2, 1, 3, 3)],
        ),
    ],
)
def test_dynamic_windows_that_do_not_fit_raise(make, shapes, backend, graph_mode):
    cell = make(backend)
    cell.set_inputs(*(Tensor(shape=[None] * len(shape), dtype=ms.float32) for shape in shapes))
    with pytest.raises(
        RuntimeError, match=r"For '(im2col|col2im|unfold_grad)'|must be in|not index"
    ):
        finish(cell(*map(ops.ones, shapes)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("unfold(x, (1, -2), 2, 1)", ValueError, r"'dim' must have distinct axes.*\(1, -2\)"),
        ("unfold(x, (), 2, 1)", ValueError, "'dim' must have at least one axis"),
        ("unfold(x, (0, 3), 2, 1)", ValueError, r"'dim' must be in \[-3, 3\)"),
        ("unfold(x, (1, 2), (2, 2, 2), 1)", ValueError, "'size' must .* each of the 2 axes"),
        ("unfold(x, 1, (2,), 1, padding=1)", TypeError, "'size' must be a constant int"),
        ("unfold(x, 1, 3, 1, dilation=2)", ValueError, "'size' must fit the length 4 of axis 1"),
        ("unfold(x, 1, 3, 1, dilation=0)", ValueError, "'dilation' must be at least 1, but got 0"),
        ("unfold(x, 1, 3, 1, dilation=1.0)", TypeError, "'dilation' must be a constant int"),
        ("unfold(x, 1, 3, 1, padding=-1)", ValueError, "'padding' must be at least 0, but got -1"),
        ("unfold(x, 1, 3, 1, padding='valid')", ValueError, "'padding' must .* got 'valid'"),
        ("unfold(x, 1, 3, 1, padding=(1, 1, 1))", ValueError, "'padding' must be an int, a pair"),
        ("unfold(x, (1,), 3, 1, padding=((1, 1.0),))", TypeError, "'padding' must be a constant"),
        ("unfold(x, 1, 3, 1, padding=2**31)", ValueError, r"'padding' must be below 2\*\*31"),
        ("unfold(x, (1, 2), 3, 1, padding=2**30)", ValueError, r"at most 8 axes and 2\*\*36"),
        ("unfold_grad(x, [None, None], 1, 5, 1)", ValueError, "'input_sizes' must give the length"),
        ("unfold_grad(x, [2, 9], (1,), 5, 1)", ValueError, r"'grad_out' must .* \(2, 5, 5\)"),
        ("im2col(x, 0)", ValueError, "'kernel_size' must be at least 1, but got 0"),
        ("im2col(x, (1, 1, 1, 1))", ValueError, "'kernel_size' must have one to three axes"),
        ("im2col(x, (1, 1, 1))", ValueError, "'x' must be .* with 3 spatial axes"),
        ("im2col(x, 2, stride=(1, 1, 1))", ValueError, "'stride' must .* each of the 2 axes"),
        ("im2col(x, 5)", ValueError, "'kernel_size' must fit the length 4"),
        ("col2im(x, (4, 4), 3)", ValueError, "'columns' must have a multiple of the kernel's 9"),
        ("col2im(x, (4, 4), 2)", ValueError, r"'columns' must have the shape \(2, 4, 9\)"),
        ("col2im(x, (2, 6), (2,))", ValueError, "'kernel_size' must .* each of the 2 axes"),
        ("col2im(x, (2, -6), 2)", ValueError, "'output_size' must have no negative extent"),
        ("col2im(x, (2, 6), 2, reduction='max')", ValueError, "'reduction' must .* got 'max'"),
        ("col2im(x.int(), (2, 6), 2)", TypeError, "'columns' must have the dtype"),
        ("Im2Col(2, padding=-1)", ValueError, "'padding' must be at least 0"),
        ("Col2Im((2, 2), (1, 1, 1))", ValueError, "'kernel_size' must .* each of the 2 axes"),
        ("Unfold((0, 1), 2, (1,))", ValueError, "'step' must .* each of the 2 axes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=rf"For '{call.partition('(')[0]}', the .*{message}"):
        eval(f"ms_ops.{call}", {"ms_ops": ms_ops, "x": ops.ones((2, 4, 5))})


def test_native_sums_in_the_order_of_memory():
    columns = np.random.default_rng(0).normal(size=(2, 18, math.prod((6, 7)))).astype(np.float32)
    window = (3, 3), (1, 1), (1, 1), (1, 1)
    image = ms_ops.col2im(Tensor(columns), (6, 7), *window, backend="native")
    assert_same(image, reference.col2im(columns, (6, 7), *window))
