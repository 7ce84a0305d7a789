"""Trains a small character model on Python's own manual, and evaluates it with Model.eval."""

from __future__ import annotations

import argparse
from pydoc_data.topics import topics

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
LENGTH, CONTEXT, WIDTH, BATCH = 64, 6, 16, 32


class CharacterModel(nn.Cell):
    """Predicts the next character from the last few."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(
            vocabulary, WIDTH, embedding_table=ms.common.initializer.Normal(1)
        )
        self.hidden, self.head = nn.Dense(CONTEXT * WIDTH, 256), nn.Dense(256, vocabulary)

    def construct(self, ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Padding comes last and the model looks only back, so it has no use for the mask."""
        batch, length = ids.shape
        padded = ops.cat((ops.zeros((batch, CONTEXT - 1, WIDTH)), self.embed(ids)), 1)
        contexts = ms_ops.unfold(padded, 1, CONTEXT, 1).reshape(batch, length, -1)
        return self.head(ms_ops.relu(self.hidden(contexts)))


class MeanLoss(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.score = ms_ops.WithPerplexity(network)

    def construct(self, ids: Tensor) -> Tensor:
        total, count = self.score(ids, ids)
        return total / count


def load_text() -> tuple[np.ndarray, np.ndarray, int]:
    """Rows of character ids for training, the held-out last tenth, and the vocabulary's size."""
    # Topics quote one another, so repeated lines go, or held-out text would be trained on.
    lines = (" ".join(line.split()) for topic in topics.values() for line in topic.splitlines())
    characters, ids = np.unique(list("\n".join(dict.fromkeys(lines))), return_inverse=True)
    rows = ids[: len(ids) // LENGTH * LENGTH].astype(np.int32).reshape(-1, LENGTH)
    return rows[: -len(rows) // 10], rows[-len(rows) // 10 :], len(characters)


def perplexity(network: nn.Cell, rows: np.ndarray, batch: int) -> float:
    # A tokenizer's order. WithPerplexity shifts the labels by default; token_nll does not.
    columns = ["input_ids", "attention_mask"]
    score = ms_ops.WithPerplexity(network, columns=columns)
    model = ms.Model(network, eval_network=score, metrics={"ppl": ms_ops.Perplexity()})
    dataset = ms.dataset.NumpySlicesDataset((rows, np.ones_like(rows)), columns, shuffle=False)
    return model.eval(dataset.batch(batch))["ppl"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    ms.set_context(mode=MODES[options.mode])
    ms.set_seed(0)

    training, held_out, vocabulary = load_text()
    network, rng = CharacterModel(vocabulary), np.random.default_rng(0)
    print(f"perplexity before training: {perplexity(network, held_out, 64):.4f}")
    step = nn.TrainOneStepCell(MeanLoss(network), nn.Adam(network.trainable_params(), 5e-3))
    for _ in range(options.steps):
        step(Tensor(rng.choice(training, BATCH)))
    for batch in (7, 64):
        print(f"perplexity at batch size {batch}: {perplexity(network, held_out, batch):.4f}")


if __name__ == "__main__":
    main()
