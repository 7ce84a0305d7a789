"""A user's operator gets what ours have, and each mistake in one gets a clear error."""

import pickle
import re
import shutil
import textwrap
from pathlib import Path

import mindspore as ms
import numpy as np
import onnxruntime
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from examples.custom_op import in_primitives
from examples.custom_op import soft_shrink as with_kernel
from ms_ops import Op, Spec
from ms_ops.compat.eager import recording_restored
from ms_ops.testing import check_operator

from ..helpers import (
    ROOT,
    Call,
    Gradients,
    assert_same,
    backends_in,
    finish,
    fixed_arity,
    launches,
    run_python,
)

VALUES = np.array([[-2, -0.25, 1], [0.25, 3, -1.5]], np.float32)
SHRUNK = np.sign(VALUES) * np.maximum(np.abs(VALUES) - 0.5, 0)
X = Tensor(VALUES.copy())
VERSIONS = {"primitives": in_primitives.soft_shrink, "native": with_kernel.soft_shrink}


class Shrink(nn.Cell):
    def __init__(self, backend):
        super().__init__()
        self.operator, self.backend = VERSIONS[backend], backend

    def construct(self, x):
        return self.operator(x, threshold=0.5, backend=self.backend)


def test_three_orders(backend, mode):
    cell = Shrink(backend)

    def quartic(x):
        return cell(x) ** 4

    def orders(x):
        return (
            ms.grad(quartic)(x),
            ms.grad(ms.grad(quartic))(x),
            ms.grad(ms.grad(ms.grad(quartic)))(x),
        )

    assert_same(Call(orders)(X), (4 * SHRUNK**3, 12 * SHRUNK**2, 24 * SHRUNK), 1e-6)


def test_a_named_back_end_reaches_the_operators_inside(graph_mode):
    def named(x):
        return with_kernel.soft_shrink(x, 0.5, backend="primitives")

    assert backends_in(Gradients(Call(named)), X) == {"primitives"}
    assert backends_in(Shrink("native"), X) == {"native"}
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert launches(lambda: ms.grad(named)(X)) == 0
    assert launches(lambda: in_primitives.soft_shrink(X, 0.5)) == 2


def test_two_calls_in_one_graph_keep_their_own_rules(backend, graph_mode):
    operator = VERSIONS[backend]

    def both(x):
        return operator(x, 0.1, backend=backend) + operator(x, 1.75, backend=backend)

    assert_same(ms.grad(Call(both))(X), 1 + np.float32(np.abs(VALUES) > 1.75))


def test_a_missing_kernel_is_refused_by_name_only():
    wide = X.astype(ms.float64)
    assert_same(with_kernel.soft_shrink(wide, 0.5), SHRUNK.astype(np.float64))
    with pytest.raises(ms_ops.BackendError, match=r"'soft_shrink'.*no such kernel.*'primitives'"):
        with_kernel.soft_shrink(wide, 0.5, backend="native")


def test_dynamic_shapes_vmap_amp_pickles_and_export(backend, graph_mode):
    cell, dynamic = Shrink(backend), Tensor(shape=[None, None], dtype=ms.float32)
    assert_same(ms.vmap(cell)(X), SHRUNK)
    assert_same(pickle.loads(pickle.dumps(cell))(X), SHRUNK)
    ms.export(cell, dynamic, file_name="model", file_format="MINDIR")
    loaded, gradient = nn.GraphCell(ms.load("model.mindir")), fixed_arity(Gradients(cell), 1)
    gradient.set_inputs(dynamic)
    for rows in (2, 1):
        assert_same(loaded(X[:rows]), SHRUNK[:rows])
        assert_same(gradient(X[:rows]), np.float32(SHRUNK[:rows] != 0))
    assert len(gradient.compile_cache) == 1


class Automatic(nn.Cell):
    def construct(self, x):
        return soft_shrink(x, 0.5)


soft_shrink = with_kernel.soft_shrink


def test_onnx_and_the_amp_rewriter(graph_mode):
    ms.export(Automatic(), X, file_name="model", file_format="ONNX")
    session = onnxruntime.InferenceSession("model.onnx")
    np.testing.assert_array_equal(
        session.run(None, {session.get_inputs()[0].name: VALUES})[0], SHRUNK
    )
    assert_same(ms.amp.auto_mixed_precision(nn.SequentialCell(Automatic()), "O1")(X), SHRUNK)


def write_kernel(body, name="Mine"):
    path = Path("mine.cc").resolve()
    head = f"#include <ms_ops/kernel.h>\nMS_OPS_DEFINE_KERNEL({name}, call) {{\n"
    path.write_text(f"{head}{textwrap.dedent(body)}}}\n")
    return path


