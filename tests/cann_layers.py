"""CANN's calls behind MindSpore's layers, in NumPy. No form of ours launches them.

A backward kernel is the differences of its forward one, so it shares no formula with a rule.
"""

import inspect

import numpy as np

from . import layer_reference as ref
from .cann_numpy import CALLS, Scatter, call, elementwise, store

_OF_FORMS = set(CALLS)
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
# What one call leaves for a later one, where the stand-in cannot read that one's argument.
latest = {}


def pulled(forward, x, dy):
    x, gradient = x.astype(float), np.zeros(x.shape)
    for at in np.ndindex(x.shape):
        step = ref.replaced(np.zeros(x.shape), at, 1e-6)
        gradient[at] = ((forward(x + step) - forward(x - step)) * dy).sum() / 2e-6
    return gradient


def store_gradients(forward, operands, dy, outs):
    """An output that nobody asked for is null or empty."""
    for n, out in enumerate(outs):
        if isinstance(out, np.ndarray) and out.size:
            varied = lambda x, n=n: forward(*operands[:n], x, *operands[n + 1 :])  # noqa: E731
            out[...] = pulled(varied, operands[n], dy).reshape(out.shape)


def register(names, function):
    CALLS.update({f"aclnn{name}": function for name in names.split()})


def given(x, default):
    return x if isinstance(x, np.ndarray) else default


# Elementwise calls.

for name, function in {
    "Abs": np.abs,
    "Erf": ref.erf,
    "Exp": np.exp,
    "Log": np.log,
    "Mish": lambda x: x * np.tanh(ref.softplus(x)),
    "Reciprocal": np.reciprocal,
    "Rsqrt": lambda x: x**-0.5,
    "Selu": lambda x: SELU_SCALE * ref.elu(x, SELU_ALPHA),
    "Sigmoid": ref.sigmoid,
    "Sign": np.sign,
    "Tanh": np.tanh,
    "LogicalNot": np.logical_not,
}.items():
    elementwise(name, function, 1)
for name, function in {
    "EqScalar": np.equal,
    "NeScalar": np.not_equal,
    "GtScalar": np.greater,
    "GeTensor GeScalar": np.greater_equal,
    "LeScalar": np.less_equal,
    "LeakyRelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "MishBackward": lambda dy, x: pulled(lambda x: x * np.tanh(ref.softplus(x)), x, dy),
    "PowTensorScalar": np.power,
    "SeluBackward": lambda dy, y: dy * np.where(y > 0, SELU_SCALE, y + SELU_SCALE * SELU_ALPHA),
    "SigmoidBackward": lambda dy, y: dy * y * (1 - y),
    "TanhBackward": lambda dy, y: dy * (1 - y * y),
}.items():
    elementwise(name, function, 2)


def softplus(x, beta, threshold):
    return np.where(x * beta > threshold, x, ref.softplus(x * beta) / beta)


elementwise("Softplus", softplus, 3)
elementwise("Hardtanh", np.clip, 3)
register(
    "SoftplusBackward", lambda dy, x, a, b, out: store_gradients(softplus, (x, a, b), dy, [out])
)
register(
    "HardtanhBackward", lambda dy, x, a, b, out: store_gradients(np.clip, (x, a, b), dy, [out])
)
register("LeakyReluBackward", lambda dy, x, a, _, out: store(out, np.where(x > 0, dy, dy * a)))
register("LogSigmoidForward", lambda x, out, buffer: store(out, -ref.softplus(-x)))
register("LogSigmoidBackward", lambda dy, x, buffer, out: store(out, dy * ref.sigmoid(-x)))
register("Elu", lambda x, alpha, a, b, out: store(out, ref.elu(x, alpha)))


@call
def EluBackward(dy, alpha, scale, input_scale, is_result: bool, x, out):
    store(out, dy * np.where(x > 0, 1, x + alpha if is_result else alpha * np.exp(x)))


@call
def GeluV2(x, approximate, out):
    latest["gelu"] = (ref.gelu, ref.gelu_by_tanh)[approximate]
    store(out, latest["gelu"](x))


register("GeluBackwardV2", lambda dy, x, text, out: store(out, pulled(latest["gelu"], x, dy)))


def gated(name, backward, gate):
    def forward(x, axis):
        return gate(*np.split(x, 2, axis))

    register(name, lambda x, axis, out: store(out, forward(x, axis)))
    register(backward, lambda dy, x, axis, out: store_gradients(forward, (x, axis), dy, [out]))


