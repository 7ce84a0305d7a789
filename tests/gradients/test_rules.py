"""MindSpore's everyday layers are right to third order, and first order is unchanged."""

import json
import re
import zlib

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from ms_ops.compat import bprops
from ms_ops.compat.private import IS_2_7

from .. import layers
from ..helpers import ROOT, Call, run_python, run_script

pytestmark = pytest.mark.slow


def in_one_mode(call):
    """Both modes use the same rules. The other mode waits for --all, as do three calls in eight."""
    chosen = ("pynative", *["graph"] * 4, *[None] * 3)[zlib.crc32(call.encode()) % 8]
    for mode in ("graph", "pynative"):
        yield pytest.param(call, mode, marks=() if mode == chosen else pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("call", "mode"), [p for call in layers.FORWARDS for p in in_one_mode(call)], indirect=["mode"]
)
def test_higher_orders(call, mode, request):
    if IS_2_7 and mode == "graph" and call.startswith("mint.transpose"):
        pytest.skip("a graph has no kernel for it there")
    wanted, _ = layers.expected(call)
    # Second order uses each call's own rules. By default, one call in eight goes on to the third.
    order = 3 if zlib.crc32(call.encode()) % 8 == 1 else 2
    orders = (2, 3) if request.config.getoption("all") else (order,)
    for order, values in layers.derivatives(call, ms_ops.grad, orders):
        assert layers.is_close(values, wanted[order - 1]), (order, values, wanted)


@pytest.mark.parametrize("call", ["ops.selu(x)", "ops.L2Normalize(0, 0.75)(x / 2)"])
def test_corrected_first_derivatives(call, mode):
    ((_, values),) = layers.derivatives(call, ms_ops.grad, (1,))
    assert layers.is_close(values, layers.expected(call)[0][0])
    if mode == "pynative":
        assert layers.order_reached(call, ms.grad) == (0, True)


def product(x):
    return x.prod()


def test_a_product_with_zeros(mode):
    hessian = ms_ops.grad(ms_ops.grad(product))(Tensor([0.0, 2.0, 0.0, 3.0]))
    assert hessian.tolist() == [6, 0, 6, 0]


def test_max_pool_breaks_ties_as_its_kernel_does(mode):
    pool, ones = nn.MaxPool2d(3, 2, "same"), ops.ones((1, 1, 5, 4))
    shares = Tensor(np.arange(20).reshape(ones.shape), ms.float32)

    def pulled(cotangent):
        return (
            ms_ops.GradOperation(sens_param=True)(pool)(ones + cotangent.sum() * 0, cotangent)
            * shares
        )

    cotangent = ops.ones((1, 1, 3, 2))
    assert ms_ops.grad(pulled)(cotangent).sum().item() == Call(pulled)(cotangent).sum().item()


def test_mindspores_eager_gradient_can_use_a_rule_too():
    call = "ops.affine_grid(x.reshape(2, 2, 3), (2, 1, 3, 4))"
    backward = bprops.with_attributes("AffineGridGrad", {"align_corners": False})
    slope = ms.grad(lambda dy: backward(dy, (2, 1, 3, 4)))(ops.ones((2, 3, 4, 2)))
    expected = layers.as_function(call)(ops.ones((3, 4)))
    assert slope.tolist() == expected.tolist()


