"""token_nll, WithPerplexity and Perplexity."""

import math

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops

from .helpers import Call, Gradients, assert_same, backends_in, finish, fixed_arity, tensors

RNG = np.random.default_rng(0)
LOGITS = (RNG.integers(-64, 64, (5, 7, 11)) / 8).astype(np.float32)
LABELS = np.where(RNG.random((5, 7)) < 0.2, -100, RNG.integers(0, 4, (5, 7))).astype(np.int32)
MASK = RNG.random((5, 7)) < 0.8
PAIR = Tensor(3.0), Tensor(2, ms.int32)


def expected(logits, labels, mask=None, shift=False):
    """The sum, the count, and the gradient of the sum."""
    total, count, gradient = 0.0, 0, np.zeros(logits.shape)
    for b, t in np.ndindex(labels.shape):
        if t >= shift and labels[b, t] != -100 and (mask is None or mask[b, t]):
            odds = np.exp(logits[b, t - shift].astype(np.float64))
            total, count = total - math.log(odds[labels[b, t]] / odds.sum()), count + 1
            gradient[b, t - shift] = odds / odds.sum() - np.eye(len(odds))[labels[b, t]]
    return total, count, gradient


class Score(nn.Cell):
    def __init__(self, shift=False):
        super().__init__()
        self.shift = shift

    def construct(self, logits, labels, mask=None):
        return ms_ops.token_nll(logits, labels, mask, shift=self.shift)


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize(
    ("dtype", "mask"),
    [(ms.float32, None), (ms.float16, MASK), (ms.bfloat16, MASK * 1), (ms.float64, MASK * 1.0)],
)
def test_values(mode, shift, dtype, mask):
    total, count, _ = expected(LOGITS, LABELS, mask, shift)
    inputs = Tensor(LOGITS, dtype), *tensors([LABELS] if mask is None else [LABELS, mask])
    real, rtol = (np.float64, 1e-12) if dtype == ms.float64 else (np.float32, 1e-6)
    assert_same(Score(shift)(*inputs), (real(total), np.int32(count)), rtol)


def test_masked_positions_count_for_nothing(mode):
    total, count, gradient = expected(LOGITS, LABELS, MASK)
    logits, labels = LOGITS.copy(), np.where(MASK, LABELS, 10**6)
    logits[~MASK, :3] = np.nan, np.inf, -np.inf
    inputs = tensors([logits, labels, MASK])
    assert_same(Score()(*inputs), (np.float32(total), np.int32(count)), 1e-6)

    def summed(logits, labels, mask):
        return ms_ops.token_nll(logits, labels, mask)[0]

    assert_same(Gradients(Call(summed))(*inputs)[0], gradient.astype(np.float32), 1e-5)


def test_extreme_logits(mode):
    logits = np.array([[6e4, -6e4, -np.inf], [-6e4, 6e4, 0]], np.float16)
    assert_same(Score()(Tensor(logits), Tensor([0, 0])), (np.float32(12e4), np.int32(2)))


def test_dynamic_shapes_and_no_python(graph_mode):
    assert backends_in(Score(True), *tensors([LOGITS, LABELS, MASK])) == {"primitives"}
    cell = fixed_arity(Score(True), 2)
    cell.set_inputs(
        Tensor(shape=[None, None, 11], dtype=ms.float32), Tensor(shape=[None, None], dtype=ms.int32)
    )
    for part in (np.s_[:, :], np.s_[:2, :3]):
        total, count, _ = expected(LOGITS[part], LABELS[part], shift=True)
        assert_same(
            cell(*tensors([LOGITS[part], LABELS[part]])), (np.float32(total), np.int32(count)), 1e-6
        )


def test_dynamic_gradient(graph_mode):
    def gradient(logits, labels):
        return ms.grad(summed)(logits, labels)

    def summed(logits, labels):
        return ms_ops.token_nll(logits, labels, shift=True)[0]

    cell = fixed_arity(gradient, 2)
    cell.set_inputs(
        Tensor(shape=[None, None, 11], dtype=ms.float32), Tensor(shape=[None, None], dtype=ms.int32)
    )
    for part in (np.s_[:, :], np.s_[:2, :3]):
        slope = expected(LOGITS[part], LABELS[part], shift=True)[2]
        assert_same(cell(*tensors([LOGITS[part], LABELS[part]])), slope.astype(np.float32), 1e-5)


@pytest.mark.parametrize("label", [11, -1])
def test_label_outside_the_vocabulary(mode, label):
    words = (
        rf"(got:? |\{{){label}\b"
        if mode == "graph"
        else rf"'labels' must be in \[0, 11\), but got {label}"
    )
    with pytest.raises(RuntimeError, match=words):
        finish(Score()(Tensor(LOGITS[0, :2]), Tensor([0, label])))


@pytest.mark.parametrize("sink", [False, True])
def test_model_eval_does_not_depend_on_batching(mode, sink):
    table, ids = LOGITS[0], np.abs(LABELS) % 7
    network = nn.Embedding(7, 11, embedding_table=Tensor(table))
    name = network.embedding_table.name
    total, count, _ = expected(table[ids], LABELS, MASK, shift=True)
    for batch in (2, 5):
        model = ms.Model(
            network, eval_network=ms_ops.WithPerplexity(network), metrics={"p": ms_ops.Perplexity()}
        )
        dataset = ms.dataset.NumpySlicesDataset((ids, LABELS, MASK), shuffle=False).batch(batch)
        assert model.eval(dataset, dataset_sink_mode=sink)["p"] == pytest.approx(
            math.exp(total / count), 1e-5
        )
    assert network.embedding_table.name == name


def test_update_launches_no_operator(no_eager_operators):
    metric = ms_ops.Perplexity()
    metric.update(*PAIR)
    metric.update(1.0, 2)
    assert metric.eval() == pytest.approx(math.e)
    with pytest.raises(RuntimeError, match="eager launch"):
        PAIR[0] + PAIR[0]
    with pytest.raises(RuntimeError, match="eager launch"):
        ops.Exp()(PAIR[0])


def test_metric_edges():
    metric = ms_ops.Perplexity()
    metric.update(0.0, 0)
    with pytest.raises(RuntimeError, match="at least one token"):
        metric.eval()
    metric.update(1e6, 1)
    assert metric.eval() == math.inf
    metric.clear()
    for nll, count in ((2.0**30, 2**30), (1.0, 0)):
        metric.update(np.float32(nll), count)
    assert metric.eval() == math.exp(1 + 2.0**-30)
    with pytest.raises(ValueError, match="two numbers from token_nll"):
        metric.update(Tensor(LOGITS), Tensor(LABELS))
