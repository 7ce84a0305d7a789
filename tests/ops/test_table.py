"""Values, dtypes and derivatives of every operator, in both modes, on every back end."""

import itertools

import mindspore as ms
import numpy as np
import pytest

from ms_ops.dispatch import assembly, planning
from ms_ops.testing import check_operator

from ..cases import (
    CASES,
    DIFFERENTIABLE,
    EVERY_BACKEND,
    ONE_EACH,
    ONE_EACH_DIFFERENTIABLE,
    SEARCHES,
    over,
)
from ..derivatives import Along, Quartic, assert_gradients, numeric
from ..helpers import (
    Call,
    Gradients,
    as_tuple,
    assert_same,
    backends_in,
    finish,
    round_to_bfloat16,
    tensors,
)
from ..subset import LARGE_FORMS


@over(CASES, EVERY_BACKEND)
def test_values_and_untouched_inputs(case, backend, mode):
    arrays = case.inputs()
    inputs = tensors(array.copy() for array in arrays)
    assert_same(case.cell(backend=backend)(*inputs), case.reference(*arrays), case.rtol)
    assert_same(inputs, arrays)


@over(CASES)
def test_other_floats(case, backend, mode):
    cell, halves, doubles = (
        case.cell(backend=backend),
        case.inputs(np.float16),
        case.inputs(np.float64),
    )
    count = len(halves)

    def both(*inputs):
        return cell(*inputs[:count]), cell(*inputs[count:])

    narrow, wide = Call(both)(*tensors(halves + doubles))
    assert_same(narrow, case.reference(*halves), case.rtol * 1e3)
    assert_same(wide, case.reference(*doubles), case.rtol * 1e-8)


@over(CASES, EVERY_BACKEND)
def test_bfloat16_is_rounded_once(case, backend, mode):
    arrays = case.inputs()
    inputs = [x.astype(ms.bfloat16) if x.dtype == ms.float32 else x for x in tensors(arrays)]
    result, expected = case.cell(backend=backend)(*inputs), case.reference(*arrays)
    if case.differentiable and case.op != "chamfer_distance":
        assert result.dtype == ms.bfloat16
        expected = round_to_bfloat16(expected)
    assert_same(result, expected, case.rtol * 1e3)


@over(ONE_EACH)
def test_any_strides(case, backend, mode):
    arrays = case.inputs()
    views = [ms.Tensor(x.T.copy()).transpose(tuple(range(x.ndim))[::-1]) for x in arrays]
    assert_same(case.cell(backend=backend)(*views), case.reference(*arrays), case.rtol)


@over(CASES)
def test_jit_and_eager_calls_in_graph_mode(case, backend):
    arrays, cell = case.inputs(), case.cell(backend=backend)
    assert_same(ms.jit(cell.construct)(*tensors(arrays)), case.reference(*arrays), case.rtol)
    ms.set_context(mode=ms.GRAPH_MODE)
    assert_same(cell.construct(*tensors(arrays)), case.reference(*arrays), case.rtol)


@over(CASES, EVERY_BACKEND)
def test_graph_holds_only_the_chosen_backend_and_no_python(case, backend, graph_mode):
    cell = case.cell(backend=backend)
    if case.differentiable:
        cell = Gradients(Quartic(cell))
    assert backends_in(cell, *tensors(case.inputs())) == {backend}


@over(ONE_EACH)
def test_check_operator(case, backend):
    inputs = tensors(case.inputs())
    check_operator(case.cell(backend=None), *inputs, reference=case.reference, backends=[backend])


def assert_derivatives(case, backend, highest, grown=0):
    """Each order up to the highest, with each pair of inputs first, all from one graph."""
    arrays, rng = case.inputs(np.float64, grown=grown), np.random.default_rng(0)
    networks, paths = {(): Quartic(case.cell(backend=backend))}, {(): []}
    for pair in itertools.product(case.differentiable, repeat=2):
        positions = (pair * 2)[:highest]
        for key in (positions[:order] for order in range(1, len(positions) + 1)):
            if key not in networks:
                step = key[-1], rng.uniform(0.5, 1, arrays[key[-1]].shape)
                networks[key], paths[key] = (
                    Along(networks[key[:-1]], *step),
                    [*paths[key[:-1]], step],
                )
    derivatives = tuple(networks.values())[1:]

    def every(*inputs):
        return [derivative(*inputs) for derivative in derivatives]

    for terms, steps in zip(finish(Call(every)(*tensors(arrays))), list(paths.values())[1:]):
        assert abs(terms.sum() - numeric(case, arrays, steps)) < 1e-5 * np.abs(terms).sum()


