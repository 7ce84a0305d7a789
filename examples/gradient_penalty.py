"""Trains a WGAN-GP critic to tell tones from noise, in both modes, to the same weights.

The penalty is a gradient of a gradient through Dense, Flatten and mean. With mindspore.grad in
place of ms_ops.grad, PyNative mode gets that wrong and gives no error.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
BATCH, LENGTH, PENALTY_WEIGHT = 32, 32, 10


class Critic(nn.Cell):
    """(batch, LENGTH) -> (batch, 1)"""

    def __init__(self) -> None:
        super().__init__()
        self.filters, self.flatten = nn.Dense(8, 16, "he_normal"), nn.Flatten()
        self.head = nn.Dense(7 * 16, 1, has_bias=False)

    def construct(self, signals: Tensor) -> Tensor:
        return self.head(self.flatten(ms_ops.relu(self.filters(ms_ops.unfold(signals, 1, 8, 4)))))


class Loss(nn.Cell):
    def __init__(self, critic: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.critic = critic

    def construct(self, real: Tensor, fake: Tensor, share: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        distance = self.critic(real).mean() - self.critic(fake).mean()
        slopes = ms_ops.grad(self.critic)(share * real + (1 - share) * fake)
        penalty = ((ops.sqrt((slopes * slopes).sum(1) + 1e-12) - 1) ** 2).mean()
        return PENALTY_WEIGHT * penalty - distance, distance, penalty


def train(mode: str, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The critic's weights, and the distance and the penalty of each step."""
    ms.set_context(mode=MODES[mode])
    rng, critic, history = np.random.default_rng(0), Critic(), []
    for weight in critic.trainable_params():
        weight.set_data(Tensor(rng.normal(0, 0.2, weight.shape), ms.float32))
    optimizer = nn.SGD(critic.trainable_params(), 5e-3)
    gradients_of = ms_ops.grad(Loss(critic), None, optimizer.parameters, has_aux=True)
    for _ in trange(steps, desc=mode, unit="step"):
        tones = np.sin(0.5 * np.arange(LENGTH) + rng.uniform(0, 1, (BATCH, 1)))
        batch = tones, rng.normal(0, 0.7, tones.shape), rng.random((BATCH, 1))
        gradients, terms = gradients_of(*(Tensor(array, ms.float32) for array in batch))
        optimizer(gradients)
        history.append([term.item() for term in terms])
    return np.concatenate([w.asnumpy().ravel() for w in optimizer.parameters]), np.array(history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the plot")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, but got {options.steps}")
    runs = {mode: train(mode, options.steps) for mode in MODES}

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for column, label in enumerate(("estimated distance", "gradient penalty")):
        axes = figure.add_subplot(1, 2, column + 1, xlabel="step", ylabel=label)
        for (mode, (_, history)), style in zip(runs.items(), ("-", "--")):
            axes.plot(history[:, column], style, label=mode)
        axes.legend()
    options.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output / "gradient_penalty.png")
    (weights, history), (others, _) = runs.values()
    print(f"distance: {history[0, 0]:.3f} at first, {history[-1, 0]:.3f} at last")
    print(f"largest difference between the modes' weights: {np.abs(weights - others).max():.7f}")
    print(f"plot: {options.output / 'gradient_penalty.png'}")


if __name__ == "__main__":
    main()
