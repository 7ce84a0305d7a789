"""Watches an operator's ``forward`` and ``backward`` as they run or are traced.

That hands a named back end on to the operators that they reach, and catches a user's tensor that
would silently get no gradient because it is not an argument.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NoReturn

from mindspore import Parameter, ops

from ..backends.call import PlannedCall
from ..compat import autograd, rules, scopes
from ..compat.eager import is_recording
from ..spec import Function
from . import choice
from .checks import Checks

TAKE_AS_ARGUMENT = "take each trainable Parameter as an argument of the operator"
_stop_gradient = ops.StopGradient()


def watched(
    function: Function, operands: int, backend: str | None, eager: bool, op: str | None = None
) -> Function:
    """``function``, with ``backend`` as the default. With ``op``, it may reach no Parameter."""
    around: Function = contextlib.nullcontext
    if backend:
        around = functools.partial(choice.handed_on, backend, eager)

    def judge(parameters: list[Parameter]) -> None:
        for parameter in parameters:
            if op and parameter.requires_grad:
                got = f"one that reaches the Parameter '{parameter.name}'"
                raise ValueError(Checks(op).message("primitives", TAKE_AS_ARGUMENT, got))

    def run(*arguments: Any) -> Any:
        with around():
            return function(*arguments)

    if not (backend or (op and not eager)):
        return function
    return run if eager else scopes.bracketed(function, operands, around, judge)


def with_rule_alone(call: PlannedCall, forward: Function, rule: Function) -> Function:
    """As ``rules.when_eager``, but a gradient that ``rule`` cannot give raises, and is not 0.

    With the operands cut off, a result is tracked only through some other tensor. MindSpore's
    backward pass goes that way only if that tensor's gradient is wanted.
    """
    operands = len(call.tensor_names)

    def packed(*results: Any) -> Any:
        return rules.copied(results if call.returns_tuple else results[0])

    def with_cotangents(*given: Any) -> tuple:
        *_, out, dout = given
        return rule(*given[:operands], out, dout) + (dout if isinstance(dout, tuple) else (dout,))

    def refuse(*_: Any) -> NoReturn:
        got = "one that reaches a Parameter, or a tensor under differentiation, by another road"
        raise ValueError(Checks(call.name).message("primitives", TAKE_AS_ARGUMENT, got))

    attach = rules.when_eager(lambda *x: packed(*x[operands:]), with_cotangents)
    refusing = rules.when_eager(rules.copied, refuse)

    def run(*tensors: Any) -> Any:
        if not is_recording():
            return forward(*tensors)
        result = forward(*map(_stop_gradient, tensors))
        results = result if call.returns_tuple else (result,)
        return attach(*tensors, *(refusing(x) if autograd.is_tracked(x) else x for x in results))

    return run
