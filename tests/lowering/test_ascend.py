"""On MindSpore's Ascend plugin, over the stand-in: what is launched, and the values in NumPy.

Each function named `child_...` runs in a process of its own.
"""

import contextlib
import dataclasses
import itertools
import re
import shutil
import warnings
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops import aclnn, selftest
from ms_ops.__main__ import main
from ms_ops.backends import cann
from ms_ops.compat import context, private
from ms_ops.compat.eager import recording_restored
from ms_ops.lowering import device_of, prims
from ms_ops.lowering.geometry import Window
from ms_ops.ops.broadcast import multiply
from ms_ops.samples import reference
from ms_ops.samples.cases import Draw, dynamic_like
from ms_ops.samples.realistic import REALISTIC
from ms_ops.spec import Target

from ..ascend import logged, on_the_stand_in
from ..cases import CASES, ONE_EACH
from ..derivatives import assert_gradients
from ..helpers import Call, Gradients, as_tuple, assert_same, finish, fixed_arity, tensors
from .test_devices import assert_device_rules

pytestmark = pytest.mark.slow
MODES = {"pynative": ms.PYNATIVE_MODE, "graph": ms.GRAPH_MODE}
# Forward and backward. The backward pass of unfold is unfold_grad, which is not.
FLOAT64_SERVED = (
    "relu",
    "relu_grad_v3",
    "gather_point",
    "group_point",
    "three_interpolate",
    "three_interpolate_grad",
)


def ones(*shape, dtype=ms.float32):
    return Tensor(np.ones(shape), dtype)


def in_dtype(arrays, dtype):
    return [Tensor(x, dtype) if x.dtype.kind == "f" else Tensor(x) for x in arrays]


class Weighted(Call):
    def construct(self, *inputs):
        return multiply(self.function(*inputs[:-1]), ms.ops.stop_gradient(inputs[-1]))


def with_gradients(cell, case):
    """Takes the cotangent last, as a factor: a `sens` cannot have a dynamic shape."""
    gradients = Gradients(Weighted(cell))

    def both(*inputs):
        return as_tuple(cell(*inputs[:-1])) + gradients(*inputs)

    def alone(*inputs):
        return as_tuple(cell(*inputs[:-1]))

    return both if case.differentiable else alone


def operands(case, grown=0):
    arrays = case.inputs(grown=grown)
    return [*arrays, Draw(np.float32, 1).floats(*as_tuple(case.reference(*arrays))[0].shape)]


def assert_right(case, results, dtype=ms.float32, grown=0):
    *arrays, cotangent = operands(case, grown)
    expected = as_tuple(case.reference(*arrays))
    rtol = {ms.float16: 2e-3, ms.bfloat16: 2e-2}.get(dtype, 2 * case.rtol)
    found = [x.astype(wanted.dtype) for x, wanted in zip(finish(results), expected)]
    assert_same(tensors(found), expected, rtol)
    weighted = dataclasses.replace(case, reference=lambda *x: case.reference(*x) * cotangent)
    assert_gradients(weighted, arrays, finish(results)[len(expected) :], max(rtol, 1e-4), power=1)


class Each(ms.nn.Cell):
    """Calls a function on each run of `count` inputs, so that all dtypes share a graph."""

    def __init__(self, function, count):
        super().__init__()
        self.function, self.count = function, count

    def construct(self, *inputs):
        return [
            self.function(*inputs[at : at + self.count]) for at in range(0, len(inputs), self.count)
        ]


def child_sweep(mode, everything):
    ms.set_context(mode=MODES[mode])
    for case in CASES:
        print(case.name, flush=True)
        function, arrays = with_gradients(case.cell(backend=None), case), operands(case)
        dtypes = [ms.float32]
        if everything or mode == "pynative":
            dtypes += [ms.float16, ms.bfloat16] + [ms.float64] * (case.op in FLOAT64_SERVED)
        if case in ONE_EACH and case.op not in FLOAT64_SERVED:
            refusal = r"not be float64 on Ascend.*astype\(mindspore.float32"
            with pytest.raises(TypeError, match=refusal), recording_restored():
                Call(function)(*in_dtype(arrays, ms.float64))
        inputs = [x for dtype in dtypes for x in in_dtype(arrays, dtype)]
        for at in range(len(arrays) - 1, len(inputs), len(arrays)):
            # The Chamfer distance of half types is float32.
            inputs[at] = Tensor(arrays[-1]) if "chamfer" in case.op and at else inputs[at]
        for dtype, results in zip(dtypes, Each(function, len(arrays))(*inputs)):
            assert_right(case, results, dtype)


