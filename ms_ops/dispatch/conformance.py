"""Checks that an operator's functions take and return what its declaration says."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from mindspore import Parameter, nn

from ..compat import rules, source, tensors
from ..compat.tracing import TraceTime
from ..spec import (
    UNKNOWN_RANK,
    Extent,
    Function,
    Spec,
    agree,
    described,
    holds_tensors,
    is_sequence,
)
from .checks import Checks
from .watching import TAKE_AS_ARGUMENT


def _is_operand(value: Any) -> bool:
    return isinstance(value, Spec) or holds_tensors(value)


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


def operand_names(
    check: Checks, field: str, function: Any, arguments: dict[str, Any], extra: Sequence[str] = ()
) -> list[str]:
    """The arguments that ``function`` takes before its ``extra`` parameters."""
    if not callable(function):
        raise TypeError(check.message(field, "be a function", repr(function)))
    tensor_names = [name for name, value in arguments.items() if _is_operand(value)]
    if not inspect.isfunction(function) or function.__code__.co_flags & inspect.CO_VARARGS:
        return tensor_names
    code = function.__code__
    parameters = list(code.co_varnames[: code.co_argcount])
    names = parameters[: max(0, len(parameters) - len(extra))]
    # A backward rule answers for every tensor, and cannot see a constant.
    by_name = set(names) <= set(arguments) and (
        not extra or {name for name in names if not _is_absent(arguments[name])} == {*tensor_names}
    )
    if by_name and len(parameters) >= len(extra):
        return names
    if len(parameters) != len(tensor_names) + len(extra):
        wanted = ", ".join([*tensor_names, *extra])
        raise TypeError(check.message(field, f"take ({wanted})", f"({', '.join(parameters)})"))
    return tensor_names


def check_captures(check: Checks, field: str, function: Any) -> None:
    """Refuses a captured extent that is unknown, and names a captured Parameter early."""
    if not inspect.isfunction(function) or function.__module__.startswith("ms_ops."):
        return
    captured = inspect.getclosurevars(function)
    for name, value in {**captured.globals, **captured.nonlocals}.items():
        held = value.trainable_params() if isinstance(value, nn.Cell) else [value]
        if any(isinstance(item, Parameter) and item.requires_grad for item in held):
            raise ValueError(check.message(field, TAKE_AS_ARGUMENT, f"the captured '{name}'"))
        if any(isinstance(n, Extent) for n in (value if type(value) in (tuple, list) else [value])):
            rule = "read a dynamic extent from the shape of one of its own tensors"
            raise ValueError(check.message(field, rule, f"the declaration's '{name}' = {value}"))


def _fits(given: Any, wanted: Any) -> bool:
    if not isinstance(wanted, Spec):
        return is_sequence(given) and len(given) == len(wanted) and all(map(_fits, given, wanted))
    if not isinstance(given, Spec) or given.dtype != wanted.dtype:
        return False
    return UNKNOWN_RANK in (given.shape, wanted.shape) or agree(given.shape, wanted.shape)


class _ResultCheck(TraceTime):
    def __init__(self, op: str, declared: Any) -> None:
        super().__init__("ms_ops_result")
        self.op, self.declared = op, declared

    def when_traced(self, result: Any) -> Function:
        if not _fits(result, self.declared):
            rule = f"return its declared 'result', {self.declared}"
            raise ValueError(Checks(self.op).message("primitives", rule, repr(result)))
        return tensors.unchanged


def result_checker(op: str, declared: Any, eager: bool) -> Function:
    """Returns ``result -> result``, which raises unless the result is as declared."""
    check = _ResultCheck(op, declared)
    passed = False

    # Reading a shape waits for MindSpore's queue, so an eager plan is checked only once.
    def once(result: Any) -> Any:
        nonlocal passed
        if not passed:
            check.when_traced(described(result))
            passed = True
        return tuple(result) if isinstance(result, list) else result

    def traced(result: Any) -> Any:
        return check(result)(result)

    return once if eager else traced


def _require_one_each(check: Checks, names: Sequence[str], gradients: Any) -> None:
    if not is_sequence(gradients):
        rule = f"return a tuple with a gradient or None for each of ({', '.join(names)})"
        raise TypeError(check.message("backward", rule, repr(gradients)))
    rule = f"return {len(names)} gradient(s), for ({', '.join(names)})"
    check.require(len(gradients) == len(names), "backward", rule, len(gradients))


class PerItemGradients(TraceTime):
    """A call of this on a rule's gradients returns the function that flattens those of lists."""

    def __init__(self, check: Checks, names: list[str], arguments: dict[str, Any]) -> None:
        super().__init__("ms_ops_per_item")
        self.check, self.names, self.arguments = check, names, arguments

    def when_traced(self, gradients: Any) -> Function:
        _require_one_each(self.check, self.names, gradients)
        parts = []
        for name in filter(lambda name: _is_operand(self.arguments[name]), self.arguments):
            value, at = self.arguments[name], self.names.index(name)
            if isinstance(value, Spec):
                parts.append(f"given[{at}]")
            elif gradients[at] is None:
                parts += ["None"] * len(value)
            else:
                items = [f"{name}[{number}]" for number in range(len(value))]
                _require_one_each(self.check, items, gradients[at])
                parts += [f"given[{at}][{number}]" for number in range(len(value))]
        return source.function(["given"], f"return {source.as_tuple(parts)}")

    def __call__(self, gradients: Any) -> Function:
        return self.when_traced(described(gradients))


