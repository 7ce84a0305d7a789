"""Derivatives that MindSpore gets wrong at a step, a zero, a tie or a changed state."""

import logging
import math
import random
import re

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn, ops
from mindspore.ops import norm

import ms_ops
from ms_ops.gradients.rules.table import CORRECTIONS

from .. import layers
from ..helpers import ROOT, Call, assert_same, run_script


def random_slices(rng, shape):
    def one(length):
        bound = lambda: rng.choice([None, None, rng.randint(-length, length)])  # noqa: E731
        kinds = [slice(bound(), bound(), rng.choice([1, 2, 3, -1, -2])), slice(None, None, -1)]
        return rng.choice([*kinds, kinds[0], slice(None), rng.randrange(length)])

    index = [one(length) for length in shape]
    start = rng.randrange(len(shape))
    return tuple(rng.choice([index, index, index[: start + 1], [..., *index[start:]]]))


def written(index):
    parts = (
        f"{x.start}:{x.stop}:{x.step}".replace("None", "") if isinstance(x, slice) else repr(x)
        for x in index
    )
    return ", ".join(parts).replace("Ellipsis", "...")


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    # 17 assigns to part of a row, and 72 starts past the end.
    [
        pytest.param(n, marks=[pytest.mark.exhaustive] * (n not in (1, 2, 3, 17, 72)))
        for n in range(120)
    ],
)
def test_slices_read_and_assigned(seed, mode):
    rng, rank = random.Random(seed), seed % 8 + 1
    shape = tuple(rng.randint(2, 6 if rank < 5 else 3) for _ in range(rank))
    x = np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)
    # In a graph, MindSpore's forward pass refuses `vector[..., 2] = value`.
    drawn = iter(lambda: random_slices(rng, shape), None)
    index = next(i for i in drawn if x[i].size and (rank > 1 or x[i].ndim or ... not in i))
    at, counts = written(index), np.zeros(shape, np.float32)
    counts[index] = 1
    read = layers.define(f"def run(x):\n    return x[{at}] ** 3")
    assigned = layers.define(
        f"def run(x):\n    y = x * 1\n    y[{at}] = x[{at}] * 2\n    return y**3"
    )
    value = ms_ops.value_and_grad(read)(Tensor(x))[0]
    assert_same(value, (x**3)[index], 1e-5)
    for function, factor in ((read, counts), (assigned, 1 + 7 * counts)):
        slope, curvature = ms_ops.value_and_grad(ms_ops.grad(function))(Tensor(x))
        assert_same(curvature, 6 * x * factor, 1e-5)
        for found in (slope, ms_ops.grad(function)(Tensor(x))):
            assert_same(found, 3 * x * x * factor, 1e-5)


def test_a_cut_on_one_axis_and_a_reversal_on_another(mode):
    def weighted(x):
        return x[1:, ::-1] ** 2 * weights

    weights = Tensor([1.0, 2.0, 3.0])
    for gradient in (ms_ops.grad(weighted), ms_ops.grad(ms_ops.grad(weighted))):
        assert gradient(ops.ones((2, 3))).tolist() == [[0, 0, 0], [6, 4, 2]]


def test_a_stepped_slice_of_a_dynamic_shape(graph_mode):
    class Slope(nn.Cell):
        def construct(self, x):
            return ms_ops.grad(self.cubes)(x)

        def cubes(self, x):
            return x[::-1, 1::2] ** 3

    cell = Slope()
    cell.set_inputs(Tensor(shape=[None, None], dtype=ms.float32))
    for shape in ((2, 3), (3, 6)):
        expected = np.tile(np.float32([0, 3]), (shape[0], 3))[:, : shape[1]]
        assert_same(cell(ops.ones(shape)), expected)


def det_by_numpy(order, x, direction):
    """The determinant is a polynomial along a line, so a fit gives its derivatives exactly."""
    steps = np.linspace(-1, 1, len(x) + 1)
    values = [np.linalg.det(x + t * direction) for t in steps]
    return np.polyfit(steps, values, len(x))[::-1][order] * math.factorial(order)


