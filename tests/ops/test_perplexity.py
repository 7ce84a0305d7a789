"""token_nll, WithPerplexity and Perplexity."""

import collections
import math
import pickle
import warnings

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops

from ..helpers import (
    Call,
    Gradients,
    assert_same,
    backends_in,
    finish,
    fixed_arity,
    run_script,
    tensors,
)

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
@pytest.mark.slow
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


TABLE, IDS, ATTENTION = (
    LOGITS[0],
    np.abs(LABELS) % 7,
    (np.arange(7) < [[7], [5], [3], [7], [2]]) * 1,
)
Output = collections.namedtuple("Output", "loss logits")


class OutputObject:
    def __init__(self, scores):
        self.scores = scores


class LanguageModel(nn.Cell):
    """Its logits depend on the attention mask, and come in the container that is named."""

    def __init__(self, container=None):
        super().__init__()
        self.table, self.container = Tensor(TABLE), container

    def construct(self, ids, attention_mask=None):
        logits = ops.gather(self.table, ids, 0)
        if attention_mask is not None:
            logits = logits * attention_mask.sum(1).reshape(-1, 1, 1).astype(ms.float32)
        if self.container == "tuple":
            return logits, ids
        if self.container == "second":
            return [ids, logits]
        if self.container == "dict":
            return {"loss": ids, "logits": logits}
        if self.container == "namedtuple":
            return Output(ids, logits)
        return OutputObject(logits) if self.container == "object" else logits


def evaluated(network, *columns):
    model = ms.Model(network, eval_network=network, metrics={"p": ms_ops.Perplexity()})
    return model.eval(ms.dataset.NumpySlicesDataset(columns, shuffle=False).batch(2))["p"]


def perplexity_of(*arguments):
    total, count, _ = expected(*arguments, shift=True)
    return pytest.approx(math.exp(total / count), 1e-5)


@pytest.mark.parametrize(
    "columns",
    [
        ["input_ids"],
        ["input_ids", "attention_mask"],
        ["input_ids", "attention_mask", "labels"],
        ["loss_mask", "labels", "attention_mask", "input_ids"],
    ],
    ids=len,
)
def test_columns(mode, columns):
    data = {"input_ids": IDS, "attention_mask": ATTENTION, "labels": LABELS, "loss_mask": MASK}
    attends = "attention_mask" in columns
    logits = TABLE[IDS] * (ATTENTION.sum(1)[:, None, None] if attends else 1)
    real = ATTENTION * np.roll(ATTENTION, 1, 1)
    mask = (real if attends else np.ones_like(IDS)) * (MASK if "loss_mask" in columns else 1)
    network = ms_ops.WithPerplexity(LanguageModel(), columns=columns)
    labels = LABELS if "labels" in columns else IDS
    assert evaluated(network, *(data[name] for name in columns)) == perplexity_of(
        logits, labels, mask
    )


@pytest.mark.parametrize(
    ("container", "key"),
    [
        ("tuple", None),
        ("second", 1),
        ("dict", None),
        ("dict", -1),
    ],
)
def test_where_the_logits_are(mode, container, key):
    network = ms_ops.WithPerplexity(LanguageModel(container), logits=key)
    assert evaluated(network, IDS, LABELS) == perplexity_of(TABLE[IDS], LABELS, None)


@pytest.mark.parametrize(
    ("container", "key"), [("tuple", 2), ("dict", "scores"), ("tuple", "scores"), (None, 0)]
)
def test_logits_that_are_not_there(mode, container, key):
    with pytest.raises(ValueError, match=r"'logits' must name a part of the network's output"):
        ms_ops.WithPerplexity(LanguageModel(container), logits=key)(*tensors([IDS, LABELS]))


