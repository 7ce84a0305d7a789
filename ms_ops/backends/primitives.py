"""Runs a function of MindSpore's primitives, under the operator's own backward rule.

MindSpore's own second derivatives of concat, sum and some reshapes are silently wrong in
PyNative mode, so the function is not left to automatic differentiation.
"""

from __future__ import annotations

from typing import NamedTuple

from ..spec import Function
from .call import PlannedCall


class Form(NamedTuple):
    """A function of primitives, with promises that spare an eager call some work."""

    forward: Function
    # If false, the result is always new memory, and is not copied. If "own", it is a view of new
    # memory, and is copied only for a gradient.
    may_return_view: bool | str = True
    # If false, MindSpore's own derivatives of `forward` are right to any order, and are used.
    needs_rule: bool = True


def unavailable_reason(form: Form, call: PlannedCall) -> None:
    """This back end serves every call."""


def build(form: Form, call: PlannedCall) -> Function:
    """Here ``form.forward`` takes all the call's arguments."""
    return call.with_rule(form.forward, form.may_return_view) if form.needs_rule else form.forward