@pytest.mark.parametrize(("size", "rank", "order"), [(2, 0, 2), (3, 1, 2), (4, 3, 2), (10, 9, 1)])
def test_the_determinant_of_a_singular_matrix(size, rank, order, mode):
    rng = np.random.default_rng(size)
    x = np.diag([1.0 + n / 4 if n < rank else 0 for n in range(size)])[rng.permutation(size)]
    direction, batch = rng.uniform(-1, 1, x.shape), np.stack([x, np.eye(size)])
    point, along = Tensor(batch, ms.float32), Tensor(direction, ms.float32)

    def function(t):
        return ops.det(point + t * along)

    for n in range(1, order + 1):
        function = ms_ops.grad(function)
        expected = sum(det_by_numpy(n, matrix, direction) for matrix in batch)
        assert function(Tensor(0.0)).item() == pytest.approx(expected, 1e-4, 1e-4)


def test_singular_values_at_a_tie(mode):
    weights = Tensor([[1.0, 2.0], [2.0, 3.0]])

    def nuclear(x):
        return ops.svd(x)[0].sum()

    def rebuilt(x):
        s, u, v = ops.svd(x)
        return (ops.matmul(u * s.expand_dims(-2), v.swapaxes(-1, -2)) * weights).sum()

    assert ms_ops.grad(nuclear)(ops.eye(2)).tolist() == [[1, 0], [0, 1]]
    tied, apart = ms_ops.grad(rebuilt)(Tensor([[[1.0, 0], [0, 1]], [[2, 0], [0, 1]]])).asnumpy()
    assert not np.isfinite(tied).all()
    np.testing.assert_allclose(apart, weights.asnumpy(), 1e-5)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_extra_vectors_of_a_full_svd(is_dynamic, graph_mode):
    weights = np.random.default_rng(0).normal(size=(4, 4))
    as_tensor = Tensor(weights, ms.float32)

    class Slope(nn.Cell):
        def construct(self, tall, wide):
            return ms_ops.grad(self.off_the_spans, (0, 1))(tall, wide)

        def off_the_spans(self, tall, wide):
            extra = ops.cat([ops.svd(tall, True)[1][:, 2:], ops.svd(wide, True)[2][:, 2:]], 1)
            return ops.matmul(extra, extra.T) * as_tensor

    def off_the_span(x):
        return ((np.eye(4) - x @ np.linalg.pinv(x)) * weights).sum()

    x, cell = weights[:, :2] + 1, Slope()
    steps = np.eye(8).reshape(4, 2, 4, 2) * 1e-6
    expected = [[(off_the_span(x + d) - off_the_span(x - d)) / 2e-6 for d in row] for row in steps]
    if is_dynamic:
        cell.set_inputs(*[Tensor(shape=[None, None], dtype=ms.float32)] * 2)
    of_tall, of_wide = cell(Tensor(x, ms.float32), Tensor(x.T.copy(), ms.float32))
    np.testing.assert_allclose([of_tall.asnumpy(), of_wide.asnumpy().T], [expected] * 2, atol=1e-4)


def square(x):
    return x**2


def powers(x):
    return x ** Tensor([0.0, 1.0, 2.0])


def by_method(x):
    return x.pow(0) + x.pow(3)


def running_product(x):
    return ops.cumprod(x, 0)


def from_the_end(x):
    return ops.CumProd(exclusive=True, reverse=True)(x, 0)


def imported_by_name(x):
    return norm(x.reshape(3, 1), dim=1)


def fraction(x):
    return x - x.long() - x.astype(ms.int32) - x.to(ms.int16) - (x * 2).bool()


def log_sum(x):
    return ops.logcumsumexp(x, 0)


# function: (the point, the gradients of the summed function and of each summed gradient)
SPECIAL = {
    square: ([0, 1, 2], [[0, 2, 4], [2, 2, 2], [0, 0, 0], [0, 0, 0]]),
    powers: ([0, 0, 0], [[0, 1, 0], [0, 0, 2], [0, 0, 0]]),
    by_method: ([0, 0, 1], [[0, 0, 3], [0, 0, 6]]),
    running_product: ([2, 0, 0], [[1, 2, 0], [1, 3, 2], [2, 2, 2]]),
    from_the_end: ([2, 0, 3], [[0, 3, 1], [0, 1, 1]]),
    imported_by_name: ([0, -2, 3], [[0, -1, 1], [0, 0, 0]]),
    fraction: ([0.25, 1.5, 7.75], [[1, 1, 1], [0, 0, 0]]),
    log_sum: ([0, 0, 0], [[11 / 6, 5 / 6, 1 / 3], [0, 0, 0], [0, 0, 0]]),
}


@pytest.mark.parametrize("function", SPECIAL, ids=lambda function: function.__name__)
def test_special_points(function, mode):
    point, gradients = SPECIAL[function]
    for expected in gradients:
        function = ms_ops.grad(function)
        np.testing.assert_allclose(
            function(Tensor(point, ms.float32)).asnumpy(), expected, atol=1e-5
        )


