"""The rules for kernels that only Ascend has, from each public call, on the stand-in for CANN."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops.gradients.rules import table

from .. import layers
from ..ascend import on_the_stand_in
from ..cann_layers import pulled
from ..helpers import Call, assert_same

pytestmark = pytest.mark.slow

# "MindSpore's call | the NumPy forward"
_TABLE = """
F.conv2d(image, kernel2, scale, 2, 1) | conv(image, kernel2, 2, (1, 1)) + channels(scale, image)
F.conv2d(image, kernel2, None, 1, "same") | conv(image, kernel2, 1, (0, 1))
F.conv1d(signal, kernel1) | conv(signal, kernel1)
F.conv_transpose2d(image, kernel2, None, 2) | conv_transpose(image, kernel2, 2)
F.layer_norm(x, (4,), gamma, beta, 0.5) | normal(x, 1, 0.5) * gamma + beta
F.group_norm(image, 2, scale, scale, 0.5) | (group_norm(image, 2, 0.5) + 1) * channels(scale, image)
ops.rms_norm(x, gamma, 0.5)[0] | x * gamma / ((x * x).mean(1, keepdims=True) + 0.5) ** 0.5
F.batch_norm(x, None, None, gamma, beta, True, eps=0.5) | normal(x, 0, 0.5) * gamma + beta
F.batch_norm(x, classes, classes, gamma, beta, False, eps=0.5) | (x - classes) / (classes + 0.5) ** 0.5 * gamma + beta
F.batch_norm(image, None, None, None, None, True, eps=0.5) | normal(image, (0, 2, 3), 0.5)
F.normalize(x) + F.normalize(y, 3.0, 0) | x / (x * x).sum(1, keepdims=True) ** 0.5 + y / (abs(y) ** 3).sum(0) ** (1 / 3)
mint.linalg.vector_norm(x, dim=1) + mint.norm(y) | (x * x).sum(1) ** 0.5 + (y * y).sum() ** 0.5
F.gelu(x) | gelu(x)
F.gelu(x * 2, approximate="tanh") * 50 - x * (1 + mint.erf(x * 2**0.5)) * 50 | gelu_by_tanh(x * 2) * 50 - gelu(x * 2) * 50
F.elu(x, 0.7) + F.mish(y) | elu(x, 0.7) + y * np.tanh(softplus(y))
F.selu(x) | 1.0507009873554805 * elu(x, 1.6732632423543772)
ops.selu(x) | 1.0507009873554805 * elu(x, 1.6732632423543772)
F.softplus(x, 2, 2) + F.leaky_relu(y, 0.25) | np.where(x > 1, x, softplus(2 * x) / 2) + np.maximum(y, y / 4)
F.logsigmoid(x) + F.hardtanh(y) | -softplus(-x) + np.clip(y, -1, 1)
F.log_softmax(x, 1) + F.softmax(y, 1) | log_softmax(x, 1) + softmax(y, 1)
ops.swiglu(x) + F.glu(y) | x[:, :2] * sigmoid(x[:, :2]) * x[:, 2:] + y[:, :2] * sigmoid(y[:, 2:])
F.dropout(x, 0.5) | 2 * x * np.resize([0, 1, 1, 0, 1, 1, 0, 1], (3, 4))
F.max_pool2d(image, 2) | max_pool(image, 2, 2)
F.max_pool2d(image, 3, 2, 1) | max_pool(image, 3, 2, (1, 1))
F.max_pool2d(image, 2, return_indices=True)[0] | max_pool(image, 2, 2)
F.avg_pool2d(image, 2) | mean_pool(image, 2, 2)
F.avg_pool3d(volume, 2) | mean_pool(volume, 2, 2)
F.adaptive_avg_pool2d(image, (3, 2)) | adaptive(image, (3, 2), np.mean)
F.adaptive_avg_pool3d(volume, (2, 3, 2)) | adaptive(volume, (2, 3, 2), np.mean)
F.interpolate(signal, 9) + F.interpolate(signal, 9, mode="linear") | resize(signal, (9,), "nearest") + resize(signal, (9,), "linear")
F.interpolate(image, (6, 7)) + F.interpolate(image, (6, 7), mode="bilinear") | resize(image, (6, 7), "nearest") + resize(image, (6, 7), "linear")
F.interpolate(image, (6, 7), mode="bicubic", align_corners=True) | resize(image, (6, 7), "cubic", True)
F.interpolate(volume, (4, 5, 3)) + F.interpolate(volume, (4, 5, 3), mode="trilinear") | resize(volume, (4, 5, 3), "nearest") + resize(volume, (4, 5, 3), "linear")
F.pad(signal, (1, 2), "reflect") * F.pad(signal, (1, 2), "replicate") | np.pad(signal, [(0, 0), (0, 0), (1, 2)], "reflect") * np.pad(signal, [(0, 0), (0, 0), (1, 2)], "edge")
F.pad(image, (1, 2, 0, 1), "reflect") * F.pad(image, (1, 2, 0, 1), "replicate") | pad(image, "reflect") * pad(image, "edge")
F.pad(volume, (1,) * 6, "reflect") * F.pad(volume, (1,) * 6, "replicate") | np.pad(volume, [(0, 0)] * 2 + [(1, 1)] * 3, "reflect") * np.pad(volume, [(0, 0)] * 2 + [(1, 1)] * 3, "edge")
F.pad(image, (1, 2, 0, 1)) | pad(image)
F.mse_loss(x, y) + F.l1_loss(x, y, "sum") / 8 | ((x - y) ** 2).mean() + abs(x - y).sum() / 8
F.smooth_l1_loss(x, y, "none", 0.75) | smooth_l1(x - y, 0.75)
F.kl_div(x, p) + F.kl_div(x, y, "sum", True) / 8 | (p * (np.log(p) - x)).mean() + (np.exp(y) * (y - x)).sum() / 8
F.soft_margin_loss(x, y, "none") | softplus(-x * y)
F.nll_loss(x, labels, classes) | nll(x, labels, classes)
F.nll_loss(x.T.reshape(1, 4, 3, 1), labels.reshape(1, 3, 1), classes) | nll(x, labels, classes)
F.binary_cross_entropy_with_logits(x, p, target, "sum", classes) | (binary(sigmoid(x), p, classes) * target).sum()
nn.SoftmaxCrossEntropyWithLogits(True, "mean")(x, labels) | nll(log_softmax(x, 1), labels)
ops.cdist(x, y) | distances(x, y, 2)
ops.auto_generate.Embedding()(index, x, None, None, 2.0, False) | x[index]
mint.repeat_interleave(x, labels, 0, output_size=4) | np.repeat(x, labels, 0)
mint.max(x, 1)[0] + mint.median(y, 1)[0] | x.max(1) + np.sort(y)[:, 1]
mint.prod(x, 1) | x.prod(1)
mint.permute(image, (0, 2, 3, 1)) + mint.transpose(image, 1, 2).sum() | image.transpose(0, 2, 3, 1) + image.sum()
mint.topk(x, 2)[0] + mint.sort(y)[0][:, :2] | -np.sort(-x)[:, :2] + np.sort(y)[:, :2]
x[:, 1:3] + x[1, :2] + mint.unsqueeze(x, 0)[0, :, ::2] | x[:, 1:3] + x[1, :2] + x[:, ::2]
"""
FORWARDS = dict(line.split(" | ") for line in _TABLE.strip().splitlines())


def child_second_order(calls, mode, grad=ms_ops.grad):
    ms.set_context(mode=mode)
    failures = []
    for call in calls:
        wanted, _ = layers.expected(call, FORWARDS)
        try:
            for order, values in layers.derivatives(call, grad, (1, 2), FORWARDS):
                assert layers.is_close(values, wanted[order - 1]), (order, values, wanted)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            failures.append(f"{call}: {str(error).strip()[:300]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    "mode", [ms.GRAPH_MODE, pytest.param(ms.PYNATIVE_MODE, marks=pytest.mark.exhaustive)]
)
def test_second_order_on_the_stand_in(mode):
    on_the_stand_in(child_second_order, list(FORWARDS), mode, computes=True)


def child_max_pool(chip):
    assert ms_ops.compat.context.chip() == chip
    # A Cell, because a jit function takes that chip's default back end, which does not load here.
    child_second_order(["F.max_pool2d(image, 3, 2, 1)"], 0, lambda f: Call(ms_ops.grad(f)))


def test_max_pool_needs_no_call_that_an_early_chip_lacks():
    on_the_stand_in(child_max_pool, "Ascend910", computes=True, chip="Ascend910")


def test_the_kernel_of_choleskys_gradient():
    square, cotangent = layers.VARIABLES["square"], layers.DIRECTIONS["square"]
    point = square @ square.T
    found = table.DECOMPOSITIONS["CholeskyGrad"](
        Tensor(np.linalg.cholesky(point)), Tensor(cotangent)
    )
    assert_same(found, pulled(lambda a: np.linalg.cholesky((a + a.T) / 2), point, cotangent), 1e-5)
