"""On MindSpore's Ascend plugin, over the stand-in: what is launched, and with which dtypes.

Each function named `child_...` runs in a process of its own.
"""

import shutil
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops import aclnn
from ms_ops.__main__ import main
from ms_ops.backends import cann
from ms_ops.compat import private
from ms_ops.compat.eager import recording_restored
from ms_ops.dryrun import cann_dtypes

from . import reference
from .ascend import logged, on_the_stand_in
from .cases import CASES, ONE_EACH
from .helpers import Call, Gradients, as_tuple, assert_same, finish, fixed_arity, tensors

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


LOOPING = ("farthest_point_sample", "knn_point", "three_nn", "chamfer_distance")


def ones(*shape, dtype=ms.float32):
    return Tensor(np.ones(shape), dtype)


def in_dtype(case, dtype):
    inputs = [Tensor(x, dtype) if x.dtype.kind == "f" else Tensor(x) for x in case.inputs()]
    # istft reads its window on the host, and the stand-in computes no cast.
    return [inputs[0], Tensor(case.inputs()[1])] if case.op == "istft" else inputs


def with_gradients(cell, case):
    gradients = Gradients(cell)

    def both(*inputs):
        return as_tuple(cell(*inputs)) + gradients(*inputs)

    return both if case.differentiable else cell


class Each(ms.nn.Cell):
    """Calls a function on each run of `count` inputs, so that all dtypes share a graph."""

    def __init__(self, function, count):
        super().__init__()
        self.function, self.count = function, count

    def construct(self, *inputs):
        return [
            self.function(*inputs[at : at + self.count]) for at in range(0, len(inputs), self.count)
        ]


def child_sweep(mode):
    ms.set_context(mode=MODES[mode])
    for case in CASES:
        print(case.name, flush=True)
        function, count = with_gradients(case.cell(backend=None), case), len(case.inputs())
        dtypes = [ms.float32, ms.float16, ms.bfloat16]
        if case.op in FLOAT64_SERVED:
            dtypes.append(ms.float64)
        elif case in ONE_EACH:
            with (
                pytest.raises(
                    TypeError, match=r"not be float64 on Ascend.*astype\(mindspore.float32"
                ),
                recording_restored(),
            ):
                Call(function)(*in_dtype(case, ms.float64))
        inputs = [x for dtype in dtypes for x in in_dtype(case, dtype)]
        if mode == "graph" and case.op in LOOPING:
            # The stand-in computes nothing, so a graph's loop would never see its end.
            Each(function, count).compile(*inputs)
            continue
        results, launches, calls = logged(partial(Each(function, count), *inputs))
        assert launches
        assert [call for call in calls if cann_dtypes.refused(*call)] == []
        assert not [line for line in launches if "SearchSorted" in line]
        for result in results:
            assert as_tuple(result)[0].shape == as_tuple(case.reference(*case.inputs()))[0].shape
    logits, labels = ones(2, 3, 5), Tensor(np.ones((2, 3), np.int32))
    assert Gradients(Call(ms_ops.token_nll))(logits, labels)[0].shape == logits.shape


@pytest.mark.parametrize("mode", MODES)
def test_every_case_forward_and_backward(mode):
    assert set(on_the_stand_in(child_sweep, mode).split()) >= {case.name for case in CASES}


def child_dynamic_shapes():
    ms.set_context(mode=ms.GRAPH_MODE)
    for case in ONE_EACH:
        print(case.name, flush=True)
        cell = fixed_arity(with_gradients(case.cell(backend=None), case), len(case.inputs()))
        cell.set_inputs(*case.dynamic_inputs())
        cell.compile(*tensors(case.inputs()))


def test_dynamic_graphs_compile():
    on_the_stand_in(child_dynamic_shapes, cpu_allowed=True)


def child_launch_counts():
    def count(function, *arguments):
        function(*arguments)
        return logged(lambda: function(*arguments))[1]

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
            assert len(launches) <= 3 + casts, launches
        for index in (ms.int32, ms.int64):
            points = ones(2, 5, 3, dtype=dtype)
            for launches in (
                count(ms_ops.gather_point, points, ones(2, 4, dtype=index)),
                count(ms_ops.group_point, points, ones(2, 4, 3, dtype=index)),
            ):
                assert len(launches) <= 6, launches
    # The stand-in computes float32 copies, so this checks the strides and the offset of the view.
    x = np.arange(60, dtype=np.float32).reshape(3, 5, 4)
    assert_same(ms_ops.unfold(Tensor(x)[1:], 1, 3, 2), reference.unfold(x[1:], 1, 3, 2))

    @ms_ops.operator
    def lacking(x):
        def forward(x):
            return ms.ops.auto_generate.TupleToTensor()((1, 2), ms.int64)

        return ms_ops.Op(ms_ops.Spec((2,), ms.int64), forward, None)

    with pytest.raises(RuntimeError):
        finish(lacking(ones(1)))
    assert len(count(ms_ops.relu, ones(3))) == 2


def test_launch_counts_and_the_call_after_an_error():
    on_the_stand_in(child_launch_counts)


def launching_only(name, cell, *arrays):
    result, launches, _ = logged(lambda: cell(*tensors(arrays)))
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
        assert launches == ["aclnnUnfoldGrad f32[3,2,3] [8,2] dim=0 size=3 step=2 f32[8,2]"]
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
    on_the_stand_in(child_cann, mode)


def test_selftest_refuses_the_stand_in(monkeypatch):
    monkeypatch.setenv(ms_ops.dryrun.standin.LOG_VARIABLE, "launches.txt")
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

    _, launched, _ = logged(lambda: ms_ops.grad(ms_ops.grad(block))(ones(2, 3)))
    assert any("InplaceAdd" in line for line in launched)


def test_a_nested_gradient_follows_changes_in_place():
    on_the_stand_in(child_nested_gradient_with_changes_in_place)