@pytest.mark.parametrize("name", ["hfft", "hfft2", "hfftn", "ihfft", "ihfft2", "ihfftn"])
def test_transforms_of_hermitian_signals(name, mode):
    """Against NumPy, because MindSpore's own forward pass differs from call to call."""
    norm = {"2": "ortho", "n": "forward"}.get(name[-1])
    axes = -1 if norm is None else (0, 1)
    given = "x" if name[0] == "i" else "ops.Complex()(x, y)"
    call = f"ops.{name}({given}, None, {axes}, {norm!r})"
    call = f"ops.Imag()({call})" if name[0] == "i" else call
    given = "x" if name[0] == "i" else "x + 1j * y"
    forward = f"fft.{name}({given}, None, {axes}, {norm!r})" + ".imag" * (name[0] == "i")
    wanted, _ = layers.expected(call, {call: forward})
    for order, values in layers.derivatives(call, ms_ops.grad, (1, 2), {call: forward}):
        assert layers.is_close(values, wanted[order - 1])


def test_a_root_at_zero_is_not_finite(mode):
    def roots(x):
        return ops.sqrt(x[0]) + x[1] ** 0.5

    assert not np.isfinite(ms_ops.grad(roots)(ops.zeros(2)).asnumpy()).any()


def test_a_graph_that_meets_a_function_before_our_gradient():
    def length(x):
        return ops.norm(x)

    class Late(nn.Cell):
        def __init__(self):
            super().__init__()
            self.gradient = ms_ops.GradOperation()

        def construct(self, x):
            return length(x), self.gradient(length)(x)

    @ms.jit
    def late(x):
        return length(x), ms_ops.grad(length)(x)

    assert late(ops.zeros(2))[1].tolist() == [0, 0]
    ms.set_context(mode=ms.GRAPH_MODE)
    assert Late()(ops.zeros(2))[1].tolist() == [0, 0]


@pytest.mark.slow
def test_other_code_keeps_its_straight_through_cast():
    script = """
        import mindspore as ms, ms_ops
        def rounded(x):
            return x.astype(ms.int32).astype(ms.float32)
        x, code = ms.Tensor([1.5]), ms.ops.norm.__code__
        for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
            ms.set_context(mode=mode)
            assert [m.grad(rounded)(x).item() for m in (ms, ms_ops, ms)] == [1, 0, 1]
        assert ms.ops.norm.__code__ is code
        ms_ops.enable_gradient_rules()
        assert ms.grad(rounded)(ms.Tensor([1.5, 2.5])).tolist() == [0, 0]
    """
    run_script(script)


def test_a_jit_function_of_a_tuple_and_a_jvp_of_two_inputs():
    weight, one = Parameter(Tensor([2.0]), "weight"), ops.ones(1)

    def field(z, t):
        return (weight * z) ** 2 * t

    @ms.jit
    def of_a_state(state):
        return field(*state)

    def trace(z):
        return ms.jvp(field, (z, one * 1), (one * 1, one * 0))[1]

    for function, expected in ((lambda z: of_a_state((z, one)), (8, 4)), (trace, (8, 8))):
        for _ in range(2):
            dz, (dw,) = ms_ops.grad(function, 0, [weight])(one * 1)
            assert (dz.item(), dw.item()) == expected


@pytest.mark.parametrize("change", [Parameter.set_data, ops.assign, Tensor.assign_value])
def test_a_parameter_that_changes_after_its_use(change):
    scale = Parameter(Tensor([2.0]), requires_grad=False)

    def scaled(x, copies):
        y = x * (scale * 1 if copies else scale)
        change(scale, scale + 1)
        return y

    with pytest.raises(RuntimeError, match=r"test_corrections.py:\d+. Compute with a copy"):
        ms_ops.grad(scaled)(ops.ones(1), False)
    assert ms_ops.grad(scaled)(ops.ones(1), True).item() == 3


def test_a_loaded_graph_raises_in_an_eager_gradient():
    ms.export(nn.Tanh(), ops.ones(2), file_name="tanh", file_format="MINDIR")
    loaded = nn.GraphCell(ms.load("tanh.mindir"))
    with pytest.raises(RuntimeError, match="cannot pass through a GraphCell"):
        ms_ops.grad(lambda x: loaded(x * 1) + x)(ops.ones(2))
    assert ms_ops.grad(lambda x: loaded(ops.zeros(2)) + x)(ops.ones(2)).tolist() == [1, 1]


