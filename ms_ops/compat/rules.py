"""Gives a function of primitives an explicit backward rule, in a graph and in PyNative mode.

Pinned by tests/compat/test_mindspore_facts.py.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import weakref
from typing import Any, Callable

import mindspore as ms
from mindspore import Tensor, ops

from . import autograd, context, source, writes
from .autograd import Differentiable
from .eager import guard_eager_call, is_recording
from .observer import OperatorCall, observed_by, observer, unobserved
from .tensors import cast, clone
from .tracing import TraceTime, is_traced

_identity, _stop_gradient = ops.Identity(), ops.StopGradient()
_rule_numbers = itertools.count()


def keep_rule_apart(primitive: ops.Primitive) -> None:
    """A graph reuses the bprop of a primitive for all with the same name and attributes."""
    primitive.add_prim_attr("ms_ops_rule", next(_rule_numbers))


class _RuleCarrier(ops.InsertGradientOf):
    """The identity on a tuple, with a bprop of its own. The compiler removes it after autodiff."""

    def __init__(self, bprop: Callable[..., Any]) -> None:
        ops.Primitive.__init__(self, "InsertGradientOf")
        self.rule = bprop
        keep_rule_apart(self)

    def get_bprop(self) -> Callable[..., Any]:
        return self.rule

    def __call__(self, packed: Any) -> Any:
        """A rule that runs eagerly is not differentiated again."""
        return packed


def _passed_back(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
    return (dout,)


# The names in the source that the next three functions write.
OPERAND_HELPERS = {
    "cast": cast,
    "depend": ops.Depend(),
    # Under vmap, StopGradient right on an argument that is not mapped ends the process.
    "removed_late": _RuleCarrier(_passed_back),
    # The compiler puts a change in place after the tensor's direct readers, and then removes each
    # StopGradient. With this mark it takes the readers of the StopGradient, which stay.
    "stop_operand": ops.StopGradient().add_prim_attr("order_enforce_skip", True),
}


def loaded_operand(variable: str) -> str:
    """The source of an operand's present value in a graph. The compiler removes the cast.

    Without it, a rule would read a tensor that can change, unordered. A Parameter would be loaded
    twice, and so copied, which rounds float64 to float32.
    """
    return f"cast({variable}, {variable}.dtype)"


def stopped_operand(variable: str) -> str:
    """The source of an operand in a graph, with its gradient stopped.

    A function would not do. It is compiled once for operands of one shape and dtype, and a change
    in place then waits for the readers of the first alone.
    """
    return f"stop_operand(removed_late({variable}))"


def read_before_change(variable: str, result: str = "out") -> str:
    """A line that makes a later change of an operand in place wait for a result.

    One for each operand: with a tuple of operands, a graph with a loop may not link.
    """
    return f"{result} = depend({result}, {stopped_operand(variable)})"


def in_graph(rule: Callable[..., Any], operands: int, results: int | None) -> Callable[..., Any]:
    """Returns ``(result, *operands) -> result``, under the ``rule(*operands, out, dout)``.

    ``results`` is the length of a result that is a tuple. A Cell's ``bprop`` would not do: under
    one, any ``if``, as in ``ops.zeros_like``, fails with "The func graph is empty".
    """
    names = [f"a{number}" for number in range(operands)]
    count = results or 1
    parts = [f"result[{number}]" for number in range(count)] if results else ["result"]

    def results_in(packed: str) -> str:
        return f"{packed}[:{count}]" if results else f"{packed}[0]"

    given = "".join(f"packed[{count + number}], " for number in range(operands))
    bprop = source.function(
        ["packed", "out", "dout"],
        f"return (dout[:{count}] + rule({given}{results_in('out')}, {results_in('dout')}),)",
        rule=rule,
    )
    packed = source.as_tuple([*(f"stop_gradient({part})" for part in parts), *names])
    return source.function(
        ["result", *names],
        f"return {results_in(f'carrier({packed})')}",
        carrier=_RuleCarrier(bprop),
        stop_gradient=_stop_gradient,
    )


def _seeds(packed: tuple, out: tuple, dout: tuple) -> tuple:
    return ((dout[0], packed[2], dout[2]),)


_seeded, _ANCHOR = _RuleCarrier(_seeds), Tensor(0.0, ms.float32)
_with_cotangents = ops.GradOperation(get_all=True, sens_param=True)
_of_anchor = ops.GradOperation(get_all=True)


class _AreStatic(TraceTime):
    def when_traced(self, tensors: tuple) -> bool:
        return all(min(x.shape, default=0) >= 0 for x in tensors)

    def __call__(self, tensors: tuple) -> bool:
        return True


are_static = _AreStatic("ms_ops_are_static")


def pullback_in_graph(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Returns ``(*arguments, cotangents) -> gradients``, for a function that returns a tuple.

    MindSpore refuses a cotangent of a dynamic shape. So a rule brings that in, under an anchor.
    """
    given = "".join(f"a{number}, " for number in range(count))
    anchored = source.function(
        [f"{given}cotangents"],
        f"return seeded((mutable(anchor), function({given}), cotangents))[0]",
        seeded=_seeded,
        mutable=ms.mutable,
        anchor=_ANCHOR,
        function=function,
    )
    return source.function(
        [f"{given}cotangents"],
        "if are_static(cotangents):",
        f"    return with_cotangents(function)({given}cotangents)",
        f"return of_anchor(anchored)({given}cotangents)",
        are_static=are_static,
        with_cotangents=_with_cotangents,
        of_anchor=_of_anchor,
        function=function,
        anchored=anchored,
    )