gated("Glu", "GluBackward", lambda a, b: a * ref.sigmoid(b))
gated("SwiGlu", "SwiGluGrad", lambda a, b: a * ref.sigmoid(a) * b)


@call
def SoftmaxBackward(dy, y, axis, out):
    store(out, pulled(lambda x: ref.softmax(x, axis), np.log(y), dy))


@call
def LogSoftmaxBackward(dy, y, axis, out):
    store(out, pulled(lambda x: ref.log_softmax(x, axis), y, dy))


@call
def DropoutGenMaskV2(shape, chance: float, seed, offset, dtype, out):
    out[...] = 0b01101101


@call
def DropoutDoMask(x, mask, chance: float, out):
    store(out, x * np.unpackbits(mask)[: x.size].reshape(x.shape) / (1 - chance))


# Moving elements.

register("Repeat", lambda x, counts, out: store(out, np.tile(x, counts)))
register("Gather", lambda x, axis, at, out: store(out, np.take_along_axis(x, at, axis)))
register("InplaceScatter", lambda x, axis, at, y, how: Scatter(x, axis, at, y, how, x))
register(
    "InplaceMaskedFillScalar InplaceMaskedFillTensor",
    lambda x, mask, value: store(x, np.where(mask, value, x)),
)
register("Embedding", lambda table, at, out: store(out, table[at]))
register("RepeatInterleaveWithDim", lambda x, n, axis, _, out: store(out, np.repeat(x, n, axis)))


@call
def RepeatInterleaveGrad(dy, counts, axis, out):
    store(out, pulled(lambda x: np.repeat(x, counts, axis), np.zeros(out.shape), dy))


@call
def EmbeddingDenseBackward(dy, indices, count, unused, by_frequency: bool, out):
    store(out, pulled(lambda table: table[indices], np.zeros(out.shape), dy))
    out[np.arange(count) == unused] = 0
    out /= np.maximum(np.bincount(indices.ravel(), minlength=count), 1)[:, None] ** by_frequency


@call
def SplitWithSize(x, sizes, axis, outs):
    for out, part in zip(outs, np.split(x, np.cumsum(sizes)[:-1], axis)):
        store(out, part)