class _GradientCheck(TraceTime):
    """Checks what a backward rule returned, and gives the function that fills in its Nones."""

    def __init__(
        self, op: str, names: list[str], arguments: dict[str, Any], result: Any, eager: bool
    ) -> None:
        super().__init__("ms_ops_gradients")
        self.eager = eager
        self.op, self.names, self.arguments, self.result = op, names, arguments, result

    def when_traced(self, gradients: Any, dout: Any) -> Function:
        check, names = Checks(self.op), self.names
        _require_one_each(check, names, gradients)
        operands = {name: x for name, x in self.arguments.items() if isinstance(x, Spec)}
        variables, filled = [f"a{names.index(name)}" for name in operands], []
        for name, operand in operands.items():
            position = names.index(name)
            gradient = gradients[position]
            # The caller's own `sens` may differ from the result, and then so may the gradients.
            if gradient is not None and _fits(dout, self.result):
                rule = f"return for '{name}' {operand}, or None"
                check.require(_fits(gradient, operand), "backward", rule, repr(gradient))
            zeros = "no_gradient" if operand.dtype in tensors.ZEROS_LIKE_DTYPES else "zeros_like"
            # MindSpore never reads an unwanted gradient, so the operand will do, with no launch.
            zeros = f"({zeros}(a{position}) if needs_gradient(a{position}) else a{position})"
            filled.append(zeros if gradient is None else f"given[{position}]")
        # Before the zeros are filled in, so that the compiler can still drop those from a sum.
        ordered = [] if self.eager else [rules.read_before_change(a, "given") for a in variables]
        return source.function(
            ["given", *variables],
            *ordered,
            f"return {source.as_tuple(filled)}",
            zeros_like=tensors.zeros_like,
            no_gradient=tensors.zeros_like if self.eager else tensors.no_gradient,
            needs_gradient=rules.needs_gradient,
            **rules.OPERAND_HELPERS,
        )


def checked_rule(
    op: str, backward: Any, arguments: dict[str, Any], result: Any, eager: bool
) -> Function:
    """Returns ``(*tensors, out, dout) -> a gradient for each tensor``."""
    variables = {
        name: f"a{n}" for n, name in enumerate(arguments) if isinstance(arguments[name], Spec)
    }
    parameters = [*variables.values(), "out", "dout"]
    if backward is None:
        line = f"return {source.as_tuple(f'zeros_like({name})' for name in variables.values())}"
        return source.function(parameters, line, zeros_like=tensors.zeros_like)
    names = operand_names(Checks(op), "backward", backward, arguments, ("out", "dout"))
    fillers: dict[Any, Function] = {}

    def filler_for(gradients: Any, dout: Any, out: Any, *given: Any) -> Function:
        key = tuple(map(type, gradients)) if isinstance(gradients, (tuple, list)) else None
        if key not in fillers:
            # A native launch serves every length, so its operands may differ from those planned.
            actual = {**arguments, **dict(zip(variables, described(given)))}
            check = _GradientCheck(op, names, actual, described(out), eager)
            fillers[key] = check.when_traced(described(gradients), described(dout))
        return fillers[key]

    operands = "".join(f"{variables.get(name)}, " for name in names)
    each = ", ".join(variables.values())
    return source.function(
        parameters,
        f"given = backward({operands}out, dout)",
        f"fill = filler_for(given, dout{f', out, {each}' if eager else ''})",
        f"return fill(given, {each})",
        backward=backward,
        filler_for=filler_for if eager else _GradientCheck(op, names, arguments, result, eager),
    )
