"""Checks each order of derivative, in each mode, against differences of the order before."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from ..spec import FLOATS
from . import blame, explanations, failures
from .differences import EPSILONS, UNCLEAR, WRONG, Differences, Verdict, alike
from .graph import Node, compiled_nodes
from .report import Report
from .searches import Held
from .state import to_array
from .steps import DIFFERENTIABLE
from .subject import GRAPH, PYNATIVE, Arrays, Subject

# Parameters are judged in at most this many groups, which bounds the number of runs.
_PARAMETER_GROUPS = 8

Faults = list[tuple[Sequence[int], Verdict]]


class DerivativeCheck:
    def __init__(
        self,
        subject: Subject,
        report: Report,
        nodes: Sequence[Node],
        suspects: blame.Suspects,
        searched: Held,
    ) -> None:
        """``searched`` has seen one run of the function."""
        self.suspects, self.searched = suspects, searched
        # What makes each order of derivative a scalar, for the experiments that try a fix.
        self.weighings: list[tuple[tuple, tuple]] = []
        self.subject, self.report, self.nodes = subject, report, nodes
        self.point = [to_array(variable).astype(np.float64) for variable in subject.variables]
        self.values_are_finite = True
        self.rng = np.random.default_rng(1)

    def run(self, dtypes: list[Any], outputs: Arrays, modes: list[str], judged: bool) -> None:
        """``dtypes`` and ``outputs`` describe the function's results; ``modes`` can run it."""
        self.values_are_finite = all(np.isfinite(output).all() for output in outputs)
        networks, variables = dict.fromkeys(modes, self.subject.forward), self.subject.variables
        floats = [dtype for dtype in (*dtypes, *(v.dtype for v in variables)) if dtype in FLOATS]
        epsilon = max(EPSILONS[dtype] for dtype in floats)
        for order in range(1, self.report.order + 1):
            chosen = tuple(number for number, dtype in enumerate(dtypes) if dtype in DIFFERENTIABLE)
            weights = tuple(self._weight(outputs[number], dtypes[number]) for number in chosen)
            self.weighings.append((chosen, weights))
            gradients = {
                mode: self.subject.gradient_of(networks[mode], mode, chosen, weights)
                for mode in modes
            }
            oracle, claims = modes[0], self._claims(gradients, order)
            modes = [mode for mode in claims if self._is_finite(order, claims[mode])]
            claims = {mode: claims[mode] for mode in modes}
            if judged and modes:
                factors = {number: to_array(weight) for number, weight in zip(chosen, weights)}
                modes = self._judge(
                    order, networks[oracle], oracle, factors, gradients, claims, epsilon
                )
            if not modes:
                if order < self.report.order:
                    self.report.skip(f"Derivatives above order {order} were not checked.")
                return
            networks, outputs = gradients, claims[modes[0]]
            dtypes = [variable.dtype for variable in variables]

    def _weight(self, output: np.ndarray, dtype: Any) -> Tensor:
        """Random, and scaled so that no output hides behind a larger one."""
        sizes = np.abs(output[np.isfinite(output)]).astype(np.float64)
        typical = np.clip(sizes.mean(), 2.0**-8, 2.0**8) if sizes.any() else 1.0
        weight = self.rng.uniform(0.5, 1.5, output.shape) * self.rng.choice([-1, 1], output.shape)
        return Tensor(
            np.where(np.isfinite(output), weight / 2 ** np.round(np.log2(typical)), 0), dtype
        )

    def _claims(self, gradients: dict[str, nn.Cell], order: int) -> dict[str, Arrays]:
        claims = {}
        errors = {}
        for mode, gradient in gradients.items():
            try:
                if mode == GRAPH and not any(node.calls_python for node in self.nodes):
                    nodes = compiled_nodes(gradient, self.subject.prepare(mode))
                    self.report.add(*failures.callbacks(nodes))
                claims[mode] = self.subject.run(gradient, mode)
            except Exception as error:
                errors[mode] = error
        if errors:
            self.report.add(
                explanations.failed_derivative(errors, order, self.nodes, self.suspects)
            )
            self.report.complete = False
        return claims

    def _is_finite(self, order: int, claim: Arrays) -> bool:
        bad = [number for number, array in enumerate(claim) if not np.isfinite(array).all()]
        # Where the values themselves are not finite, that was the finding.
        if not bad or not self.values_are_finite:
            return True
        guilty = self.suspects.guilty(functools.partial(blame.has_no_finite_derivative, order))
        self.report.add(explanations.derivative_not_finite(order, self._named([bad[:1]]), guilty))
        return False

    def _judge(
        self,
        order: int,
        network: nn.Cell,
        oracle: str,
        factors: dict[int, np.ndarray],
        gradients: dict[str, nn.Cell],
        claims: dict[str, Arrays],
        epsilon: float,
    ) -> list[str]:
        """Reports wrong gradients, and returns the modes that have none."""
        held = Held()

        def terms(point: Arrays) -> np.ndarray:
            with held.running(through_jit=bool(self.searched.values)):
                outputs = self.subject.run(network, oracle, point)
            parts = [
                np.where(f != 0, (outputs[n] * f.astype(np.complex128)).real, 0)
                for n, f in factors.items()
            ]
            return np.concatenate([part.ravel() for part in parts])

        def judge(point: Arrays, claim: Arrays, group: Sequence[int]) -> Verdict:
            held.values.clear()
            return differences.judge(point, [part.astype(np.float64) for part in claim], group)

        def confirmed(mode: str, group: Sequence[int]) -> Verdict:
            verdict = judge(self.point, claims[mode], group)
            if verdict.outcome not in (WRONG, UNCLEAR) or (
                verdict.smooth and np.isnan(verdict.claimed)
            ):
                return verdict
            nearby = differences.nearby(self.point)
            again = judge(nearby, self.subject.run(gradients[mode], mode, nearby), group)
            return verdict if again.outcome == verdict.outcome else again

        differences = Differences(terms, epsilon, self._rounded)
        wrong: dict[str, Faults] = {mode: [] for mode in claims}
        for group in self._groups():
            verdict: Verdict | None = None
            earlier: Arrays = []
            for mode, claim in claims.items():
                if verdict is None or not all(alike(claim[n], earlier[n], epsilon) for n in group):
                    verdict, earlier = confirmed(mode, group), claim
                if verdict.outcome == WRONG:
                    wrong[mode].append((group, verdict))
                elif verdict.outcome == UNCLEAR:
                    self.report.skip(
                        f"The derivative of order {order} in {self._named([group])} could not be "
                        "judged: it is lost in rounding, or the function is not smooth or finite."
                    )
        self._report_wrong(order, wrong, claims, epsilon)
        if order == 1 and self.searched.cuts and not any(wrong.values()):
            held = Held(only_weights=True)
            self._report_cut_by_design(next(iter(claims.values())), judge)
        return [mode for mode in claims if not wrong[mode]]

    def _rounded(self, point: Arrays) -> Arrays:
        return [
            to_array(Tensor(array, variable.dtype)).astype(np.float64)
            for array, variable in zip(point, self.subject.variables)
        ]

    def _groups(self) -> list[Sequence[int]]:
        inputs = len(self.subject.positions)
        filled = [number for number, array in enumerate(self.point) if array.size]
        parameters = np.array_split([n for n in filled if n >= inputs], _PARAMETER_GROUPS)
        return [[n] for n in filled if n < inputs] + [p.tolist() for p in parameters if p.size]

    def _named(self, groups: Sequence[Sequence[int]]) -> str:
        names = self.subject.names
        return ", ".join(
            names[g[0]] if len(g) == 1 else f"one from {names[g[0]]} to {names[g[-1]]}"
            for g in groups
        )

    def _report_cut_by_design(self, claim: Arrays, judge: Any) -> None:
        """Reports a variable that moves the output only through a search's distances."""
        for group in self._groups():
            lost = not any(claim[number].any() for number in group)
            if lost and judge(self.point, claim, group).outcome == WRONG:
                self.report.add(
                    explanations.cut_by_design(self._named([group]), *self.searched.cuts[0])
                )
                return

    def _cures(self, expected: Arrays, epsilon: float) -> list[str]:
        """The changes under which PyNative mode gives ``expected``, which is graph mode's."""
        cures = []
        for cure in ("nested", "jit"):
            try:
                network = self.subject.cured_gradient(cure, self.weighings)
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "The nested gradient")
                    results = self.subject.run(network, PYNATIVE)
                if all(alike(a, b, epsilon) for a, b in zip(expected, results)):
                    cures.append(cure)
            except Exception:
                continue
        return [*cures, "graph"]

    def _report_wrong(
        self, order: int, wrong: dict[str, Faults], claims: dict[str, Arrays], epsilon: float
    ) -> None:
        modes = [mode for mode, faults in wrong.items() if faults]
        if not modes:
            return
        groups = [group for group, _ in wrong[modes[0]]]
        verdict, names = wrong[modes[0]][0][1], self._named(groups)
        message = (
            f"The derivative of order {order} in {names} is wrong in {' and '.join(modes)}: "
            f"along a random direction it is {verdict.claimed:.4g}, and finite differences "
            f"give {verdict.measured:.4g}."
        )
        if self.report.explain_by_host_call(message):
            return
        lost = order == 1 and not any(claims[modes[0]][n].any() for group in groups for n in group)
        guilty = (
            self.suspects.guilty(functools.partial(blame.is_wrong, order))
            if PYNATIVE in modes
            else []
        )
        # MindSpore 2.7 can skip a change in place in both modes, and still differentiate it.
        skipped = explanations.skipped_in_place(self.suspects) if modes == [GRAPH] else None
        if skipped:
            self.report.add(skipped)
            return
        if len(guilty) == 1 and self.report.explain_by_finding_at(guilty[0].place, message):
            return
        cures = (
            self._cures(claims[GRAPH], epsilon) if modes == [PYNATIVE] and GRAPH in claims else []
        )
        code = "no-gradient" if lost else "wrong-gradient"
        self.report.add(explanations.wrong_gradient(code, message, order, guilty, cures))
