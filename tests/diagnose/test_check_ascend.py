"""check(..., device="Ascend") names what that device lacks, from a machine that has none."""

import linecache
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, mint, nn, ops

import ms_ops
from examples import train_digits
from examples.pointnet2 import models

from ..cases import ONE_EACH
from ..helpers import as_tuple, run_script, tensors

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def default_syntax(monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")


def stock_calls(x, wide):
    image, size = wide.reshape(1, 1, 3, 3), Tensor([1, 5], ms.int32)
    return (
        ops.tanh(x),
        ops.matmul(x, x),
        ops.softmax(x),
        ops.cat([x, x]),
        ops.cumsum(x, 0),
        ops.ArgMaxWithValue(0)(x)[1],
        ops.Col2Im((1, 3))(x.reshape(1, 1, 3, 3), size),
        ops.where(wide > 0, wide, -wide),
        ops.Col2Im((1, 3))(image, size),  # lacking
        ops.ArgMaxWithValue(0)(wide)[1],  # lacking
        ops.ArgMinWithValue(0)(wide)[1],  # lacking
        ops.unsorted_segment_sum(wide, Tensor([0, 1, 1]), 2),  # lacking
    )


def test_stock_calls():
    x = np.random.default_rng(0).standard_normal((3, 3))
    report = ms_ops.check(
        stock_calls, *tensors([x.astype(np.float32), x]), order=0, device="Ascend"
    )
    lines = [linecache.getline(finding.file, finding.line) for finding in report.findings]
    assert len(set(lines)) == len(lines) == 4, str(report)
    assert all("# lacking" in line for line in lines), str(report)
    assert {(f.code, "float32" in f.fix) for f in report.findings} == {("unsupported", True)}
    assert "runs it on the CPU" in str(report)
    assert "aclnnMaxDim" in str(report)
    assert "standin" not in Path("/proc/self/maps").read_text()


@pytest.mark.exhaustive
def test_our_operators_and_the_example_networks():
    cells = [(case.cell(backend=None), tensors(case.inputs())) for case in ONE_EACH]
    cells.append((train_digits.UnfoldNet(), [ops.rand(2, 8, 8, 1)]))
    cells.append((models.Segmenter(3, 2), [ops.rand(1, 140, 3)]))

    class Every(nn.Cell):
        def __init__(self):
            super().__init__()
            self.parts = nn.CellList([cell for cell, _ in cells])

        def construct(self, inputs):
            return [as_tuple(self.parts[n](*inputs[n]))[0] for n in range(len(inputs))]

    report = ms_ops.check(Every(), tuple(tuple(x) for _, x in cells), order=0, device="Ascend")
    assert report.ok, str(report)
    assert "Nothing found for Ascend" in str(report)


def test_a_lambda_and_an_operator_in_a_script():
    done = run_script("""
        import mindspore as ms, ms_ops
        SIZE = 3
        @ms_ops.operator
        def twice(x):
            def forward(x):
                return x * 2
            def backward(x, out, dout):
                return (dout * 2,)
            return ms_ops.Op(x, forward, backward)
        frames = lambda x: twice(ms_ops.unfold(x, 0, SIZE, 2))
        print(ms_ops.check(frames, ms.ops.rand(7).astype(ms.float64), device="Ascend"))
    """)
    assert "must not be float64 on Ascend" in done.stdout, done.stdout
    assert "astype(mindspore.float32)" in done.stdout
    assert "1 finding" in done.stdout


def test_without_a_compiler_it_says_that_it_did_not_look(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    report = ms_ops.check(ops.exp, Tensor([1.0]), device="Ascend")
    assert not report.complete
    assert "Ascend was not checked: the stand-in for CANN needs g++" in str(report)


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm = mint.nn.LayerNorm(4)

    def construct(self, x):
        return mint.cumsum(self.norm(x), 0)


def test_code_that_only_the_cpu_lacks_is_no_finding():
    x = ops.rand(3, 4)
    assert not ms_ops.check(Block(), x).ok
    report = ms_ops.check(Block(), x, order=2, device="Ascend910B")
    assert report.ok, str(report)
    assert not report.complete
    assert "only the CPU is at fault" in str(report)
    assert "LayerNormExt" in str(report)
    assert "Nothing found for Ascend910B" in str(report)


def sampled(x):
    return ops.multinomial(ops.softmax(x), 1)


def test_an_integer_result_needs_no_backward_rule():
    report = ms_ops.check(sampled, ops.rand(3, 4), device="Ascend")
    assert report.ok, str(report)


def in_float64(x):
    wide = mint.cumsum(x, 0).double()
    return mint.matmul(wide, wide), mint.repeat_interleave(wide, 2, 0)  # here


def test_dtypes_of_mint_code():
    report = ms_ops.check(in_float64, ops.rand(3, 3), order=0, device="Ascend")
    product, repeated = sorted(report.findings, key=lambda finding: finding.message)
    assert "aclnnMatmul, which refuses float64" in product.message
    assert "# here" in linecache.getline(product.file, product.line)
    assert "RepeatInterleaveIntWithDim, which refuses float64" in repeated.message


class Recurrent(nn.Cell):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 16)

    def construct(self, x):
        return ops.tanh(self.lstm(mint.cumsum(x, 0))[0])  # here


def test_a_missing_rule_is_found_on_the_stand_in():
    report = ms_ops.check(Recurrent(), ops.rand(2, 3, 16), order=2, device="Ascend")
    assert len(report.findings) == 1, str(report)
    (finding,) = report.findings
    assert "DynamicRNNGrad has no backward rule" in finding.message
    assert "nn.LSTMCell" in finding.fix
    assert "# here" in linecache.getline(finding.file, finding.line)


@ms.jit
def with_fallback(x):
    y = mint.cumsum(x, 0)
    return y, Tensor(y.asnumpy())  # here


@pytest.mark.exhaustive
def test_a_fallback_behind_code_that_the_cpu_lacks():
    report = ms_ops.check(with_fallback, ops.rand(3), device="Ascend")
    (finding,) = report.findings
    assert finding.file, str(report)
    assert finding.code == "out-of-graph"
    assert "# here" in linecache.getline(finding.file, finding.line)


class Unrolled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(16, 16)

    def construct(self, x):
        state = (ops.zeros_like(x[0]), ops.zeros_like(x[0]))
        for step in range(len(x)):
            state = self.cell(x[step], state)
        return state[0]


@pytest.mark.exhaustive
def test_a_loop_over_lstm_cells_has_a_second_derivative():
    report = ms_ops.check(
        ms.jit(Unrolled().construct), ops.rand(2, 3, 16), order=2, device="Ascend"
    )
    assert report.ok, str(report)


def test_a_call_that_one_chip_lacks():
    def normed(x):
        return mint.nn.functional.layer_norm(x, (3,))

    assert "this chip" in str(ms_ops.check(normed, ops.rand(2, 3), order=0, device="Ascend310P"))


def test_an_earlier_chip():
    def halved(x):
        return (x.astype(ms.bfloat16) * x.astype(ms.bfloat16)).float()

    report = ms_ops.check(halved, ops.rand(3), order=0, device="Ascend310P")
    assert "On the Ascend310P" in str(report), str(report)
    assert "refuses bfloat16" in str(report)
    with pytest.raises(ValueError, match=r"'device' must be one of .*'Ascend910'.*'TPU'"):
        ms_ops.check(halved, ops.rand(3), device="TPU")
