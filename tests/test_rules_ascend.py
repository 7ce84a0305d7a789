"""Rules for kernels that only Ascend has: compiled on the stand-in, and computed on the CPU."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.gradients.rules import convolution, indexing, table

from . import layer_reference as ref
from . import layers
from .ascend import on_the_stand_in
from .helpers import assert_same

pytestmark = pytest.mark.slow

ON_ASCEND = """
F.conv2d(image, kernel2, scale, 2, 1)
F.conv2d(image, kernel2, None, 1, "same")
F.conv1d(signal, kernel1)
F.conv_transpose2d(image, kernel2, None, 2)
F.layer_norm(x, (4,), gamma, beta)
F.group_norm(image, 2, scale, scale)
ops.rms_norm(x, gamma)[0]
F.gelu(x) + F.elu(x) + F.mish(x) + F.selu(x)
F.softplus(x) + F.leaky_relu(x) + F.logsigmoid(x) + F.hardtanh(x)
F.log_softmax(x, 1) + F.softmax(x, 1) + ops.swiglu(x).sum()
F.max_pool2d(image, 2)
F.avg_pool2d(image, 2)
F.avg_pool3d(volume, 2)
F.adaptive_avg_pool2d(image, (3, 2))
F.interpolate(image, (6, 7)) + F.interpolate(image, (6, 7), mode="bilinear")
F.interpolate(image, (6, 7), mode="bicubic")
F.interpolate(signal, 9) + F.interpolate(signal, 9, mode="linear")
F.pad(image, (1, 2, 0, 1), "reflect") + F.pad(image, (1, 2, 0, 1), "replicate")
F.pad(image, (1, 2, 0, 1))
F.mse_loss(x, y) + F.l1_loss(x, y) + F.smooth_l1_loss(x, y) + F.kl_div(x, p)
F.nll_loss(x, labels) + F.binary_cross_entropy_with_logits(x, p)
ops.auto_generate.Embedding()(index, x, 1, None, 2.0, False)
mint.repeat_interleave(x, labels, 0, output_size=4)
mint.max(x, 1)[0] + mint.median(x, 1)[0] + mint.prod(x, 1)
mint.permute(image, (0, 2, 3, 1)) + mint.transpose(image, 1, 2).sum()
mint.topk(x, 2)[0] + mint.sort(x)[0][:, :2]
x[:, 1:3] + x[1, :2] + mint.unsqueeze(x, 0)[0, :, ::2]
""".strip().splitlines()


def child_second_order(calls):
    ms.set_context(mode=ms.GRAPH_MODE)
    failures = []
    for call in calls:
        names = layers.variables_of(call)
        source = f"def run({', '.join(names)}):\n    return ops.sin({call})"
        function, everything = (
            layers.define(source, F=ms.mint.nn.functional),
            tuple(range(len(names))),
        )
        second = ms_ops.grad(ms_ops.grad(function, everything), everything)
        try:
            second(*(Tensor(layers.VARIABLES[name], ms.float32) for name in names))
        except (RuntimeError, TypeError, ValueError) as error:
            failures.append(f"{call}: {str(error).strip()[:200]}")
    assert not failures, "\n".join(failures)


def test_second_order_compiles_on_the_stand_in():
    on_the_stand_in(child_second_order, ON_ASCEND)


X, Y, P, GAMMA = (layers.VARIABLES[name] for name in ("x", "y", "p", "gamma"))
IMAGE, SQUARE = layers.VARIABLES["image"], layers.VARIABLES["square"]
LABELS = np.random.default_rng(0).integers(0, 2, (2, 4, 5)).astype(np.int32)
CLASSES, SPD = np.array([0.5, 2]), SQUARE @ SQUARE.T
RSTD, RRMS = (X.var(1) + 0.5) ** -0.5, ((X * X).mean(1) + 0.5) ** -0.5


def nll_2d(x):
    return ref.nll(np.moveaxis(x, 1, -1).reshape(-1, 2), LABELS.ravel(), CLASSES)


# kernel: (the forward, the point, the kernel's operands given the cotangent)
KERNELS = {
    "GeluGradExt": (ref.gelu, X, lambda dy: (dy, X, 0)),
    "GeluGradExt tanh": (ref.gelu_by_tanh, X, lambda dy: (dy, X, 10)),
    "EluGradExt": (lambda x: ref.elu(x, 0.7), X, lambda dy: (dy, X, 0.7, False)),
    "EluGradExt of y": (lambda x: ref.elu(x, 0.7), X, lambda dy: (dy, ref.elu(X, 0.7), 0.7, True)),
    "MishGradExt": (lambda x: x * np.tanh(ref.softplus(x)), X, lambda dy: (dy, X)),
    "SoftplusGradExt": (
        lambda x: np.where(x > 1, x, ref.softplus(2 * x) / 2),
        X,
        lambda dy: (dy, X, 2.0, 2.0),
    ),
    "LogSigmoidGrad": (lambda x: -ref.softplus(-x), X, lambda dy: (dy, X, X)),
    "SwigluGrad": (
        lambda x: x[:, :2] * ref.sigmoid(x[:, :2]) * x[:, 2:],
        X,
        lambda dy: (dy, X, -1),
    ),
    "LayerNormGradExt": (
        lambda x: ref.normal(x, 1, 0.5) * GAMMA,
        X,
        lambda dy: (dy, X, (4,), None, RSTD, GAMMA, None, None),
    ),
    "RmsNormGrad": (
        lambda x: x * ((x * x).mean(1, keepdims=True) + 0.5) ** -0.5 * GAMMA,
        X,
        lambda dy: (dy, X, RRMS, GAMMA),
    ),
    "MSELossGradExt": (lambda x: ((x - Y) ** 2).mean(), X, lambda dy: (dy, X, Y, 1)),
    "L1LossBackwardExt": (lambda x: abs(x - Y).sum(), X, lambda dy: (dy, X, Y, 0)),
    "SoftMarginLossGrad": (lambda x: ref.softplus(-x * Y), X, lambda dy: (X, Y, dy, 2)),
    "KLDivGrad": (lambda x: (np.exp(Y) * (Y - x)).mean(), X, lambda dy: (dy, X, Y, 1, True)),
    "NLLLoss2dGrad": (nll_2d, IMAGE, lambda dy: (dy, IMAGE, LABELS, CLASSES, 1, -100, None)),
    "CholeskyGrad": (
        lambda a: np.linalg.cholesky((a + a.T) / 2),
        SPD,
        lambda dy: (np.linalg.cholesky(SPD), dy),
    ),
}


def pulled_by_differences(forward, point, cotangent):
    gradient = np.zeros(point.shape)
    for at in np.ndindex(point.shape):
        step = ref.replaced(np.zeros(point.shape), at, 1e-6)
        gradient[at] = ((forward(point + step) - forward(point - step)) * cotangent).sum() / 2e-6
    return gradient


@pytest.mark.parametrize("name", KERNELS)
def test_a_written_kernel_is_the_gradient_of_its_forward(name):
    forward, point, operands = KERNELS[name]
    cotangent = np.asarray(np.random.default_rng(0).uniform(-1, 1, np.shape(forward(point))))
    given = [Tensor(x) if isinstance(x, np.ndarray) else x for x in operands(cotangent)]
    found = table.WRITTEN[name.split()[0]](*given)
    found = found[0] if isinstance(found, tuple) else found
    assert_same(found, pulled_by_differences(forward, point, cotangent), 1e-5)


def test_the_rule_of_the_convolution_kernel():
    def backward(dy, x, weight, mask):
        return ops.GradOperation(get_all=True, sens_param=True)(ops.conv2d)(x, weight, dy)

    rng, kernel = np.random.default_rng(0), layers.VARIABLES["kernel2"]
    dy, of_dx, of_dw, of_db = (
        rng.uniform(-1, 1, shape) for shape in ((2, 2, 3, 4), IMAGE.shape, kernel.shape, 2)
    )

    def paired(dy, x, weight):
        change = ref.conv(of_dx, weight) + ref.conv(x, of_dw) + ref.channels(of_db, dy)
        return (dy * change).sum()

    *operands, of = (
        [Tensor(a, ms.float32) for a in x] for x in ((dy, IMAGE, kernel), (of_dx, of_dw, of_db))
    )
    found = convolution.of_backward(ops.conv2d, backward, (1, 1, 1))(*operands[0], of)
    expected = [
        pulled_by_differences(lambda v: paired(v, IMAGE, kernel), dy, 1),
        pulled_by_differences(lambda v: paired(dy, v, kernel), IMAGE, 1),
        pulled_by_differences(lambda v: paired(dy, IMAGE, v), kernel, 1),
    ]
    assert_same(found, [x.astype(np.float32) for x in expected], 1e-4)


def test_the_adjoint_of_the_embedding_kernel():
    found = indexing.embedded(Tensor(X), Tensor([2, 0, 1, 2]), 1, True)
    assert_same(found, np.array([X[2] / 2, X[0], 0 * X[1], X[2] / 2]))
