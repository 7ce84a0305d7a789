"""Point clouds to learn from: digits and synthetic rooms."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets

from . import files


class Split(NamedTuple):
    points: np.ndarray  # (clouds, points, 3 + features)
    labels: np.ndarray  # (clouds,) or (clouds, points), with files.IGNORED where there is none


class Task(NamedTuple):
    train: Split
    held_out: Split
    classes: list[str]
    meaning: files.Meaning | None = None  # of a file

    @property
    def per_point(self) -> bool:
        return self.train.labels.ndim == 2


def _task(points: np.ndarray, labels: np.ndarray, classes: list[str]) -> Task:
    """Centres each cloud and scales it into [-1, 1], and holds out a fifth of the clouds."""
    points = points.astype(np.float64)
    xyz = points[..., :3]
    xyz -= (xyz.min(1, keepdims=True) + xyz.max(1, keepdims=True)) / 2
    xyz /= np.maximum(np.abs(xyz).max((1, 2), keepdims=True), 1e-30)
    order = np.random.default_rng(0).permutation(len(points))
    held_out, train = np.split(order, [max(1, len(points) // 5)])
    splits = (
        Split(points[i].astype(np.float32), labels[i].astype(np.int32)) for i in (train, held_out)
    )
    return Task(next(splits), next(splits), classes)


def digits() -> Task:
    """The UCI optical digits (E. Alpaydin, C. Kaynak): each inked pixel is a point (x, y, ink)."""
    source, rng, clouds = datasets.load_digits(), np.random.default_rng(0), []
    for image in source.images:
        rows, columns = np.nonzero(image)
        inked = np.stack([columns, -rows, image[rows, columns] / 8], 1)
        clouds.append(np.resize(rng.permutation(inked), (48, 3)))
    return _task(np.stack(clouds), source.target, list("0123456789"))


def _on_box(rng: np.random.Generator, count: int, size: np.ndarray, axes: int) -> np.ndarray:
    """Points on the sides of a box at the origin, and with three axes on its top too."""
    points, axis = rng.uniform(0, size, (count, 3)), rng.integers(0, axes, count)
    points[np.arange(count), axis] = size[axis] * np.where(axis == 2, 1, rng.integers(0, 2, count))
    return points


def rooms(count: int = 400) -> Task:
    """Synthetic rooms, turned at random: 512 noisy points on a floor, four walls and four boxes."""
    rng, clouds = np.random.default_rng(0), []
    labels = np.repeat([0, 1, 2], [144, 192, 176])
    for _ in range(count):
        size = rng.uniform([3, 3, 2.3], [6, 6, 3])
        parts = [rng.uniform(0, size * [1, 1, 0], (144, 3)), _on_box(rng, 192, size, 2)]
        for box in rng.uniform(0.4, [1.5, 1.5, 1.3], (4, 3)):
            parts.append(_on_box(rng, 44, box, 3) + rng.uniform(0, (size - box) * [1, 1, 0]))
        angle = rng.uniform(0, 2 * np.pi)
        cos, sin = np.cos(angle), np.sin(angle)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        clouds.append(np.concatenate(parts) @ turn + rng.normal(0, 0.01, (512, 3)))
    # Shuffled, or a point's place in the cloud would give its label away.
    order = rng.permuted(np.tile(np.arange(512), (count, 1)), axis=1)
    points = np.take_along_axis(np.stack(clouds), order[..., None], 1)
    return _task(points, labels[order], ["floor", "wall", "furniture"])


def from_file(path: Path, *arguments: Any, **options: Any) -> Task:
    """An .npz of ``points`` (clouds, N, 3 or more) and ``labels``, (clouds,) or (clouds, N)."""
    clouds = files.read(path, *arguments, **options)
    return _task(clouds.points, clouds.labels, clouds.meaning.classes)._replace(
        meaning=clouds.meaning
    )