@pytest.mark.parametrize("mode", MODES)
def test_every_case_forward_and_backward(mode, request):
    everything = request.config.getoption("all")
    printed = on_the_stand_in(child_sweep, mode, everything, computes=True, on_ai_core=True)
    assert set(printed.split()) >= {case.name for case in CASES}


def child_dynamic_shapes(everything):
    ms.set_context(mode=ms.GRAPH_MODE)
    for case in CASES if everything else ONE_EACH[::3]:
        print(case.name, flush=True)
        small, large = tensors(operands(case)), tensors(operands(case, grown=1))
        cell = fixed_arity(with_gradients(case.cell(backend=None), case), len(small))
        cell.set_inputs(*map(dynamic_like, small, large))
        assert_right(case, cell(*small))
        assert_right(case, cell(*large), grown=1)


def test_dynamic_shapes(request):
    everything = request.config.getoption("all")
    on_the_stand_in(child_dynamic_shapes, everything, cpu_allowed=True, computes=True)


def child_early_chip(chip):
    assert context.chip() == chip
    for mode, case in itertools.product(MODES.values(), ONE_EACH):
        if case.op.startswith(("unfold", "relu", "gather", "group", "three_interpolate")):
            ms.set_context(mode=mode)
            function = with_gradients(case.cell(backend=None), case)
            assert_right(case, Call(function)(*tensors(operands(case))))
    ms.set_context(mode=ms.PYNATIVE_MODE)
    for case in ONE_EACH:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function = with_gradients(case.cell(backend=None), case)
            assert_right(case, function(*tensors(operands(case))))
        is_warned = any("multiplies matrices in float16" in str(w.message) for w in caught)
        assert is_warned == (case.op in ("stft", "istft", "spectrogram")), case.name
    with pytest.raises(TypeError, match=rf"not be bfloat16 on {chip}.*astype"):
        ms_ops.relu(ones(2, dtype=ms.bfloat16))


@pytest.mark.parametrize(
    "chip", ["Ascend910", pytest.param("Ascend310P", marks=pytest.mark.exhaustive)]
)
def test_the_earlier_chips(chip):
    on_the_stand_in(child_early_chip, chip, computes=True, chip=chip)


def child_random_windows():
    rng = np.random.default_rng(0)
    for _ in range(150):
        rank = int(rng.integers(1, 4))
        shape, dim = rng.integers(1, 4, rank).tolist(), int(rng.integers(rank))
        size, step = rng.integers(1, [20, 9]).tolist()
        shape[dim] = size + int(rng.integers(40))
        window = Window(tuple(shape), dim, size, step)
        grad_out = rng.integers(-9, 9, window.windows_shape).astype(np.float32)
        expected = reference.unfold_grad(grad_out, *window)
        with blanks_noted() as blanks:
            summed, launches = logged(partial(ms_ops.unfold_grad, Tensor(grad_out), *window))
        assert_same(summed, expected)
        assert len([line for line in launches if line.startswith("aclnn")]) <= 6
        assert blanks[0] <= max(3 * grad_out.size, expected.size), window
        # A graph for each would be slow, so its route runs eagerly.
        staggered = device_of(Target("Ascend", False, False, False)).overlap_adder
        assert_same(staggered(window, ms.float32, False)(Tensor(grad_out), window.shape), expected)


@contextlib.contextmanager
def blanks_noted():
    sizes, original = [], prims.zeros
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prims, "zeros", lambda *a: sizes.append(np.prod(a[0])) or original(*a))
        yield sizes


def child_awkward_values():
    child_random_windows()
    x = np.arange(60, dtype=np.float32).reshape(3, 5, 4)
    assert_same(ms_ops.unfold(Tensor(x)[1:], 1, 3, 2), reference.unfold(x[1:], 1, 3, 2))
    assert_same(
        ms_ops.unfold_grad(Tensor(x)[1], [8], 0, 4, 1), reference.unfold_grad(x[1], [8], 0, 4, 1)
    )
    assert ms_ops.unfold_grad(ones(1), [], 0, 1, 1).item() == 1
    few = x[:, :2]
    assert_same(ms_ops.knn_point(3, *tensors([few, x])), reference.knn_point(3, few, x))
    found = ms_ops.query_ball_point(9.0, 3, *tensors([few, x]))
    assert_same(found, reference.query_ball_point(9.0, 3, few, x))
    assert_device_rules()


def test_awkward_windows_and_values():
    on_the_stand_in(child_awkward_values, computes=True)