FIRST_DERIVATIVES = """
import json, sys
import mindspore as ms
if sys.argv[1] == "imported":
    import ms_ops
from tests import layers

ms.set_context(mode=ms.GRAPH_MODE)


class Gradient(ms.nn.Cell):
    def __init__(self, function, count):
        super().__init__()
        self.gradient = ms.grad(function, tuple(range(count)))

    def construct(self, *inputs):
        return self.gradient(*inputs)


found = {}
for call in json.loads(sys.argv[2]):
    inputs = [ms.Tensor(layers.VARIABLES[name], ms.float32) for name in layers.variables_of(call)]
    names = ", ".join(layers.variables_of(call))
    source = f"class run(nn.Cell):\\n  def construct(self, {names}): return ops.sin(f({names}))"
    for kind in sys.argv[3:]:
        try:
            cell = layers.define(source, f=layers.as_function(call))()
            if kind == "loaded":
                ms.export(cell, *inputs, file_name=sys.argv[1], file_format="MINDIR")
                cell = ms.nn.GraphCell(ms.load(f"{sys.argv[1]}.mindir"))
            gradient = Gradient(cell, len(inputs))
            if kind == "dynamic":
                unknown = (ms.Tensor(shape=[None] * x.ndim, dtype=x.dtype) for x in inputs)
                gradient.set_inputs(*unknown)
            result = gradient(*inputs)
            parts = result if isinstance(result, tuple) else [result]
            found[f"{kind} {call}"] = sum((x.asnumpy().ravel().tolist() for x in parts), [])
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            found[f"{kind} {call}"] = str(error)[:300]
print("found", json.dumps(found))
"""
# A call of each forward operator whose built-in rule is replaced.
REPLACED = {
    "ArgMaxWithValue": "ops.max(x, 1)[0]",
    "ArgMinWithValue": "ops.min(x, 0, True)[0]",
    "AvgPool3D": "ops.avg_pool2d(image, 3, 2, 1, False, False)",
    "BesselI1 BesselJ1": "ops.bessel_i1(x) + ops.bessel_j1(y)",
    "Cast": "x.astype(ms.float16) * y.astype(ms.int32)",
    "CumProd": "ops.cumprod(x, 1)",
    "FFTShift IFFTShift": "ops.fftshift(x, 1) * ops.ifftshift(y, 1)",
    "Hypot": "ops.hypot(x, y)",
    "MaskedScatter": "x.masked_scatter(mask, y)",
    "MatrixInverse": "ops.inverse(square)",
    "Mvlgamma": "ops.mvlgamma(p + 2, 2)",
    "Pow": "ops.pow(p, y) + ops.pow(x, 3)",
    "ReduceStd": "ops.std_mean(x, 1)[0]",
    "SigmoidCrossEntropyWithLogits": "ops.SigmoidCrossEntropyWithLogits()(x, target)",
    "Sinc": "ops.sinc(x)",
    "StridedSlice": "ops.strided_slice(x, (1, 0), (3, 3), (1, 1))",
    "Tile": "ops.tile(x, (2, 3))",
    "Cdist": "ops.cdist(x, y) + ops.cdist(x, y, 3.0)",
    "ComplexAbs": "ops.ComplexAbs()(ops.Complex()(x, y))",
    "Conv3D": 'ops.conv3d(volume, kernel3, None, 2, "same")',
    "Conv3DTranspose": 'ops.Conv3DTranspose(2, 2, 2, pad_mode="same", stride=2)(volume, kernel3)',
    "KLDivLoss": 'ops.kl_div(x, target, "batchmean")',
    "L2Normalize": "ops.L2Normalize(0, 0.75)(x / 2)",
    "LRN": "ops.lrn(image, 1, 2.0, 0.5, 0.75)",
    "LSTM": "ops.LSTM(6, 2, 1, True, False, 0.0)(signal, state, -state, weights)[0]",
    "LayerNorm": "ops.LayerNorm(1, 1, 0.5)(x, gamma, beta)[0]",
    "LogMatrixDeterminant": "ops.slogdet(square)[1]",
    "MatrixDeterminant": "ops.det(square)",
    "Max Min": "ops.max(x)[0] + ops.min(y)[0]",
    "MaxDim MinDim": "mint.max(x, -1)[0] + mint.min(y, 1)[0]",
    "MaxPool": 'nn.MaxPool2d(3, 2, "same")(image)',
    "Median": "ops.median(x, 0)[0]",
    "MirrorPad": 'nn.Pad(((1, 1), (2, 0)), "SYMMETRIC")(x)',
    "MultiMarginLoss": "ops.multi_margin_loss(x, labels.astype(ms.int64), 2)",
    "PadV3": 'ops.pad(ops.pad(image, (1, 2, 0, 1)), (1, 1, 2, 0), "reflect")',
    "Pdist": "ops.pdist(x)",
    "PowTensorScalar": "mint.pow(p, 2.5) + mint.pow(x, 3) + mint.pow(x, 0)",
    "ProdExt": "ops.prod(x, 1) + square.prod()",
    "SeLU": "ops.selu(x)",
    "SoftmaxCrossEntropyWithLogits": "nn.SoftmaxCrossEntropyWithLogits()(x, ops.softmax(target))",
    "SoftplusExt": "mint.nn.functional.softplus(x)",
    "SparseSoftmaxCrossEntropyWithLogits": (
        'nn.SoftmaxCrossEntropyWithLogits(True, "mean")(x, labels)'
    ),
    "Svd": "ops.svd(x, compute_uv=False).sum() + ops.svd(x.T)[1] ** 2 + ops.svd(x, True)[2].sum()",
    "TransposeExtView": "mint.transpose(image, 0, 2)",
    "TransposeView": "mint.permute(image, (0, 2, 3, 1))",
}
# These differ from the built-in rule by rounding.
REARRANGED = [
    *("BesselI1 BesselJ1", "Cdist", "ComplexAbs", "Hypot", "MatrixDeterminant", "Mvlgamma"),
    *("ProdExt", "ReduceStd", "Sinc", "SoftmaxCrossEntropyWithLogits", "Svd"),
    *(["PowTensorScalar"] if IS_2_7 else []),
]


