"""Reads point clouds from an .npz file, as people save them."""

from __future__ import annotations

import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

# The label that token_nll passes over.
IGNORED = -100
_KEYS = (("points", "labels"), ("data", "label"), ("arr_0", "arr_1"))
# Coordinates, colours and normals. So few points in a cloud are more likely its channels.
_MOST_CHANNELS = 9
_PADDED_FORM = (
    "Pad clouds of unequal size to one array 'points', (clouds, N, 3 or more), and save each one's "
    "size in 'lengths'"
)


class Meaning(NamedTuple):
    """What a network takes a file's numbers for. It travels with the checkpoint."""

    classes: list[str]
    # Each feature after the coordinates becomes (feature - low) / span.
    low: list[float]
    span: list[float]


# For a checkpoint that holds no Meaning: each label is a class, and features stay as they are.
AS_THEY_ARE = Meaning([], [], [])


class Clouds(NamedTuple):
    points: np.ndarray
    labels: np.ndarray
    meaning: Meaning


def _arrays(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    if not path.is_file():
        raise ValueError(f"{path} cannot be read: there is no such file")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} must be an .npz file, as numpy.savez writes")
    try:
        with np.load(path) as stored:
            keys = list(stored)
            arrays = {key: stored[key] for key in keys if key in (*sum(_KEYS, ()), "lengths")}
    except Exception as error:  # Damage surfaces in zipfile, in zlib or in a header's parser.
        is_objects = "Object arrays" in str(error)
        cause = f"holds Python objects, which are not loaded. {_PADDED_FORM}"
        raise ValueError(f"{path} {cause if is_objects else f'is damaged ({error})'}") from error
    names = [next((key for key in choices if key in keys), "") for choices in zip(*_KEYS)]
    if not all(names):
        raise ValueError(f"{path} must hold 'points' and 'labels', but holds {keys}")
    return arrays[names[0]], arrays[names[1]], arrays.get("lengths")


def _channels_last(points: np.ndarray, labels: np.ndarray, channels: str | None) -> np.ndarray:
    if channels is None and points.ndim == 3 and points.shape[2] > points.shape[1] >= 3:
        if labels.shape == points.shape[::2]:
            channels = "first"
        elif labels.shape != points.shape[:2] and points.shape[1] <= _MOST_CHANNELS:
            raise ValueError(
                f"'points' is {points.shape}, which looks channels-first: pass --channels first, "
                f"or --channels last if each cloud has {points.shape[1]} points"
            )
    points = points.swapaxes(1, 2) if channels == "first" and points.ndim == 3 else points
    if points.ndim != 3 or len(points) < 2 or points.shape[1] < 1 or points.shape[2] < 3:
        raise ValueError(
            f"'points' must be (2 or more clouds, points, 3 or more), but is {points.shape}. "
            f"{_PADDED_FORM}"
        )
    return points


def _checked_lengths(points: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    clouds, count, _ = points.shape
    if lengths is None:
        if count > 1 and (points[:, -2:] == 0).all((1, 2)).any():
            warnings.warn(
                f"Some clouds end in zeros, which count as points. {_PADDED_FORM}", stacklevel=1
            )
        return np.full(clouds, count)
    if lengths.size != clouds or not np.isin(lengths, np.arange(1, count + 1)).all():
        raise ValueError(
            f"'lengths' must be {clouds} whole numbers from 1 to {count}, but is {lengths}"
        )
    return lengths.reshape(clouds).astype(int)


def _unlabelled(present: list[str], choice: str | None) -> set[str]:
    """Which of the labels that are present stand for none."""
    if choice is not None:
        return {choice}
    if set(present) == {"-1", "0", "1"}:
        raise ValueError(
            "'labels' holds -1, 0 and 1: pass --unlabelled -1 if -1 marks what has no label, or "
            "--unlabelled none if it is a class"
        )
    markers = {"-1", "255", str(IGNORED)} & set(present)
    # Next to -2 or 254, or with just one other label, such a number is a class like the rest.
    markers -= {marker for marker, next_to in (("-1", "-2"), ("255", "254")) if next_to in present}
    return markers if len(present) - len(markers) >= 2 else set()


def _numbered(
    labels: np.ndarray, meaning: Meaning | None, choice: str | None
) -> tuple[np.ndarray, list[str]]:
    if labels.dtype.kind == "f" and not (labels % 1 == 0).all():
        raise ValueError("'labels' must be whole numbers or names, but has fractions or NaN")
    values, numbers = np.unique(
        labels.astype(int) if labels.dtype.kind == "f" else labels, return_inverse=True
    )
    present = values.astype(str).tolist()
    if meaning and meaning.classes:
        classes = meaning.classes
        unknown = set(present) - {*classes, "-1", "255", str(IGNORED), choice}
        if unknown:
            raise ValueError(
                f"'labels' holds {sorted(unknown)}, but the checkpoint knows only {classes}"
            )
    else:
        dropped = _unlabelled(present, choice or ("none" if meaning else None))
        classes = [name for name in present if name not in dropped]
    return np.array([classes.index(name) if name in classes else IGNORED for name in present])[
        numbers
    ], classes


def read(
    path: Path,
    channels: str | None = None,
    unlabelled: str | None = None,
    meaning: Meaning | None = None,
) -> Clouds:
    """``meaning`` is that of a checkpoint; without one, it is worked out from the file."""
    points, labels, lengths = _arrays(path)
    points = _channels_last(points, labels, channels)
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    if labels.shape not in (points.shape[:1], points.shape[:2]):
        raise ValueError(
            f"'labels' must be {points.shape[:1]} or {points.shape[:2]}, but is {labels.shape}"
        )
    lengths, places = _checked_lengths(points, lengths)[:, None], np.arange(points.shape[1])
    # Repeats of real points change neither the sampling nor a maximum over a ball.
    points = np.take_along_axis(points, (places % lengths)[..., None], 1)
    if points.dtype.kind not in "fiu" or not np.isfinite(points).all():
        raise ValueError(
            f"'points' must hold finite numbers, but has other {points.dtype} values. "
            f"{_PADDED_FORM}"
        )

    real = places < lengths if labels.ndim == 2 else np.ones(len(labels), bool)
    numbers = np.full(labels.shape, IGNORED)
    numbers[real], classes = _numbered(labels[real], meaning, unlabelled)
    labelled = (numbers != IGNORED).reshape(len(numbers), -1).any(1)
    if labelled.sum() < 2:
        raise ValueError(
            f"{path} must hold 2 or more clouds with labels, but holds {labelled.sum()}"
        )
    points = points[labelled].astype(np.float64)

    features = points[..., 3:]
    low, span = (
        features.min((0, 1)),
        np.where(np.ptp(features, (0, 1)) > 0, np.ptp(features, (0, 1)), 1),
    )
    if meaning is AS_THEY_ARE:
        low, span = np.zeros_like(low), np.ones_like(span)
    elif meaning:
        if len(meaning.low) != len(low):
            raise ValueError(
                f"'points' has {len(low)} features, but the checkpoint takes {len(meaning.low)}"
            )
        low, span = np.array(meaning.low), np.array(meaning.span)
    points[..., 3:] = (features - low) / span
    return Clouds(points, numbers[labelled], Meaning(classes, low.tolist(), span.tolist()))
