"""Plain NumPy forwards of MindSpore's layers, in float64."""

import itertools

import numpy as np
from scipy import fft, special  # noqa: F401  (The forwards are evaluated here.)

erf, erfinv, sigmoid, softmax, log_softmax = (
    special.erf,
    special.erfinv,
    special.expit,
    special.softmax,
    special.log_softmax,
)


def softplus(x):
    return np.logaddexp(0, x)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu(x):
    return x / 2 * (1 + erf(x / 2**0.5))


def gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def normal(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def group_norm(x, groups, epsilon):
    return normal(x.reshape(len(x), groups, -1), 2, epsilon).reshape(x.shape)


def channels(vector, like):
    return vector.reshape(-1, *[1] * (like.ndim - 2))


def lrn(x, radius, bias, alpha, beta):
    near = [x[:, max(c - radius, 0) : c + radius + 1] for c in range(x.shape[1])]
    return x / (bias + alpha * np.stack([(n**2).sum(1) for n in near], 1)) ** beta


def windows(x, size, stride=1, pad=(0, 0), dilation=1, fill=np.nan):
    """(batch, channels, *positions, window), with one padding for all the axes or one for each."""
    axes = x.ndim - 2
    pads = pad if isinstance(pad, list) else [pad] * axes
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    counts = [(n - dilation * (size - 1) - 1) // stride + 1 for n in x.shape[2:]]
    offsets = list(itertools.product(range(size), repeat=axes))
    result = np.zeros((*x.shape[:2], *counts, len(offsets)))
    for at in np.ndindex(*counts):
        for number, offset in enumerate(offsets):
            source = (a * stride + o * dilation for a, o in zip(at, offset))
            result[(..., *at, number)] = x[(..., *source)]
    return result


def max_pool(x, *arguments, **options):
    return np.nanmax(windows(x, *arguments, **options), -1)


def mean_pool(x, *arguments, **options):
    return np.nanmean(windows(x, *arguments, **options), -1)


def adaptive(x, sizes, reduce):
    for axis, size in enumerate(sizes, 2):
        n = x.shape[axis]
        spans = (range(i * n // size, -(-(i + 1) * n // size)) for i in range(size))
        x = np.stack([reduce(x.take(span, axis), axis) for span in spans], axis)
    return x


def unpooled(x):
    return np.where(x == max_pool(x, 2, 2).repeat(2, -1).repeat(2, -2), x, 0)


def conv(x, weight, stride=1, pad=(0, 0), dilation=1, groups=1):
    patches = windows(x, weight.shape[-1], stride, pad, dilation, 0)
    pairs = zip(
        np.split(patches, groups, 1), np.split(weight.reshape(*weight.shape[:2], -1), groups)
    )
    return np.concatenate([np.einsum("bc...k,ock->bo...", *pair) for pair in pairs], 1)


def conv_transpose(x, weight, stride):
    sizes = [(n - 1) * stride + weight.shape[-1] for n in x.shape[2:]]
    result = np.zeros((len(x), weight.shape[1], *sizes))
    for at in np.ndindex(*x.shape[2:]):
        region = (slice(a * stride, a * stride + weight.shape[-1]) for a in at)
        result[(..., *region)] += np.tensordot(x[(..., *at)], weight, 1)
    return result


def _cubic(d, a=-0.75):
    d = abs(d)
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4)


def resize(x, sizes, mode, aligned=False):
    for axis, size in enumerate(sizes, 2):
        n, matrix = x.shape[axis], np.zeros((size, x.shape[axis]))
        for i in range(size):
            t = i * (n - 1) / (size - 1) if aligned else (i + 0.5) * n / size - 0.5
            low = int(np.floor(t))
            taps = {
                "nearest": [(i * n // size, 1)],
                "linear": [(low, low + 1 - t), (low + 1, t - low)],
                "cubic": [(low + k, _cubic(t - low - k)) for k in range(-1, 3)],
            }
            for position, share in taps[mode]:
                matrix[i, np.clip(position, 0, n - 1)] += share
        x = np.moveaxis(np.tensordot(x, matrix, (axis, 1)), -1, axis)
    return x


def _coordinate(t, size, padding, aligned):
    t = (t + 1) / 2 * (size - 1) if aligned else ((t + 1) * size - 1) / 2
    low, high = (0, size - 1) if aligned else (-0.5, size - 0.5)
    while padding == "reflection" and not low <= t <= high:
        t = 2 * (low if t < low else high) - t
    return t if padding == "zeros" else np.clip(t, 0, size - 1)


def grid_sample(x, grid, mode="bilinear", padding="zeros", aligned=False):
    result, sizes = np.zeros((*x.shape[:2], *grid.shape[1:-1])), x.shape[2:]
    for batch, *at in np.ndindex(*grid.shape[:-1]):
        point = [
            _coordinate(t, n, padding, aligned) for t, n in zip(grid[(batch, *at)][::-1], sizes)
        ]
        point = np.round(point) if mode == "nearest" else np.array(point)
        for pixel in np.ndindex(*sizes):
            share = np.maximum(1 - abs(point - pixel), 0).prod()
            result[(batch, slice(None), *at)] += share * x[(batch, slice(None), *pixel)]
    return result


def affine_grid(theta, height, width, aligned):
    def line(n):
        return np.linspace(-1, 1, n) * (1 if aligned else (n - 1) / n)

    base = np.stack([*np.meshgrid(line(width), line(height)), np.ones((height, width))], -1)
    return np.einsum("hwk,bjk->bhwj", base, theta)


def pad(x, mode="constant"):
    """As MindSpore's padding (1, 2, 0, 1)."""
    return np.pad(x, [(0, 0), (0, 0), (0, 1), (1, 2)], mode)


def nll(log_chances, labels, weight=None, ignored=-100, reduction="mean"):
    weight = np.ones(log_chances.shape[1]) if weight is None else weight
    shares = weight[labels] * (labels != ignored)
    losses = -log_chances[np.arange(len(labels)), labels] * shares
    return {"mean": losses.sum() / shares.sum(), "sum": losses.sum(), "none": losses}[reduction]


def binary(chance, target, of_positives=1):
    return -of_positives * target * np.log(chance) - (1 - target) * np.log(1 - chance)


def smooth_l1(error, beta):
    return np.where(abs(error) < beta, error**2 / (2 * beta), abs(error) - beta / 2)


def multi_margin(x, labels, p):
    excess = np.maximum(1 + x - x[np.arange(len(x)), labels][:, None], 0) ** p
    return (excess.sum(1) - 1) / x.shape[1]


def distances(a, b, p):
    return (abs(a[:, None] - b) ** p).sum(-1) ** (1 / p)


def replaced(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def lstm(x, h, c, weights):
    size, width, outputs = h.shape[-1], x.shape[-1], []
    of_x, of_h, bias = np.split(weights.ravel(), [4 * size * width, 4 * size * (width + size)])
    for step in x:
        gates = step @ of_x.reshape(-1, width).T + h @ of_h.reshape(-1, size).T + bias
        enter, forget, new, leave = np.split(gates, 4, -1)
        c = sigmoid(forget) * c + sigmoid(enter) * np.tanh(new)
        h = sigmoid(leave) * np.tanh(c)
        outputs.append(h)
    return np.concatenate(outputs)
