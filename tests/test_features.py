"""Every operator under dynamic shapes, MindSpore's transforms, export and copying."""

import copy
import pickle

import mindspore as ms
import numpy as np
import onnxruntime
import pytest
from mindspore import nn

from .cases import CASES, DIFFERENTIABLE, NOT_IN_ONNX, ONE_EACH, ONE_EACH_DIFFERENTIABLE, over
from .derivatives import Quartic, assert_gradients, numeric
from .helpers import Call, Gradients, as_tuple, assert_same, finish, fixed_arity, tensors


class OneInput(nn.Cell):
    """The case as a function of one input, the others being constants."""

    def __init__(self, cell, arrays, position):
        super().__init__()
        self.cell = cell
        self.before = tuple(tensors(arrays[:position]))
        self.after = tuple(tensors(arrays[position + 1 :]))

    def construct(self, x):
        return self.cell(*(self.before + (x,) + self.after))


def dynamic(cell, case):
    signature = case.dynamic_inputs()
    cell = fixed_arity(cell, len(signature))
    cell.set_inputs(*signature)
    return cell


def emptied(case):
    """The case's inputs with no batch, and then with no queries or samples where it has some."""
    if case.name.endswith("gaps"):
        return []  # Its first axis is the one that the windows slide along.
    arrays = case.inputs()
    no_batch = [array[:0] if array.shape[:1] == arrays[0].shape[:1] else array for array in arrays]
    lists = {"three_nn": [0], "three_interpolate": [1, 2], "three_interpolate_grad": [1, 2, 3]}
    if case.op.endswith("_point"):
        lists[case.op] = [1]
    no_rows = [x[:, :0] if n in lists.get(case.op, ()) else x for n, x in enumerate(arrays)]
    return [no_batch, no_rows] if case.op in lists else [no_batch]


@over(CASES)
def test_dynamic_shapes(case, backend, graph_mode):
    forward = dynamic(case.cell(backend=backend), case)
    backward = dynamic(Gradients(Quartic(case.cell(backend=backend))), case)
    for grown in (0, 1):
        arrays = case.inputs(grown=grown)
        assert_same(forward(*tensors(arrays)), case.reference(*arrays))
        if case.differentiable:
            assert_gradients(case, arrays, finish(backward(*tensors(arrays))))
    for arrays in emptied(case):
        assert_same(forward(*tensors(arrays)), case.reference(*arrays))
        for position in case.differentiable:
            assert_same(backward(*tensors(arrays))[position], np.zeros_like(arrays[position]))
    assert len(forward.compile_cache) == 1
    assert len(backward.compile_cache) == bool(case.differentiable)


@over(DIFFERENTIABLE)
def test_dynamic_second_derivatives(case, backend, graph_mode):
    position = case.differentiable[0]
    network = Quartic(case.cell(backend=backend))
    # Not through Along: MindSpore's Mul has no second derivative under dynamic shapes.
    network = dynamic(Call(ms.grad(ms.grad(network, position), position)), case)
    for grown in (0, 1):
        arrays = case.inputs(grown=grown)
        terms = network(*tensors(arrays)).asnumpy()
        wanted = numeric(case, arrays, [(position, np.ones(()))] * 2)
        assert abs(terms.sum() - wanted) < 1e-4 * np.abs(terms).sum()


@over(ONE_EACH)
def test_dynamic_jit(case, backend):
    cell = dynamic(case.cell(backend=backend), case)
    cell.construct = ms.jit(type(cell).construct).__get__(cell)
    for grown in (0, 1):
        arrays = case.inputs(grown=grown)
        assert_same(cell(*tensors(arrays)), case.reference(*arrays))


def batched(case, in_axes):
    """Three samples, stacked along `in_axes`; an input with the axis None is shared."""
    samples = [case.inputs(seed=seed) for seed in range(3)]
    for sample in samples:
        sample[:] = [a if axis is None else b for a, b, axis in zip(samples[0], sample, in_axes)]
    columns = zip(zip(*samples), in_axes)
    return samples, tensors(c[0] if axis is None else np.stack(c, axis) for c, axis in columns)


