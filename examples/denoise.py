"""Denoises a photograph by overlapping patches: im2col, a small network, and col2im with the mean.

The network learns on one of scikit-learn's sample photographs, and is tried on the other. They are
from the Flickr pages of danielbuechele and vultilion, under CC BY 2.0.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn
from sklearn import datasets
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
PATCH, STRIDE, NOISE = 6, 2, 0.1
CROP, CROPS, SHOWN = 32, 8, 256


class Denoiser(nn.Cell):
    """Estimates the detail of each patch, and averages the patches where they overlap."""

    def __init__(self) -> None:
        super().__init__()
        elements = 3 * PATCH * PATCH
        self.detail = nn.SequentialCell(
            nn.Dense(elements, 256), ms_ops.ReLU(), nn.Dense(256, elements)
        )

    def construct(self, images: Tensor) -> Tensor:
        patches = ms_ops.im2col(images, PATCH, stride=STRIDE).swapaxes(1, 2)
        colours = patches.reshape(-1, PATCH * PATCH).mean(1, True).tile((1, PATCH * PATCH))
        colours = colours.reshape(patches.shape)
        columns = (colours + self.detail(patches - colours)).swapaxes(1, 2)
        return ms_ops.col2im(columns, images.shape[2:], PATCH, stride=STRIDE, reduction="mean")


def load_photograph(name: str) -> np.ndarray:
    """As (channels, height, width), from 0 to 1."""
    return datasets.load_sample_image(name).transpose(2, 0, 1).astype(np.float32) / 255


def with_noise(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return images + NOISE * rng.standard_normal(images.shape, np.float32)


def train(network: nn.Cell, photograph: np.ndarray, steps: int, rng: np.random.Generator) -> None:
    optimizer = nn.Adam(network.trainable_params(), 2e-3)
    step = nn.TrainOneStepCell(nn.WithLossCell(network, nn.MSELoss()), optimizer)
    for _ in (progress := trange(steps, unit="step")):
        corners = rng.integers(0, np.subtract(photograph.shape[1:], CROP), (CROPS, 2))
        # Shuffled channels teach it colours that the photograph lacks.
        crops = np.stack(
            [photograph[rng.permutation(3), y : y + CROP, x : x + CROP] for y, x in corners]
        )
        loss = step(Tensor(with_noise(crops, rng)), Tensor(crops))
        progress.set_postfix(loss=f"{loss.item():.5f}", refresh=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="folder for the picture"
    )
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    ms.set_context(mode=MODES[options.mode])
    ms.set_seed(0)

    network, rng = Denoiser(), np.random.default_rng(0)
    train(network, load_photograph("china.jpg"), options.steps, rng)
    clean = load_photograph("flower.jpg")[:, 90 : 90 + SHOWN, 180 : 180 + SHOWN]
    noisy = with_noise(clean, rng)
    pictures = {
        "original": clean,
        "noisy": noisy,
        "denoised": network(Tensor(noisy[None])).asnumpy()[0],
    }

    figure, path = Figure(figsize=(10, 3.7), layout="constrained"), options.output / "denoise.png"
    for axes, (title, picture) in zip(figure.subplots(1, 3), pictures.items()):
        if picture is not clean:
            title = f"{title}: {-10 * np.log10(np.mean((picture - clean) ** 2)):.1f} dB"
            print(title)
        axes.imshow(picture.clip(0, 1).transpose(1, 2, 0))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)
    print(f"picture: {path}")


if __name__ == "__main__":
    main()
