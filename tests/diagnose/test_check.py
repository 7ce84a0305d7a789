"""ms_ops.check finds what is wrong, blames the right line, and leaves right functions alone."""

import collections
import functools
import inspect
import linecache
import math
import os
import sys
from math import tanh as squash

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops
from mindspore.ops.primitive import _pynative_executor

import ms_ops
from ms_ops.diagnose.differences import Differences
from ms_ops.diagnose.subject import Subject

from ..helpers import tensors

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 6)).astype(np.float32)
IMAGES = RNG.standard_normal((3, 2, 6, 6)).astype(np.float32)
CLOUD = RNG.standard_normal((1, 30, 3)).astype(np.float32)
TWO, PAIR = np.array(2, np.float32), np.array([1, 2], np.float32)
SCALE = Tensor(3.0)
WEIGHT = ms.Parameter(Tensor([1.5]), name="loose")


@pytest.fixture(autouse=True)
def default_syntax(monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    ms.set_seed(0)


def check(function, *arrays, order=1):
    inputs = [Tensor(x) if isinstance(x, np.ndarray) else x for x in arrays]
    return ms_ops.check(function, *inputs, order=order)


def only(report, code):
    found = [finding for finding in report.findings if finding.code == code]
    assert len(found) == 1, str(report)
    return found[0]


def blamed(finding):
    assert finding.file == __file__
    return linecache.getline(finding.file, finding.line)


def with_math(x):
    return x * math.exp(x)


def helper(x):
    return squash(x)


def through_helper(x):
    return x * helper(x)


def with_float(x):
    return x * float(x)


def with_item(x):
    return x * x.item()


def with_numpy(x):
    return x * Tensor(np.sin(x))


def with_asnumpy(x):
    return x * Tensor(x.asnumpy())


def with_tolist(x):
    return x * x.tolist()


def with_list(x):
    return Tensor([x, x * x]) * x


@pytest.mark.parametrize(
    ("function", "source", "fix"),
    [
        (with_math, "math.exp(x)", "ops.exp"),
        (through_helper, "squash(x)", "ops.tanh"),
        (with_float, "float(x)", "Keep the value a Tensor"),
        (with_item, "x.item()", "Keep the value a Tensor"),
        (with_numpy, "np.sin(x)", "ops.sin"),
        (with_asnumpy, "x.asnumpy()", "Keep the value a Tensor"),
        (with_tolist, "x.tolist()", "Keep the value a Tensor"),
        (with_list, "Tensor([x, x * x])", "ops.stack"),
    ],
)
def test_host_calls(function, source, fix):
    report = check(function, TWO)
    finding = only(report, "host-call")
    assert source in blamed(finding)
    assert fix in finding.fix
    assert "is wrong in PYNATIVE_MODE" in finding.message
    assert report.findings == [finding]
    assert not report.ok
    assert f"{__file__}:{finding.line}: error[host-call]" in str(report)


def bare_exp(x):
    return math.exp(x)


def test_a_result_that_is_a_python_number():
    assert "is wrong in" in only(check(bare_exp, TWO, order=2), "host-call").message


class Leaky(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gain = ms.Parameter(Tensor(2.0), name="gain")

    def construct(self, x):
        return x * float(self.gain)


def test_nested_cell_and_its_parameter():
    report = check(nn.SequentialCell(nn.Dense(6, 3), Leaky()), X)
    assert "float(self.gain)" in blamed(only(report, "host-call"))
    message = only(report, "host-call").message
    assert "gain" in message
    assert "weight" not in message


def loose_parameter(x):
    return x * WEIGHT.item()


def test_parameter_outside_any_cell():
    assert "'loose'" in only(check(loose_parameter, X), "host-call").message


def cubed_cat(x):
    return ops.cat([x, x]) ** 3


def squared_sum(x):
    return (x * x).sum() ** 2


def squared_mean(x):
    return (x * x).mean() ** 2


@pytest.mark.parametrize(
    ("function", "source"), [(cubed_cat, "cat("), (squared_sum, "sum("), (squared_mean, "mean(")]
)
def test_mindspores_own_second_derivatives(function, source):
    assert check(function, PAIR).ok
    finding = only(check(function, PAIR, order=2), "wrong-gradient")
    assert "order 2" in finding.message
    assert "PYNATIVE_MODE" in finding.message
    assert "GRAPH_MODE" not in finding.message
    assert source in blamed(finding)


@pytest.mark.exhaustive
def test_gradient_penalty_through_flatten():
    network = nn.SequentialCell(nn.Tanh(), nn.Flatten(), nn.Dense(72, 2), nn.Tanh())
    finding = only(check(network, IMAGES, order=2), "wrong-gradient")
    assert "PYNATIVE_MODE" in finding.message
    assert "in '1' (Flatten)" in finding.message


class Off(nn.Cell):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def construct(self, x):
        return x * x

    def bprop(self, x, out, dout):
        return (2 * x * dout * self.factor,)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize("shape", [(), (300, 200)])
def test_bprop_five_percent_off(scale, shape):
    x = np.asarray(scale * RNG.uniform(0.5, 2, shape), np.float32)
    finding = only(check(Off(1.05), x), "wrong-gradient")
    assert "def bprop" in blamed(finding)
    assert "PYNATIVE_MODE and GRAPH_MODE" in finding.message
    assert check(Off(1.0), x).ok


class Mirrored(nn.Cell):
    def __init__(self, weights):
        super().__init__()
        self.weights, self.mirrored = Tensor(weights), Tensor(weights[::-1].copy())

    def construct(self, x):
        return x * self.weights

    def bprop(self, x, out, dout):
        return (dout * self.mirrored,)


def test_a_bprop_that_is_right_only_on_average():
    weights = np.linspace(0.2, 2, 200_000, dtype=np.float32)
    finding = only(check(Mirrored(weights), np.ones_like(weights)), "wrong-gradient")
    assert "def bprop" in blamed(finding)


def test_bprop_off_inside_a_relu_network():
    network = nn.SequentialCell(nn.Dense(6, 32), nn.ReLU(), Off(0.95), nn.Dense(32, 3))
    assert "input 0" in only(check(network, X), "wrong-gradient").message


def guarded_root(x):
    return ops.where(x > 0, ops.sqrt(x), x)


def test_nan_from_an_unselected_branch():
    assert "nan" in only(check(guarded_root, X), "not-finite").message


def doubled(array):
    return array * 2


def doubled_bprop(x, out, dout):
    return (dout * 2,)


PYFUNC = ops.Custom(doubled, lambda x: x, lambda x: x, "pyfunc", bprop=doubled_bprop)


def with_pyfunc(x):
    return PYFUNC(x)


def with_stft(x):
    return ops.stft(x, 4, return_complex=False)


def without_kernel(x):
    return ms.mint.nn.functional.fold(x, (2, 3), (1, 1))


def relu_of_bfloat16(x):
    return ops.relu(x.astype(ms.bfloat16))


def torch_style(x):
    return x.unfold(1, 2, 2)


def uncompilable(x):
    yield_all = (item for item in (x,))
    del x
    return next(yield_all) * 2


@pytest.mark.parametrize(
    ("function", "x", "code", "source", "words"),
    [
        (with_pyfunc, X, "out-of-graph", "PYFUNC(x)", "pyfunc"),
        (with_stft, X, "unsupported", "ops.stft", "STFT has no backward rule"),
        (without_kernel, X[None], "unsupported", "functional.fold", "no kernel for CPU"),
        (relu_of_bfloat16, X, "unsupported", "ops.relu", "ms_ops.relu"),
        (torch_style, X, "unsupported", "x.unfold", "ms_ops.unfold"),
    ],
)
def test_operators_that_cannot_serve(function, x, code, source, words):
    report = check(function, x)
    assert len(report.findings) == 1, str(report)
    assert source in blamed(only(report, code))
    assert words in str(report)


def test_function_that_does_not_compile():
    assert "does not compile" in only(check(uncompilable, X), "out-of-graph").message


def test_host_call_inside_jit():
    assert "math.exp(x)" in blamed(only(check(ms.jit(with_math), TWO), "out-of-graph"))


@ops.constexpr(reuse_result=False)
def mode_number():
    return ms.get_context("mode") + 1.0


def depends_on_mode(x):
    return x * mode_number()


def test_mode_mismatch():
    assert [finding.code for finding in check(depends_on_mode, X).findings] == ["mode-mismatch"]


def by_shape(x):
    return x / math.sqrt(x.shape[0])


def by_constant(x):
    return x * math.sqrt(SCALE)


def several(x, y):
    return x * y, (ops.sin(x), x.argmax(0)), y > 0


def branching(x):
    if x.sum() > 0:
        return x * x
    return -x


def looked_up(table, ids):
    return ops.gather(table, ids, 0) ** 2


def with_options(x, power, name):
    return x**power if name == "power" else x


def from_pair(pair):
    return pair[0] * ops.exp(pair[1])


def stepped(x):
    return ops.floor(x) + x


def interpolated(known, features):
    queries = known * 0.7 + 0.1
    squared, idx = ms_ops.three_nn(queries, known)
    return ms_ops.three_interpolate(features, idx, 1 / (squared + 1)) + known


def scored(logits, labels):
    return ms_ops.token_nll(logits, labels)


def softmax_chain(x):
    return ops.log_softmax(ops.matmul(x, x.T), -1)


def unused(x, y):
    return x * 2


def largest(x):
    return x.max()


def masked_softmax(x):
    return ops.softmax(x.masked_fill(Tensor(np.eye(4, 6, dtype=bool)), -np.inf))


def from_dict(batch):
    return batch["x"] * ops.exp(batch["more"][0]) * batch["more"][1]


Pair = collections.namedtuple("Pair", "first second")


def from_fields(pair):
    return pair.first * ops.sin(pair.second)


def weighted(known, features):
    squared, idx = ms_ops.three_nn(known * 0.7 + 0.1, known)
    return ms_ops.three_interpolate(features, idx, 1 / (squared + 1))


def training(*layers):
    return nn.SequentialCell(*layers).set_train()


RIGHT = {
    "shape arithmetic": lambda: (by_shape, X),
    "constant tensor": lambda: (by_constant, X),
    "relu at zero": lambda: (ms_ops.relu, np.zeros(5, np.float32)),
    "stock relu at zero": lambda: (ops.relu, np.array([-1, 0, 0, 2], np.float32)),
    "abs at zero": lambda: (ops.abs, np.zeros((), np.float32)),
    "tied maximum": lambda: (largest, np.ones(4, np.float32)),
    "jumps": lambda: (stepped, np.arange(6, dtype=np.float32)),
    "large": lambda: (ops.square, X * 1e12),
    "small": lambda: (ops.log, np.abs(X) * 1e-12),
    "mixed scales": lambda: (ops.sqrt, np.array([1e-8, 1, 1e8], np.float32)),
    "fast wave": lambda: (ops.sin, X * 1e4),
    "saturated": lambda: (ops.tanh, X * 100),
    "steep": lambda: (ops.exp, X * 20),
    "masked scores": lambda: (masked_softmax, X),
    "dict input": lambda: (from_dict, {"x": Tensor(X), "more": [Tensor(X), 2]}),
    "namedtuple input": lambda: (from_fields, Pair(Tensor(X), Tensor(X))),
    "only interpolation weights": lambda: (weighted, CLOUD, CLOUD),
    "searched weights under jit": lambda: (ms.jit(interpolated), CLOUD, CLOUD),
    "float16": lambda: (ops.tanh, X.astype(np.float16)),
    "float64": lambda: (ops.sigmoid, X.astype(np.float64)),
    "integers only": lambda: (ops.neg, np.arange(4)),
    "integer input": lambda: (looked_up, X, np.array([0, 3, 3])),
    "python arguments": lambda: (with_options, X, 3, "power"),
    "tuple input": lambda: (from_pair, tensors([X, X])),
    "several outputs": lambda: (several, X, X + 1),
    "unused input": lambda: (unused, X, X),
    "branch": lambda: (branching, np.abs(X)),
    "softmax": lambda: (softmax_chain, X),
    "searched weights": lambda: (interpolated, CLOUD, CLOUD),
    "token_nll": lambda: (scored, X, np.array([0, 5, -100, 2])),
    "layer norm": lambda: (nn.LayerNorm((6,)), X),
    "embedding": lambda: (nn.Embedding(5, 3), np.array([[1, 4]])),
    "dropout": lambda: (training(nn.Dense(6, 8), nn.Dropout(p=0.5), nn.Tanh()), X),
    "batch norm": lambda: (
        training(
            nn.Conv2d(2, 4, 3, has_bias=True), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2, 2)
        ),
        IMAGES,
    ),
    "deep": lambda: (
        training(*[f() for _ in range(6) for f in (lambda: nn.Dense(6, 6), nn.ReLU)]),
        X,
    ),
}


# Differences cannot judge these, and the report says so.
UNCLEAR = ("saturated",)
# These are judged in part: no graph can take the first, and the second has a bias with no effect.
IN_PART = ("namedtuple input", "batch norm")


@pytest.mark.parametrize("name", RIGHT)
def test_no_false_alarm(name, monkeypatch):
    verdicts, judge = [], Differences.judge
    monkeypatch.setattr(Differences, "judge", lambda *a: verdicts.append(judge(*a)) or verdicts[-1])
    report = check(*RIGHT[name]())
    assert report.ok, str(report)
    assert report.complete == (name not in UNCLEAR + IN_PART), str(report)
    assert "right" in {verdict.outcome for verdict in verdicts} or name in (
        "integers only",
        *UNCLEAR,
    )


def test_token_nll_has_right_second_derivatives():
    report = check(scored, X.astype(np.float64), np.array([0, 5, -100, 2]), order=3)
    assert (report.findings, report.notes) == ([], [])


def noisy(x):
    return x * ops.rand_like(x)


def test_says_what_it_could_not_judge():
    report = check(noisy, X)
    assert "other values on each run" in str(report)
    assert report.ok
    assert not report.complete
    assert "evaluation mode" in str(check(*RIGHT["dropout"]()))
    assert "no gradient to check" in str(check(*RIGHT["integers only"]()))
    assert check(ops.exp, X).notes == []


class Meddling(nn.Cell):
    def __init__(self, fails):
        super().__init__()
        self.body, self.fails = (
            training(nn.Dense(6, 6), nn.BatchNorm1d(6), nn.Dropout(p=0.5)),
            fails,
        )

    def construct(self, x):
        x[0] = 5
        y = self.body(x)
        if self.fails:
            raise KeyError("the user's own")
        return y * math.exp(y.sum())


@pytest.mark.parametrize("fails", [False, True])
def test_leaves_everything_as_it_was(mode, fails, tmp_path):
    network, x = Meddling(fails), Tensor(X.copy())

    def snapshot():
        return (
            [(p.name, p.asnumpy().tolist()) for p in network.get_parameters()],
            [cell.training for _, cell in network.cells_and_names()],
            x.asnumpy().tolist(),
            [ms.get_context(key) for key in ("mode", "jit_syntax_level", "save_graphs")],
            [inspect.getattr_static(Tensor, name) for name in ("asnumpy", "__float__", "item")],
            (dict(os.environ), sys.getprofile(), np.random.get_state()[2], math.exp),
        )

    before = snapshot()
    if fails:
        with pytest.raises(KeyError, match="the user's own"):
            ms_ops.check(network, x)
    else:
        assert not ms_ops.check(network, x).ok
    assert snapshot() == before
    assert list(tmp_path.iterdir()) == []


def test_runs_do_not_grow_with_the_elements(monkeypatch):
    runs, original = [], Subject.run
    monkeypatch.setattr(Subject, "run", lambda *a: runs.append(1) or original(*a))
    assert check(ops.tanh, RNG.standard_normal(100_000).astype(np.float32)).ok
    assert 0 < len(runs) < 50


def test_bad_arguments():
    with pytest.raises(TypeError, match="For 'check', the 'fn' must"):
        ms_ops.check(3)
    with pytest.raises(ValueError, match="'order' must be at least 0, but got -1"):
        ms_ops.check(ops.exp, Tensor(X), order=-1)


def test_a_failing_gradient_inside_the_function_leaves_no_recording():
    def broken(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        ms_ops.check(lambda x: ms.grad(broken)(x), Tensor([1.0]))
    assert not _pynative_executor.grad_flag()


def stopped(x):
    frozen = ops.stop_gradient(x)
    return x * frozen


def test_a_stop_gradient_is_blamed():
    assert "stop_gradient" in blamed(only(check(stopped, X), "wrong-gradient"))


def scaled(offset, x, scale=None):
    return {"value": ops.exp(x * scale) + offset, "nothing": None}


def test_a_partial_passes_its_arguments():
    report = check(functools.partial(scaled, SCALE, scale=0.5), X, order=2)
    assert report.ok, str(report)
    assert not report.notes


@pytest.mark.parametrize("dtype", [ms.float32, ms.float64, ms.bfloat16])
def test_a_compiled_function_still_follows_its_parameter(dtype):
    weight = ms.Parameter(Tensor([2.0], dtype), name="weight")

    @ms.jit
    def weighed(x):
        return x * weight.float() ** 2

    x = Tensor([1.0])
    assert weighed(x).item() == 4
    assert ms_ops.check(weighed, x).ok
    assert weighed(x).item() == 4
    weight.copy_(Tensor([3.0], dtype))
    assert weighed(x).item() == 9
