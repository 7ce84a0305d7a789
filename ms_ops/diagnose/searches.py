"""Holds still the results of operators that have no gradient by design, such as the searches."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import places
from ..compat import environment
from ..dispatch.assembly import interceptor
from ..spec import FLOATS, Function
from .state import to_array

# The position of the weights among the arguments of three_interpolate.
_WEIGHT = 2
_NEAREST = ("knn_point", "three_nn")


class Held:
    """Records on its first run, and then repeats.

    With ``only_weights`` the searches run afresh, and the weights of three_interpolate repeat.
    """

    def __init__(self, only_weights: bool = False) -> None:
        self.only_weights = only_weights
        self.values: list[Any] = []
        # The operators that gave floats with no gradient, and where the user called them.
        self.cuts: list[tuple[str, places.Place]] = []
        self.gave_infinity = False
        self._turn = 0

    def _repeated(self, make: Function) -> Any:
        if self._turn == len(self.values):
            self.values.append(make())
        self._turn += 1
        return self.values[self._turn - 1]

    def _first(self, name: str, result: Any) -> Any:
        floats = [
            x for x in (result if isinstance(result, tuple) else (result,)) if x.dtype in FLOATS
        ]
        if floats:
            stack = traceback.extract_stack()
            self.cuts.append((name, places.innermost((f.filename, f.lineno) for f in stack)))
            self.gave_infinity |= any(np.isinf(to_array(x)).any() for x in floats)
        return result

    def __call__(self, name: str, has_gradient: bool, run: Function, *arguments: Any) -> Any:
        if self.only_weights and name == "three_interpolate":
            held = self._repeated(lambda: arguments[1 : _WEIGHT + 1])
            return run(arguments[0], *held)
        # The last argument of a search for neighbours is `differentiable`.
        gets_one_later = name == "chamfer_distance" or (name in _NEAREST and arguments[-1])
        if has_gradient or gets_one_later or self.only_weights:
            return run(*arguments)
        return self._repeated(lambda: self._first(name, run(*arguments)))

    @contextlib.contextmanager
    def running(self, through_jit: bool) -> Iterator[None]:
        """Nothing can be held inside a graph, so ``through_jit`` has jit functions run eagerly."""
        self._turn = 0
        token = interceptor.set(self)
        try:
            with environment.variables(**({"MS_JIT": "0"} if through_jit else {})):
                yield
        finally:
            interceptor.reset(token)
