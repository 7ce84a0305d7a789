"""Each mistake gets one finding, at its own line, with a fix that works.

The line that must be blamed ends in `# here`.
"""

import dataclasses
import linecache
import re

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from examples import train_digits
from ms_ops.backends.library import library_path

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)
CLOUDS = np.random.default_rng(0).standard_normal((2, 1, 9, 3)).astype(np.float32)
MASK = Tensor(np.eye(4, 6, dtype=np.float32))


@pytest.fixture(autouse=True)
def default_syntax(monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")


def one_finding(function, *arrays, order=1, **options):
    inputs = [Tensor(x) if isinstance(x, np.ndarray) else x for x in arrays]
    report = ms_ops.check(function, *inputs, order=order, **options)
    assert len(report.findings) == 1, str(report)
    finding = report.findings[0]
    assert finding.file, str(report)
    assert "# here" in linecache.getline(finding.file, finding.line), str(report)
    return finding


def power_spectrum(x):
    spectrum = ops.rfft(x)
    return ops.abs(spectrum) ** 2  # here


def nearest_loss(a, b):
    squared = ms_ops.knn_point(1, b, a)[0]  # here
    return squared.sum()


def norms(x):
    shifted = x - x[0]
    lengths = ops.sqrt((shifted * shifted).sum(-1))  # here
    return lengths * 2


def masked_attention(x):
    scores = x * 2
    scores = scores + MASK * -np.inf  # here
    return ops.softmax(scores)


class Right(nn.Cell):
    def construct(self, x):
        return x * x

    def bprop(self, x, out, dout):
        return (2 * x * dout,)


class Wrong(nn.Cell):
    def construct(self, x):
        return x * 3

    def bprop(self, x, out, dout):  # here
        return (2 * dout,)


class NeverRuns(Wrong):
    def bprop(self, x, out, dout):
        return (dout,)


class Chain(nn.Cell):
    def __init__(self):
        super().__init__()
        self.idle, self.right, self.wrong = NeverRuns(), Right(), Wrong()

    def construct(self, x):
        return self.wrong(self.right(x))


def transposed(x):
    y = (x * x).transpose(1, 0)  # here
    return y * y


def scaled_in_place(x):
    loss = (x * x).sum()
    loss.mul_(0.25)  # here
    return loss


def with_try(x):
    y = x * 2
    try:  # here
        return y * x
    except ValueError:
        return x


def two_dtypes(x):
    if x.sum() > 0:
        return x.astype(ms.float16)  # here
    return x


class Branches(nn.Cell):
    def construct(self, x):
        return ops.where(x > 0, x * x * x, ops.zeros_like(x))

    def bprop(self, x, out, dout):
        return (ops.where(x > 0, 3 * x * x * dout, ops.zeros_like(x)),)  # here


def kernel(name, bprop=None):
    return ops.Custom(
        f"{library_path()}:MsOps{name}", lambda *a: a[0], lambda *a: a[0], "aot", bprop
    )


def relu_bprop(x, out, dout):
    return (BACKWARD(x, dout),)  # here


BACKWARD, FORWARD = kernel("ReluGradV3"), kernel("Relu", relu_bprop)


def with_kernels(x):
    return FORWARD(x) ** 3


def all_stopped(x):
    frozen = ops.stop_gradient(x)  # here
    return frozen * 2


def from_dict(batch):
    scale = ops.stop_gradient(batch["scale"])  # here
    return batch["x"] * scale * batch["scale"]


@dataclasses.dataclass
class Batch:
    x: Tensor


def from_dataclass(batch):
    return Batch(ops.stop_gradient(batch.x) * batch.x)  # here


MISTAKES = {
    "complex": (power_spectrum, [X], 1, "no-gradient", "complex_abs"),
    "nearest": (nearest_loss, CLOUDS, 1, "no-gradient", "differentiable=True"),
    "nearest under jit": (ms.jit(nearest_loss), CLOUDS, 1, "no-gradient", "differentiable=True"),
    "norm at zero": (norms, [X], 1, "not-finite", "1e-12"),
    "mask": (masked_attention, [X], 1, "not-finite", "masked_fill"),
    "mask under jit": (ms.jit(masked_attention), [X], 1, "not-finite", "masked_fill"),
    "second bprop": (Chain(), [X], 1, "wrong-gradient", "bprop of Wrong"),
    "transpose": (
        transposed,
        [X],
        2,
        "wrong-gradient",
        "ms_ops.grad or ms_ops.GradOperation; or put ms.jit",
    ),
    "in place": (scaled_in_place, [X], 1, "mode-mismatch", "loss = loss * 0.25"),
    "try": (with_try, [X], 1, "out-of-graph", "'Try'"),
    "two dtypes": (two_dtypes, [X], 1, "out-of-graph", "Float16, dtype2 = Float32"),
    "zeros_like": (Branches(), [X], 2, "out-of-graph", "ops.ZerosLike()"),
    "backward kernel": (with_kernels, [X], 2, "unsupported", "bprop of its own"),
    "all stopped": (all_stopped, [X], 1, "no-gradient", "stop_gradient"),
    "dict": (from_dict, [{"x": Tensor(X), "scale": Tensor(X)}], 1, "wrong-gradient", "input 1"),
    "dataclass": (from_dataclass, [Batch(Tensor(X))], 1, "wrong-gradient", "stop_gradient"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(name):
    function, inputs, order, code, words = MISTAKES[name]
    finding = one_finding(function, *inputs, order=order)
    assert finding.code == code, str(finding)
    assert words in f"{finding.message} {finding.fix}", str(finding)


def two_faults(x):
    y = (x * x).transpose(1, 0)  # here
    z = ops.tanh(y)
    total = (z * z).sum(0)
    return total * total


@pytest.mark.exhaustive
def test_several_faulty_lines_are_listed_under_the_fix_that_cures_all():
    finding = one_finding(two_faults, X, order=2)
    lines = re.findall(r"\w+ at test_blame.py:(\d+)", finding.message)
    assert lines == [str(finding.line), str(finding.line + 2)], finding.message
    assert finding.fix.startswith("Each of these was tried, and cures it: take the gradients")
    assert ms_ops.check(ms.jit(two_faults), Tensor(X), order=2).ok


def test_a_fix_that_does_not_work_is_not_offered():
    def uncompilable(x):
        y = (x * x).transpose(1, 0)
        try:
            return y * y
        except ValueError:
            return x

    report = ms_ops.check(uncompilable, Tensor(X), order=2)
    assert [finding.code for finding in report.findings] == ["out-of-graph", "wrong-gradient"]
    assert "ms.jit" not in str(report)
    assert not report.complete


def test_a_parameter_is_found_however_deep_it_lies():
    hidden = [[[[ms.Parameter(Tensor([2.0]), name="hidden")]]]]

    def scaled(x):
        weight = hidden[0][0][0][0]
        return x * weight * ops.stop_gradient(weight)  # here

    assert "'hidden'" in one_finding(scaled, X).message
    assert "'hidden'" in one_finding(scaled, X, params=hidden[0][0][0]).message


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_digits_net_at_second_order():
    images = Tensor(train_digits.load_digits()[0][0][:2])
    network = train_digits.UnfoldNet()

    def scored(images):
        scores = ops.tanh(network(images))
        average = (scores * scores).mean(0)  # here
        return average * average

    assert "ms_ops.grad" in one_finding(scored, images, order=2).fix


CENTRES = Tensor([[0.0, 0.0], [1.0, 2.0]])


def bumps(x):
    lengths = ops.cdist(x, CENTRES)  # here
    return ops.exp(-(lengths**2))


def bumps_without_a_root(x):
    return ops.exp(-((x[:, None] - CENTRES) ** 2).sum(-1))


def test_a_smooth_function_through_a_kink():
    findings = ms_ops.check(bumps, CENTRES[:1] * 1, order=2).findings
    assert "sum the squared differences" in findings[-1].fix
    assert "# here" in linecache.getline(findings[-1].file, findings[-1].line)
    assert not any("cures it" in finding.fix for finding in findings)
    hessian = ms_ops.grad(lambda x: ms_ops.grad(bumps_without_a_root)(x)[0, 0])(CENTRES[:1] * 1)
    assert hessian[0, 0].item() == pytest.approx(-2 + 2 * np.exp(-5), 1e-4)


def logistic(x):
    return 1 / (1 + ops.exp(-x))  # here


def spiking(slope):
    @ms_ops.operator
    def fire(v):
        def forward(v):
            return (v > 0).astype(v.dtype)

        def backward(v, out, dout):
            return (dout * slope(v),)

        return ms_ops.Op(v, forward, backward)

    return fire


def bell(v):
    decay = ops.exp(-20 * v)
    return decay / (1 + decay) ** 2


def test_an_overflow_is_named():
    x = np.float32([-100, 0.02])
    assert re.match(r"Exp at .* overflows.*ops.sigmoid", one_finding(logistic, x).fix)
    assert ms_ops.check(ops.sigmoid, Tensor(x)).ok
    findings = ms_ops.check(spiking(bell), Tensor(x)).findings
    assert [f.fix[:6] for f in findings if f.code == "not-finite"] == ["Exp at"]


def reversed_rows(x):
    return x[::-1] * MASK  # here


def lengths(x):
    return ops.norm(x - x[0], dim=1)  # here


@pytest.mark.parametrize("function", [reversed_rows, lengths])
def test_our_gradient_is_offered_where_it_corrects_mindspores(function):
    report = ms_ops.check(function, Tensor(X))
    assert [f.fix for f in report.findings if "ms_ops.grad" in f.fix], str(report)


class Wave(nn.Cell):
    def construct(self, x, gain):
        return ops.sin(x) * gain

    def bprop(self, x, gain, out, dout):  # here
        return dout * ops.cos(x) * gain, dout * ops.sin(x)


WAVE = Wave()


def gain_by_name(x):
    return WAVE(x, gain=MASK)


def test_a_keyword_to_a_cell_with_a_bprop():
    assert "by position" in one_finding(gain_by_name, X).fix
    assert ms_ops.check(WAVE, Tensor(X), MASK).ok


class Stack(nn.Cell):
    def __init__(self, holder):  # here
        super().__init__()
        self.layers = holder([nn.Dense(6, 6), nn.Dense(6, 6)])

    def construct(self, x):
        return self.layers[1](self.layers[0](x))


def test_layers_in_a_plain_list():
    assert "nn.CellList" in one_finding(Stack(list), X).fix
    assert ms_ops.check(Stack(nn.CellList), Tensor(X)).ok


def noise_from_numpy(x):
    doubled = x * 2
    noise = Tensor(np.random.randn(6), ms.float32)  # here
    return doubled + noise


def noise_from_mindspore(x):
    return x * 2 + ops.randn(6)


def test_noise_that_a_graph_freezes():
    assert "ops.randn" in one_finding(noise_from_numpy, X).fix
    assert ms_ops.check(noise_from_mindspore, Tensor(X)).ok


def test_an_error_of_the_checkers_own_is_shown(monkeypatch):
    def broken(*_):
        raise KeyError("inside the observer")

    monkeypatch.setattr("ms_ops.diagnose.recording.Recording.operator", broken)
    report = ms_ops.check(logistic, Tensor(X))
    assert not report.complete
    assert "KeyError: 'inside the observer'" in str(report)