@over(ONE_EACH)
@pytest.mark.parametrize("layout", ["first", "mixed", "last only"])
def test_vmap(case, backend, layout):
    count = len(case.inputs())
    in_axes = {
        "first": (0,) * count,
        "mixed": (1, None, -1, 0)[:count],
        "last only": (None,) * (count - 1) + (-1,),
    }[layout]
    samples, inputs = batched(case, in_axes)
    results = zip(*(as_tuple(case.reference(*sample)) for sample in samples))
    mapped = ms.vmap(fixed_arity(case.cell(backend=backend), count), in_axes)
    assert_same(mapped(*inputs), [np.stack(result) for result in results])


@over(ONE_EACH_DIFFERENTIABLE)
def test_vmap_of_grad(case, backend, mode):
    in_axes = (0,) * len(case.inputs())
    samples, inputs = batched(case, in_axes)
    gradient = ms.grad(Quartic(case.cell(backend=backend)), case.differentiable)
    gradients = finish(ms.vmap(gradient, in_axes)(*inputs))
    for number, sample in enumerate(samples):
        rows = [gradient[number] for gradient in gradients]
        assert_gradients(case, sample, dict(zip(case.differentiable, rows)))


def numeric_jacobian(case, arrays, position):
    """Exact: each operator is linear in a differentiable input, near these samples."""
    columns = []
    for index in np.ndindex(arrays[position].shape):
        moved = [array.copy() for array in arrays]
        moved[position][index] += 0.125
        columns.append((case.reference(*moved) - case.reference(*arrays)) * 8)
    return np.stack(columns, -1).reshape(columns[0].shape + arrays[position].shape)


@over(ONE_EACH_DIFFERENTIABLE)
def test_jvp_and_vjp(case, backend, mode):
    arrays = case.inputs()
    value = case.reference(*arrays)
    for position in case.differentiable:
        function = OneInput(case.cell(backend=backend), arrays, position)
        x, jacobian = arrays[position], numeric_jacobian(case, arrays, position)
        tangent = case.inputs(seed=1)[position]
        pushed = np.tensordot(jacobian, tangent, x.ndim)
        assert_same(ms.jvp(function, ms.Tensor(x), ms.Tensor(tangent)), (value, pushed), 1e-5)
        result, pull = ms.vjp(function, ms.Tensor(x))
        assert_same(result, value)
        assert_same(pull(ms.Tensor(value)), np.tensordot(value, jacobian, value.ndim), 1e-5)


@over(ONE_EACH_DIFFERENTIABLE)
@pytest.mark.parametrize("transform", [ms.jacfwd, ms.jacrev])
def test_jacobians(case, backend, transform):
    arrays, position = case.inputs(), case.differentiable[-1]
    cell = OneInput(case.cell(backend=backend), arrays, position)
    x, direction = ms.Tensor(arrays[position]), case.inputs(seed=1)[position]
    along = ms.Tensor(direction)

    # MindSpore unrolls a Jacobian's batch, so the function has few inputs and outputs.
    def narrow(t):
        return cell(x + t * along).reshape(-1)[-3:]

    full = numeric_jacobian(case, arrays, position)
    expected = np.tensordot(full, direction, direction.ndim).reshape(-1, 1)[-3:]
    assert_same(transform(Call(narrow))(ms.Tensor([0.0])), expected, 1e-5)


@over(ONE_EACH_DIFFERENTIABLE)
def test_recompute(case, backend, mode):
    arrays = case.inputs()
    network = fixed_arity(Quartic(case.cell(backend=backend)), len(arrays))
    network.recompute()
    assert_gradients(case, arrays, finish(Gradients(Call(network))(*tensors(arrays))))


