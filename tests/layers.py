"""Everyday calls of MindSpore's, each with a NumPy forward. It does not import ms_ops.

``python -m tests.layers`` prints the order to which MindSpore alone differentiates each.
"""

import re
import runpy
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops

from . import layer_reference

_rng = np.random.default_rng(0)


def _spread(*shape, low=-1.63, high=1.71):
    """Distinct values, so that differences cross no maximum's tie."""
    return _rng.permutation(np.linspace(low, high, np.prod(shape))).reshape(shape)


VARIABLES = {
    "x": _spread(3, 4),
    "y": _spread(3, 4, low=-1.43, high=1.21),
    "p": _spread(3, 4, low=0.15, high=0.92),
    "q": _spread(3, 4, low=0.1, high=0.8),
    "gamma": _spread(4),
    "beta": _spread(4),
    "scale": _spread(2),
    "signal": _spread(2, 2, 6),
    "image": _spread(2, 2, 4, 5),
    "volume": _spread(1, 2, 3, 4, 4),
    "kernel1": _spread(2, 2, 2) / 2,
    "kernel2": _spread(2, 2, 2, 2) / 3,
    "kernel3": _spread(2, 2, 2, 2, 2) / 4,
    "grid": _spread(2, 2, 3, 2, low=-1.37, high=1.29),
    "grid3": _spread(1, 2, 2, 2, 3, low=-1.13, high=0.93),
    "square": _spread(3, 3) / 2 + 2 * np.eye(3),
    "state": _spread(1, 2, 2) / 2,
    "weights": _spread(72, 1, 1) / 3,
}
DIRECTIONS = {name: _rng.uniform(-1, 1, value.shape) for name, value in VARIABLES.items()}
for _name in ("p", "q", "grid", "grid3"):
    DIRECTIONS[_name] *= 0.3
CONSTANTS = {
    "labels": np.array([1, 0, 3], np.int32),
    "index": np.array([2, 0, 1, 2], np.int32),
    "classes": np.array([0.5, 1, 2, 0.7], np.float32),
    "target": layer_reference.softmax(_spread(3, 4), 1).astype(np.float32),
    "mask": VARIABLES["y"] > 0,
}

