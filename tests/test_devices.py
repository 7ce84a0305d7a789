"""The forms for Ascend and the GPU give the right values, as far as the CPU can run them."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.compat import context, rules
from ms_ops.ops import prims
from ms_ops.ops.gathers import primitives as gathers
from ms_ops.ops.windows import ascend

from .cases import CASES, over
from .derivatives import Quartic, assert_gradients
from .helpers import Call, Gradients, assert_same, finish, tensors


# The CPU has no kernel for these aclnn primitives, so their documented twins stand in.
def col2im(columns, image, kernel, dilation, padding, stride):
    return ops.fold(columns, Tensor(image, ms.int32), kernel, dilation, padding, stride)


def index_select(x, axis, numbers):
    return ops.gather(x, numbers, axis)


def index_add(x, axis, numbers, rows, alpha):
    return x + ops.unsorted_segment_sum(rows, numbers, x.shape[0])


def arange(start, stop, step, dtype):
    return prims._range(start, stop, step)


def clamp(values, low, high):
    return prims.clamp(values, high + 1)


def clone(x):
    return x.contiguous() * 1


@pytest.fixture(params=["Ascend", "GPU"])
def device(request, monkeypatch):
    monkeypatch.setattr(context, "device", lambda: request.param)
    monkeypatch.setattr(ascend, "_col2im", col2im)
    monkeypatch.setattr(ascend, "_clone", clone)
    monkeypatch.setattr(rules, "_clone", clone)
    monkeypatch.setattr(prims, "index_select", index_select)
    monkeypatch.setattr(prims, "ascend_range", arange)
    monkeypatch.setattr(gathers, "_index_add", index_add)
    monkeypatch.setattr(gathers, "_clamp", clamp)
    return request.param


@over(CASES, ["primitives"])
def test_values_and_gradients(case, backend, device):
    """Eager calls and graphs differ only in Ascend's unfold."""
    arrays, cell = case.inputs(), case.cell(backend=backend)
    assert_same(cell(*tensors(arrays)), case.reference(*arrays), case.rtol)
    if case.differentiable:
        assert_gradients(case, arrays, finish(Gradients(Quartic(cell))(*tensors(arrays))))
    if case.op == "unfold":
        assert_same(ms.jit(cell.construct)(*tensors(arrays)), case.reference(*arrays))


def test_the_nan_rule(device):
    x, y = (
        Tensor([np.nan, -0.0, np.inf, -1], ms.float32),
        Tensor([1, np.nan, 2, np.inf], ms.float32),
    )
    assert ms_ops.relu_grad_v3(x, y).tolist() == [0, 0, 2, 0]


@pytest.mark.parametrize("bad", [-1, 3, 2**32 + 1])
def test_in_a_graph_a_bad_index_gives_nan_in_its_own_cloud(device, graph_mode, bad):
    points, idx = (
        Tensor(np.arange(6, dtype=np.float32).reshape(2, 3, 1)),
        Tensor([[1, bad], [0, 2]]),
    )
    assert_same(ms_ops.GatherPoint()(points, idx), np.float32([[[1], [np.nan]], [[3], [5]]]))
    gradient = Gradients(ms_ops.GatherPoint())(points, idx)[0].asnumpy()
    assert np.isnan(gradient[0]).sum() == 1
    assert gradient[1].ravel().tolist() == [1, 0, 1]
    assert np.isnan(Call(ms_ops.token_nll)(ops.ones((1, 3)), Tensor([bad]))[0].item())
    ms.set_context(mode=ms.PYNATIVE_MODE)
    with pytest.raises(ms_ops.RangeError, match=f"but got {bad}"):
        ms_ops.gather_point(points, idx)


def test_a_dtype_that_the_device_lacks(device):
    dtype = {"Ascend": ms.float64, "GPU": ms.bfloat16}[device]
    grad_out = Tensor(np.ones((2, 3)), dtype)
    with pytest.raises(TypeError, match=rf"'grad_out' must not be .* on {device}.*astype"):
        ms_ops.unfold_grad(grad_out, [4], 0, 3, 1)
    assert ms_ops.unfold_grad(grad_out.astype(ms.float32), [4], 0, 3, 1).tolist() == [1, 2, 2, 1]


def test_cann_is_refused_on_a_cpu():
    with pytest.raises(ms_ops.BackendError, match=r"Ascend only.*Use backend='native'"):
        ms_ops.relu(ops.ones(2), backend="cann")
