"""Every operator under dynamic shapes, MindSpore's transforms, export and copying."""

import copy
import pickle
import sys

import mindspore as ms
import numpy as np
import onnxruntime
import pytest
from mindspore import nn

import ms_ops
from ms_ops.compat.ir import compiled_nodes
from ms_ops.dispatch.planning import Planner

from ..cases import (
    CASES,
    DIFFERENTIABLE,
    NOT_IN_ONNX,
    ONE_EACH,
    ONE_EACH_DIFFERENTIABLE,
    TOKEN_NLL,
    over,
    over_routes,
)
from ..derivatives import Quartic, assert_gradients, numeric
from ..helpers import (
    Call,
    Gradients,
    as_tuple,
    assert_same,
    finish,
    fixed_arity,
    run_script,
    tensors,
)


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
        assert_same(forward(*tensors(arrays)), case.reference(*arrays), case.rtol)
        if case.differentiable:
            assert_gradients(case, arrays, finish(backward(*tensors(arrays))))
    for arrays in emptied(case):
        assert_same(forward(*tensors(arrays)), case.reference(*arrays), case.rtol)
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


@over_routes(ONE_EACH)
def test_dynamic_jit(case, backend, monkeypatch):
    traced, original = [], Planner.when_traced
    monkeypatch.setattr(Planner, "when_traced", lambda *a: traced.append(a) or original(*a))
    plans = []
    cell = dynamic(case.cell(backend=backend), case)
    cell.construct = ms.jit(type(cell).construct).__get__(cell)
    for grown in (0, 1):
        arrays = case.inputs(grown=grown)
        assert_same(cell(*tensors(arrays)), case.reference(*arrays), case.rtol)
        plans.append(len(traced))
    assert plans[0] == plans[1] > 0, "the second shape was compiled too"


def batched(case, in_axes):
    """Three samples, stacked along `in_axes`; an input with the axis None is shared."""
    samples = [case.inputs(seed=seed) for seed in range(3)]
    for sample in samples:
        sample[:] = [a if axis is None else b for a, b, axis in zip(samples[0], sample, in_axes)]
    columns = zip(zip(*samples), in_axes)
    return samples, tensors(c[0] if axis is None else np.stack(c, axis) for c, axis in columns)


@over_routes(ONE_EACH)
def test_vmap(case, backend, monkeypatch):
    """All operands mapped, and each alone. Strict syntax would hide a fall back into Python."""
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    count = len(case.inputs())
    alone = (tuple(-1 if n == at else None for n in range(count)) for at in range(count))
    layouts = [(0, 1, -1, 0)[:count], *alone]
    cell = fixed_arity(case.cell(backend=backend), count)
    samples, inputs = zip(*(batched(case, in_axes) for in_axes in layouts))
    functions = tuple(ms.vmap(cell, in_axes) for in_axes in layouts)

    @ms.jit
    def mapped(*operands):
        return [functions[n](*operands[n]) for n in range(len(functions))]

    for got, stacked in zip(mapped(*(ms.mutable(tuple(x)) for x in inputs)), samples):
        results = zip(*(as_tuple(case.reference(*sample)) for sample in stacked))
        assert_same(got, [np.stack(result) for result in results], case.rtol)


@over_routes([*ONE_EACH_DIFFERENTIABLE, TOKEN_NLL])
def test_vmap_of_grad(case, backend, mode, monkeypatch):
    """With the power 1 the cotangent is a constant, which vmap does not batch."""
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    in_axes = (0,) * len(case.inputs())
    samples, inputs = batched(case, in_axes)
    cell = case.cell(backend=backend)
    for power, network in ((1, cell), (4, Quartic(cell))):
        gradients = finish(ms.vmap(ms_ops.grad(network, case.differentiable), in_axes)(*inputs))
        for number, sample in enumerate(samples):
            rows = dict(zip(case.differentiable, (gradient[number] for gradient in gradients)))
            assert_gradients(case, sample, rows, power=power)


