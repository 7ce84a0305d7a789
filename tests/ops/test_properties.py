"""Seeded random calls: equal to the reference, adjoint to their backward, and repeatable."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops.backends import native
from ms_ops.lowering import overlap_add
from ms_ops.lowering.geometry import Window
from ms_ops.samples import reference

from ..cases import DIFFERENTIABLE, NONLINEAR, over
from ..helpers import Gradients, assert_same, finish, tensors


def strided(array, rng):
    order = tuple(rng.permutation(array.ndim).tolist())
    return Tensor(array.transpose(order).copy()).transpose(tuple(np.argsort(order).tolist()))


def sprinkled(rng, shape, dtype):
    """Small whole numbers, whose sums are exact in any order, among a few special values."""
    specials = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(rng.random(shape) < 0.01, specials, rng.integers(-9, 9, shape)).astype(dtype)


@pytest.mark.parametrize("seed", range(40))
def test_random_windows_and_masks(backend, seed):
    rng = np.random.default_rng(seed)
    dtype, rank = rng.choice(["f2", "f4", "f8"]), rng.integers(1, 5)
    shape, dim = rng.integers(1, 7, rank).tolist(), rng.integers(-rank, rank)
    shape[dim] = int(rng.integers(1, 200))
    window = dim, rng.integers(1, shape[dim] + 1), rng.integers(1, 20)
    x = sprinkled(rng, shape, dtype)
    windows = reference.unfold(x, *window)
    assert_same(ms_ops.unfold(strided(x, rng), *window, backend=backend), windows)
    grad = sprinkled(rng, windows.shape, dtype)
    with np.errstate(invalid="ignore"):
        summed = reference.unfold_grad(grad, shape, *window)
    assert_same(ms_ops.unfold_grad(strided(grad, rng), shape, *window, backend=backend), summed)
    y = sprinkled(rng, np.where(rng.random(rank) < 0.4, 1, shape), dtype)
    masked = ms_ops.relu_grad_v3(strided(x, rng), strided(y, rng), backend=backend)
    assert_same(masked, reference.relu_grad_v3(x, y))


@pytest.mark.parametrize("route", [overlap_add.by_blocks, overlap_add.by_transposed_col2im])
@pytest.mark.parametrize("seed", range(20))
def test_random_windows_on_the_routes_of_a_graph(route, seed):
    """An eager call on the CPU takes neither, and a graph for each geometry would be slow."""
    rng = np.random.default_rng(seed)
    dtype, rank = rng.choice(["f4", "f8"]), int(rng.integers(1, 5))
    shape, dim = rng.integers(1, 7, rank).tolist(), int(rng.integers(rank))
    step = int(rng.integers(1, 20))
    size = int(rng.integers(step + 1, 4 * step + 1))
    shape[dim] = int(rng.integers(size, 200))
    window = Window(tuple(shape), dim, size, step)
    grad = sprinkled(rng, window.windows_shape, dtype)
    with np.errstate(invalid="ignore"):
        summed = reference.unfold_grad(grad, *window)
    (grad,) = tensors([grad])
    assert_same(route(window, grad.dtype)(grad, window.shape), summed)


@over([case for case in DIFFERENTIABLE if case.op not in NONLINEAR])
def test_backward_is_the_adjoint(case, backend):
    """Of the operators that are linear in each input."""
    arrays, cell = case.inputs(np.float64, grown=1), case.cell(backend=backend)
    out = cell(*tensors(arrays)).asnumpy()
    sens = np.random.default_rng(0).standard_normal(out.shape)
    gradients = finish(Gradients(cell, sens=True)(*tensors([*arrays, sens])))
    for position in case.differentiable:
        assert np.vdot(gradients[position], arrays[position]) == pytest.approx(np.vdot(out, sens))


def large_results(backend, dtype):
    rng = np.random.default_rng(0)

    def floats(*shape):
        return Tensor(rng.standard_normal(shape), dtype)

    points, idx = floats(1, 900, 70), Tensor(rng.integers(0, 900, (1, 5000, 3)))
    mix = Gradients(ms_ops.ThreeInterpolate(backend=backend), sens=True)
    results = [
        ms_ops.unfold_grad(floats(9991, 100), [100000], 0, 100, 10, backend=backend),
        ms_ops.unfold_grad(floats(3, 998, 40, 5), [3, 2000, 40], 1, 5, 2, backend=backend),
        *mix(points, idx, floats(1, 5000, 3), floats(1, 5000, 70)),
        *ms_ops.three_nn(floats(1, 900, 3), floats(1, 2000, 3), backend=backend),
    ]
    return [array.tobytes() for array in finish(results)]


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16, ms.float32, ms.float64], ids=str)
def test_native_bits_do_not_depend_on_threads_or_instructions(dtype):
    library, expected = native.library(), large_results("native", dtype)
    instructions, threads, tried = library.MsOpsInstructionSet(), library.MsOpsThreads(), 0
    try:
        for name in (b"baseline", b"avx2", b"avx512"):
            for count in (1, 2, 7) if library.MsOpsUseInstructionSet(name) else ():
                library.MsOpsUseThreads(count)
                assert (library.MsOpsInstructionSet(), library.MsOpsThreads()) == (name, count)
                assert large_results("native", dtype) == expected
                tried += 1
    finally:
        library.MsOpsUseInstructionSet(instructions)
        library.MsOpsUseThreads(threads)
    assert tried >= 3


def test_primitives_repeat_bit_for_bit():
    assert large_results("primitives", ms.float32) == large_results("primitives", ms.float32)
