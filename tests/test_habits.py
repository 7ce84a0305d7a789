"""Each habit of the table is a finding at its line, and its replacement passes."""

import linecache

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, mint, ops

import ms_ops
from ms_ops.diagnose import habits

pytestmark = pytest.mark.slow
X = Tensor(np.random.default_rng(0).uniform(0.5, 2, (4, 6)).astype(np.float32))
INDEX = Tensor(np.zeros((4, 6), np.int64))
REFLECTED = Tensor(np.pad(np.arange(6), 2, "reflect"))

# name: (the mistake, words of the fix, what the fix says to write, order)
HABITS = {
    "detach": ("x + X.detach()", "ops.stop_gradient", "x + ops.stop_gradient(X)", 1),
    "clone": ("x.clone()", "x.copy()", "x.copy()", 1),
    "in place": ("x.clamp_(0, 1)", "x = x.clamp(0, 1)", "x.clamp(0, 1)", 1),
    "scatter_add": (
        "x.scatter_add(0, INDEX, x)",
        "ops.tensor_scatter_elements",
        "ops.tensor_scatter_elements(x, INDEX, x, 0, reduction='add')",
        0,
    ),
    "multinomial": (
        "x[0][mint.multinomial(x[0], 2)]",
        "ops.multinomial(ops.stop_gradient",
        "x[0][ops.multinomial(ops.stop_gradient(x[0]), 2)]",
        1,
    ),
    "scale_factor": (
        "ops.interpolate(x[None, None], scale_factor=2.0, mode='bilinear')",
        "recompute_scale_factor=True",
        "ops.interpolate(x[None, None], None, 2.0, 'bilinear', recompute_scale_factor=True)"
        " + ops.interpolate(x[None, None], size=(8, 12), mode='bilinear')",
        1,
    ),
    "mint": ("mint.cumsum(x, 0)", "use ops.cumsum", "ops.cumsum(x, 0)", 1),
    "reflect": (
        "ops.pad(x[None], (2, 2), mode='reflect') ** 3",
        "ops.gather",
        "ops.gather(x, REFLECTED, -1) ** 3",
        2,
    ),
    "complex": (
        "ops.real(ops.rfft(x) * ops.rfft(x))",
        "ops.real(z)",
        "ops.real(ops.rfft(x)) ** 2 - ops.imag(ops.rfft(x)) ** 2",
        1,
    ),
    "stft": ("ops.stft(x, 4, return_complex=False)", "ms_ops.stft", "ms_ops.stft(x, 4)", 1),
    "relu": (
        "ops.relu(x.astype(ms.bfloat16))",
        "ms_ops.relu",
        "ms_ops.relu(x.astype(ms.bfloat16)).float()",
        1,
    ),
}


def function_of(expression, tmp_path, name):
    path = tmp_path / f"{name}.py"
    path.write_text(f"def {name}(x):\n    x = x * x\n    y = {expression}\n    return y + y\n")
    scope = {**globals(), "mint": mint, "ms": ms, "ops": ops}
    exec(compile(path.read_text(), str(path), "exec"), scope)
    return scope[name]


@pytest.mark.parametrize("name", HABITS)
def test_habit(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    mistake, words, replacement, order = HABITS[name]
    report = ms_ops.check(function_of(mistake, tmp_path, "mistaken"), X, order=order)
    assert len(report.findings) == 1, str(report)
    finding = report.findings[0]
    assert mistake in linecache.getline(finding.file, finding.line), str(report)
    assert words in finding.fix, str(report)
    mended = function_of(replacement, tmp_path, "mended")
    report = ms_ops.check(ms.jit(mended) if "ms.jit" in finding.fix else mended, X, order=order)
    assert report.ok, str(report)


def test_each_row_is_tested():
    assert {habit.name for habit in habits.TABLE} == set(HABITS) - {"mint"}


def test_an_error_of_the_users_own_passes_through():
    def mine(x):
        raise ValueError("Clone the ReLU first")

    with pytest.raises(ValueError, match="Clone the ReLU"):
        ms_ops.check(mine, X)
