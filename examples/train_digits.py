"""Trains a convolutional net made of unfold, matmul and relu on scikit-learn's digits.

The images are the test part of the UCI optical digits data, by E. Alpaydin and C. Kaynak.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from sklearn import datasets, model_selection
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
BATCH = 64

Split = tuple[np.ndarray, np.ndarray]


class UnfoldConv(nn.Cell):
    """A square convolution without padding, channels last."""

    def __init__(self, channels_in: int, channels_out: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.dense = nn.Dense(channels_in * size * size, channels_out, weight_init="he_uniform")

    def construct(self, x: Tensor) -> Tensor:
        # (batch, height, width, channels) -> (batch, rows, columns, channels, size, size)
        patches = ms_ops.unfold(x, (1, 2), self.size, 1)
        batch, rows, columns = patches.shape[:3]
        mixed = self.dense(patches.reshape(batch * rows * columns, -1))
        return ms_ops.relu(mixed).reshape(batch, rows, columns, -1)


class UnfoldNet(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = UnfoldConv(1, 16, 3), UnfoldConv(16, 32, 3)
        self.head = nn.Dense(4 * 4 * 32, 10)

    def construct(self, images: Tensor) -> Tensor:
        return self.head(self.second(self.first(images)).reshape(images.shape[0], -1))


class TrainStep(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.loss = nn.WithLossCell(network, nn.CrossEntropyLoss())
        self.optimizer = nn.Adam(network.trainable_params(), 3e-3)
        self.gradient = ms_ops.value_and_grad(self.loss, None, self.optimizer.parameters)

    def construct(self, images: Tensor, labels: Tensor) -> Tensor:
        loss, gradients = self.gradient(images, labels)
        return ops.depend(loss, self.optimizer(gradients))


def load_digits() -> tuple[Split, Split]:
    """Images and labels for training, and a held-out fifth."""
    digits = datasets.load_digits()
    images, labels = (
        (digits.images[..., None] / 16).astype(np.float32),
        digits.target.astype(np.int32),
    )
    parts = model_selection.train_test_split(
        images, labels, test_size=0.2, random_state=0, stratify=labels
    )
    return (parts[0], parts[2]), (parts[1], parts[3])


def train(network: nn.Cell, split: Split, epochs: int) -> list[float]:
    images, labels = split
    step, rng, losses = TrainStep(network), np.random.default_rng(0), []
    for _ in (progress := trange(epochs, unit="epoch")):
        order = rng.permutation(len(images))[: len(images) // BATCH * BATCH]
        for batch in order.reshape(-1, BATCH):
            losses.append(step(Tensor(images[batch]), Tensor(labels[batch])).item())
        progress.set_postfix(loss=f"{losses[-1]:.4f}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument(
        "--backend", choices=("auto", "native", "akg", "primitives"), default="auto"
    )
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the plot")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    ms.set_context(mode=MODES[options.mode])
    ms.set_seed(0)

    training, (images, labels) = load_digits()
    network = UnfoldNet()
    with ms_ops.use_backend(options.backend):
        losses = train(network, training, options.epochs)
        accuracy = (network(Tensor(images)).asnumpy().argmax(1) == labels).mean()

    figure, plot = (
        Figure(figsize=(6, 3.5), layout="constrained"),
        options.output / "digits_loss.png",
    )
    figure.add_subplot(xlabel="step", ylabel="training loss", yscale="log").plot(losses)
    figure.savefig(plot)
    print(f"held-out accuracy: {accuracy:.1%}\nloss plot: {plot}")


if __name__ == "__main__":
    main()
