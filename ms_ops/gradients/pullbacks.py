"""The pullback of an eager ``vjp``. It belongs to the one forward pass that ``vjp`` returned."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor

from ..compat import autograd, writes
from ..compat.autograd import GradientRequest
from ..compat.eager import is_recording
from ..trace.tape import Tape
from ..trees import leaves
from . import nested
from .graphs import are_close


class InnerPullback:
    """Of a ``vjp`` under another gradient."""

    def __init__(self, fn: Any, inputs: tuple, weights: Any, has_aux: bool) -> None:
        self.request = GradientRequest(None, weights, has_aux=has_aux)
        self.recorded = nested.Recorded(fn, inputs, {}, self.request)
        self.result = self.recorded.result

    def _by_tape(self, cotangents: tuple) -> Any:
        cotangent = cotangents[0] if len(cotangents) == 1 else cotangents
        return self.recorded.gradients(self.request, cotangent)

    def __call__(self, *cotangents: Any) -> Any:
        with nested.inner_gradients_recorded():
            return self._by_tape(cotangents)


class OutermostPullback(InnerPullback):
    """Its first call is MindSpore's own. Any other, or one under a gradient, is from a tape."""

    def __init__(self, fn: Any, inputs: tuple, weights: Any, has_aux: bool) -> None:
        self.request, self.call = GradientRequest(None, weights, has_aux=has_aux), (fn, inputs)
        self.stock: Any = None

        def taped(*given: Any) -> Any:
            self.recorded = nested.Recorded(fn, given, {}, self.request, Tape(opens_graphs=False))
            return self.recorded.result

        if autograd.VJP_RECORDS:
            _, self.stock, *_ = ms.vjp(taped, *inputs, weights=weights, has_aux=has_aux)
        else:
            autograd.record_only(taped, inputs, weights)
        self.result = self.recorded.result
        writes.protect(self.recorded.tape)

    def _record_again(self) -> None:
        """For a function that ran a compiled graph, which a tape sees only as its Python."""
        tape = Tape()
        again = nested.Recorded(*self.call, {}, self.request, tape)
        tape.undo_changes_of_parameters()
        if not all(map(are_close, *(leaves(x, Tensor) for x in (again.result, self.result)))):
            raise RuntimeError(
                "The function of this 'vjp' runs a compiled graph, so its pullback had to run it "
                "again, and it gave other values. Call 'vjp' itself under the gradient, once for "
                "each call of its pullback."
            )
        self.recorded = again

    def __call__(self, *cotangents: Any) -> Any:
        with nested.inner_gradients_recorded():
            if self.stock and not is_recording():
                stock, self.stock = self.stock, None
                return stock(*cotangents)
            if self.recorded.tape.has_gap:
                autograd.record_only(self._record_again, (), self.request.weights)
            if is_recording():
                self.recorded.tape.leave_finished_gradient()
                self.recorded.replay()
            return self._by_tape(cotangents)
