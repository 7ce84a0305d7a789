"""Finds the loops whose counts keep changing, so that each round can be a graph of its own."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence

from ..trace.steps import Step

# Two lengths may be two models that share their code.
_LENGTHS_OF_A_LOOP = 3

# For the calls that a function makes: how often it made each, in the recordings that differed.
_counts: dict[frozenset, list[collections.Counter]] = {}
_heads: dict[frozenset, set[Hashable]] = {}


def _heads_of(first: collections.Counter, *later: collections.Counter) -> set[Hashable]:
    """The counts of one loop's calls change in proportion. Its head is the first of the rarest."""
    loops: dict[tuple[int, ...], list[tuple[int, Hashable]]] = {}
    for mark, count in first.items():
        changes = [counts[mark] - count for counts in later]
        if per_round := math.gcd(*changes):
            loops.setdefault(tuple(n // per_round for n in changes), []).append((per_round, mark))
    return {min(calls, key=lambda call: call[0])[1] for calls in loops.values()}


def heads(steps: Sequence[Step]) -> set[Hashable]:
    """The marks of the steps at which a round of such a loop begins."""
    counts = collections.Counter([step.mark for step in steps])
    function = frozenset(counts)
    if function not in _heads:
        seen = _counts.setdefault(function, [])
        seen += [] if counts in seen else [counts]
        if len(seen) == _LENGTHS_OF_A_LOOP:
            _heads[function] = _heads_of(*_counts.pop(function))
    return _heads.get(function, set())