# family: lines of "MindSpore's call | the NumPy forward"
_TABLE = {
    "activations": """
ops.gelu(x) | gelu(x)
nn.GELU()(x) | gelu_by_tanh(x)
ops.fast_gelu(x) | x * sigmoid(1.702 * x)
ops.elu(x) | elu(x)
ops.celu(x, 0.7) | 0.7 * elu(x / 0.7)
ops.selu(x) | 1.0507009873554805 * elu(x, 1.6732632423543772)
ops.relu6(x * 4) | np.clip(x * 4, 0, 6)
ops.leaky_relu(x, 0.3) | np.maximum(x, 0.3 * x)
ops.prelu(image, scale) | np.where(image > 0, image, image * channels(scale, image))
ops.hardswish(x * 2) | x * 2 * np.clip(x / 3 + 0.5, 0, 1)
ops.hardsigmoid(x * 2) | np.clip(x / 3 + 0.5, 0, 1)
ops.hardshrink(x, 0.7) | x * (abs(x) > 0.7)
ops.softshrink(x, 0.7) | x - np.clip(x, -0.7, 0.7)
ops.silu(x) | x * sigmoid(x)
ops.mish(x) | x * np.tanh(softplus(x))
ops.softplus(x, 2) | softplus(2 * x) / 2
ops.logsigmoid(x) | -softplus(-x)
ops.logit(p) | np.log(p / (1 - p))
ops.logit(p, 0.3) | -np.log(1 / np.clip(p, 0.3, 0.7) - 1)
ops.glu(x) | x[:, :2] * sigmoid(x[:, 2:])
ops.softmax(x, 0) | softmax(x, 0)
ops.log_softmax(x, 0) | log_softmax(x, 0)
ops.square(x) + ops.erfinv(p / 2) + ops.Inv()(p) | x * x + erfinv(p / 2) + 1 / p
ops.sqrt(p) + ops.rsqrt(p) + ops.abs(x) | p**0.5 + p**-0.5 + abs(x)
ops.asin(q) + ops.atan(x) + ops.asinh(y) | np.arcsin(q) + np.arctan(x) + np.arcsinh(y)
""",
    "norms": """
nn.LayerNorm((4,))(x * 0.0003) | normal(x * 0.0003, 1, 1e-7)
ops.LayerNorm(1, 1, 0.5)(x, gamma, beta)[0] | normal(x, 1, 0.5) * gamma + beta
ops.LayerNorm(0, 1, 0.5)(x, gamma, beta)[0] | normal(x, (0, 1), 0.5) * gamma + beta
nn.GroupNorm(1, 2)(image * 0.003) | group_norm(image * 0.003, 1, 1e-5)
ops.group_norm(image, 2, scale, scale, 0.5) | (group_norm(image, 2, 0.5) + 1) * channels(scale, image)
nn.BatchNorm1d(4, 0.5).set_train()(x) | normal(x, 0, 0.5)
nn.BatchNorm2d(2, 0.5).set_train()(image) | normal(image, (0, 2, 3), 0.5)
ops.batch_norm(x, classes, classes, gamma, beta, eps=0.5) | (x - classes) / (classes + 0.5) ** 0.5 * gamma + beta
ops.L2Normalize(0, 0.75)(x / 2) | x / np.maximum((x * x).sum(0), 3) ** 0.5
ops.lrn(image.reshape(1, 4, 4, 5), 1, 2.0, 0.5, 0.75) | lrn(image.reshape(1, 4, 4, 5), 1, 2, 0.5, 0.75)
ops.norm(x) + ops.norm(x, 3, 1) | (x * x).sum() ** 0.5 + (abs(x) ** 3).sum(1) ** (1 / 3)
""",
    "pooling": """
nn.AvgPool2d(2, 2)(image) | mean_pool(image, 2, 2)
nn.AvgPool2d(3, 2, "same")(image) | mean_pool(image, 3, 2, [(0, 1), (1, 1)])
ops.avg_pool1d(signal, 2, 2) | mean_pool(signal, 2, 2)
ops.avg_pool2d(image, 2, 1, 1) | mean_pool(image, 2, 1, (1, 1), fill=0)
ops.avg_pool2d(image, 3, 2, 1, False, False) | mean_pool(image, 3, 2, (1, 1))
ops.avg_pool3d(volume, 2, 1) | mean_pool(volume, 2)
nn.MaxPool1d(2, 2)(signal) | max_pool(signal, 2, 2)
nn.MaxPool2d(2, 1)(image) | max_pool(image, 2)
nn.MaxPool2d(3, 2, "same")(image) | max_pool(image, 3, 2, [(0, 1), (1, 1)])
nn.MaxPool2d(3, 2, "pad", 1)(image) | max_pool(image, 3, 2, (1, 1))
nn.MaxPool3d(2, 1)(volume) | max_pool(volume, 2)
ops.max_pool2d(image, 2, 1, 0, 2) | max_pool(image, 2, dilation=2)
ops.max_pool3d(volume, 2, 2, 1) | max_pool(volume, 2, 2, (1, 1))
ops.adaptive_avg_pool2d(image, (3, 2)) | adaptive(image, (3, 2), np.mean)
ops.adaptive_avg_pool3d(volume, (2, 3, 2)) | adaptive(volume, (2, 3, 2), np.mean)
ops.adaptive_max_pool2d(image, (3, 2)) | adaptive(image, (3, 2), np.max)
ops.adaptive_max_pool3d(volume, (2, 3, 2)) | adaptive(volume, (2, 3, 2), np.max)
ops.max_unpool2d(*ops.max_pool2d(volume[:, 0], 2, 2, return_indices=True), 2) | unpooled(volume[:, 0])
""",
    "convolution": """
ops.conv1d(signal, kernel1) | conv(signal, kernel1)
ops.conv2d(image, kernel2, scale, 2, "pad", 1) | conv(image, kernel2, 2, (1, 1)) + channels(scale, image)
ops.conv2d(image, kernel2[:, :1], None, 1, "same", 0, 2, 2) | conv(image, kernel2[:, :1], 1, (1, 1), 2, 2)
ops.Conv2DTranspose(2, 2, stride=2)(image, kernel2, (2, 2, 8, 10)) | conv_transpose(image, kernel2, 2)
ops.conv3d(volume, kernel3, None, 2, "pad", 1) | conv(volume, kernel3, 2, (1, 1))
ops.conv3d(volume, kernel3, None, 1, "same") | conv(volume, kernel3, 1, (0, 1))
ops.conv3d(volume, kernel3, dilation=(1, 1, 1)) | conv(volume, kernel3)
ops.Conv3DTranspose(2, 2, 2, stride=2)(volume, kernel3) | conv_transpose(volume, kernel3, 2)
ops.unfold(image, 2) | np.moveaxis(windows(image, 2), -1, 2).reshape(2, 8, 12)
""",
    "resampling": """
ops.interpolate(image, (6, 7)) | resize(image, (6, 7), "nearest")
ops.interpolate(volume, (4, 5, 6)) | resize(volume, (4, 5, 6), "nearest")
mint.nn.functional.interpolate(image, (6, 7)) | resize(image, (6, 7), "nearest")
ops.ResizeNearestNeighbor((6, 7))(image) | resize(image, (6, 7), "nearest")
ops.interpolate(signal, 9, mode="linear") | resize(signal, (9,), "linear")
ops.interpolate(signal, 4, mode="linear", align_corners=True) | resize(signal, (4,), "linear", True)
ops.interpolate(image, (6, 7), mode="bilinear") | resize(image, (6, 7), "linear")
ops.interpolate(image, (3, 7), mode="bilinear", align_corners=True) | resize(image, (3, 7), "linear", True)
ops.interpolate(image, (7, 9), mode="bicubic", align_corners=True) | resize(image, (7, 9), "cubic", True)
ops.interpolate(volume, (4, 5, 6), mode="trilinear") | resize(volume, (4, 5, 6), "linear")
ops.grid_sample(image, grid) | grid_sample(image, grid)
ops.grid_sample(image, grid, "bilinear", "border", True) | grid_sample(image, grid, "bilinear", "border", True)
ops.grid_sample(image, grid, "bilinear", "reflection") | grid_sample(image, grid, "bilinear", "reflection")
ops.grid_sample(image, grid, "nearest", "reflection", True) | grid_sample(image, grid, "nearest", "reflection", True)
ops.grid_sample(volume, grid3) | grid_sample(volume, grid3)
ops.affine_grid(x.reshape(2, 2, 3), (2, 1, 3, 4)) | affine_grid(x.reshape(2, 2, 3), 3, 4, False)
ops.affine_grid(x.reshape(2, 2, 3), (2, 1, 3, 4), True) | affine_grid(x.reshape(2, 2, 3), 3, 4, True)
ops.pad(image, (1, 2, 0, 1)) | pad(image)
ops.pad(image, (1, 2, 0, 1), "reflect") | pad(image, "reflect")
ops.pad(image, (1, 2, 0, 1), "replicate") | pad(image, "edge")
ops.pad(image, (1, 2, 0, 1), "circular") | pad(image, "wrap")
nn.Pad(((1, 1), (2, 0)), "SYMMETRIC")(x) | np.pad(x, ((1, 1), (2, 0)), "symmetric")
nn.ReflectionPad2d((1, 2, 0, 1))(image) | pad(image, "reflect")
nn.ZeroPad2d((1, 2, 0, 1))(image) | pad(image)
""",
    "indexing": """
ops.gather(x, index, 1) | x[:, index]
ops.gather_elements(x, 1, labels.reshape(3, 1)) | x[range(3), labels][:, None]
ops.narrow(x, 1, 1, 2) | x[:, 1:3]
ops.masked_select(x, mask) | x[mask]
ops.tensor_scatter_add(x, index[:2].reshape(2, 1), y[:2]) | replaced(x, index[:2], x[index[:2]] + y[:2])
ops.scatter(x, 1, labels.reshape(3, 1), y[:, :1]) | replaced(x, (range(3), labels), y[:, 0])
ops.diag_embed(x) | x[:, None] * np.eye(4)
ops.trace(square) + x.trace(1) | np.trace(square) + np.trace(x, 1)
mint.permute(image, (0, 2, 3, 1)) | image.transpose(0, 2, 3, 1)
mint.transpose(image, 0, 2) | image.swapaxes(0, 2)
""",
    "reductions": """
ops.max(x, 1)[0] | x.max(1)
ops.min(x, 0, True)[0] | x.min(0, keepdims=True)
mint.max(x, -1)[0] + mint.min(y, 1)[0] | x.max(-1) + y.min(1)
ops.max(x)[0] + ops.min(y)[0] | x.max() + y.min()
ops.median(x, 0)[0] | np.median(x, 0)
ops.topk(x, 2)[0] | -np.sort(-x)[:, :2]
ops.prod(x, 1) | x.prod(1)
square.prod() | square.prod()
ops.cumprod(x, 1) + ops.cumsum(y, 0) | x.cumprod(1) + y.cumsum(0)
ops.std(x, 1) | x.std(1)
ops.cdist(x, y) | distances(x, y, 2)
ops.cdist(x, y, 3.0) + ops.cdist(x, y, 1.0) | distances(x, y, 3) + distances(x, y, 1)
ops.pdist(x) | distances(x, x, 2)[np.triu_indices(3, 1)]
""",
    "losses": """
ops.cross_entropy(x, labels) | nll(log_softmax(x, 1), labels)
ops.cross_entropy(x, labels, classes, 0, "sum") | nll(log_softmax(x, 1), labels, classes, 0, "sum")
ops.cross_entropy(x, p) | -(log_softmax(x, 1) * p).sum(1).mean()
ops.NLLLoss("mean", 3)(x, labels, classes)[0] | nll(x, labels, classes, 3)
ops.NLLLoss("sum")(x, labels, classes)[0] | nll(x, labels, classes, reduction="sum")
mint.nn.functional.nll_loss(x, labels, reduction="none") | nll(x, labels, reduction="none")
nn.SoftmaxCrossEntropyWithLogits()(x, target) | -(log_softmax(x, 1) * target).sum(1)
nn.SoftmaxCrossEntropyWithLogits(True, "mean")(x, labels) | nll(log_softmax(x, 1), labels)
ops.binary_cross_entropy(p, q) | binary(p, q).mean()
ops.binary_cross_entropy(p, q, target, "none") | binary(p, q) * target
ops.binary_cross_entropy_with_logits(x, q) | binary(sigmoid(x), q).mean()
ops.binary_cross_entropy_with_logits(x, q, target, classes, "sum") | (binary(sigmoid(x), q, classes) * target).sum()
ops.SigmoidCrossEntropyWithLogits()(x, target) | binary(sigmoid(x), target)
ops.mse_loss(x, y) + ops.l1_loss(x, y) | ((x - y) ** 2 + abs(x - y)).mean()
ops.smooth_l1_loss(x, y, 0.7) | smooth_l1(x - y, 0.7)
ops.smooth_l1_loss(x, y, 1.5, "mean") | smooth_l1(x - y, 1.5).mean()
ops.kl_div(x, target, "batchmean") | (target * (np.log(target) - x)).sum() / 3
ops.kl_div(x, target, "none") | target * (np.log(target) - x)
ops.multi_margin_loss(x, labels.astype(ms.int64), 2) | multi_margin(x, labels, 2).mean()
""",
    "Fourier transforms": """
ops.Real()(ops.rfft(x)) | np.fft.rfft(x).real
ops.Imag()(ops.fft(x, 6, 0, "ortho")) | np.fft.fft(x, 6, 0, "ortho").imag
ops.ComplexAbs()(ops.rfft2(x)) | abs(np.fft.rfft2(x))
ops.irfft(ops.Complex()(x, y)) | np.fft.irfft(x + 1j * y)
ops.irfft2(ops.Complex()(x, y)) | np.fft.irfft2(x + 1j * y)
ops.fftshift(x, 1) | np.fft.fftshift(x, 1)
""",
    "recurrent": """
ops.LSTM(6, 2, 1, True, False, 0.0)(signal, state, -state, weights)[0] | lstm(signal, state, -state, weights)
""",
    "linalg": """
ops.det(square) / 4 | np.linalg.det(square) / 4
ops.slogdet(square)[1] | np.linalg.slogdet(square)[1]
ops.inverse(square) | np.linalg.inv(square)
ops.matrix_solve(square, x) | np.linalg.solve(square, x)
ops.svd(x, compute_uv=False) | np.linalg.svd(x, compute_uv=False)
ops.svd(x.T)[1] ** 2 | np.linalg.svd(x.T, False)[0] ** 2
ops.pinv(x) | np.linalg.pinv(x)
ops.auto_generate.SolveTriangular()(square, x) | np.linalg.solve(np.triu(square), x)
ops.auto_generate.SolveTriangular()(square, x[:, 0], 1, True) | np.linalg.solve(np.tril(square).T, x[:, 0])
""",
}
FORWARDS = dict(line.split(" | ") for text in _TABLE.values() for line in text.strip().splitlines())
FAMILIES = {
    call: family for family, text in _TABLE.items() for call in FORWARDS if f"\n{call} | " in text
}