def test_each_replaced_rule_is_compared():
    compared = {name for names in REPLACED for name in names.split()}
    # The CPU has no kernel for the first three, and the others are backward kernels.
    on_cpu = {name for name, devices in bprops._replaced.items() if "CPU" in devices}
    assert on_cpu - compared == {
        "MedianDim",
        "SortExt",
        "TopkExt",
        "GatherDGradV2",
        "MaxPoolGrad",
        "MaxPoolGradWithArgmax",
        "BatchNormGrad",
        "BatchNormGradExt",
    }


@pytest.mark.parametrize(
    "kind",
    ["static", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("dynamic", "loaded"))],
)
def test_other_code_keeps_its_first_derivatives(kind):
    def first_derivatives(how):
        with open("derivatives.py", "w") as file:
            file.write(FIRST_DERIVATIVES)
        calls = json.dumps(list(REPLACED.values()))
        done = run_python("derivatives.py", how, calls, kind, env={"PYTHONPATH": str(ROOT)})
        return json.loads(re.search("found (.*)", done.stdout)[1])

    alone, imported = first_derivatives("alone"), first_derivatives("imported")
    working = {name: key for name, key in zip(REPLACED, alone) if not isinstance(alone[key], str)}
    assert len(working) > 20
    for name, key in working.items():
        if name in REARRANGED:
            assert imported[key] == pytest.approx(alone[key], 1e-4, 1e-5), key
    assert {
        key: imported[key]
        for name, key in working.items()
        if name not in REARRANGED and imported[key] != alone[key]
    } == {}


def test_a_loaded_model_with_like_operators_of_other_settings(graph_mode):
    class Pads(nn.Cell):
        def construct(self, x):
            return ops.pad(x, (1, 1), "reflect") * ops.pad(x, (1, 1), "replicate")

    x = Tensor([[[0.0, 1.0, 2.0, 3.0]]])
    ms.export(Pads(), x, file_name="pads", file_format="MINDIR")
    assert ms.grad(nn.GraphCell(ms.load("pads.mindir")))(x).tolist() == [[[1, 2, 7, 8]]]


SECOND_OF_LAYER_NORM = """
import os, subprocess
import mindspore as ms
{before}
import ms_ops
{after}
norm, x = ms.nn.LayerNorm((2,), epsilon=1.0), ms.Tensor([[1.0, 3.0]])

def first(x):
    return norm(x)[0, 0]

def slope(x):
    return ms_ops.grad(first)(x)[0, 0]

for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
    ms.set_context(mode=mode)
    assert abs(ms_ops.grad(first)(x)[0, 0].item() - 0.1768) < 1e-3
    try:
        print("second", round(ms_ops.grad(slope)(x)[0, 0].item(), 3))
    except RuntimeError as error:
        print("second", "Import ms_ops first" in str(error))
assert "BPROP" not in subprocess.check_output("env", text=True)
"""
EARLIER = {
    "graph": "def f(x):\n    return ms.grad(ms.ops.sin)(x)\nms.jit(f)(ms.Tensor(1.0))",
    "eager gradient of jit": "def f(x):\n    return x.sin()\nms.grad(ms.jit(f))(ms.Tensor(1.0))",
}


