"""Each habit of the table is a finding at its line, and its replacement passes."""

import linecache

import mindspore as ms
import ml_dtypes
import numpy as np
import pytest
from mindspore import Tensor, mint, nn, ops

import ms_ops
from ms_ops import replacements

pytestmark = pytest.mark.slow
X = Tensor(np.random.default_rng(0).uniform(0.5, 2, (4, 6)).astype(np.float32))
INDEX = Tensor(np.zeros((4, 6), np.int64))
GAMMA = Tensor(np.linspace(1, 2, 6, dtype=np.float32))
EPSILON = float(np.finfo(ms.dtype_to_nptype(ms.float32)).eps)
PATCHES = nn.Unfold((1, 2, 2, 1), (1, 1, 1, 1), (1, 1, 1, 1))
INSTANCE_NORM, GROUP_NORM = nn.InstanceNorm2d(2), nn.GroupNorm(2, 2)
FRACTIONAL = ops.FractionalAvgPool([1.0, 1.5, 1.5, 1.0], seed=1, deterministic=True)


def pairs(z):
    return ops.stack([ops.real(z), ops.imag(z)], -1)


def patches(x, size, stride):
    p = ms_ops.unfold(x, (2, 3), size, stride)
    return p.transpose(0, 4, 5, 1, 2, 3).reshape(len(x), -1, *p.shape[2:4])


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
    "mint": ("mint.cumsum(x, 0)", "use ops.cumsum, which was tried", "ops.cumsum(x, 0)", 1),
    "reflect": (
        "ops.pad(x[0], (2, 2), mode='reflect')",
        "x[None, None]",
        "ops.pad(x[0][None, None], (2, 2), 'reflect')[0, 0]",
        1,
    ),
    "complex": (
        "ops.real(ops.rfft(x) * ops.rfft(x))",
        "complex_multiply",
        "ms_ops.complex_multiply(pairs(ops.rfft(x)), pairs(ops.rfft(x)))",
        1,
    ),
    "stft": ("ops.stft(x, 4, return_complex=False)", "ms_ops.stft", "ms_ops.stft(x, 4)", 1),
    "relu": (
        "ops.relu(x.astype(ms.bfloat16))",
        "ms_ops.relu",
        "ms_ops.relu(x.astype(ms.bfloat16)).float()",
        1,
    ),
    "patches": (
        "PATCHES(x.reshape(1, 2, 3, 4))",
        "ms_ops.unfold",
        "patches(x.reshape(1, 2, 3, 4), 2, 1)",
        1,
    ),
    "im2col": (
        "mint.nn.functional.unfold(x.reshape(1, 2, 3, 4), 2)",
        "ms_ops.im2col",
        "ms_ops.im2col(x.reshape(1, 2, 3, 4), 2)",
        1,
    ),
    "col2im": (
        "mint.nn.functional.fold(x[None], (3, 4), 2)",
        "ms_ops.col2im",
        "ms_ops.col2im(x[None], (3, 4), 2)",
        1,
    ),
    "roll": (
        "ops.roll(x, 2, 1)",
        "ops.gather",
        "ops.gather(x, (ops.arange(x.shape[1]) - 2) % x.shape[1], 1)",
        1,
    ),
    "einsum": (
        "ops.einsum('bid,bjd->bij', x[None], x[None])",
        "ops.matmul",
        "ops.matmul(x[None], x[None].swapaxes(1, 2))",
        1,
    ),
    "rms_norm": (
        "ops.rms_norm(x, GAMMA)[0]",
        "ops.rsqrt",
        "x * ops.rsqrt((x * x).mean(-1, True) + 1e-6) * GAMMA",
        1,
    ),
    "layer_norm": (
        "ops.layer_norm(x, (6,), GAMMA, GAMMA)",
        "ops.LayerNorm(-1, -1, 1e-5)",
        "ops.LayerNorm(-1, -1, 1e-5)(x, GAMMA, GAMMA)[0]",
        1,
    ),
    "instance_norm": (
        "INSTANCE_NORM(x.reshape(1, 2, 3, 4))",
        "nn.GroupNorm",
        "GROUP_NORM(x.reshape(1, 2, 3, 4))",
        1,
    ),
    "finfo": (
        "x + np.finfo(x.astype(ms.bfloat16).dtype).eps",
        "0.0078125",
        "x + 0.0078125 + EPSILON",
        1,
    ),
    "selu": (
        "ops.selu(-x)",
        "rule for selu is wrong",
        "1.0507 * ops.where(-x > 0, -x, 1.67326 * ops.expm1(ops.minimum(-x, 0)))",
        1,
    ),
    "fractional pool": (
        "FRACTIONAL(x[None, ..., None])[0] ** 3",
        "adaptive_avg_pool2d",
        "ops.adaptive_avg_pool2d(x[None, None], 3) ** 3",
        2,
    ),
}