def variables_of(call):
    return [name for name in VARIABLES if re.search(rf"(?<![.\w]){name}\b", call)]


def define(source, **scope):
    """The function ``run`` of some source, from a file, which graph mode needs."""
    constants = {name: Tensor(value) for name, value in CONSTANTS.items()}
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=".", delete=False) as file:
        names = {
            "ms": ms,
            "ops": ops,
            "nn": nn,
            "mint": mint,
            "F": mint.nn.functional,
            **constants,
            **scope,
        }
        file.write(f"def make({', '.join(names)}):\n")
        file.writelines(f"    {line}\n" for line in [*source.splitlines(), "return run"])
    return runpy.run_path(str(Path(file.name).resolve()), run_name=__name__)["make"](**names)


def as_function(call):
    """A function of the call's variables. A Cell is made once, outside it."""
    made = re.match(r"(nn\.\w+\(.*?\)(?:\.set_train\(\))?)(\(.*)", call)
    body, cell = (f"cell{made[2]}", eval(made[1])) if made else (call, None)
    return define(f"def run({', '.join(variables_of(call))}):\n    return {body}", cell=cell)


def _scalar(module, result):
    """Curved, so that each cotangent depends on the variables."""
    shares = np.random.default_rng(1).uniform(0.5, 1.5, result.shape)
    return module.sin(result * 0.7 + 0.3) * shares