@over(DIFFERENTIABLE, EVERY_BACKEND)
def test_derivatives(case, backend, mode, request):
    # The back ends share their rules, and a large third-order graph is slow to compile.
    is_large = backend == "primitives" or case.op in LARGE_FORMS
    is_slow = is_large and mode == "graph" and not request.config.getoption("all")
    assert_derivatives(case, backend, 2 if backend == "akg" or is_slow else 3)


@pytest.mark.parametrize("case", ONE_EACH_DIFFERENTIABLE, ids=lambda case: case.name)
def test_a_launch_is_first_differentiated_at_other_extents(case):
    assembly._launches.clear()
    planning._forget_plans()
    case.cell(backend="native")(*tensors(case.inputs(np.float64, grown=1)))
    assert_derivatives(case, "native", 1)
    assert_derivatives(case, "native", 2, grown=1)
    assert_derivatives(case, "native", 3)


@over(DIFFERENTIABLE)
def test_half_gradients_are_the_float32_ones_rounded(case, backend, mode):
    arrays = case.inputs()
    wide = tensors([*arrays, np.sign(case.reference(*arrays))])
    gradients = Gradients(case.cell(backend=backend), sens=True)
    exact = gradients(*wide)
    for dtype in (ms.float16, ms.bfloat16):
        narrow = [x.astype(dtype) if x.dtype == ms.float32 else x for x in wide]
        if case.op == "unfold_grad":
            # Only its shape is used, and MindSpore 2.7 cannot make bfloat16 zeros for its gradient.
            narrow[1] = wide[1]
        if case.op == "chamfer_distance":
            # Its result is float32.
            narrow[-1] = wide[-1]
        rounded = gradients(*narrow)
        for position in case.differentiable:
            assert rounded[position].dtype == dtype
            assert_same(rounded[position], finish(exact[position].astype(dtype)))


@over(ONE_EACH_DIFFERENTIABLE)
def test_functional_gradient_interfaces(case, backend, mode):
    arrays = case.inputs()
    network, inputs = Quartic(case.cell(backend=backend)), tensors(arrays)
    positions = case.differentiable

    def by_position(gradients):
        return dict(zip(positions, finish(gradients)))

    assert_gradients(case, arrays, by_position(ms.grad(network, positions)(*inputs)))
    assert_gradients(case, arrays, by_position(ms.jit(ms.grad(network, positions))(*inputs)))
    assert_gradients(
        case, arrays, by_position(ms.grad(ms.jit(network.construct), positions)(*inputs))
    )
    value, gradients = ms.value_and_grad(network, positions)(*inputs)
    assert_same(value, case.reference(*arrays) ** 4, rtol=1e-6 + 4 * case.rtol)
    assert_gradients(case, arrays, by_position(gradients))


@over(SEARCHES)
def test_searches_add_nothing_to_any_derivative(case, backend, mode):
    arrays, cell = case.inputs(), case.cell(backend=backend)
    found = as_tuple(case.reference(*arrays))[0]
    single = not isinstance(case.reference(*arrays), tuple)

    def scaled_cube(*inputs):
        result = cell(*inputs) if single else cell(*inputs)[0]
        x = inputs[0]
        return x * x * x * result.astype(ms.float32).sum()

    first = Along(Call(scaled_cube), 0, np.ones_like(arrays[0]))
    second = Along(first, 0, np.ones_like(arrays[0]))
    scale = np.float32(found.sum())
    assert scale > 0
    assert_same(first(*tensors(arrays)), 3 * arrays[0] ** 2 * scale, rtol=1e-5)
    assert_same(second(*tensors(arrays)), 6 * arrays[0] * scale, rtol=1e-5)


@over(CASES, ["native"])
def test_a_shape_that_keeps_coming_gets_a_launch_of_its_own(case, backend, monkeypatch):
    def build(*given, has_fixed_shapes=False):
        fixed.append(has_fixed_shapes)
        return original(*given, has_fixed_shapes=has_fixed_shapes)

    original, fixed = assembly._build, []
    monkeypatch.setattr(assembly, "_build", build)
    monkeypatch.setattr(assembly, "_CALLS_OF_A_RARE_SHAPE", 1)
    planning._forget_plans()
    arrays, cell = case.inputs(), case.cell(backend=backend)
    for _ in range(3):
        assert_same(cell(*tensors(arrays)), case.reference(*arrays), case.rtol)
    assert any(fixed) or case.op == "token_nll" or not all(x.size for x in arrays)
    if case in DIFFERENTIABLE:
        for _ in range(2):
            gradients = Gradients(Quartic(cell))(*tensors(arrays))
        assert_gradients(case, arrays, [x.asnumpy() for x in as_tuple(gradients)], 1e-3)
    planning._forget_plans()
