"""The GPU's forms, run on the CPU, and what holds on every device that cannot stop a graph."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.compat import context

from ..cases import CASES, over
from ..derivatives import Quartic, assert_gradients
from ..helpers import Call, Gradients, assert_same, finish, run_script, tensors


@pytest.fixture(scope="module")
def rules_of_the_cpu():
    """The first compiled gradient settles the rules for the tests that come after these too."""
    ms.jit(ms.grad(ops.selu))(ops.ones(1))


@pytest.fixture
def gpu(monkeypatch, rules_of_the_cpu):
    monkeypatch.setattr(context, "device", lambda: "GPU")


@pytest.mark.slow
def test_a_wrong_rule_raises_after_a_gradient_for_another_device():
    script = """
        from unittest import mock
        import mindspore as ms, ms_ops, pytest
        ms.set_context(mode=ms.GRAPH_MODE)
        def padded(x):
            return ms.ops.pad(x, (1, 1)) ** 3
        with mock.patch("ms_ops.compat.context.device", lambda: "GPU"):
            # Only the CPU's rule for pad is replaced, so no other device refuses it.
            assert ms_ops.grad(ms_ops.grad(padded))(ms.ops.ones(1)).shape == (1,)
            ms.grad(ms.nn.LayerNorm((3,)))(ms.ops.ones((1, 3)))
        assert ms_ops.compat.bprops._Listing.was_read
        with pytest.raises(RuntimeError, match="for another device"):
            ms_ops.grad(padded)(ms.ops.ones(2))
    """
    run_script(script)


@over(CASES, ["primitives"])
def test_values_and_gradients(case, backend, gpu):
    arrays, cell = case.inputs(), case.cell(backend=backend)
    assert_same(cell(*tensors(arrays)), case.reference(*arrays), case.rtol)
    if case.differentiable:
        assert_gradients(case, arrays, finish(Gradients(Quartic(cell))(*tensors(arrays))))


def assert_device_rules():
    """test_ascend.py runs this too."""
    x, y = np.float32([[np.nan, -0.0, np.inf, -1], [1, np.nan, 2, np.inf]])
    assert ms_ops.relu_grad_v3(Tensor(x), Tensor(y)).tolist() == [0, 0, 2, 0]
    points, sens = Tensor(np.arange(6, dtype=np.float32).reshape(2, 3, 1)), np.ones((2, 2, 1), "f4")
    gather, nll = ms_ops.GatherPoint(), Call(ms_ops.token_nll)
    for bad in (-1, 3, 2**32 + 1):
        idx = Tensor([[1, bad], [0, 2]])
        ms.set_context(mode=ms.PYNATIVE_MODE)
        with pytest.raises(ms_ops.RangeError, match=f"but got {bad}"):
            gather(points, idx)
        ms.set_context(mode=ms.GRAPH_MODE)
        assert_same(gather(points, idx), np.float32([[[1], [np.nan]], [[3], [5]]]))
        gradient = Gradients(gather, sens=True)(points, idx, Tensor(sens))[0].asnumpy()
        assert np.isnan(gradient[0]).sum() == 1
        assert gradient[1].ravel().tolist() == [1, 0, 1]
        assert np.isnan(nll(Tensor(np.ones((1, 3), "f4")), Tensor([bad]))[0].item())

    # Each window begins with a zero, and they do not overlap.
    istft = ms_ops.ISTFT(4, 4, window=Tensor([0.0, 1, 1, 1]), center=False)
    signal = istft(Tensor(np.ones((3, 2, 2), "f4"))).asnumpy()
    assert np.isnan(signal).tolist() == [True, False, False, False] * 2
    # So weak a window leaves a quotient that is finite, unless it is marked.
    istft = ms_ops.ISTFT(4, 4, window=Tensor([1e-7, 1, 1, 1]), center=False)
    assert np.isnan(istft(Tensor(np.ones((3, 2, 2), "f4"))).asnumpy()[0])


def test_bad_values_give_nan_in_a_graph(gpu):
    assert_device_rules()


def test_a_dtype_that_the_device_lacks(gpu):
    grad_out = Tensor(np.ones((2, 3)), ms.bfloat16)
    with pytest.raises(TypeError, match=r"'grad_out' must not be bfloat16 on GPU.*astype"):
        ms_ops.unfold_grad(grad_out, [4], 0, 3, 1)
    assert ms_ops.unfold_grad(grad_out.astype(ms.float32), [4], 0, 3, 1).tolist() == [1, 2, 2, 1]


@pytest.mark.slow
def test_the_cpu_needs_no_primitive_of_ascend_and_no_tool():
    run_script("""
        import sys
        import mindspore as ms
        for name in "Clone SortExt IndexAddExt ClampScalar AsStrided InplaceCopy".split():
            delattr(ms.ops.auto_generate, name)
        import ms_ops
        assert ms_ops.unfold_grad(ms.ops.ones((2, 2)), [3], 0, 2, 1, backend="primitives")[1] == 2
        assert not {"ms_ops.diagnose", "ms_ops.dryrun", "ms_ops.testing"} & set(sys.modules)
        assert ms_ops.check and ms_ops.testing.check_operator and "Report" in dir(ms_ops)
        """)


def test_cann_is_refused_on_a_cpu():
    with pytest.raises(ms_ops.BackendError, match=r"Ascend only.*Use backend='native'"):
        ms_ops.relu(ops.ones(2), backend="cann")