def expected(call, forwards=FORWARDS):
    """The first three derivatives along a line through all the variables, and their scales."""

    def terms(t):
        point = {name: VARIABLES[name] + t * DIRECTIONS[name] for name in variables_of(call)}
        scope = {**vars(layer_reference), **CONSTANTS, **point}
        return _scalar(np, np.asarray(eval(forwards[call], scope)))

    step = 5e-4
    far_left, left, middle, right, far_right = (terms(n * step) for n in range(-2, 3))
    by_order = [
        (right - left) / (2 * step),
        (right - 2 * middle + left) / step**2,
        (far_right - 2 * right + 2 * left - far_left) / (2 * step**3),
    ]
    return [(each.sum(), abs(each).sum()) for each in by_order], middle.shape


def derivatives(call, grad, orders, forwards=FORWARDS):
    """Each is run twice, because some kernels go wrong only then."""
    names, (_, shape) = variables_of(call), expected(call, forwards)
    shares = np.random.default_rng(1).uniform(0.5, 1.5, shape)
    points = {f"at_{n}": Tensor(VARIABLES[n], ms.float32) for n in names}
    points |= {f"along_{n}": Tensor(DIRECTIONS[n], ms.float32) for n in names}
    line = ", ".join(f"at_{name} + t * along_{name}" for name in names)
    function = define(
        f"def run(t):\n    return ops.sin(function({line}) * 0.7 + 0.3) * shares",
        function=as_function(call),
        shares=Tensor(shares, ms.float32),
        **points,
    )
    for order in range(1, max(orders) + 1):
        function = grad(function)
        if order in orders:
            yield order, [function(Tensor(0.0, ms.float32)).item() for _ in range(2)]


def is_close(values, wanted):
    value, scale = wanted
    return all(abs(found - value) <= 1e-3 * scale + 1e-4 for found in values)


def order_reached(call, grad):
    """The last order that is right, and whether the next is silently wrong."""
    wanted, reached = expected(call)[0], 0
    try:
        for order, values in derivatives(call, grad, (1, 2, 3)):
            if not is_close(values, wanted[order - 1]):
                return reached, True
            reached = order
    except (RuntimeError, ValueError, TypeError):
        pass
    return reached, False


def stock_cell(call):
    """MindSpore's column in docs/layers.md."""
    reached, is_wrong = order_reached(call, ms.grad)
    return f"{reached}, then **wrong**" if is_wrong else str(reached)


if __name__ == "__main__":
    ms.set_context(mode=ms.GRAPH_MODE)
    for _call in FORWARDS:
        print(f"| {FAMILIES[_call]} | `{_call}` | {stock_cell(_call)} | 3 |", flush=True)