PAIRS = """
    const auto x = call.input<float>(0);
    const auto sums = call.output<float>(0);
    const auto count = call.output<std::int32_t>(1);
    const float bias = call.inputs() > 1 ? call.input<float>(1).at(0) : 0;
    for (int i = 0; i < sums.size; ++i) sums[i] = (x[2 * i] + x[2 * i + 1]) * call.number(0) + bias;
    count[0] = sums.size;
"""


def test_several_results_an_optional_tensor_and_computed_extents(backend, mode):
    source = write_kernel(PAIRS)

    @ms_ops.operator
    def pair_sums(x, bias=None, *, scale=2):
        def forward(x, bias):
            sums = (x[0::2] + x[1::2]) * scale
            count = ops.ones_like(sums).sum().astype(ms.int32).reshape(1)
            return sums if bias is None else sums + bias, count

        def backward(x, bias, out, dout):
            twice = ops.stack([dout[0], dout[0]], 1).reshape(-1)
            return twice * scale, None if bias is None else dout[0].sum().reshape(1)

        results = Spec((x.shape[0] // 2,), x.dtype), Spec((1,), ms.int32)
        return Op(results, forward, backward, ms_ops.CppKernel(source, "Mine", scale))

    def both(x, bias):
        return pair_sums(x, backend=backend) + pair_sums(x, bias, scale=3, backend=backend)

    def with_gradients(x, bias):
        return both(x, bias) + ms.grad(both, (0, 1))(x, bias)

    cell, bias = fixed_arity(with_gradients, 2), Tensor([10.0])
    if mode == "graph":
        cell.set_inputs(Tensor(shape=[None], dtype=ms.float32), bias)
    for pairs in (2, 3):
        x = np.arange(2 * pairs, dtype=np.float32)
        sums, count = x[::2] + x[1::2], np.int32([pairs])
        expected = 2 * sums, count, 3 * sums + 10, count, np.full_like(x, 5), np.float32([pairs])
        assert_same(cell(Tensor(x), bias), expected)


def double(x):
    return x * 2


def double_rule(x, out, dout):
    return (dout * 2,)


def declared(**fields):
    @ms_ops.operator
    def twice(x):
        return Op(**{"result": x, "primitives": double, "backward": double_rule, **fields})

    return twice


def too_many(x, out, dout):
    return dout, dout


def bare(x, out, dout):
    return dout


def summed(x, out, dout):
    return (dout.sum(0),)


def narrowed(x, out, dout):
    return (dout.astype(ms.float16),)


def no_out(x, dout):
    return (dout,)


WEIGHT = ms.Parameter(Tensor(2.0), name="weight")


def captures_weight(x):
    return x * WEIGHT


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"result": Spec((3, 2), ms.float32)},
            r"'primitives' must return.*\(3, 2\), but got.*\(2, 3\)",
        ),
        (
            {"result": Spec((2, 3), ms.float16)},
            "'primitives' must return.*float16.*but got a float32",
        ),
        ({"result": (Spec((2, 3), ms.float32),) * 2}, "'primitives' must return its declared"),
        ({"result": (2, 3)}, r"'result' must be a Spec.*but got \(2, 3\)"),
        ({"backward": too_many}, r"'backward' must return 1 gradient\(s\), for \(x\), but got 2"),
        ({"backward": bare}, "'backward' must return a tuple"),
        ({"backward": summed}, r"'backward' must return for 'x'.*but got.*\(3,\)"),
        ({"backward": narrowed}, "'backward' must return for 'x'.*but got a float16"),
        ({"backward": no_out}, r"'backward' must take \(x, out, dout\), but got \(x, dout\)"),
        (
            {"primitives": captures_weight},
            "'primitives' must take each trainable Parameter.*'WEIGHT'",
        ),
    ],
)
def test_mistakes_in_a_declaration(mode, fields, words):
    with (
        pytest.raises((TypeError, ValueError), match=f"For 'twice', the {words}"),
        recording_restored(),
    ):
        finish(Gradients(Call(declared(**fields)))(X))


def test_errors_name_the_operator_and_the_call():
    with pytest.raises(ValueError, match=r"For 'soft_shrink', the 'threshold'.*got -1.*\(2, 3\)"):
        in_primitives.soft_shrink(X, -1)
    with pytest.raises(TypeError, match=r"For 'twice', the 'result' must be a Spec.*got 3"):
        declared()(3)


def test_a_dynamic_extent_is_never_silently_minus_one(graph_mode):
    @ms_ops.operator
    def mean(x):
        rows = x.shape[0]

        def forward(x):
            return x / rows

        return Op(x, forward, None)

    cell = fixed_arity(mean, 1)
    assert_same(cell(X), VALUES / 2)
    cell.set_inputs(Tensor(shape=[None, 3], dtype=ms.float32))
    with pytest.raises(ValueError, match="must read a dynamic extent from the shape"):
        cell(X)


