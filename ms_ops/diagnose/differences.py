"""Judges a gradient by finite differences along a few random directions.

The cost does not depend on the number of elements. A gradient is called wrong only where the
differences agree with one another across step sizes, and do so again at a nearby point or
from both sides: that is what keeps kinks, jumps and rounding from raising false alarms.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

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
    # It is wrong at the given point alone.
    is_local: bool = False


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _products(gradient: Arrays, steps: dict[int, np.ndarray]) -> np.ndarray:
    products = (np.multiply(gradient[n], np.nan_to_num(steps[n]), dtype=float) for n in steps)
    return np.concatenate([product.ravel() for product in products])


class Differences:
    """Finite differences of one scalar function, whose coarsest dtype has ``epsilon``."""

    def __init__(self, terms: Terms, epsilon: float, rounded: Callable[..., Any]) -> None:
        """``rounded(number, array)`` gives an array in the dtype of the variable of that number."""
        self.terms, self.epsilon, self.rounded = terms, epsilon, rounded
        self.steps = np.geomspace(2.0**-4, max(epsilon**0.75, 2.0**-24), 5)
        self.rng = np.random.default_rng(0)

    def _reach(self, array: np.ndarray) -> np.ndarray:
        """Random lengths of the size of each element, so that a step keeps signs and scales."""
        size = np.where(np.isfinite(array), np.abs(_wide(array)), 0)
        typical = size.sum(dtype=float) / np.count_nonzero(size) if size.any() else 1.0
        size = np.where(size > 0, np.maximum(size, typical * 1e-3), typical)
        return size * (self.rng.random(array.shape, np.float32) / 2 + 0.5) * np.isfinite(array)

    def _signs(self, array: np.ndarray) -> np.ndarray:
        return self.rng.integers(0, 2, array.shape, np.int8) * np.int8(2) - np.int8(1)

    def nearby(self, point: Arrays) -> Arrays:
        """A point off any kink that ``point`` sits on. Signs stay, as log and sqrt need."""
        moved = []
        for number, x in enumerate(point):
            step = self._reach(x) / 8
            signs = np.where(np.abs(x) > step, self._signs(x), np.where(x < 0, -1, 1))
            moved.append(self.rounded(number, x + signs.astype(np.int8) * step))
        return moved

    def _direction(
        self, point: Arrays, gradient: Arrays, members: Sequence[int], aligned: bool
    ) -> dict[int, np.ndarray]:
        direction = {}
        for member in members:
            signs, slope = self._signs(point[member]), gradient[member]
            signs = np.where(np.abs(slope) > 0, np.sign(slope), signs) if aligned else signs
            direction[member] = signs * self._reach(point[member])
        return direction

    def judge(
        self, point: Arrays, gradient: Arrays, members: Sequence[int], centre: np.ndarray
    ) -> Verdict:
        """Judges the gradient in the variables numbered ``members``. ``centre`` is terms(point)."""
        verdicts: list[Verdict] = []
        # Along the gradient's own signs a wrong scale stands out; along random ones, a lost term.
        for aligned in (True, False):
            line = point, centre, gradient, self._direction(point, gradient, members, aligned)
            # Once one direction has shown it right, the other need only not show it wrong.
            share = TOLERANCE if verdicts and verdicts[0].outcome == RIGHT else TOLERANCE / 2
            # A fine step crosses few kinks, so in a large network it mostly settles the matter.
            if self._agrees_at(self.steps[-2], share, *line):
                verdicts.append(Verdict(RIGHT))
                continue
            verdicts.append(self._along(share, *line))
            if verdicts[-1].outcome == WRONG:
                return verdicts[-1]
        return next((verdict for verdict in verdicts if verdict.outcome == RIGHT), verdicts[0])

    def _moved(self, point: Arrays, direction: dict[int, np.ndarray], by: Any) -> Arrays:
        return [
            self.rounded(n, x + by * direction[n]) if n in direction else x
            for n, x in enumerate(point)
        ]

    def _agrees_at(
        self,
        step: float,
        share: float,
        point: Arrays,
        centre: np.ndarray,
        gradient: Arrays,
        direction: dict,
    ) -> bool:
        """A one-sided difference, and then a central one. They can pass a gradient, not fail it."""
        last, last_terms = point, centre
        for by in (step, -step):
            moved = self._moved(point, direction, by)
            parts = _products(gradient, {n: _wide(moved[n]) - last[n] for n in direction})
            terms = self.terms(moved)
            claimed, measured = parts.sum(), (terms - last_terms).sum()
            scale = np.fmax(abs(measured), np.fmax(abs(claimed), np.linalg.norm(parts)))
            clear = self.epsilon * np.linalg.norm(centre) <= TOLERANCE * scale
            if clear and abs(claimed - measured) <= share * scale:
                return True
            last, last_terms = moved, terms
        return False

    def _along(
        self, share: float, point: Arrays, centre: np.ndarray, gradient: Arrays, direction: dict
    ) -> Verdict:
        rows: list[tuple[float, float, float, float, float]] = []
        for step in self.steps:
            ahead, behind = (self._moved(point, direction, by) for by in (step, -step))
            # The step that was really taken, after rounding to the variables' dtypes.
            taken = {n: _wide(ahead[n]) - behind[n] for n in direction}
            parts = _products(gradient, taken) / (2 * step)
            rise, fall = self.terms(ahead) - centre, centre - self.terms(behind)
            moved = (rise != 0) | (fall != 0)
            noise = self.epsilon * np.linalg.norm(centre) / step
            claimed, measured = parts.sum(), (rise + fall).sum() / (2 * step)
            scale = np.fmax(abs(measured), np.fmax(abs(claimed), np.linalg.norm(parts)))
            # A step too small to change any term proves nothing, unless none changes.
            if rows and not moved.any() and rows[-1][1] != 0:
                break
            clear = noise <= TOLERANCE * scale or not (moved.any() or parts.any())
            if clear and abs(claimed - measured) <= share * scale:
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