def child_selftest(only):
    with pytest.raises(SystemExit) as stop:
        main(["selftest", "--backends", "primitives", "--only", only])
    assert stop.value.code == 0


@pytest.mark.exhaustive
def test_selftest_at_realistic_sizes():
    names = [case.name for case in REALISTIC]
    only = "|".join(f"^{name}$" for name in names) + "|bad-index"
    printed = on_the_stand_in(child_selftest, only, computes=True, on_ai_core=True)
    assert printed.count(" ok ") == 2 * len(names) + 2
    assert re.search(r"chip +Ascend910B\nCANN +stand-in", printed)


def child_selftest_of_layers():
    rows = list(selftest.run([], "mint"))
    assert len(rows) == 12
    assert [row for row in rows if not row.detail.startswith("error ")] == []


@pytest.mark.exhaustive
def test_selftests_mint_layers_are_launched():
    on_the_stand_in(child_selftest_of_layers)


def count(function, *arguments):
    function(*arguments)
    return logged(lambda: function(*arguments))[1]


def child_launch_counts():
    for dtype in (ms.float32, ms.float16, ms.bfloat16, ms.float64, ms.int32, ms.int8, ms.uint8):
        x = ones(2, 7, 4, dtype=dtype)
        for launches in (
            count(ms_ops.relu, x),
            count(ms_ops.relu_grad_v3, x, x),
            count(ms_ops.relu_grad_v3, x, ones(1, dtype=dtype)),
        ):
            assert launches == ["aclnnGtTensor", "aclnnSWhere"], launches
        for window in ((2, 2, 2), (1, 3, 1), (-1, 3, 1)):
            assert len(count(ms_ops.unfold, x, *window)) == 1
        assert len(count(ms_ops.unfold, x.transpose(2, 1, 0), 1, 3, 2)) <= 2
    for dtype, casts in ((ms.float32, 0), (ms.float16, 2), (ms.bfloat16, 2)):
        for shape, window in (((2, 7), (1, 3, 1)), ((2, 41), (1, 19, 8)), ((9, 2), (0, 2, 3))):
            windows = ones(*reference.unfold(np.ones(shape), *window).shape, dtype=dtype)
            launches = count(ms_ops.unfold_grad, windows, shape, *window)
            assert len(launches) <= 5 + casts, launches
        for index in (ms.int32, ms.int64):
            points = ones(2, 5, 3, dtype=dtype)
            for launches in (
                count(ms_ops.gather_point, points, ones(2, 4, dtype=index)),
                count(ms_ops.group_point, points, ones(2, 4, 3, dtype=index)),
            ):
                assert len(launches) <= 6, launches

    window, labels, clouds = ones(400), ones(4, 9, dtype=ms.int32), ones(32, 1024, 3)
    spectral = ms.value_and_grad(lambda x: ms_ops.stft(x, 512, 160, 400, window))
    tokens = ms.value_and_grad(lambda x: ms_ops.token_nll(x, labels)[0])
    counts = {
        "stft": len(count(spectral, ones(2, 16000))),
        "token_nll": len(count(tokens, ones(4, 9, 50))),
        "knn_point": len(count(ms_ops.knn_point, 20, clouds, clouds)),
        "query_ball_point": len(count(ms_ops.query_ball_point, 0.2, 32, clouds, clouds[:, :128])),
        "farthest_point_sample": len(count(ms_ops.farthest_point_sample, 512, clouds)) / 512,
    }
    print(counts)
    most = dict(zip(counts, (24, 30, 200, 41, 8)))
    assert all(counts[name] <= most[name] for name in counts), counts

    @ms_ops.operator
    def lacking(x):
        def forward(x):
            return ms.ops.auto_generate.TupleToTensor()((1, 2), ms.int64)

        return ms_ops.Op(ms_ops.Spec((2,), ms.int64), forward, None)

    with pytest.raises(RuntimeError):
        finish(lacking(ones(1)))
    assert len(count(ms_ops.relu, ones(3))) == 2


def test_launch_counts_and_the_call_after_an_error():
    print(on_the_stand_in(child_launch_counts))


def launching_only(name, cell, *arrays):
    result, launches = logged(lambda: cell(*tensors(arrays)))
    assert [line.split()[0] for line in launches if "Grad" in line] == [name], launches
    return result, launches


def pullback(cell):
    return Gradients(cell, sens=True)


def second_order(cell, *arrays):
    """A gradient is linear in its `sens`, so its own gradient there is the adjoint."""
    return pullback(First(pullback(cell)))(*tensors(arrays))[1]