def test_the_body_runs_once_for_each_shape_and_constant():
    seen = []

    @ms_ops.operator
    def scale(x, factors):
        seen.append(factors)
        return Op(x, double, double_rule)

    for factors in ((1.5,), [1.5], (1.5,), (0.0,), (-0.0,), (1,), (1.0,)):
        scale(X, factors)
    assert repr(seen) == "[(1.5,), (0.0,), (-0.0,), (1,), (1.0,)]"


def test_compile_and_run_time_errors_of_a_kernel(monkeypatch):
    def run(body, name="Mine"):
        path = write_kernel(body).rename(f"kernel{len(body)}.cc")
        return finish(declared(native=ms_ops.CppKernel(path, name))(X))

    with pytest.raises(ms_ops.BackendError, match=r"(?s)does not compile.*cc:3.*oops"):
        run("oops;")
    with pytest.raises(
        RuntimeError, match="'Mine', input 0 must have the dtype float64, but got float32"
    ):
        run("call.input<double>(0);")
    with pytest.raises(ms_ops.BackendError, match=r"must hold MS_OPS_DEFINE_KERNEL\(Other"):
        run("call.input<double>(0);", "Other")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(RuntimeWarning, match="needs a C\\+\\+17 compiler"):
        assert_same(Tensor(run("oops;")[0]), 2 * VALUES)


def test_a_kernel_is_cached_and_uses_the_pool(tmp_path, monkeypatch):
    monkeypatch.setenv("MS_OPS_CACHE", str(tmp_path / "cache"))
    body = """
        const auto out = call.output<float>(0);
        ms_ops::user::parallel_for(out.size, 1, [&](auto begin, auto end) {
          for (auto i = begin; i < end; ++i) out[i] = begin;
        });
    """
    first = write_kernel(body).rename("first.cc")
    begins = declared(native=ms_ops.CppKernel(first, "Mine"))(ops.ones(1000)).asnumpy()
    assert len(set(begins)) > 1 or ms_ops.backends.native.library().MsOpsThreads() == 1
    (built,) = tmp_path.glob("cache/*/*")
    stamp = built.stat().st_mtime_ns
    declared(native=ms_ops.CppKernel(write_kernel(body), "Mine"))(X).asnumpy()
    assert [path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/*")] == [stamp]


@pytest.mark.slow
def test_the_example_runs_outside_the_checkout():
    shutil.copytree(ROOT / "examples" / "custom_op", "mine")
    assert "soft_shrink passes" in run_python("mine/test_soft_shrink.py").stdout


def twice_numpy(x):
    return 2 * x


@ops.constexpr(reuse_result=False)
def factor_of_mode():
    return 2.0 + (ms.get_context("mode") == ms.GRAPH_MODE)


def depends_on_mode(x):
    return x * factor_of_mode()


def steep(x, out, dout):
    return (dout * 2.2,)


def flat_at_second_order(x, out, dout):
    return (ops.stop_gradient(dout) * 2,)


THROUGH_PYTHON = ops.Custom(twice_numpy, lambda x: x, lambda x: x, "pyfunc")


def calls_python(x):
    return THROUGH_PYTHON(x)


DOUBLING = """
    const auto x = call.input<float>(0);
    const auto out = call.output<float>(0);
    for (int i = 0; i < x.size; ++i) out[i] = 2 * x[i];
"""
WRONG = {
    "values (primitives, PYNATIVE_MODE)": lambda: {"primitives": ops.exp},
    "values (primitives, GRAPH_MODE)": lambda: {"primitives": depends_on_mode},
    "values (native": lambda: {
        "native": ms_ops.CppKernel(write_kernel(DOUBLING + "out[4] = 0;"), "Mine")
    },
    "shapes (": lambda: {"result": Spec((6,), ms.float32)},
    "derivatives (primitives): The derivative of order 1": lambda: {"backward": steep},
    "derivatives (primitives): The derivative of order 2": lambda: {
        "backward": flat_at_second_order
    },
    "python callback (": lambda: {"primitives": calls_python},
    "inputs unchanged (native": lambda: {
        "native": ms_ops.CppKernel(write_kernel(DOUBLING + "const_cast<float&>(x[0]) = 9;"), "Mine")
    },
}


@pytest.mark.parametrize("failure", WRONG)
@pytest.mark.slow
def test_check_operator_fails_on_each_kind_of_fault(failure):
    with pytest.raises(AssertionError, match=re.escape(failure)):
        check_operator(declared(**WRONG[failure]()), X, reference=twice_numpy)
    assert_same(X, VALUES)


def test_check_operator_passes_a_right_one_and_insists_on_a_named_back_end():
    check_operator(declared(), X, reference=twice_numpy)
    with pytest.raises(AssertionError, match=r"back end \(native\)"):
        check_operator(declared(), X, order=0, backends=["native"])
