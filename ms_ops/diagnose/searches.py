"""Holds still the results of operators that have no gradient by design, such as the searches."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from mindspore import Tensor

from .. import places
from ..compat import environment
from ..dispatch.assembly import Intercepted, interceptor
from ..spec import FLOATS, Function
from ..trees import leaves
from .state import to_array


class FrozenResults:
    """Records on its first run, and then repeats.

    With ``only_operands`` those operators run afresh. What repeats then is each operand that its
    operator declares to be a constant by custom.
    """

    def __init__(self, only_operands: bool = False, through_jit: bool = False) -> None:
        # Nothing can be held inside a graph, so `through_jit` has jit functions run eagerly.
        self.only_operands, self.through_jit = only_operands, through_jit or only_operands
        self.values: list[Any] = []
        # The operators that gave floats with no gradient, and where the user called them.
        self.cuts: list[tuple[Intercepted, places.Place]] = []
        self.gave_infinity = False
        self._turn = 0

    def _repeated(self, make: Function) -> Any:
        if self._turn == len(self.values):
            self.values.append(make())
        self._turn += 1
        return self.values[self._turn - 1]

    def _first(self, op: Intercepted, result: Any) -> Any:
        floats = [x for x in leaves(result, Tensor) if x.dtype in FLOATS]
        if floats:
            self.cuts.append((op, places.of_frame(sys._getframe())))
            self.gave_infinity |= any(np.isinf(to_array(x)).any() for x in floats)
        return result

    def __call__(self, op: Intercepted, run: Function, *arguments: Any) -> Any:
        if self.only_operands:
            held = self._repeated(lambda: arguments)
            return run(*(held[n] if n in op.constants else x for n, x in enumerate(arguments)))
        if op.has_gradient or op.hints.gradient_follows:
            return run(*arguments)
        return self._repeated(lambda: self._first(op, run(*arguments)))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._turn = 0
        token = interceptor.set(self)
        try:
            with environment.variables(**({"MS_JIT": "0"} if self.through_jit else {})):
                yield
        finally:
            interceptor.reset(token)
