"""Turns what a user may declare into what the back ends take: single tensors, and a rule."""

from __future__ import annotations

import dataclasses
from typing import Any

import mindspore as ms

from ..compat import source
from ..compat.tracing import is_traced
from ..gradients import GradOperation
from ..spec import COMPLEX, FLOATS, Function, Spec, holds_tensors
from .checks import Checks
from .conformance import PerItemGradients, operand_names
from .op import DERIVED, Op


def flattened(check: Checks, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with one named ``xs[0]``, ``xs[1]`` and so on for each tensor of a list."""
    flat = {}
    for name, value in arguments.items():
        if holds_tensors(value):
            flat.update({f"{name}[{number}]": item for number, item in enumerate(value)})
            continue
        if not isinstance(value, Spec) and _has_tensor(value):
            rule = "be a tensor, a flat list of tensors, or a constant with no tensor in it"
            raise TypeError(check.message(name, rule, repr(value)))
        flat[name] = value
    return flat


def _has_tensor(value: Any) -> bool:
    if isinstance(value, (Spec, ms.Tensor)):
        return True
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, (tuple, list, dict)) and any(map(_has_tensor, items))


class _Layout:
    """Writes functions of the single tensors that call functions of the user's arguments."""

    def __init__(self, check: Checks, arguments: dict[str, Any]) -> None:
        self.check, self.arguments = check, arguments
        self.specs: dict[str, Spec] = {}
        self.expressions: dict[str, str] = {}
        self.constants: dict[str, Any] = {}
        for name, value in arguments.items():
            if isinstance(value, Spec):
                self.expressions[name] = self._variable(value)
            elif holds_tensors(value):
                self.expressions[name] = source.as_tuple(map(self._variable, value))
            else:
                self.expressions[name] = f"constant{len(self.constants)}"
                self.constants[self.expressions[name]] = value

    def _variable(self, spec: Spec) -> str:
        name = f"ms_ops_tensor{len(self.specs)}"
        self.specs[name] = spec
        return name

    def adapted(self, field: str, function: Any, extra: tuple[str, ...] = ()) -> Function:
        names = operand_names(self.check, field, function, self.arguments, extra)
        call = f"function({', '.join([*map(self.expressions.__getitem__, names), *extra])})"
        lines = [f"return {call}"]
        helpers: dict[str, Any] = {}
        if field == "backward":
            lines = [f"given = {call}", "return per_item(given)(given)"]
            helpers["per_item"] = PerItemGradients(self.check, names, self.arguments)
        return source.function(
            [*self.specs, *extra], *lines, function=function, **self.constants, **helpers
        )

    def derived(self, forward: Function) -> Function:
        """Our gradient functions are right under another gradient, in both modes."""
        kept = (
            f"found[{number}]" if spec.dtype in (*FLOATS, *COMPLEX) else "None"
            for number, spec in enumerate(self.specs.values())
        )
        # A graph would leave out the gradient of a constant tensor.
        given = "".join(f"(mutable({name}) if is_traced() else {name}), " for name in self.specs)
        return source.function(
            [*self.specs, "out", "dout"],
            f"found = gradients(forward)({given}dout)",
            f"return {source.as_tuple(kept)}",
            gradients=GradOperation(get_all=True, sens_param=True),
            forward=forward,
            mutable=ms.mutable,
            is_traced=is_traced,
        )


def expanded(check: Checks, op: Op, arguments: dict[str, Any]) -> Op:
    """``op``, for the ``flattened`` arguments, and with a function for a derived backward."""
    is_derived = isinstance(op.backward, str)
    if is_derived:
        rule = f"be a function, None or {DERIVED!r}"
        check.require(op.backward == DERIVED, "backward", rule, repr(op.backward))
        rule = f"be given, for backward={DERIVED!r} is derived from it"
        check.require(op.primitives is not None, "primitives", rule, None)
    if not (is_derived or any(map(holds_tensors, arguments.values()))):
        return op
    layout = _Layout(check, arguments)
    changes: dict[str, Any] = {}
    for field in ("primitives", "check_values"):
        if getattr(op, field) is not None:
            changes[field] = layout.adapted(field, getattr(op, field))
    if is_derived:
        changes["backward"] = layout.derived(changes["primitives"])
    elif op.backward is not None:
        changes["backward"] = layout.adapted("backward", op.backward, ("out", "dout"))
    casts = {
        item: dtype
        for name, dtype in (op.casts or {}).items()
        for item in flattened(check, {name: arguments[name]})
    }
    return dataclasses.replace(op, casts=casts, **changes)