def test_the_hessian_of_cross_entropy(mode):
    logits, label = np.float32([[0.2, -0.4, 1.0]]), Tensor([1], ms.int32)

    def loss(x):
        return ops.cross_entropy(x, label)

    p = np.exp(logits[0]) / np.exp(logits).sum()
    found = ms.jacrev(ms_ops.grad(loss))(Tensor(logits))
    assert_same(found.reshape(3, 3), np.diag(p) - np.outer(p, p), 1e-4)


@pytest.mark.parametrize(
    ("function", "fix"),
    [
        (lambda x: math.exp(x), "Use ops.exp in place of math.exp"),
        (lambda x: math.sqrt(abs(x[0] * float(2)) + 1), "Use ops.sqrt in place of math.sqrt"),
        (lambda x: float(math.log(x)), "Use ops.log in place of math.log"),
        (lambda x: Tensor(np.exp(x)), "Use ops.exp in place of numpy.exp"),
        (lambda x: np.linalg.norm(x), "Use ops.norm"),
        (lambda x: Tensor([x[0], x[0]]), "ops.stack"),
        (lambda x: sum(map(math.exp, x)), "compute on it with mindspore.ops"),
    ],
)
def test_an_implicit_conversion_raises(function, fix):
    line = function.__code__.co_firstlineno
    for gradient in (ms_ops.grad, lambda f: ms_ops.grad(ms_ops.grad(f))):
        with pytest.raises(TypeError, match=rf"test_corrections.py:{line}, .*{re.escape(fix)}"):
            gradient(lambda x: x * function(x))(Tensor([1.5]))
    function(Tensor([1.5]))


def test_explicit_reads_are_constants(capsys):
    def function(x):
        y = x.sum()
        print(x, f"{y} {y.item():.1f}", "%.1f" % y, int(y), math.isnan(y))  # noqa: UP031
        logging.getLogger(__name__).warning("%f", y)
        with ms._no_grad():
            scale = math.exp(y) / math.exp(2)
        constant = float(y) + float(x[0] * 1) + x.tolist()[0] + x.asnumpy()[0].item()
        return x * (constant + math.log(ops.stop_gradient(y) / 2)) * scale if y > 0 else x

    assert ms_ops.grad(function)(Tensor([2.0])).item() == 8
    assert "2.0 2 False" in capsys.readouterr().out


def test_the_docs_list_the_corrections():
    text = (ROOT / "docs" / "layers.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`([\w.]+)`", text.split("## Corrections")[1].split("\n## ")[0]))
    assert {x for x in CORRECTIONS if not x.startswith(("indexing", "method", "clip"))} <= listed
    for correction in CORRECTIONS.values():
        assert correction.fault.replace("``", "`") in text


def test_a_compiled_call_keeps_its_value(mode):
    x = Tensor([[0.0, 0.0], [3.0, 4.0]])

    def lengths(x):
        return ops.norm(x, dim=-1) + ops.std(x, 1) + ops.logsigmoid(x[:, 0])

    assert_same(ms_ops.value_and_grad(lengths)(x)[0], Call(lengths)(x).asnumpy(), 1e-6)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_ctc_loss_keeps_its_values_and_its_gradient_behind_a_log_softmax(reduction, mode):
    logits = Tensor(np.random.default_rng(0).normal(size=(5, 3, 4)), ms.float32)
    labels = Tensor([[1, 2], [3, 3], [2, 1]]), Tensor([5, 2, 3]), Tensor([2, 2, 1])

    def loss(x):
        return ops.ctc_loss(x, *labels, 0, reduction, True)

    def normalised(x):
        return loss(ops.log_softmax(x, 2))[0]

    assert_same(ms_ops.grad(normalised)(logits), ms.grad(normalised)(logits).asnumpy(), 1e-4)
    (value, log_alpha), _ = ms_ops.value_and_grad(loss, has_aux=True)(logits)
    assert_same(value, loss(logits)[0].asnumpy(), 1e-5)
    np.testing.assert_allclose(log_alpha[0].asnumpy(), loss(logits)[1][0].asnumpy(), 1e-4, 1e-5)


def test_the_upgrade_step_for_a_straight_through_estimator(mode):
    def rounded(x):
        return x + ops.stop_gradient(x.round() - x)

    assert [x.item() for x in ms_ops.value_and_grad(rounded)(Tensor([1.25]))] == [1, 1]
