"""Checks each order of derivative, in each mode, and reports those that fail."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence

import numpy as np

from ..compat.ir import calls_python, compiled_nodes
from . import explanations, failures
from .blame import Suspects
from .derivatives import JIT, OURS, Derivatives
from .differences import RIGHT, UNCLEAR, WRONG, Verdict, alike
from .report import Report
from .searches import FrozenResults
from .subject import GRAPH, PYNATIVE, Arrays, Uncompiled

Faults = list[tuple[Sequence[int], Verdict]]


class GradientCheck:
    def __init__(self, derivatives: Derivatives, report: Report, suspects: Suspects) -> None:
        self.derivatives, self.subject = derivatives, derivatives.subject
        self.report, self.suspects, self.progress = report, suspects, suspects.progress

    def run(self, modes: list[str], is_repeatable: bool, is_finite: bool) -> None:
        """``modes`` can run the function. The flags describe its values."""
        for order in range(1, self.report.order + 1):
            # A graph is much faster, but it may freeze a value that the host reads.
            is_plain = self.report.ok and not self.derivatives.frozen.through_jit
            oracles = modes[::-1] if is_plain else modes[:1]
            claims = self._claims(modes, order)
            # Where the values themselves are not finite, that was the finding.
            claims = {m: c for m, c in claims.items() if not is_finite or self._is_finite(order, c)}
            modes = (
                self._judge(order, oracles, claims) if is_repeatable and claims else list(claims)
            )
            if order == self.report.order:
                return
            if not modes:
                self.report.skip(f"Derivatives above order {order} were not checked.")
                return
            self.derivatives.add_order(claims[modes[0]])

    def _claims(self, modes: list[str], order: int) -> dict[str, Arrays]:
        claims, errors = {}, {}
        for mode in modes:
            self.progress.show(f"the derivative of order {order} in {mode}")
            try:
                claims[mode] = self.derivatives.claim(mode, order)
            except Exception as error:
                errors[mode] = error
        network = self.derivatives.network(GRAPH, order) if GRAPH in claims else None
        if network and calls_python(network) and not calls_python(self.subject.forward):
            nodes = compiled_nodes(Uncompiled(network), self.subject.prepare(GRAPH))
            self.report.add(*failures.callbacks(nodes))
        if errors:
            fixes = self._working_fixes(order, claims) if PYNATIVE in errors else []
            self.report.add(explanations.failed_derivative(errors, order, fixes, self.suspects))
            self.report.complete = False
        return claims

    def _is_finite(self, order: int, claim: Arrays) -> bool:
        bad = [number for number, array in enumerate(claim) if not np.isfinite(array).all()]
        if bad:
            name, fixes = self._named([bad[:1]]), self._working_fixes(order, {}, (OURS,))
            self.report.add(explanations.derivative_not_finite(order, name, fixes, self.suspects))
        return not bad

    def _judge(self, order: int, oracles: list[str], claims: dict[str, Arrays]) -> list[str]:
        """Reports wrong gradients, and returns the modes that have none.

        The first of ``oracles`` takes the differences, and the last confirms a wrong one.
        """
        wrong: dict[str, Faults] = {mode: [] for mode in claims}
        epsilon, groups = self.derivatives.epsilon, self.derivatives.groups()
        for group in self.progress.over(groups, f"finite differences for order {order}"):
            verdict = Verdict(UNCLEAR)
            earlier: Arrays = []
            for mode, claim in claims.items():
                if not earlier or not all(alike(claim[n], earlier[n], epsilon) for n in group):
                    for oracle in oracles:
                        verdict = self.derivatives.verdict(mode, order, claim, group, oracle)
                        if verdict.outcome != WRONG:
                            break
                    earlier = claim
                if verdict.outcome == WRONG:
                    wrong[mode].append((group, verdict))
                elif verdict.outcome == UNCLEAR:
                    self.report.skip(
                        f"The derivative of order {order} in {self._named([group])} could not be "
                        "judged: it is lost in rounding, or the function is not smooth or finite."
                    )
        known = len(self.report.findings)
        self._report_wrong(order, wrong, claims)
        if order == 1:
            self._report_cut_off(next(iter(claims.items())), len(self.report.findings) > known)
        return [mode for mode in claims if not wrong[mode]]

    def _named(self, groups: Sequence[Sequence[int]]) -> str:
        names = self.subject.names
        return ", ".join(
            names[g[0]] if len(g) == 1 else f"one from {names[g[0]]} to {names[g[-1]]}"
            for g in groups
        )

    def _report_cut_off(self, first: tuple[str, Arrays], is_wrong: bool) -> None:
        """Names each variable that reaches the result and has no gradient at all.

        Differences of the whole function would miss one whose true gradient is tiny.
        """
        mode, claim = first
        lost = [n for n, array in enumerate(claim) if array.size and not array.any()]
        for step, numbers in self.suspects.cutting_off(lost).items():
            finding = explanations.cut_off(self._named([[n] for n in numbers]), step)
            if not self.report.add_symptom(finding.message, step.place):
                self.report.add(finding)
        cuts = self.derivatives.frozen.cuts[:1]
        if not cuts or is_wrong:
            return
        # Let the searches run afresh, to see whether a variable acts only through them.
        frozen, self.derivatives.frozen = self.derivatives.frozen, FrozenResults(only_operands=True)
        for group in (group for group in self.derivatives.groups() if set(group) <= set(lost)):
            if self.derivatives.verdict(mode, 1, claim, group).outcome == WRONG:
                self.report.add(explanations.cut_by_design(self._named([group]), *cuts[0]))
                break
        self.derivatives.frozen = frozen

    def _working_fixes(
        self, order: int, right: dict[str, Arrays], ways: Sequence[str] = (OURS, JIT)
    ) -> list[str]:
        """The other ways to take the derivative that give a right one."""
        working, derivatives = [], self.derivatives
        for way in self.progress.over(ways, "trying fixes"):
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The nested gradient")
                claim = derivatives.claim(way, order)
                if self._is_right(way, order, claim, right.get(GRAPH)):
                    working.append(way)
        if GRAPH in right and self._is_right(GRAPH, order, right[GRAPH], None):
            working.append(GRAPH)
        return working

    def _is_right(self, way: str, order: int, claim: Arrays, graphs: Arrays | None) -> bool:
        derivatives = self.derivatives
        if not all(np.isfinite(array).all() for array in claim):
            return False
        is_frozen = derivatives.frozen.through_jit
        oracle = PYNATIVE if is_frozen or not (graphs or way == GRAPH) else GRAPH
        if graphs and not all(alike(a, b, derivatives.epsilon) for a, b in zip(graphs, claim)):
            return False
        verdicts = (derivatives.verdict(way, order, claim, g, oracle) for g in derivatives.groups())
        outcomes = set()
        for verdict in verdicts:
            outcomes.add(verdict.outcome)
            if verdict.outcome == WRONG:
                return False
        return RIGHT in outcomes

    def _report_wrong(
        self, order: int, wrong: dict[str, Faults], claims: dict[str, Arrays]
    ) -> None:
        modes = [mode for mode, faults in wrong.items() if faults]
        if not modes:
            return
        groups, verdict = [group for group, _ in wrong[modes[0]]], wrong[modes[0]][0][1]
        message = (
            f"The derivative of order {order} in {self._named(groups)} is wrong in "
            f"{' and '.join(modes)}: along a random direction it is {verdict.claimed:.4g}, and "
            f"finite differences give {verdict.measured:.4g}."
        )
        if self.report.add_symptom(message):
            return
        # MindSpore 2.7 can skip a change in place in both modes, and still differentiate it.
        skipped = explanations.skipped_in_place(self.suspects) if modes == [GRAPH] else None
        if skipped:
            self.report.add(skipped)
            return
        is_local = any(v.is_local for faults in wrong.values() for _, v in faults)
        kink = self.suspects.at_a_kink() if is_local else None
        if kink and not self._working_fixes(order, {}, (OURS,)):
            self.report.add(explanations.through_a_kink(message, kink))
            return
        steps = self.suspects.wrong(order, modes)
        if len(steps) == 1 and self.report.add_symptom(message, steps[0].place):
            return
        right = {mode: claim for mode, claim in claims.items() if mode not in modes}
        ways = (OURS, JIT) if modes == [PYNATIVE] and right else (OURS,)
        fixes = self._working_fixes(order, right, ways) if PYNATIVE in modes else []
        lost = order == 1 and not any(claims[modes[0]][n].any() for group in groups for n in group)
        code = "no-gradient" if lost else "wrong-gradient"
        self.report.add(explanations.wrong_gradient(code, message, steps, fixes))
