"""Shows a backward rule the node that it is for, where MindSpore tells it only a name.

So it is with a primitive that was loaded from a MindIR or made by a built-in rule. Its attributes
are hidden, and for ShapeCalc the number of its operands too. The rules of one compile are numbered
in the order of asking. One whose arity does not fit stops the compiler, whose report shows each
such rule beside its node, and the next attempt knows. Pinned by tests/gradients/test_rules.py and
test_dynamic_axes.py.
"""

from __future__ import annotations

import contextlib
import tempfile
from pathlib import Path
from typing import Any, Callable, NamedTuple

from . import environment, ir


class Asked(NamedTuple):
    label: str  # must be the name of a primitive that the rule calls on its `out`
    node: ir.Node | None  # if an earlier attempt showed it
    may_try_again: bool


class _Attempts:
    """Those of one compile."""

    def __init__(self) -> None:
        self.nodes: dict[str, ir.Node] = {}
        self.rules_made = 0
        self.exits, self.reports = contextlib.ExitStack(), ""

    def keep_reports_aside(self) -> None:
        """They would go into the working directory."""
        if not self.reports:
            self.reports = self.exits.enter_context(tempfile.TemporaryDirectory(prefix="ms_ops_"))
            self.exits.enter_context(environment.variables(MS_OM_PATH=self.reports))

    def learn(self) -> bool:
        """Whether the compiler's report shows a new node."""
        known = len(self.nodes)
        for report in Path(self.reports).rglob("analyze_fail.ir") if self.reports else ():
            self.nodes |= ir.nodes_by_label(report.read_text("utf-8", "replace"))
        return len(self.nodes) > known


_compiles: list[_Attempts] = []


def ask(name: str) -> Asked:
    """Call once each time that MindSpore wants a rule for a primitive of this name."""
    if not _compiles:
        return Asked(f"ms_ops_rule_{name}", None, False)
    current = _compiles[-1]
    current.keep_reports_aside()
    current.rules_made += 1
    label = f"ms_ops_rule_{name}_{current.rules_made}"
    return Asked(label, current.nodes.get(label), True)


def until_rules_fit(compile_graph: Callable[[], Any]) -> Any:
    """Compiles, and again after each order of derivative at which a rule did not fit."""
    _compiles.append(current := _Attempts())
    try:
        while True:
            current.rules_made = 0
            try:
                return compile_graph()
            except TypeError:
                if not current.learn():
                    raise
    finally:
        _compiles.pop().exits.close()
