"""Finds out how many operands each ShapeCalc of a graph has, so that it can get a backward rule.

Under dynamic shapes, MindSpore's rules find their axes with that primitive. A rule must have a
fixed arity, and whoever makes it is told only the name. So the rules of one compile are numbered
in the order of asking, and each first guesses. A wrong guess stops the compiler, whose report shows
the true arity of them all. Pinned by tests/gradients/test_dynamic_axes.py.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any, Callable

from . import environment, ir

_USUAL_ARITY = 2
_WRONG_GUESS = re.compile(r"FunctionGraph ID : \S*ShapeCalc")


class _Compile:
    """One compile, over all its attempts."""

    def __init__(self) -> None:
        self.arities: dict[int, int] = {}
        self.rules_made = 0
        self.exits, self.reports = contextlib.ExitStack(), ""

    def keep_reports_aside(self) -> None:
        """They would go into the working directory."""
        if not self.reports:
            self.reports = self.exits.enter_context(tempfile.TemporaryDirectory(prefix="ms_ops_"))
            self.exits.enter_context(environment.variables(MS_OM_PATH=self.reports))

    def learn(self) -> bool:
        """Whether the compiler's report corrects a guess."""
        before = dict(self.arities)
        for report in Path(self.reports).rglob("analyze_fail.ir"):
            self.arities |= ir.shape_calc_arities(report.read_text("utf-8", "replace"))
        return self.arities != before


_compiles: list[_Compile] = []


def next_rule() -> tuple[int, int]:
    """The number and the arity of the rule that the compiler asks for."""
    if not _compiles:
        return 0, _USUAL_ARITY
    current = _compiles[-1]
    current.keep_reports_aside()
    current.rules_made += 1
    return current.rules_made, current.arities.get(current.rules_made, _USUAL_ARITY)


def until_rules_fit(compile_graph: Callable[[], Any], is_wanted: Callable[[], bool]) -> Any:
    """Compiles, and again after each order of derivative at which a guess was wrong."""
    _compiles.append(current := _Compile())
    try:
        while True:
            current.rules_made = 0
            try:
                return compile_graph()
            except TypeError as error:
                if not (_WRONG_GUESS.search(str(error)) and is_wanted() and current.learn()):
                    raise
    finally:
        _compiles.pop().exits.close()