@call
def MedianDim(x, axis, keep: bool, values, indices):
    middle = np.argsort(x, axis).take([(x.shape[axis] - 1) // 2], axis)
    indices[...] = middle.reshape(indices.shape)
    values[...] = np.take_along_axis(x, middle, axis).reshape(values.shape)


@call
def ProdDim(x, axis, keep: bool, dtype, out):
    store(out, x.prod(axis, keepdims=keep))


@call
def Norm(x, p, axes, keep: bool, out):
    store(out, (abs(x) ** p).sum(tuple(axes) or None, keepdims=keep) ** (1 / p))


register(
    "LinalgVectorNorm", lambda x, p, axes, keep, _, out: Norm(x, p, axes, bool(keep & 255), out)
)


@call
def Cdist(a, b, p: np.float32, mode, out):
    out[...] = ref.distances(a.reshape(a.shape[-2:]), b.reshape(b.shape[-2:]), p)


def padded(x, pads, mode):
    return np.pad(x, np.reshape(pads + [0] * (2 * x.ndim - len(pads)), (-1, 2))[::-1], mode)


def padding(name, mode):
    register(name, lambda x, pads, out: store(out, padded(x, pads, mode)))
    register(
        f"{name}Backward",
        lambda dy, x, pads, out: store_gradients(padded, (x, pads, mode), dy, [out]),
    )


for rank in (1, 2, 3):
    padding(f"ReflectionPad{rank}d", "reflect")
    padding(f"ReplicationPad{rank}d", "edge")


def resizing(name, mode, backward="Backward"):
    def forward(x, sizes, aligned: bool, out):
        store(out, ref.resize(x, sizes, mode, aligned))

    def adjoint(dy, sizes, shape, aligned: bool, out):
        store(out, pulled(lambda x: ref.resize(x, sizes, mode, aligned), np.zeros(shape), dy))

    is_nearest = mode == "nearest"
    register(name, (lambda x, sizes, out: forward(x, sizes, False, out)) if is_nearest else forward)
    register(
        name + backward,
        (lambda dy, a, b, out: adjoint(dy, a, b, False, out)) if is_nearest else adjoint,
    )


for rank in (1, 2, 3):
    resizing(f"UpsampleNearest{rank}d", "nearest")
resizing("UpsampleLinear1d", "linear")
resizing("UpsampleBilinear2d", "linear", "BackwardV2")
resizing("UpsampleBicubic2d", "cubic")
resizing("UpsampleTrilinear3d", "linear")

# Pools and convolutions, with square windows.


def mean_pool(x, size, stride, pad):
    return ref.mean_pool(x, size[0], (stride or size)[0], (pad[0], pad[0]), fill=0)


def max_pool(x, size, stride, pad):
    return ref.max_pool(x, size[0], stride[0], (pad[0], pad[0]))


@call
def AvgPool3d(x, size, stride, pad, ceil, counts_pad, divisor, out):
    store(out, mean_pool(x, size, stride, pad))


@call
def AvgPool3dBackward(dy, x, size, stride, pad, ceil, counts_pad, divisor, out):
    store_gradients(mean_pool, (x, size, stride, pad), dy, [out])


register("AvgPool2d", lambda x, a, b, c, d, e, f, cube, out: AvgPool3d(x, a, b, c, d, e, f, out))
register(
    "AvgPool2dBackward",
    lambda dy, x, a, b, c, d, e, f, cube, out: AvgPool3dBackward(dy, x, a, b, c, d, e, f, out),
)
register(
    "AdaptiveAvgPool2d AdaptiveAvgPool3d",
    lambda x, sizes, out: store(out, ref.adaptive(x, sizes, np.mean)),
)
register(
    "AdaptiveAvgPool2dBackward AdaptiveAvgPool3dBackward",
    lambda dy, x, out: store_gradients(ref.adaptive, (x, dy.shape[2:], np.mean), dy, [out]),
)


@call
def MaxPool2dWithMask(x, size, stride, pad, dilation, ceil, out, mask):
    store(out, max_pool(x, size, stride, pad))


@call
def MaxPool2dWithIndices(x, size, stride, pad, dilation, ceil, out, indices):
    store(out, max_pool(x, size, stride, pad))
    store(indices, (x.reshape(*x.shape[:2], 1, 1, -1) == out[..., None]).argmax(-1))


register(
    "MaxPool2dWithMaskBackward MaxPool2dWithIndicesBackward",
    lambda dy, x, _, a, b, c, d, ceil, out: store_gradients(max_pool, (x, a, b, c), dy, [out]),
)


def convolved(x, weight, bias, stride, pad, dilation, transposed, groups):
    if transposed:
        y = ref.conv_transpose(x, weight, stride[0])
    else:
        y = ref.conv(x, weight, stride[0], [(n, n) for n in pad], dilation[0], groups)
    return y + ref.channels(bias, y)


@call
def Convolution(x, weight, bias, stride, pad, dilation, transposed: bool, _, groups, out, cube):
    bias = given(bias, np.zeros(1))
    store(out, convolved(x, weight, bias, stride, pad, dilation, transposed, groups))


@call
def ConvolutionBackward(
    dy, x, weight, sizes, stride, pad, dilation, transposed: bool, _, groups, mask, cube, dx, dw, db
):
    operands = x, weight, np.zeros(dy.shape[1]), stride, pad, dilation, transposed, groups & 0xFFFF
    store_gradients(convolved, operands, dy, [dx, dw, db])


# Norms. A backward kernel finds epsilon from the deviation that it is given.


def store_statistics(x, axes, epsilon, mean, rstd):
    mean[...] = x.mean(axes).reshape(mean.shape)
    rstd[...] = (x.var(axes) + epsilon).reshape(rstd.shape) ** -0.5


def epsilon_of(variance, rstd):
    return (rstd.astype(float).ravel() ** -2 - variance.ravel()).mean()


def layer_norm(x, gamma, beta, epsilon):
    return ref.normal(x, tuple(range(-gamma.ndim, 0)), epsilon) * gamma + beta


@call
def LayerNorm(x, shape, gamma, beta, epsilon: float, out, mean, rstd):
    store(out, layer_norm(x, gamma, beta, epsilon))
    store_statistics(x, tuple(range(-len(shape), 0)), epsilon, mean, rstd)


@call
def LayerNormBackward(dy, x, shape, mean, rstd, gamma, beta, mask, dx, dgamma, dbeta):
    epsilon = epsilon_of(x.var(tuple(range(-len(shape), 0))), rstd)
    store_gradients(layer_norm, (x, gamma, beta, epsilon), dy, [dx, dgamma, dbeta])


def group_norm(x, gamma, beta, groups, epsilon):
    return ref.group_norm(x, groups, epsilon) * ref.channels(gamma, x) + ref.channels(beta, x)


@call
def GroupNorm(x, gamma, beta, batch, channels, area, groups, epsilon: float, out, mean, rstd):
    store(out, group_norm(x, gamma, beta, groups, epsilon))
    store_statistics(x.reshape(batch, groups, -1), 2, epsilon, mean, rstd)


@call
def GroupNormBackward(dy, x, mean, rstd, gamma, batch, c, area, groups, mask, dx, dgamma, dbeta):
    epsilon = epsilon_of(x.reshape(batch, groups, -1).var(2), rstd)
    store_gradients(group_norm, (x, gamma, gamma, groups, epsilon), dy, [dx, dgamma, dbeta])


def rms_norm(x, gamma, epsilon):
    return x * ((x * x).mean(-1, keepdims=True) + epsilon) ** -0.5 * gamma


@call
def RmsNorm(x, gamma, epsilon: float, out, rstd):
    store(out, rms_norm(x, gamma, epsilon))
    store(rstd, ((x * x).mean(-1, keepdims=True) + epsilon) ** -0.5)


@call
def RmsNormGrad(dy, x, rstd, gamma, dx, dgamma):
    store_gradients(rms_norm, (x, gamma, epsilon_of((x * x).mean(-1), rstd)), dy, [dx, dgamma])


@call
def AddRmsNorm(a, b, gamma, epsilon: float, out, rstd, total):
    store(total, a + b)
    RmsNorm(total, gamma, epsilon, out, rstd)


def batch_norm(x, gamma, beta, mean, variance, is_training, epsilon):
    gamma, beta = given(gamma, np.ones(1)), given(beta, np.zeros(1))
    if is_training:
        normal = ref.normal(x, (0, *range(2, x.ndim)), epsilon)
    else:
        normal = (x - ref.channels(mean, x)) / np.sqrt(ref.channels(variance, x) + epsilon)
    return normal * ref.channels(gamma, x) + ref.channels(beta, x)


@call
def BatchNorm(
    x, gamma, beta, mean, variance, training: bool, _: float, epsilon: float, out, saved, deviation
):
    store(out, batch_norm(x, gamma, beta, mean, variance, training, epsilon))
    # CANN's page and its source disagree on what these hold, so no rule may read them.
    saved[...] = deviation[...] = np.nan


@call
def BatchNormBackward(
    dy, x, gamma, mean, variance, a, b, training: bool, epsilon: float, mask, dx, dgamma, dbeta
):
    gamma = given(gamma, np.ones(x.shape[1]))
    operands = x, gamma, gamma, mean, variance, training, epsilon
    store_gradients(batch_norm, operands, dy, [dx, dgamma, dbeta])


# Losses.


def reduced(losses, reduction):
    return (losses, losses.mean(), losses.sum())[reduction]


def loss(name, each):
    def forward(x, target, reduction):
        return reduced(each(x, target), reduction)

    register(name, lambda x, target, how, out: store(out, forward(x, target, how)))
    register(
        f"{name}Backward",
        lambda dy, x, target, how, out: store_gradients(forward, (x, target, how), dy, [out]),
    )


loss("MseLoss", lambda x, target: (x - target) ** 2)
loss("L1Loss", lambda x, target: abs(x - target))
loss("SoftMarginLoss", lambda x, target: ref.softplus(-x * target))


@call
def SmoothL1Loss(x, target, reduction, beta: np.float32, out):
    store(out, reduced(ref.smooth_l1(x - target, beta), reduction))


@call
def SmoothL1LossBackward(dy, x, target, reduction, beta: np.float32, out):
    store(out, pulled(lambda x: reduced(ref.smooth_l1(x - target, beta), reduction), x, dy))


def divergence(x, target, reduction, is_log):
    chance = np.exp(target) if is_log else target
    return reduced(chance * (np.log(chance) - x), reduction)


@call
def KlDiv(x, target, reduction, is_log: bool, out):
    store(out, divergence(x, target, reduction, is_log))


@call
def KlDivBackward(dy, x, target, reduction, is_log: bool, out):
    store_gradients(divergence, (x, target, reduction, is_log), dy, [out])


def binary(x, target, weight, of_positives, reduction):
    each = ref.binary(ref.sigmoid(x), target, given(of_positives, 1))
    return reduced(each * given(weight, 1), reduction)


register(
    "BinaryCrossEntropyWithLogits",
    lambda x, target, a, b, how, out: store(out, binary(x, target, a, b, how)),
)
register(
    "BinaryCrossEntropyWithLogitsBackward",
    lambda dy, x, y, a, b, how, out: store_gradients(binary, (x, y, a, b, how), dy, [out]),
)
register(
    "BinaryCrossEntropyWithLogitsTargetBackward",
    lambda dy, x, y, a, b, how, out: store_gradients(binary, (x, y, a, b, how), dy, [None, out]),
)


def nll(x, labels, weight, reduction, ignored):
    rows, how = np.moveaxis(x, 1, -1).reshape(-1, x.shape[1]), ("none", "mean", "sum")[reduction]
    losses = ref.nll(rows, labels.ravel(), weight, ignored, how)
    return losses if reduction else losses.reshape(labels.shape)


def nll_loss(x, labels, weight, reduction, ignored, out, total):
    store(out, nll(x, labels, weight, reduction, ignored))
    total[...] = (weight[labels] * (labels != ignored)).sum()


register("NLLLoss NLLLoss2d", nll_loss)
register(
    "NLLLossBackward NLLLoss2dBackward",
    lambda dy, x, y, w, how, ignored, _, out: store_gradients(
        nll, (x, y, w, how, ignored), dy, [out]
    ),
)

# The older route.


def older(name, function):
    def run(tensors, attributes):
        *inputs, out = tensors
        named = inspect.getfullargspec(function).kwonlyargs
        out[...] = np.reshape(function(*inputs, **{n: attributes[n] for n in named}), out.shape)

    CALLS[name] = run


def region(begin, end, step, begin_mask, end_mask, shrink_axis_mask):
    for axis, (first, last, by) in enumerate(zip(begin, end, step)):
        bounds = None if begin_mask >> axis & 1 else first, None if end_mask >> axis & 1 else last
        yield first if shrink_axis_mask >> axis & 1 else slice(*bounds, by)


def strided_slice(x, *bounds, begin_mask, end_mask, shrink_axis_mask):
    return x[tuple(region(*bounds, begin_mask, end_mask, shrink_axis_mask))]


def strided_slice_grad(shape, begin, end, step, dy, *, begin_mask, end_mask, shrink_axis_mask):
    index = tuple(region(begin, end, step, begin_mask, end_mask, shrink_axis_mask))
    return ref.replaced(np.zeros(shape), index, dy)


def cumprod(x, axis, *, exclusive, reverse):
    x = np.moveaxis(x, int(axis), 0)[:: 1 - 2 * reverse]
    x = np.concatenate([np.ones_like(x[:1]), x[:-1]]) if exclusive else x
    return np.moveaxis(x.cumprod(0)[:: 1 - 2 * reverse], 0, int(axis))


older("Cumprod", cumprod)
older("EluGrad", lambda dy, y: dy * np.where(y > 0, 1, y + 1))
older("GatherV2", lambda x, at, axis: x.take(at, int(axis)))
older("OneHot", lambda at, count, on, off: np.where(np.eye(int(count))[at], on, off))
older("RealDiv", lambda a, b: a / b)
older("ReduceMean", lambda x, axes: x.mean(tuple(axes.ravel()) or None))
older("ReduceSum", lambda x, axes: x.sum(tuple(axes.ravel()) or None))
older("RsqrtGrad", lambda y, dy: -0.5 * dy * y**3)
older("Selu", lambda x: SELU_SCALE * ref.elu(x, SELU_ALPHA))
older("StridedSlice", strided_slice)
older("StridedSliceGrad", strided_slice_grad)


def softmax_cross_entropy(tensors):
    x, target, losses, slopes = tensors
    store(losses, -(ref.log_softmax(x, 1) * target).sum(1))
    store(slopes, ref.softmax(x, 1) - target)


CALLS["SoftmaxCrossEntropyWithLogits"] = softmax_cross_entropy

NAMES = set(CALLS) - _OF_FORMS