def normalised(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


# What the operators that have no kernel here would give.
VALUES = {
    "patches": lambda x: np.concatenate(
        [x.reshape(1, 2, 3, 4)[..., i : i + 2, j : j + 3] for i in (0, 1) for j in (0, 1)], 1
    ),
    "roll": lambda x: np.roll(x, 2, 1),
    "einsum": lambda x: np.einsum("bid,bjd->bij", x[None], x[None]),
    "rms_norm": lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * GAMMA.asnumpy(),
    "layer_norm": lambda x: (normalised(x, -1, 1e-5) + 1) * GAMMA.asnumpy(),
    "instance_norm": lambda x: normalised(x.reshape(1, 2, 3, 4), (2, 3), 1e-5),
    "selu": lambda x: ops.selu(Tensor(-x)).asnumpy(),
}


def function_of(expression, tmp_path, name):
    path = tmp_path / f"{name}.py"
    path.write_text(f"def {name}(x):\n    x = x * x\n    y = {expression}\n    return y + y\n")
    scope = {**globals(), "mint": mint, "ms": ms, "ops": ops}
    exec(compile(path.read_text(), str(path), "exec"), scope)
    return scope[name]


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.exhaustive] * (x == "fractional pool")) for x in HABITS],
)
def test_habit(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    mistake, words, replacement, order = HABITS[name]
    report = ms_ops.check(function_of(mistake, tmp_path, "mistaken"), X, order=order)
    assert len(report.findings) == 1, str(report)
    finding = report.findings[0]
    assert mistake in linecache.getline(finding.file, finding.line), str(report)
    assert words in finding.fix, str(report)
    mended = function_of(replacement, tmp_path, "mended")
    report = ms_ops.check(ms.jit(mended) if order > 1 else mended, X, order=order)
    assert report.ok, str(report)
    if name in VALUES:
        np.testing.assert_allclose(mended(X).asnumpy(), 2 * VALUES[name](X.asnumpy() ** 2), 0, 2e-4)


def test_the_limits_of_bfloat16():
    limits = ml_dtypes.finfo(ml_dtypes.bfloat16)
    assert 0.99 * float(limits.max) < 3.38e38 <= float(limits.max)
    assert limits.eps == 0.0078125


def test_a_nested_gradient_names_the_replacement():
    with pytest.raises(RuntimeError, match=r"Fractional\w+ has no.*adaptive_avg_pool2d"):
        ms_ops.grad(ms_ops.grad(lambda x: FRACTIONAL(x[None, ..., None])[0] ** 3))(X)


def test_each_row_is_tested():
    assert {row.name for row in replacements.TABLE} == {*HABITS, "lstm"} - {"mint"}


def test_an_error_of_the_users_own_passes_through():
    def mine(x):
        raise ValueError("Clone the ReLU first")

    with pytest.raises(ValueError, match="Clone the ReLU"):
        ms_ops.check(mine, X)