@over(ONE_EACH)
@pytest.mark.parametrize("level", ["O3", "auto"])
def test_mixed_precision(case, backend, mode, level):
    arrays = case.inputs()
    cell = fixed_arity(case.cell(backend=backend), len(arrays))
    network = ms.amp.auto_mixed_precision(cell, level)
    for got, wanted in zip(finish(network(*tensors(arrays))), as_tuple(case.reference(*arrays))):
        np.testing.assert_allclose(got, wanted, rtol=2e-3)
    if case.differentiable:
        gradients = finish(Gradients(Quartic(network))(*tensors(arrays)))
        assert_gradients(case, arrays, gradients, rtol=1e-2)


class Branching(nn.Cell):
    """Calls the operator on a Parameter, inside a loop and a branch on run-time values."""

    def __init__(self, cell, arrays, position, single):
        super().__init__()
        self.cell, self.single = OneInput(cell, arrays, position), single
        self.weight = ms.Parameter(ms.Tensor(arrays[position]), name="weight")

    def construct(self, total, rounds):
        while rounds > 0:
            if rounds != 2:
                out = self.cell(self.weight) if self.single else self.cell(self.weight)[0]
                out = out.astype(ms.float32)
                total = total + out * out * out * out
            rounds = rounds - 1
        return total


@over(ONE_EACH)
def test_parameter_inside_control_flow(case, backend, mode):
    arrays, position = case.inputs(), (*case.differentiable, 0)[0]
    expected = case.reference(*arrays)
    value = as_tuple(expected)[0].astype(np.float32)
    network = Branching(
        case.cell(backend=backend), arrays, position, not isinstance(expected, tuple)
    )
    inputs = ms.Tensor(np.zeros_like(value)), ms.Tensor(3)
    assert_same(network(*inputs), 2 * value**4, 1e-5)
    if case.differentiable:
        (gradient,) = ms.grad(network, None, network.trainable_params())(*inputs)
        direction = np.ones(gradient.shape)
        error = gradient.asnumpy().sum() - 2 * numeric(case, arrays, [(position, direction)])
        assert abs(error) < 1e-4 * np.abs(gradient.asnumpy()).sum()


@over(CASES)
def test_mindir(case, backend, graph_mode):
    arrays = case.inputs()
    cell = fixed_arity(case.cell(backend=backend), len(arrays))
    ms.export(cell, *tensors(arrays), file_name="static", file_format="MINDIR")
    assert_same(nn.GraphCell(ms.load("static.mindir"))(*tensors(arrays)), case.reference(*arrays))
    ms.export(cell, *case.dynamic_inputs(), file_name="dynamic", file_format="MINDIR")
    loaded = nn.GraphCell(ms.load("dynamic.mindir"))
    loaded.set_inputs(*case.dynamic_inputs())
    for grown in (0, 1):
        arrays = case.inputs(grown=grown)
        assert_same(loaded(*tensors(arrays)), case.reference(*arrays))


@over(CASES)
def test_onnx(case, backend, graph_mode):
    arrays = case.inputs()
    cell = fixed_arity(case.cell(backend=backend), len(arrays))
    if backend == "native" or case.op in NOT_IN_ONNX:
        with pytest.raises(ValueError, match=r"Use backend='primitives'|Export to MindIR"):
            ms.export(cell, *tensors(arrays), file_name="model", file_format="ONNX")
        return
    ms.export(cell, *tensors(arrays), file_name="model", file_format="ONNX")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {spec.name: array for spec, array in zip(session.get_inputs(), arrays)}
    assert_same(tensors(session.run(None, feed)), case.reference(*arrays))


@over(ONE_EACH)
def test_cells_copy_pickle_and_hold_no_state(case, backend, mode):
    arrays, cell = case.inputs(), case.cell(backend=backend)
    finish(cell(*tensors(arrays)))
    assert not cell.parameters_dict()
    for twin in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert twin.backend == backend
        assert_same(twin(*tensors(arrays)), case.reference(*arrays))