@pytest.mark.parametrize("earlier", EARLIER)
def test_the_rules_hold_whatever_was_compiled_since_the_import(earlier):
    done = run_script(SECOND_OF_LAYER_NORM.format(before="", after=EARLIER[earlier]))
    assert re.findall("second (.*)", done.stdout) == ["0.133"] * 2


@pytest.mark.parametrize("earlier", EARLIER)
def test_a_wrong_rule_that_can_no_longer_be_replaced_raises(earlier):
    done = run_script(SECOND_OF_LAYER_NORM.format(before=EARLIER[earlier], after=""))
    assert re.findall("second (.*)", done.stdout) == ["True"] * 2


def test_no_wrong_derivative_is_silent_after_a_late_import():
    script = """
        import mindspore as ms, pytest
        from mindspore import ops
        def earlier(x):
            return ms.grad(ops.sin)(x)
        ms.jit(earlier)(ms.Tensor(1.0))
        import ms_ops

        x, normalize = ms.Tensor([[0.03], [-0.04]]), ops.L2Normalize(0, 1e-2)
        def SeLU(x):
            return ops.selu(x)
        def PadV3(x):
            return ops.pad(x, (1, 1)) * 2
        def L2Normalize(x):
            return normalize(x)
        def ProdExt(x):
            return ops.prod(x, 0)
        def SoftmaxCrossEntropyWithLogits(x):
            return ops.SoftmaxCrossEntropyWithLogits()(x.T, ops.ones((1, 2)) / 2)[0]
        def harmless(x):
            return ops.pad(ops.elu(x.T), (1, 1), "reflect")[:, 1:] ** 2 + ProdExt(x)
        def compiled(function):
            def gradient(x):
                return ms_ops.grad(function)(x)
            return ms.jit(gradient)(x)
        def refused(function):
            return pytest.raises(RuntimeError, match=f"for {function.__name__} .*ms_ops first")

        for function in (SeLU, PadV3, L2Normalize):
            with refused(function):
                compiled(function)
            with refused(function):
                ms_ops.grad(ms.jit(function))(x)
        for function in (ProdExt, SoftmaxCrossEntropyWithLogits):
            with refused(function):
                compiled(ms_ops.grad(function))
            with refused(function):
                ms_ops.grad(ms_ops.grad(function))(x)
        assert ms_ops.grad(L2Normalize)(x).asnumpy() == pytest.approx(10)
        assert compiled(harmless).tolist() == ms_ops.grad(ms.jit(harmless))(x).tolist()
        ms.jit(PadV3)(x), ms.jit(SeLU)(x)
    """
    run_script(script)


def test_a_bare_import_turns_no_error_into_a_wrong_number():
    script = """
        import mindspore as ms, ms_ops
        def selu(x):
            return ms.ops.selu(x)
        print(ms.jvp(selu, ms.Tensor([-2.0]), ms.Tensor([1.0]))[1].item())
    """
    assert float(run_script(script).stdout) == pytest.approx(0.2379, 1e-3)


def documented():
    text = (ROOT / "docs" / "layers.md").read_text(encoding="utf-8")
    return re.findall(r"^\| [\w ]+ \| `(.*)` \| (.*) \| 3 \|$", text, re.M)


def test_the_docs_list_the_table():
    assert [call for call, _ in documented()] == list(layers.FORWARDS)
    mended = sum(stock[0] in "01" for _, stock in documented())
    text = (ROOT / "docs" / "layers.md").read_text(encoding="utf-8")
    assert re.search(rf"Of the {len(layers.FORWARDS)} everyday calls \S+, {mended} have no", text)


@pytest.mark.exhaustive
@pytest.mark.skipif(not ms.__version__.startswith("2.10."), reason="the docs describe 2.10")
def test_the_docs_give_mindspores_own_order():
    done = run_python("-m", "tests.layers", env={"PYTHONPATH": str(ROOT)}, timeout=1200)
    assert re.findall(r"`(.*)` \| (.*) \| 3", done.stdout) == documented()
