"""Trains PointNet++ to classify digits, to segment synthetic rooms, or on your own clouds."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from mindspore.train import SummaryRecord
from tqdm import trange

import ms_ops

if not __package__:
    # Run as a script: make the folder importable as the package that it is.
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    __package__ = Path(__file__).resolve().parent.name

from . import data, files, models

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
TASKS = {"digits": data.digits, "rooms": data.rooms}
BATCH = 16


class Loss(nn.Cell):
    """The mean cross-entropy, over clouds or over points."""

    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, points: Tensor, labels: Tensor) -> Tensor:
        total, count = ms_ops.token_nll(self.network(points), labels)
        return total / ops.maximum(count, 1)


def training_step(network: nn.Cell, rate: float | list[float]) -> nn.Cell:
    return nn.TrainOneStepCell(Loss(network), nn.Adam(network.trainable_params(), rate))


def predict(network: nn.Cell, points: np.ndarray) -> np.ndarray:
    batches = (Tensor(points[first : first + BATCH]) for first in range(0, len(points), BATCH))
    return np.concatenate([network(batch).asnumpy().argmax(-1) for batch in batches])


def accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    return float((predictions == labels)[labels != files.IGNORED].mean())


def train(network: nn.Cell, task: data.Task, epochs: int, summaries: Path) -> None:
    points, labels = task.train
    size, rng = min(BATCH, len(points)), np.random.default_rng(0)
    steps = len(points) // size
    step = training_step(network, np.linspace(3e-3, 1e-5, epochs * steps).tolist())
    with SummaryRecord(str(summaries)) as record:
        for epoch in (progress := trange(1, epochs + 1, unit="epoch")):
            batches = rng.permutation(len(points))[: steps * size].reshape(steps, size)
            losses = [step(Tensor(points[i]), Tensor(labels[i])).item() for i in batches]
            right = accuracy(predict(network, task.held_out.points), task.held_out.labels)
            scalars = {"loss": float(np.mean(losses)), "accuracy": right}
            for name, value in scalars.items():
                record.add_value("scalar", name, Tensor(value))
            record.record(epoch)
            progress.set_postfix(scalars)


def draw(task: data.Task, predictions: np.ndarray, path: Path) -> None:
    """Draws the first held-out clouds, with what the network says of them."""
    figure = Figure(figsize=(12, 6), layout="constrained")
    for place, (cloud, truth, guess) in enumerate(zip(*task.held_out, predictions[:8]), 1):
        if task.per_point:
            axes = figure.add_subplot(2, 4, place, projection="3d")
            for number, name in enumerate(task.classes):
                axes.scatter(*cloud[guess == number, :3].T, s=6, label=name)
            axes.set_title(f"{accuracy(guess, truth):.0%} of points right")
        else:
            axes = figure.add_subplot(
                2, 4, place, aspect="equal", xlim=(-1.2, 1.2), ylim=(-1.2, 1.2)
            )
            axes.scatter(cloud[:, 0], cloud[:, 1], c=cloud[:, 2], s=200, cmap="Blues")
            axes.set_title(f"predicted {task.classes[guess]}, labelled {task.classes[truth]}")
    if task.per_point:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path)


def prepared(options: argparse.Namespace) -> tuple[data.Task, nn.Cell]:
    weights = ms.load_checkpoint(str(options.load)) if options.load else None
    meaning = None if weights is None else files.AS_THEY_ARE
    if weights and "meaning" in weights:
        meaning = files.Meaning(*json.loads(weights.pop("meaning")))
    task = (
        data.from_file(options.data, options.channels, options.unlabelled, meaning)
        if options.data
        else TASKS[options.task]()
    )
    network = models.for_task(task)
    if weights is not None and ms.load_param_into_net(network, weights)[0]:
        raise ValueError(f"{options.load} is a checkpoint of another network")
    return task, network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--task", choices=TASKS, default="digits")
    source.add_argument("--data", type=Path, help=data.from_file.__doc__)
    parser.add_argument(
        "--channels", choices=("first", "last"), help="their axis in the file's points"
    )
    parser.add_argument(
        "--unlabelled", metavar="LABEL", help="the label that stands for no label, or 'none'"
    )
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--backend", choices=("auto", "native", "primitives"), default="auto")
    parser.add_argument("--epochs", type=int, default=30, help="0 only evaluates")
    parser.add_argument("--load", type=Path, help="a checkpoint to start from")
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the files")
    options = parser.parse_args()
    ms.set_context(mode=MODES[options.mode])
    ms.set_seed(0)
    try:
        task, network = prepared(options)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))

    folder = options.output / f"pointnet2_{options.data.stem if options.data else options.task}"
    folder.mkdir(parents=True, exist_ok=True)
    with ms_ops.use_backend(options.backend):
        if options.epochs > 0:
            train(network, task, options.epochs, folder / "summaries")
            notes = {"meaning": json.dumps(task.meaning)} if task.meaning else None
            ms.save_checkpoint(network, str(folder / "model.ckpt"), append_dict=notes)
        predictions = predict(network, task.held_out.points)
    draw(task, predictions, folder / "predictions.png")
    print(f"held-out accuracy: {accuracy(predictions, task.held_out.labels):.1%}\nfiles: {folder}")


if __name__ == "__main__":
    main()
