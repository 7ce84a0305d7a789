"""Checks each order of derivative, in each mode, against differences of the order before."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from ..dispatch.assembly import interceptor
from ..spec import FLOATS
from . import failures, places
from .differences import UNCLEAR, WRONG, Differences, Verdict
from .graph import Node, compiled_nodes
from .report import Finding, Report
from .state import to_array
from .subject import GRAPH, PYNATIVE, Arrays, Subject

EPSILONS = {ms.float64: 2.0**-52, ms.float32: 2.0**-23, ms.float16: 2.0**-10, ms.bfloat16: 2.0**-7}
# Parameters are judged in at most this many groups, which bounds the number of runs.
_PARAMETER_GROUPS = 8
_BROKEN_IN_PYNATIVE = (
    "Concat",
    "ReduceSum",
    "SumExt",
    "ReduceMean",
    "MeanExt",
    "MatMulExt",
    "MatMul",
    "Flatten",
    "Reshape",
)


class _FrozenSearches:
    """Repeats the results of ms_ops's searches, whose gradient is zero by contract."""

    def __init__(self) -> None:
        self.results: list[Any] = []
        self.turn = 0

    def __call__(self, name: str, search: Callable[..., Any], *operands: Any) -> Any:
        if self.turn == len(self.results):
            self.results.append(search(*operands))
        self.turn += 1
        return self.results[self.turn - 1]

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        self.turn = 0
        token = interceptor.set(self)
        try:
            yield
        finally:
            interceptor.reset(token)


class DerivativeCheck:
    def __init__(self, subject: Subject, report: Report, nodes: Sequence[Node]) -> None:
        self.subject, self.report, self.nodes = subject, report, nodes
        self.point = [to_array(variable).astype(np.float64) for variable in subject.variables]
        self.rng = np.random.default_rng(1)

    def run(self, dtypes: list[Any], outputs: Arrays, modes: list[str], judged: bool) -> None:
        """``dtypes`` and ``outputs`` describe the function's results; ``modes`` can run it."""
        networks, variables = dict.fromkeys(modes, self.subject.forward), self.subject.variables
        floats = [dtype for dtype in (*dtypes, *(v.dtype for v in variables)) if dtype in FLOATS]
        epsilon = max(EPSILONS[dtype] for dtype in floats)
        for order in range(1, self.report.order + 1):
            chosen = tuple(number for number, dtype in enumerate(dtypes) if dtype in FLOATS)
            weights = tuple(self._weight(outputs[number], dtypes[number]) for number in chosen)
            gradients = {
                mode: self.subject.gradient_of(networks[mode], mode, chosen, weights)
                for mode in modes
            }
            oracle, claims = modes[0], self._claims(gradients, order)
            modes = list(claims)
            if judged:
                factors = {number: to_array(weight) for number, weight in zip(chosen, weights)}
                modes = self._judge(
                    order, networks[oracle], oracle, factors, gradients, claims, epsilon
                )
            if not modes:
                if order < self.report.order:
                    self.report.add(f"Derivatives above order {order} were not checked.")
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
        for mode, gradient in gradients.items():
            try:
                if mode == GRAPH and not any(node.calls_python for node in self.nodes):
                    nodes = compiled_nodes(gradient, self.subject.prepare(mode))
                    self.report.add(*failures.callbacks(nodes))
                claims[mode] = self.subject.run(gradient, mode)
            except Exception as error:
                self.report.add(self._failure(error, mode, order))
        return claims

    def _failure(self, error: Exception, mode: str, order: int) -> Finding:
        what = f"The derivative of order {order}"
        finding = failures.unsupported(error, self.nodes)
        if finding:
            return finding
        if mode == GRAPH:
            return failures.not_compiled(error, what)
        message = f"{what} cannot be computed in {mode} ({failures.headline(error)})."
        fix = "Take it in graph mode, or give the failing part a Cell with a bprop."
        return Finding("unsupported", message, fix, *places.of_error(error))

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
        frozen = _FrozenSearches()

        def terms(point: Arrays) -> np.ndarray:
            with frozen.replaying():
                outputs = self.subject.run(network, oracle, point)
            parts = [
                np.where(f != 0, outputs[n].astype(np.float64) * f, 0) for n, f in factors.items()
            ]
            return np.concatenate([part.ravel() for part in parts])

        def judge(point: Arrays, claim: Arrays, group: Sequence[int]) -> Verdict:
            frozen.results.clear()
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
        wrong: dict[str, list[tuple[Sequence[int], Verdict]]] = {mode: [] for mode in claims}
        for group in self._groups():
            verdict: Verdict | None = None
            earlier: Arrays = []
            for mode, claim in claims.items():
                if verdict is None or not all(alike(claim[n], earlier[n], epsilon) for n in group):
                    verdict, earlier = confirmed(mode, group), claim
                if verdict.outcome == WRONG:
                    wrong[mode].append((group, verdict))
                elif verdict.outcome == UNCLEAR:
                    self.report.add(
                        f"The derivative of order {order} in {self._named([group])} could not be "
                        "judged: it is lost in rounding, or the function is not smooth or finite."
                    )
        self._report_wrong(order, wrong)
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

    def _report_wrong(
        self, order: int, wrong: dict[str, list[tuple[Sequence[int], Verdict]]]
    ) -> None:
        by_variables: dict[str, list[str]] = {}
        for mode, faults in wrong.items():
            if faults:
                by_variables.setdefault(self._named([group for group, _ in faults]), []).append(
                    mode
                )
        for names, modes in by_variables.items():
            verdict = wrong[modes[0]][0][1]
            message = (
                f"The derivative of order {order} in {names} is wrong in {' and '.join(modes)}: "
                f"along a random direction it is {verdict.claimed:.4g}, and finite differences "
                f"give {verdict.measured:.4g}."
            )
            fix, place = self._blame(order > 1 and modes == [PYNATIVE])
            self.report.add(Finding("wrong-gradient", message, fix, *place))

    def _blame(self, eager_only: bool) -> tuple[str, places.Place]:
        for finding in self.report.findings:
            if finding.code == "host-call":
                return finding.fix, (finding.file, finding.line)
        if eager_only:
            fix = (
                "MindSpore's higher derivatives through concat, sum, mean, ops.matmul and some "
                "reshapes are wrong in PyNative mode. Use GRAPH_MODE, or put that operator in a "
                "Cell with a bprop."
            )
            suspects = [n.place for op in _BROKEN_IN_PYNATIVE for n in self.nodes if n.op == op]
            return fix, next((place for place in suspects if place[0]), places.NOWHERE)
        for cell, _ in self.subject.state.cells.values():
            code = getattr(inspect.unwrap(getattr(type(cell), "bprop", len)), "__code__", None)
            if code and places.is_users(code.co_filename):
                return f"Check the bprop of {type(cell).__name__}.", (
                    code.co_filename,
                    code.co_firstlineno,
                )
        if self.subject.state.stops:
            fix = "If the gradient is not meant to stop here, take the stop_gradient out."
            return fix, self.subject.state.stops[0]
        fix = (
            "Look for a hand-written bprop, a stop_gradient, or a value that is NaN or inf in an "
            "unselected branch. Check smaller parts of the function to narrow it down."
        )
        return fix, places.NOWHERE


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