@pytest.mark.parametrize(("container", "key"), [("namedtuple", None), ("object", "scores")])
def test_an_output_object(mode, container, key, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    network = ms_ops.WithPerplexity(LanguageModel(container), logits=key)
    assert evaluated(network, IDS, LABELS) == perplexity_of(TABLE[IDS], LABELS, None)


def test_bad_columns(mode):
    for columns, words in (
        (["input_ids", "token_type_ids"], "only names out of .* 'token_type_ids'"),
        (["input_ids", "labels", "labels"], "'labels' twice"),
        (["labels"], "include 'input_ids'"),
        (["input_ids", "labels"], "'inputs' must be the 'columns' .* 1 of them"),
    ):
        with pytest.raises(ValueError, match=words):
            ms_ops.WithPerplexity(LanguageModel(), columns=columns)(Tensor(IDS))
    with pytest.raises(TypeError, match="unless 'columns' names them"):
        ms_ops.WithPerplexity(LanguageModel())(Tensor(IDS))


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ((IDS, ATTENTION), "('input_ids', 'attention_mask')"),
        ((IDS, ATTENTION, LABELS), "('input_ids', 'attention_mask', 'labels')"),
        ((IDS, IDS, LABELS), "like token ids"),
        ((IDS, LABELS, ATTENTION), None),
    ],
)
def test_a_tokenizers_order_warns_once_and_means_what_it_did(mode, data, advice):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = evaluated(ms_ops.WithPerplexity(LanguageModel()), *data)
    assert result == perplexity_of(TABLE[IDS], *(*data, None)[1:3])
    texts = [str(warning.message) for warning in caught if "WithPerplexity" in str(warning.message)]
    assert [advice in text for text in texts] == ([True] if advice else [])


def test_the_outputs_of_mindformers_name_the_recipe():
    """The recipe itself runs with the docs."""
    with pytest.raises(ValueError, match="the mindformers recipe in docs/perplexity"):
        ms_ops.Perplexity().update(*tensors([LOGITS, LABELS, MASK]))


def test_second_derivative_is_the_covariance_of_the_softmax(mode):
    logits, direction = LOGITS.astype(np.float64), RNG.standard_normal(LOGITS.shape)
    labels, mask, along = tensors([LABELS, MASK, direction])

    def summed(x):
        return ms_ops.token_nll(x, labels, mask, shift=True)[0]

    def slope(x):
        return ms.grad(summed)(x) * along

    wanted = np.zeros_like(logits)
    for b, t in np.ndindex(5, 6):
        if LABELS[b, t + 1] != -100 and MASK[b, t + 1]:
            chances = np.exp(logits[b, t]) / np.exp(logits[b, t]).sum()
            wanted[b, t] = (np.diag(chances) - np.outer(chances, chances)) @ direction[b, t]
    assert_same(ms.grad(Call(slope))(Tensor(logits)), wanted, 1e-10)


class LikeGpt2(nn.Cell):
    def construct(self, input_ids, past_key_values=None, attention_mask=None):
        logits = ops.gather(Tensor(TABLE), input_ids, 0)
        return (
            logits * attention_mask.astype(ms.float32).max()
            if past_key_values is None
            else logits * 0
        )


@pytest.mark.parametrize("wrapped", ["bare", "amp", "pickled"])
def test_padding_may_lie_anywhere_and_the_mask_goes_by_name(mode, wrapped):
    network = ms.amp.auto_mixed_precision(LikeGpt2(), "O2") if wrapped == "amp" else LikeGpt2()
    score = ms_ops.WithPerplexity(network, columns=["input_ids", "attention_mask"])
    if wrapped == "pickled":
        del score.mask_by_name  # as in an older release
        score = pickle.loads(pickle.dumps(score))
    sentences = np.array([[3, 1, 4], [2, 5, 0]])
    total, count, _ = expected(TABLE[sentences], sentences, shift=True)
    for ids in ([3, 1, 4, 6, 2, 5, 0, 6], [6, 3, 1, 4, 6, 2, 5, 0], [3, 1, 4, 6, 6, 2, 5, 0]):
        found = score(Tensor([ids]), Tensor([ids]) != 6)
        assert_same(found, (np.float32(total), np.int32(count)), 1e-3)


@pytest.mark.slow
def test_a_new_length_keeps_little_memory():
    script = """
        import gc, mindspore as ms, ms_ops, numpy as np
        def kilobytes_after(lengths):
            for n in lengths:
                x, ids = ms.Tensor(np.ones((1, n, 5), "f4")), ms.Tensor(np.ones((1, n), "i4"))
                ms.grad(lambda x: ms_ops.token_nll(x, ids, shift=True)[0])(x).asnumpy()
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * 4
        ms.set_context(pynative_synchronize=True)
        start = kilobytes_after(range(4, 24))
        print((kilobytes_after(range(24, 124)) - start) / 100)
    """
    assert float(run_script(script, env={"GLIBC_TUNABLES": ""}).stdout) < 150
