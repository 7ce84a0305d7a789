"""On whole networks, a finding names the Cell and the operator, and every Parameter counts."""

import io
import linecache
import sys

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn, ops

import ms_ops

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
IMAGES = Tensor(RNG.standard_normal((2, 4, 4, 4), np.float32))
ROWS = Tensor(RNG.standard_normal((3, 4), np.float32))


@pytest.fixture(autouse=True)
def default_syntax(monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    ms.set_seed(0)


class Stack(nn.Cell):
    def __init__(self, *layers):
        super().__init__()
        self.blocks = nn.SequentialCell(*layers)

    def construct(self, x):
        return ops.tanh(self.blocks(x))


def only_finding(network, x, order=1):
    report = ms_ops.check(network, x, order=order)
    assert len(report.findings) == 1, str(report)
    return report.findings[0]


class Scaled(nn.Cell):
    """A residual branch under a layer scale."""

    def __init__(self, branch, scale):
        super().__init__()
        self.branch, self.gamma = branch, Parameter(Tensor(np.full((4, 1, 1), scale, np.float32)))

    def construct(self, x):
        return x + self.gamma * self.branch(x)


class Depthwise(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, group=4)

    def construct(self, x):
        return self.conv(x)


class Stopped(Depthwise):
    def construct(self, x):
        return ops.stop_gradient(self.conv(x))  # here


class WithOwnRule(Depthwise):
    def bprop(self, x, out, dout):  # here
        return (dout,)


class Unrecorded(Depthwise):
    def construct(self, x):
        with ms._no_grad():
            return self.conv(x)  # here


@pytest.mark.parametrize("kind", [Stopped, WithOwnRule, Unrecorded])
def test_a_parameter_that_is_cut_off_is_named_however_small_its_gradient(kind):
    report = ms_ops.check(Stack(nn.Conv2d(4, 4, 1), Scaled(kind(), 1e-6)), IMAGES)
    (finding,) = (finding for finding in report.findings if finding.code == "no-gradient")
    assert "parameter 'blocks.1.branch.conv.weight', but" in finding.message
    assert "in 'blocks.1.branch" in finding.message
    assert "# here" in linecache.getline(finding.file, finding.line)


class Dead(Depthwise):
    def __init__(self):
        super().__init__()
        self.unused = Parameter(Tensor([1.0]))

    def construct(self, x):
        return ops.relu(self.conv(x) - 100) + ops.floor(self.conv(x)) * 0


@pytest.mark.parametrize(("kind", "scale"), [(Depthwise, 1e-6), (Depthwise, 0), (Dead, 1)])
def test_a_gradient_that_is_rightly_zero_is_no_finding(kind, scale):
    report = ms_ops.check(Stack(Scaled(kind(), scale)), IMAGES)
    assert report.ok, str(report)


FRACTIONAL = ops.operations.nn_ops.FractionalAvgPool(
    [1.0, 1.5, 1.5, 1.0], deterministic=True, seed=1, seed2=1
)


class Pool(nn.Cell):
    def construct(self, x):
        return FRACTIONAL(x)[0]  # here


def test_the_layer_that_has_no_rule_is_told_from_those_that_have_one():
    finding = only_finding(Stack(nn.LayerNorm((4,)), nn.GELU(), Pool()), IMAGES, order=2)
    assert "FractionalAvgPoolGrad has no backward rule" in finding.message
    assert "FractionalAvgPool in 'blocks.2' (Pool)" in finding.message
    assert "adaptive_avg_pool2d" in finding.fix


def test_a_layer_that_has_a_rule_in_graphs_only_gets_the_fixes_that_work():
    finding = only_finding(Stack(nn.Dense(4, 4), nn.AvgPool2d(2, 2)), IMAGES, order=2)
    assert "in 'blocks.1' (AvgPool2d)" in finding.message
    assert finding.fix.startswith("Each of these was tried, and cures it: take the gradients")


class OnceRight(nn.Cell):
    def construct(self, x):
        return x * x

    def bprop(self, x, out, dout):  # here
        return (2 * ops.stop_gradient(x) * dout,)


@pytest.mark.exhaustive
def test_a_second_derivative_that_is_wrong_in_both_modes():
    finding = only_finding(Stack(nn.Dense(4, 4), nn.Flatten(), OnceRight()), IMAGES[0], order=2)
    assert "PYNATIVE_MODE and GRAPH_MODE" in finding.message
    assert "alone: bprop in 'blocks.2' (OnceRight) at" in finding.message
    assert finding.fix == "Check the bprop of OnceRight."


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (lambda: nn.Dense(4, 2, dtype=ms.float16), ROWS),
        (lambda: nn.Conv2d(4, 2, 1, dtype=ms.float16), IMAGES),
    ],
)
def test_a_float16_weight_that_meets_a_float32_input(layer, x):
    network = Stack(layer())
    finding = only_finding(network, x)
    assert finding.code == "unsupported"
    assert "float32 and float16 from the parameter 'blocks.0.weight'" in finding.message
    assert ".astype(mindspore.float32)" in finding.fix
    assert network.to_float(ms.float32)(x).dtype == ms.float32


def test_a_terminal_is_shown_each_stage(monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    assert ms_ops.check(nn.Dense(4, 2), ROWS).ok
    assert "ms_ops.check" not in capsys.readouterr().err
    monkeypatch.setattr(sys, "stderr", Terminal())
    ms_ops.check(nn.Dense(4, 2), ROWS)
    shown = sys.stderr.getvalue()
    assert "compiling the function" in shown
    assert "finite differences for order 1, 3 of 3" in shown
    assert shown.endswith("\r\x1b[K")
