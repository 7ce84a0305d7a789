"""A message-passing network learns the energies and forces of Lennard-Jones clusters.

The forces are a gradient, so training on them takes a second derivative. Each step has another
number of atoms, from 5 to 60, and one compile serves them all.
"""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path
from typing import Any, Callable

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
FEWEST, MOST = 5, 60
# Lengths are in units of the potential's sigma, and energies in units of its depth.
SPACING, JITTER, CUTOFF = 1.14, 0.04, 2.1
SLOTS, BASIS, WIDTH, ROUNDS = 44, 24, 32, 2


def cluster(atoms: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A shaken piece of a face-centred cubic crystal, (1, atoms, 3), its energy and its forces."""
    sites = np.array([s for s in itertools.product(range(-4, 5), repeat=3) if sum(s) % 2 == 0])
    nearest = np.linalg.norm(sites - rng.random(3), axis=1).argsort()[:atoms]
    xyz = sites[nearest] * SPACING / np.sqrt(2) + rng.normal(0, JITTER, (atoms, 3))
    offsets = xyz[:, None] - xyz
    squares = (offsets**2).sum(-1) + np.diag([np.inf] * atoms)
    energy = 2 * (squares**-6 - squares**-3).sum()
    forces = ((48 * squares**-7 - 24 * squares**-4)[..., None] * offsets).sum(1)
    return tuple(np.array(part, np.float32) for part in (xyz[None], energy, forces[None]))


class Interaction(nn.Cell):
    """Each atom adds up its neighbours' features, filtered by their distances."""

    def __init__(self) -> None:
        super().__init__()
        self.filter = nn.Dense(BASIS, WIDTH, has_bias=False)
        self.update = nn.SequentialCell(nn.Dense(WIDTH, WIDTH), nn.Tanh(), nn.Dense(WIDTH, WIDTH))

    def construct(self, features: Tensor, basis: Tensor, neighbours: Tensor) -> Tensor:
        messages = (ms_ops.group_point(features, neighbours) * self.filter(basis)).sum(2)
        return features + self.update(messages * 0.2)


class ForceField(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.interactions = nn.CellList([Interaction() for _ in range(ROUNDS)])
        self.readout = nn.Dense(WIDTH, 1)
        self.centres = Tensor(np.linspace(0.85, CUTOFF, BASIS), ms.float32)
        self.slots, self.start = ops.arange(SLOTS, dtype=ms.int32), ops.ones(WIDTH)

    def energy(self, xyz: Tensor, neighbours: Tensor, counts: Tensor) -> Tensor:
        offsets = ms_ops.group_point(xyz, neighbours) - xyz.expand_dims(2)
        squares = (offsets * offsets).sum(3)
        # An atom finds itself, and spare slots repeat a neighbour.
        is_other = ops.logical_and(self.slots < counts.expand_dims(2), squares > 0)
        distances = ops.sqrt(squares + 1e-12).expand_dims(3)
        fading = (1 - distances / CUTOFF) * is_other.astype(ms.float32).expand_dims(3)
        basis = ops.exp(-100 * (distances - self.centres) ** 2) * fading
        features = xyz[:, :, :1] * 0 + self.start
        for interaction in self.interactions:
            features = interaction(features, basis, neighbours)
        return self.readout(features).sum() * 4

    def construct(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        neighbours, counts = ms_ops.query_ball_point(CUTOFF, SLOTS, xyz, xyz)
        energy, slope = ms_ops.value_and_grad(self.energy)(xyz, neighbours, counts)
        return energy, -slope


class Step(nn.Cell):
    """One step of Adam. It returns the loss."""

    def __init__(self, field: ForceField, rates: Any) -> None:
        super().__init__()
        self.field, self.optimizer = field, nn.Adam(field.trainable_params(), rates)
        self.gradient = ms_ops.value_and_grad(self.loss, None, self.optimizer.parameters)

    def loss(self, xyz: Tensor, energy: Tensor, forces: Tensor) -> Tensor:
        predicted, predicted_forces = self.field(xyz)
        return ((predicted - energy) / xyz.shape[1]) ** 2 + (
            (predicted_forces - forces) ** 2
        ).mean()

    def construct(self, xyz: Tensor, energy: Tensor, forces: Tensor) -> Tensor:
        loss, gradients = self.gradient(xyz, energy, forces)
        self.optimizer(gradients)
        return loss


def for_any_size(cell: nn.Cell, count: int) -> Callable[..., Any]:
    """A graph is told which axes are dynamic. PyNative mode finds that out."""
    points = Tensor(shape=[1, None, 3], dtype=ms.float32)
    if ms.get_context("mode") == ms.GRAPH_MODE:
        cell.set_inputs(*(points, Tensor(0.0, ms.float32), points)[:count])
    return cell


def plot(true: np.ndarray, predicted: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="true force", ylabel="predicted force", aspect="equal")
    axes.set_title("Force components of unseen clusters")
    axes.axline((0, 0), slope=1, color="grey", linewidth=1)
    axes.scatter(true, predicted, s=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="folder for the picture"
    )
    options = parser.parse_args()
    ms.set_context(mode=MODES[options.mode])
    ms.set_seed(0)

    rng, field = np.random.default_rng(0), ForceField()
    step = for_any_size(Step(field, np.geomspace(2e-2, 1e-3, options.steps).tolist()), 3)
    for _ in (progress := trange(options.steps, unit="step")):
        loss = step(*map(Tensor, cluster(rng.integers(FEWEST, MOST + 1), rng)))
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    predict, errors, pairs = for_any_size(field, 1), [], []
    for atoms in range(FEWEST, MOST + 1, 5):
        xyz, energy, forces = cluster(atoms, rng)
        predicted, predicted_forces = predict(Tensor(xyz))
        errors.append(abs(predicted.item() - energy) / atoms)
        pairs.append([forces.ravel(), predicted_forces.asnumpy().ravel()])
    true, found = np.concatenate(pairs, 1)
    print(f"Forces: mean error {abs(found - true).mean():.3f}, mean size {abs(true).mean():.3f}")
    print(f"Energy per atom: mean error {np.mean(errors):.3f}")
    plot(true, found, options.output / "force_field.png")


if __name__ == "__main__":
    main()