@over([*ONE_EACH_DIFFERENTIABLE, TOKEN_NLL])
def test_jacrev_of_grad(case, backend, mode, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    arrays, position = case.inputs(), case.differentiable[-1]
    cell = Quartic(OneInput(case.cell(backend=backend), arrays, position))
    directions = [np.abs(case.inputs(seed=seed)[position]) for seed in (1, 2)]
    x, first, second = tensors([arrays[position], *directions])

    def in_a_plane(t):
        return cell(x + t[0] * first + t[1] * second)

    expected = [
        [numeric(case, arrays, [(position, a), (position, b)]) for b in directions]
        for a in directions
    ]
    assert_same(ms.jacrev(ms_ops.grad(in_a_plane))(ms.ops.zeros(2)), np.float32(expected), 1e-3)


@over([case for case in ONE_EACH_DIFFERENTIABLE if len(case.inputs()) > 1])
def test_grad_of_vmap_with_shared_operands(case, backend, graph_mode, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    in_axes = (0,) + (None,) * (len(case.inputs()) - 1)
    samples, inputs = batched(case, in_axes)
    cell = fixed_arity(Quartic(case.cell(backend=backend)), len(inputs))
    gradients = finish(Gradients(ms.vmap(cell, in_axes))(*inputs))
    for position in case.differentiable:
        ones = np.ones(samples[0][position].shape)
        wanted = sum(numeric(case, sample, [(position, ones)]) for sample in samples)
        assert abs(gradients[position].sum() - wanted) < 1e-4 * np.abs(gradients[position]).sum()


def numeric_jacobian(case, arrays, position):
    def moved(index, by):
        wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
        wide[position][index] += by
        return case.reference(*wide)

    step, indices = 2.0**-16, np.ndindex(arrays[position].shape)
    columns = [np.float32((moved(i, step) - moved(i, -step)) / (2 * step)) for i in indices]
    return np.stack(columns, -1).reshape(columns[0].shape + arrays[position].shape)


@over_routes(ONE_EACH_DIFFERENTIABLE)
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
        assert_same(result, value, case.rtol)
        cotangent = value + 1
        assert_same(pull(ms.Tensor(cotangent)), np.tensordot(cotangent, jacobian, value.ndim), 1e-5)


@over_routes(ONE_EACH_DIFFERENTIABLE)
def test_jacobians(case, backend):
    arrays, position = case.inputs(), case.differentiable[-1]
    cell = OneInput(case.cell(backend=backend), arrays, position)
    x, direction = ms.Tensor(arrays[position]), case.inputs(seed=1)[position]
    along = ms.Tensor(direction)

    # MindSpore unrolls a Jacobian's batch, so the function has few inputs and outputs.
    def narrow(t):
        return cell(x + t * along).reshape(-1)[-3:]

    full = numeric_jacobian(case, arrays, position)
    expected = np.tensordot(full, direction, direction.ndim).reshape(-1, 1)[-3:]
    for transform in (ms.jacfwd, ms.jacrev):
        assert_same(transform(Call(narrow))(ms.Tensor([0.0])), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_jacobians_through_a_search_loop():
    """This graph does not link if a gradient depends on a tuple of the operands."""
    (case,) = (case for case in ONE_EACH_DIFFERENTIABLE if case.op == "chamfer_distance")
    test_jacobians(case, "primitives")


@over_routes(ONE_EACH_DIFFERENTIABLE)
def test_recompute(case, backend, mode):
    arrays, runs = case.inputs(), []

    def counted(*inputs):
        runs.append(1)
        return cell(*inputs)

    cell = Quartic(case.cell(backend=backend))
    network = fixed_arity(cell if mode == "graph" else counted, len(arrays))
    network.recompute()
    gradients, inputs = Gradients(Quartic(Call(network), 2)), tensors(arrays)
    if mode == "graph":
        assert any(node.recomputed for node in compiled_nodes(gradients, inputs))
    assert_gradients(case, arrays, finish(gradients(*inputs)), power=8)
    assert mode == "graph" or len(runs) == 2


def test_recompute_of_several_rules_in_a_row(backend, graph_mode):
    """Unless a gradient depends on its operands, this raises "Graph cycle exists"."""

    class Gate(nn.Cell):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(3, 3, "ones", has_bias=False)
            self.gain = ms.Parameter(ms.ops.ones(3), name="gain")

        def construct(self, x):
            hidden = ms_ops.relu(self.dense(x))
            return ms_ops.relu_grad_v3(hidden, self.gain) * hidden

    class Overlap(nn.Cell):
        def construct(self, x):
            windows = ms_ops.unfold(x, 1, 3, 2)
            return ms_ops.unfold_grad(windows * windows, x.shape, 1, 3, 2)

    def gradients(recomputed):
        network = nn.SequentialCell(Gate(), Overlap())
        for cell in recomputed(network):
            cell.recompute()
        gradient = ms.grad(network, None, network.trainable_params())
        with ms_ops.use_backend(backend):
            return finish(gradient(ms.ops.ones((2, 6, 3))))

    expected = gradients(lambda net: [])
    assert_same(tensors(gradients(lambda net: [net[0].dense, net[1]])), expected)
    assert_same(tensors(gradients(lambda net: [net])), expected)


def spectral_round_trip(x):
    signal, window = x.reshape(2, 24), ms.ops.ones(8)
    return ms_ops.istft(ms_ops.stft(signal, 8, window=window) * 2, 8, window=window, length=24)


def neighbourhoods(x):
    centres = ms_ops.gather_point(x, ms_ops.farthest_point_sample(4, x))
    return ms_ops.group_point(x * x, ms_ops.knn_point(2, x, centres)[1])


@pytest.mark.slow
@pytest.mark.parametrize("chain", [spectral_round_trip, neighbourhoods])
@pytest.mark.parametrize(
    "backend", ["native", pytest.param("primitives", marks=pytest.mark.exhaustive)]
)
def test_recompute_of_spectral_and_point_chains(chain, backend, graph_mode):
    x = ms.Tensor(np.random.default_rng(0).normal(size=(2, 8, 3)), ms.float32)

    def gradients(recomputed):
        dense = nn.Dense(3, 3, ms.ops.eye(3) + 0.25, "ones")
        network = nn.SequentialCell(dense, ms_ops.ReLU(), Quartic(Call(chain), 2))
        if recomputed:
            network.recompute()
        gradient = ms.grad(network, None, network.trainable_params())
        with ms_ops.use_backend(backend):
            return finish(gradient(x))

    assert_same(tensors(gradients(True)), tuple(gradients(False)), 1e-6)


class AfterMatMul(nn.Cell):
    """The operator, and a product whose precision shows whether amp is at work."""

    def __init__(self, cell):
        super().__init__()
        self.cell, self.matmul = cell, ms.ops.MatMul()
        self.fine = ms.Tensor([[1 + 2.0**-15]])

    def construct(self, *inputs):
        return as_tuple(self.cell(*inputs)) + (self.matmul(self.fine, self.fine),)


@over(ONE_EACH)
@pytest.mark.parametrize("level", ["O3", "auto"])
def test_mixed_precision(case, backend, mode, level):
    arrays = case.inputs()
    cell = fixed_arity(AfterMatMul(case.cell(backend=backend)), len(arrays))
    network = ms.amp.auto_mixed_precision(cell, level)
    *results, product = finish(network(*tensors(arrays)))
    assert product.item() == 1
    for got, wanted in zip(results, as_tuple(case.reference(*arrays))):
        np.testing.assert_allclose(
            got,
            wanted,
            rtol=2e-3,
            atol=case.rtol * 1e3 * np.abs(np.nan_to_num(wanted, posinf=0)).max(),
        )

    def first(*inputs):
        return network(*inputs)[0]

    if case.differentiable:
        gradients = finish(Gradients(Quartic(first))(*tensors(arrays)))
        assert_gradients(case, arrays, gradients, rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_amp_rewrites_each_cell(level):
    """The rewriter skips the functions of an installed package, and inlines those of a checkout."""
    namespace = sys.modules["mindspore.rewrite.parsers.assign_parser"]
    for third_party in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(namespace, "is_third_party", lambda function, answer=third_party: answer)
            for case in ONE_EACH if third_party else ONE_EACH[:1]:
                arrays, cell = case.inputs(), case.cell(backend=None)
                if case.op == "unfold_grad":
                    cell, arrays = (
                        ms_ops.UnfoldGrad(arrays[1].shape, cell.dim, cell.size, cell.step),
                        arrays[:1],
                    )
                expected = finish(cell(*tensors(arrays)))
                assert_same(ms.amp.auto_mixed_precision(cell, level)(*tensors(arrays)), expected)


@over(ONE_EACH)
def test_an_input_may_change_in_place_after_the_call(case, backend):
    arrays, cell = case.inputs(), case.cell(backend=backend)

    @ms.jit
    def changed_later(first, *others):
        first = first * 1
        result = cell(first, *others)
        first += 100
        return result

    assert_same(changed_later(*tensors(arrays)), case.reference(*arrays), case.rtol)


def test_operands_may_be_bound_anew_after_the_call(backend):
    @ms.jit
    def changed_later(x, y):
        x, y = x * 1, y * 1
        result = ms_ops.relu_grad_v3(x, y, backend=backend)
        x, y = x + 100, y + 100
        return result, x * y

    result, _ = changed_later(ms.Tensor([-1.0, 1.0]), ms.Tensor([3.0, 4.0]))
    assert result.tolist() == [0, 4]


def test_one_tensor_in_two_places_may_change_in_place(backend):
    @ms.jit
    def changed_later(x):
        x = x * 1
        result = ms_ops.relu(x, backend=backend) * 1, ms_ops.relu_grad_v3(x, x, backend=backend) * 1
        x += 100
        return result

    assert_same(changed_later(ms.ops.ones((5, 50))), [np.ones((5, 50), np.float32)] * 2)


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="MindSpore refuses the mode there")
def test_bytecode_capture(backend):
    """In a process of its own, since the capture leaves hooks behind."""
    source = """
        import mindspore as ms, numpy as np, ms_ops
        activation = ms_ops.ReLU()
        def first(x):
            return activation(x) + x
        def sample(x):
            return ms_ops.gather_point(x, ms_ops.farthest_point_sample(3, x))
        def overlap(x):
            windows = ms_ops.unfold(x, 1, 3, 2)
            return ms_ops.unfold_grad(windows * windows, x.shape, 1, 3, 2)
        for function, count in zip([first] * 4 + [sample, overlap], [6, 6, 7, 9, 6, 6]):
            x = ms.ops.randn(2, count, 3)
            captured = ms.grad(ms.jit(function, capture_mode="bytecode"))(x).asnumpy()
            np.testing.assert_allclose(captured, ms.grad(function)(x).asnumpy(), 1e-6)
    """
    run_script(source, env={"MS_OPS_BACKEND": backend})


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
    assert_same(
        nn.GraphCell(ms.load("static.mindir"))(*tensors(arrays)), case.reference(*arrays), case.rtol
    )
    ms.export(cell, *case.dynamic_inputs(), file_name="dynamic", file_format="MINDIR")
    loaded = nn.GraphCell(ms.load("dynamic.mindir"))
    loaded.set_inputs(*case.dynamic_inputs())
    for grown in (0, 1):
        arrays = case.inputs(grown=grown)
        assert_same(loaded(*tensors(arrays)), case.reference(*arrays), case.rtol)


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
    assert_same(tensors(session.run(None, feed)), case.reference(*arrays), case.rtol)


@over(ONE_EACH)
def test_cells_copy_pickle_and_hold_no_state(case, backend, mode):
    arrays, cell = case.inputs(), case.cell(backend=backend)
    finish(cell(*tensors(arrays)))
    assert not cell.parameters_dict()
    for twin in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert twin.backend == backend
        assert_same(twin(*tensors(arrays)), case.reference(*arrays), case.rtol)


def test_vmap_over_a_result_that_is_a_constant(backend, graph_mode, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    i, x = ms.Tensor([[0.0, 1.0]]), np.arange(12, dtype=np.float32).reshape(2, 3, 2)

    def turned(z):
        return ms_ops.complex_multiply(i, z, backend=backend)

    assert_same(Call(ms.vmap(turned))(ms.Tensor(x)), x[..., ::-1] * np.float32([-1, 1]))


def test_the_gradient_of_a_loaded_model(graph_mode):
    def reloaded_gradient():
        ms.export(ms_ops.Unfold(0, 3, 2), x, file_name="frames", file_format="MINDIR")
        return ms_ops.grad(nn.GraphCell(ms.load("frames.mindir")))(x).tolist()

    x = ms.ops.ones(5)
    with pytest.raises(RuntimeError, match=r"export it inside ms_ops.use_backend\('primitives'\)"):
        reloaded_gradient()
    with ms_ops.use_backend("primitives"):
        assert reloaded_gradient() == [1, 1, 2, 1, 1]
