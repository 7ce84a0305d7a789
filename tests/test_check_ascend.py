"""check(..., device="Ascend") names what that device lacks, from a machine that has none."""

import linecache
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from examples import train_digits
from examples.pointnet2 import models

from .cases import ONE_EACH
from .helpers import as_tuple, run_script, tensors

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
