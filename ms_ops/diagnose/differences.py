"""Judges a gradient by finite differences along a few random directions.

The cost does not depend on the number of elements. A gradient is called wrong only where the
differences agree with one another across step sizes, and do so again at a nearby point: that
is what keeps kinks, jumps and rounding from raising false alarms.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, NamedTuple

import mindspore as ms
import numpy as np

from .subject import Arrays

EPSILONS = {ms.float64: 2.0**-52, ms.float32: 2.0**-23, ms.float16: 2.0**-10, ms.bfloat16: 2.0**-7}
# A gradient that is off by more than this share is wrong.
TOLERANCE = 0.015

RIGHT, WRONG, UNCLEAR = "right", "wrong", "unclear"

# Maps a point to the terms of a scalar, kept apart so that their rounding can be estimated.
Terms = Callable[[Arrays], np.ndarray]


class Verdict(NamedTuple):
    outcome: str
    claimed: float = np.nan
    measured: float = np.nan
    smooth: bool = False


class Differences:
    """Finite differences of one scalar function, whose coarsest dtype has ``epsilon``."""

    def __init__(self, terms: Terms, epsilon: float, rounded: Callable[[Arrays], Arrays]) -> None:
        self.terms, self.epsilon, self.rounded = terms, epsilon, rounded
        self.steps = np.geomspace(2.0**-4, max(epsilon**0.75, 2.0**-24), 5)
        self.rng = np.random.default_rng(0)

    def _reach(self, array: np.ndarray) -> np.ndarray:
        """Random lengths of the size of each element, so that a step keeps signs and scales."""
        size = np.where(np.isfinite(array), np.abs(array), 0)
        typical = size[size > 0].mean() if size.any() else 1.0
        size = np.where(size > 0, np.maximum(size, typical * 1e-3), typical)
        return size * self.rng.uniform(0.5, 1, array.shape) * np.isfinite(array)

    def _signs(self, array: np.ndarray) -> np.ndarray:
        return self.rng.choice([-1.0, 1.0], array.shape)

    def nearby(self, point: Arrays) -> Arrays:
        """A point off any kink that ``point`` sits on. Zeros move up, as log and sqrt need."""
        signs = [np.where(array == 0, 1, self._signs(array)) for array in point]
        return self.rounded([x + sign * self._reach(x) / 8 for x, sign in zip(point, signs)])

    def judge(self, point: Arrays, gradient: Arrays, members: Sequence[int]) -> Verdict:
        """Judges the gradient in the variables numbered ``members``."""
        centre, verdicts = self.terms(point), []
        # Along the gradient's own signs a wrong scale stands out; along random ones, a lost term.
        for aligned in (True, False):
            direction = {}
            for member in members:
                signs, slope = self._signs(point[member]), gradient[member]
                if aligned:
                    signs = np.where(slope > 0, 1, np.where(slope < 0, -1, signs))
                direction[member] = signs * self._reach(point[member])
            verdicts.append(self._along(point, centre, gradient, direction))
            if verdicts[-1].outcome == WRONG:
                return verdicts[-1]
        return next((verdict for verdict in verdicts if verdict.outcome == RIGHT), verdicts[0])

    def _along(
        self, point: Arrays, centre: np.ndarray, gradient: Arrays, direction: dict[int, np.ndarray]
    ) -> Verdict:
        rows: list[tuple[float, float, float, float, float]] = []
        for step in self.steps:
            ahead, behind = (
                self.rounded(
                    [x + by * direction[n] if n in direction else x for n, x in enumerate(point)]
                )
                for by in (step, -step)
            )
            # The step that was really taken, after rounding to the variables' dtypes.
            taken = {n: np.nan_to_num(ahead[n] - behind[n]) / (2 * step) for n in direction}
            parts = np.concatenate([(gradient[n] * taken[n]).ravel() for n in direction])
            rise, fall = self.terms(ahead) - centre, centre - self.terms(behind)
            moved = (rise != 0) | (fall != 0)
            noise = self.epsilon * np.linalg.norm(centre) / step
            claimed, measured = parts.sum(), (rise + fall).sum() / (2 * step)
            scale = np.fmax(abs(measured), np.fmax(abs(claimed), np.linalg.norm(parts)))
            # A step too small to change any term proves nothing, unless none changes.
            if rows and not moved.any() and rows[-1][1] != 0:
                break
            clear = noise <= TOLERANCE * scale or not (moved.any() or parts.any())
            if clear and abs(claimed - measured) <= TOLERANCE / 2 * scale:
                return Verdict(RIGHT, claimed, measured)
            bend = abs((rise - fall).sum()) / step
            rows.append((claimed, measured, scale, noise, bend))
        # Kernels such as tanh are approximations, whose slope is off where it is nearly flat.
        return _compare(rows, floor=self.epsilon**0.5 * float(np.linalg.norm(centre)))


def _compare(rows: list[tuple[float, float, float, float, float]], floor: float) -> Verdict:
    """Trusts the step whose neighbour agrees with it best."""
    candidates = []
    for coarse, (claimed, measured, scale, noise, bend) in zip(rows, rows[1:]):
        doubt = abs(coarse[1] - measured) + noise
        if np.isfinite(doubt):
            candidates.append((doubt, claimed, measured, scale, bend))
    if not candidates:
        return Verdict(UNCLEAR)
    doubt, claimed, measured, scale, bend = min(candidates)
    error = abs(claimed - measured)
    smooth = bend + doubt < TOLERANCE * abs(measured)
    if error > max(TOLERANCE * scale + 4 * doubt, floor) or (smooth and not np.isfinite(claimed)):
        return Verdict(WRONG, claimed, measured, smooth)
    return Verdict(RIGHT if error + doubt <= 2 * TOLERANCE * scale else UNCLEAR, claimed, measured)


def alike(first: np.ndarray, second: np.ndarray, epsilon: float) -> bool:
    """Equal but for rounding, judged against the largest element."""
    # JIT fallback returns a 0-d value with the shape (1,).
    if first.shape != second.shape and not first.size == second.size == 1:
        return False
    second = second.reshape(first.shape)
    if first.dtype.kind not in "fc" and second.dtype.kind not in "fc":
        return bool(np.array_equal(first, second))
    scale = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    tolerance = max(4 * epsilon, epsilon**0.5) * scale
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))
