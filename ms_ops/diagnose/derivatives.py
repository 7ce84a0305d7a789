"""Each order of a subject's derivative in each mode, and its verdict by finite differences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from .. import gradients
from ..spec import CONTINUOUS
from .differences import EPSILONS, UNCLEAR, WRONG, Differences, Verdict
from .searches import FrozenResults
from .state import to_array
from .subject import GRAPH, PYNATIVE, Arrays, Gradient, Jitted, Subject, Weighted

# Besides the two modes, these are ways to take a gradient in PyNative mode.
OURS, JIT = "ms_ops.grad", "ms.jit"
# Parameters are judged in at most this many groups, which bounds the number of runs.
_PARAMETER_GROUPS = 8
_REAL = {ms.complex64: ms.float32, ms.complex128: ms.float64}


class Derivatives:
    """Each order is the gradient of a sum of the order before, under random cotangents."""

    def __init__(self, subject: Subject, outputs: Arrays, dtypes: list[Any]) -> None:
        self.subject, self.rng = subject, np.random.default_rng(1)
        self.point = [to_array(variable) for variable in subject.variables]
        self._dtypes = [variable.dtype for variable in subject.variables]
        every = (*dtypes, *self._dtypes)
        self.epsilon = max(EPSILONS.get(dtype, EPSILONS[ms.float64]) for dtype in every)
        # For each order from 1: which outputs of the order before count, and their cotangents.
        self.cotangents: list[tuple[tuple, tuple]] = []
        self._networks: dict[tuple[str, int], nn.Cell] = {}
        self._differences: dict[tuple[str, int], Differences] = {}
        self._centres: dict[tuple[str, int], np.ndarray] = {}
        self.frozen = FrozenResults()
        self.add_order(outputs, dtypes)

    def add_order(self, outputs: Arrays, dtypes: list[Any] | None = None) -> None:
        """``outputs`` are those of the highest order so far."""
        dtypes = dtypes or self._dtypes
        chosen = tuple(number for number, dtype in enumerate(dtypes) if dtype in CONTINUOUS)
        self.cotangents.append((chosen, tuple(self._weight(outputs[n], dtypes[n]) for n in chosen)))

    def _weight(self, output: np.ndarray, dtype: Any) -> Tensor:
        """Random, and scaled so that no output hides behind a larger one."""
        sizes = np.abs(output[np.isfinite(output)]).astype(np.float64)
        typical = np.clip(sizes.mean(), 2.0**-8, 2.0**8) if sizes.any() else 1.0
        weight = self.rng.uniform(0.5, 1.5, output.shape) * self.rng.choice([-1, 1], output.shape)
        weight = weight / 2 ** np.round(np.log2(typical))
        return Tensor(np.where(np.isfinite(output), weight, 0), _REAL.get(dtype, dtype))

    def network(self, way: str, order: int) -> nn.Cell:
        """A new one each time would compile again."""
        if not order:
            return Jitted(self.subject.forward) if way == JIT else self.subject.forward
        if (way, order) not in self._networks:
            self._networks[way, order] = self._new_network(way, order)
        return self._networks[way, order]

    def _new_network(self, way: str, order: int) -> nn.Cell:
        weighted = Weighted(self.network(way, order - 1), *self.cotangents[order - 1])
        # ms.grad binds itself to the mode that it is made in.
        ms.set_context(mode=ms.GRAPH_MODE if way == GRAPH else ms.PYNATIVE_MODE)
        grad = gradients.grad if way == OURS else ms.grad
        return Gradient(weighted, self.subject.positions, self.subject.parameters, grad)

    def claim(self, way: str, order: int, point: Arrays | None = None) -> Arrays:
        moved = dict(enumerate(point or ()))
        moved = {n: array for n, array in moved.items() if array is not self.point[n]}
        return self.subject.run(
            self.network(way, order), GRAPH if way == GRAPH else PYNATIVE, moved
        )

    def groups(self) -> list[Sequence[int]]:
        inputs = len(self.subject.positions)
        filled = [number for number, array in enumerate(self.point) if array.size]
        parameters = np.array_split([n for n in filled if n >= inputs], _PARAMETER_GROUPS)
        return [[n] for n in filled if n < inputs] + [p.tolist() for p in parameters if p.size]

    def _terms(self, way: str, order: int, point: Arrays) -> np.ndarray:
        """The terms of the sum whose gradient is the derivative of this order."""
        with self.frozen.running():
            outputs = self.claim(way, order - 1, point)
        chosen, weights = self.cotangents[order - 1]
        reals = (outputs[n].real + outputs[n].imag for n in chosen)
        factors = (to_array(weight).astype(np.float64) for weight in weights)
        return np.concatenate([np.where(f != 0, x * f, 0).ravel() for x, f in zip(reals, factors)])

    def _rounded(self, number: int, array: np.ndarray) -> np.ndarray:
        if self._dtypes[number] == ms.bfloat16:
            return to_array(Tensor(array, ms.bfloat16))
        return np.asarray(array, self.point[number].dtype)

    def verdict(
        self, way: str, order: int, claim: Arrays, group: Sequence[int], oracle: str | None = None
    ) -> Verdict:
        """Judges ``claim`` by differences of the order before, which ``oracle`` computes."""
        key = oracle or way, order
        terms = functools.partial(self._terms, *key)

        def centre_at(point: Arrays) -> np.ndarray:
            self.frozen.values.clear()
            return terms(point)

        differences = self._differences.setdefault(
            key, Differences(terms, self.epsilon, self._rounded)
        )
        # Frozen results belong to one point, so they are recorded again.
        if key not in self._centres or self.frozen.through_jit or self.frozen.values:
            self._centres[key] = centre_at(self.point)
        verdict = differences.judge(self.point, claim, group, self._centres[key])
        is_certain = verdict.smooth and np.isnan(verdict.claimed)
        if verdict.outcome not in (WRONG, UNCLEAR) or is_certain:
            return verdict
        # Kinks may cancel along one direction, but not along three.
        others = (differences.judge(self.point, claim, group, self._centres[key]) for _ in range(2))
        is_smooth = verdict.smooth and all(other.smooth for other in others)
        nearby = differences.nearby(self.point)
        again = differences.judge(nearby, self.claim(way, order, nearby), group, centre_at(nearby))
        if again.outcome == verdict.outcome:
            return verdict
        return verdict._replace(is_local=True) if is_smooth else again