class _Saved:
    """The operands and results of one call, for its rule."""

    def __init__(self, context: Any, rule: Callable[..., Any], operands: int, out: Any) -> None:
        self.context, self.rule, self.count = weakref.proxy(context), rule, operands
        self.is_tuple = isinstance(out, tuple)
        self.copies: tuple = ()

    def tensors(self) -> tuple:
        # MindSpore has freed them, or will refuse them in the backward pass too.
        with contextlib.suppress(RuntimeError, ReferenceError):
            saved = self.context.saved_tensors
            # Once the call's record is gone a result's slot is NULL, and reading it would crash.
            if len(gc.get_referents(saved)) == len(saved):
                return saved
        return ()

    def keep_copies(self) -> None:
        saved, copy = self.tensors(), guard_eager_call(copied)
        with observed_by(None):
            with autograd.recording():
                operands = copy(saved[: self.count])
            # A tracked result would refer to its own record, which could then never be freed.
            with autograd.recording(False):
                self.copies = operands + copy(saved[self.count :])

    def gradients(self, cotangents: tuple) -> Any:
        saved = self.copies or self.context.saved_tensors
        operands, results = saved[: self.count], saved[self.count :]
        out, dout = (results, cotangents) if self.is_tuple else (results[0], cotangents[0])
        if not is_recording():
            writes.release(self)
        elif self.copies:
            out = when_eager(functools.partial(_copy_of, out), self.rule)(*operands)
        return self.rule(*operands, out, dout)


def _copy_of(result: Any, *operands: Tensor) -> Any:
    return copied(result)


class WithRule(Differentiable):
    """``apply(forward, rule, *operands)``. It costs less than a Cell with a bprop."""

    @staticmethod
    def forward(context: Any, forward: Any, rule: Any, *operands: Tensor) -> Any:
        out = forward(*operands)
        context.save_for_backward(*operands, *(out if isinstance(out, tuple) else (out,)))
        context.saved = _Saved(context, rule, len(operands), out)
        writes.protect(context.saved)
        return out

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple:
        return None, None, *context.saved.gradients(cotangents)


def when_eager(forward: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """``forward``, with the gradients ``rule(*operands, out, dout)``. It must return no view.

    The rule sees the tensors as they were in the call, whatever changes them afterwards.
    """

    def run(*tensors: Tensor) -> Any:
        if not is_recording():
            return forward(*tensors)
        trace = observer()
        if trace is None:
            return WithRule.apply(forward, rule, *tensors)
        call = OperatorCall("operator", None, None, tensors, {})
        once = functools.partial(unobserved, WithRule.apply, forward, rule, *tensors)
        return trace.with_rule(call, once, lambda operands, out, dout: rule(*operands, out, dout))

    return run


_joined_in_graph = in_graph(_passed_back, 1, None)


def with_slope_of(value: Tensor, twin: Tensor) -> Tensor:
    """``value``, differentiated as ``twin``. A graph does not compute the twin itself."""
    if is_traced():
        return _joined_in_graph(value, twin)
    return when_eager(functools.partial(_copy_of, _stop_gradient(value)), _passed_back)(twin)


class _NeedsGradient(TraceTime):
    """In a rule: whether an operand's gradient may be wanted. A graph drops unused ones itself."""

    def when_traced(self, operand: Any) -> bool:
        return True

    def __call__(self, operand: Tensor) -> bool:
        return autograd.is_tracked(operand)


needs_gradient = _NeedsGradient("ms_ops_needs_gradient")


def copied(result: Any) -> Any:
    """In PyNative mode, higher derivatives of a Cell with a bprop are 0 if it returns a view."""
    if isinstance(result, tuple):
        return tuple(map(copied, result))
    if context.device() == "Ascend":
        return clone()(result)
    if result.dtype == ms.bfloat16:
        # The CPU has no bfloat16 kernel for Identity.
        return cast(cast(result, ms.float32), ms.bfloat16)
    return _identity(result)
