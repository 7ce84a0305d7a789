"""Few-shot classification of the digits by MAML, through a second-order step.

Each task has three digits under shuffled labels, so only a net that adapts can solve it. The net
is MindSpore's own convolution, pooling and cross-entropy. It is tested on digits that it never saw.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Parameter, Tensor, nn, ops
from sklearn.datasets import load_digits
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
WAYS, SHOTS, QUERIES, CHANNELS, INNER_RATE = 3, 2, 8, 16, 0.3
TRAINING_DIGITS, TEST_DIGITS = range(7), range(7, 10)


def logits(weights: tuple, images: Tensor) -> Tensor:
    kernel, bias, head = weights
    hidden = ops.max_pool2d(ops.gelu(ops.conv2d(images, kernel, bias)), 2, 2)
    return ops.dense(hidden.reshape(images.shape[0], -1), head)


def loss(kernel: Tensor, bias: Tensor, head: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    return ops.cross_entropy(logits((kernel, bias, head), images), labels)


class Learner(nn.Cell):
    """(support images, their labels, query images, their labels) -> the loss and the accuracy"""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        shapes = {"kernel": (CHANNELS, 1, 3, 3), "bias": (CHANNELS,), "head": (WAYS, 9 * CHANNELS)}
        self.weights = ms.ParameterTuple(
            Parameter(Tensor(rng.normal(0, 0.1, shape), ms.float32), name)
            for name, shape in shapes.items()
        )

    def construct(self, images: Tensor, labels: Tensor, queries: Tensor, answers: Tensor) -> tuple:
        slopes = ms_ops.grad(loss, (0, 1, 2))(*self.weights, images, labels)
        adapted = tuple([self.weights[n] - INNER_RATE * slopes[n] for n in range(3)])
        scores = logits(adapted, queries)
        return ops.cross_entropy(scores, answers), (scores.argmax(1) == answers).float().mean()


def task(rng: np.random.Generator, by_digit: list[np.ndarray]) -> list[Tensor]:
    chosen = (by_digit[n] for n in rng.permutation(len(by_digit))[:WAYS])
    images = np.stack([rng.choice(each, SHOTS + QUERIES, replace=False) for each in chosen])
    parts = []
    for part in np.split(images, [SHOTS], 1):
        labels = np.arange(WAYS, dtype=np.int32).repeat(part.shape[1])
        parts += [Tensor(part.reshape(-1, 1, 8, 8), ms.float32), Tensor(labels)]
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the plot")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, but got {options.steps}")
    ms.set_context(mode=MODES[options.mode])
    digits, rng = load_digits(), np.random.default_rng(0)
    training, test = (
        [digits.images[digits.target == n] / 16 for n in kinds]
        for kinds in (TRAINING_DIGITS, TEST_DIGITS)
    )
    learner, trials = Learner(rng), [task(rng, test) for _ in range(30)]

    def test_accuracy() -> float:
        return float(np.mean([learner(*trial)[1].item() for trial in trials]))

    optimizer = nn.Adam(learner.weights, 3e-3)
    gradients_of = ms_ops.grad(learner, None, optimizer.parameters, has_aux=True)
    before, accuracies = test_accuracy(), []
    for _ in trange(options.steps, desc="meta-training", unit="task"):
        gradients, (accuracy,) = gradients_of(*task(rng, training))
        optimizer(gradients)
        accuracies.append(accuracy.item())

    figure, span = Figure(figsize=(6, 3.5), layout="constrained"), min(20, options.steps)
    axes = figure.add_subplot(
        xlabel="task", ylabel=f"accuracy after one step, mean of {span} tasks"
    )
    axes.plot(np.convolve(accuracies, np.ones(span) / span, "valid"))
    options.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output / "maml.png")
    print(f"accuracy on new digits: {before:.3f} before meta-training, {test_accuracy():.3f} after")
    print(f"plot: {options.output / 'maml.png'}")


if __name__ == "__main__":
    main()
