"""Moves the points of a sphere onto a torus, by gradient descent on the Chamfer distance."""

from __future__ import annotations

import argparse
from pathlib import Path

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
POINTS = 2000


class Fit(nn.Cell):
    def __init__(self, start: np.ndarray) -> None:
        super().__init__()
        self.cloud = ms.Parameter(Tensor(start, ms.float32), name="cloud")

    def construct(self, target: Tensor) -> Tensor:
        return ms_ops.chamfer_distance(self.cloud, target).mean()


def sphere_and_torus() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    directions, (around, across) = (
        rng.standard_normal((1, POINTS, 3)),
        rng.uniform(0, 2 * np.pi, (2, 1, POINTS)),
    )
    radius = 1 + 0.3 * np.cos(across)
    torus = np.stack([radius * np.cos(around), radius * np.sin(around), 0.3 * np.sin(across)], -1)
    return directions / np.linalg.norm(directions, axis=2, keepdims=True), torus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="folder for the picture"
    )
    options = parser.parse_args()
    ms.set_context(mode=MODES[options.mode])

    sphere, torus = sphere_and_torus()
    fit, target = Fit(sphere), Tensor(torus, ms.float32)
    step, before = (
        nn.TrainOneStepCell(fit, nn.Adam(fit.trainable_params(), 0.02)),
        fit(target).item(),
    )
    for _ in trange(options.steps):
        step(target)
    print(f"Chamfer distance: {before:.5f} before, {fit(target).item():.5f} after")

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    clouds = {"start": sphere, "fitted": fit.cloud.asnumpy(), "target": torus}
    for place, (title, (cloud,)) in enumerate(clouds.items(), 1):
        axes = figure.add_subplot(1, 3, place, projection="3d", title=title, zlim=(-1.3, 1.3))
        axes.scatter(*cloud.T, c=cloud[:, 2], s=2)
    options.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output / "fit_cloud.png")


if __name__ == "__main__":
    main()