def check_cann_unfold_grad(mode):
    ms.set_context(mode=MODES[mode])
    rng = np.random.default_rng(0)
    signal, windows = (rng.standard_normal(shape, np.float32) for shape in ((8, 2), (3, 2, 3)))
    expected = reference.unfold_grad(windows, (8, 2), 0, 3, 2)
    unfold = ms_ops.Unfold(0, 3, 2, backend="cann")
    overlap_add = ms_ops.UnfoldGrad([8, 2], -2, 3, 2, backend="cann")
    # Each call makes a new executor, and each must get the same arguments.
    for _ in range(3):
        summed, launches = launching_only("aclnnUnfoldGrad", overlap_add, windows)
        assert launches == ["aclnnUnfoldGrad"]
        assert_same(summed, expected)
    assert_same(launching_only("aclnnUnfoldGrad", pullback(unfold), signal, windows)[0], expected)
    assert_same(second_order(overlap_add, windows, signal, windows), expected)

    ms.set_context(mode=ms.PYNATIVE_MODE)
    size, executor = aclnn.unfold_grad_get_workspace_size(
        Tensor(windows), [8, 2], 0, 3, 2, backend="cann"
    )
    assert size == 0
    assert_same(aclnn.unfold_grad(executor), expected)
    with pytest.raises(
        aclnn.AclnnError,
        match=r"'unfold_grad', the 'size' must be at most 88.*561002.*'primitives'",
    ):
        ms_ops.unfold_grad(ones(1, 2, 89), [89, 2], 0, 89, 1, backend="cann")


def child_cann(mode):
    if int(ms.__version__.split(".")[1]) >= 10:
        check_cann_unfold_grad(mode)
        # The refusal of earlier releases is checked here too.
        private.LOSES_ACLNN_INTEGERS = True
    ms.set_context(mode=MODES[mode])
    for call in (
        lambda: ms_ops.UnfoldGrad([7], 0, 3, 2, backend="cann")(ones(3, 3)),
        lambda: pullback(ms_ops.Unfold(0, 3, 2, backend="cann"))(ones(7), ones(3, 3)),
    ):
        refusal = pytest.raises(
            ms_ops.BackendError, match=r"before 2\.10.*Use backend='primitives'"
        )
        with recording_restored(), refusal:
            call()

    x, y, z = np.random.default_rng(0).standard_normal((3, 8, 2), np.float32)
    relu = ms_ops.ReLU(backend="cann")
    masked, launches = launching_only("aclnnReluGradV3", ms_ops.ReluGradV3(backend="cann"), x, y)
    assert len(launches) == 1
    assert_same(masked, reference.relu_grad_v3(x, y))
    assert_same(relu(Tensor(x)), reference.relu(x))
    assert_same(pullback(relu)(Tensor(x), Tensor(y)), reference.relu_grad_v3(x, y))
    assert_same(second_order(relu, x, y, z), reference.relu_grad_v3(x, z))

    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert logged(lambda: ms_ops.relu(Tensor(x)))[1] == ["aclnnGtTensor", "aclnnSWhere"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "which", lambda name: None)
        with pytest.raises(
            ms_ops.BackendError, match=r"g\+\+ is not on the PATH. Use backend='primitives'"
        ):
            ms_ops.relu(ones(5), backend="cann")
    assert not cann._has_operator("aclnnNoSuchOperator")
    cann._has_operator = lambda name: False
    with pytest.raises(
        ms_ops.BackendError, match=r"CANN has no aclnnReluGradV3. Use backend='primitives'"
    ):
        ms_ops.relu(ones(5), backend="cann")


class First(Call):
    def construct(self, x, sens):
        return self.function(x, sens)[0]


@pytest.mark.parametrize("mode", MODES)
def test_cann_back_end(mode):
    on_the_stand_in(child_cann, mode, computes=True)


def test_selftest_refuses_the_stand_in(monkeypatch):
    monkeypatch.setenv(context.STAND_IN_LOG, "launches.txt")
    with pytest.raises(SystemExit, match="stand-in"):
        main(["selftest", "--device", "Ascend"])


def child_nested_gradient_with_changes_in_place():
    def block(x):
        y = x * x
        row = y[0]
        y += x
        y[1] = x[0]
        y[:, 1] *= 2.0
        return ms.mint.nn.functional.relu_(y) * row

    _, launched = logged(lambda: ms_ops.grad(ms_ops.grad(block))(ones(2, 3)))
    assert any("InplaceAdd" in line for line in launched)


def test_a_nested_gradient_follows_changes_in_place():
    on_the_stand_in(child_nested_gradient_with_changes_in_place)
