"""One planned call, as a back end sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..compat import rules, source, tensors
from ..compat.eager import is_recording
from ..spec import Function, Shape, Spec, Target


@dataclass(frozen=True)
class PlannedCall:
    """In the functions that are written for a call, argument number n is the variable ``a<n>``."""

    name: str
    arguments: dict[str, Any]  # a Spec for each tensor, and each other value as it is
    results: tuple[Spec, ...]
    returns_tuple: bool
    # (*tensors, out, dout) -> a gradient for each tensor argument.
    rule: Function
    target: Target
    # Gives an eager function of the tensors its rule, as ``rules.when_eager`` does.
    attach_rule: Function = rules.when_eager
    # Whether its function will see no other shapes, so that a kernel need not infer its results'.
    has_fixed_shapes: bool = False

    @property
    def variables(self) -> list[str]:
        return [f"a{number}" for number in range(len(self.arguments))]

    @property
    def tensor_names(self) -> list[str]:
        return [name for name, value in self.arguments.items() if isinstance(value, Spec)]

    @property
    def tensor_variables(self) -> list[str]:
        return [self.variable(name) for name in self.tensor_names]

    @property
    def shapes(self) -> list[Shape]:
        """Those of the tensor arguments and the results."""
        specs = (*(self.arguments[name] for name in self.tensor_names), *self.results)
        return [spec.shape for spec in specs]

    def variable(self, name: str) -> str:
        return f"a{list(self.arguments).index(name)}"

    def function(self, *lines: str, **helpers: Any) -> Function:
        """A function of all the arguments. Its lines may use ``shape_of``, as Extents do."""
        return source.function(self.variables, *lines, shape_of=tensors.shape_of, **helpers)

    def kernel_bprop(self, operands: Sequence[str]) -> Function:
        """The bprop of a kernel whose operands are these expressions.

        Each tensor argument is among them. MindSpore wants a gradient for each other
        operand too, and never reads it. So that operand itself is returned, which costs no launch.
        """
        given = self.tensor_variables
        names = [
            operand if operand in given else f"constant{number}"
            for number, operand in enumerate(operands)
        ]
        results = (f"gradients[{given.index(name)}]" if name in given else name for name in names)
        return source.function(
            [*names, "out", "dout"],
            f"gradients = rule({', '.join([*given, 'out', 'dout'])})",
            f"return {source.as_tuple(results)}",
            rule=self.rule,
        )

    def with_rule(self, forward: Function, may_return_view: bool | str = True) -> Function:
        """``forward``, a function of all the arguments, differentiated by the call's rule."""
        given, everything = ", ".join(self.tensor_variables), ", ".join(self.variables)
        if not self.target.eager:
            results = len(self.results) if self.returns_tuple else None
            attach = rules.in_graph(self.rule, len(self.tensor_names), results)
            # Without these stops, a graph that later changes an argument in place may not link.
            stopped = [
                rules.stopped_operand(name) if name in self.tensor_variables else name
                for name in self.variables
            ]
            return self.function(
                *(f"{name} = {rules.loaded_operand(name)}" for name in self.tensor_variables),
                f"out = forward({', '.join(stopped)})",
                *map(rules.read_before_change, self.tensor_variables),
                # Under vmap, StopGradient right on Depend of a constant goes through Python.
                f"return attach({'out' if results else 'removed_late(out)'}, {given})",
                attach=attach,
                forward=forward,
                **rules.OPERAND_HELPERS,
            )
        # An eager plan serves one set of constants, so they need not pass through the record.
        constants = {
            self.variable(name): value
            for name, value in self.arguments.items()
            if not isinstance(value, Spec)
        }
        of_tensors = source.function(
            self.tensor_variables,
            f"return finish(forward({everything}))",
            finish=rules.copied if may_return_view else tensors.unchanged,
            forward=forward,
            **constants,
        )
        recorded = self.attach_rule(of_tensors, self.rule)
        if may_return_view == "own":
            line = f"return recorded({given}) if is_recording() else forward({everything})"
            return self.function(
                line, recorded=recorded, is_recording=is_recording, forward=forward
            )
        return self.function(f"return recorded({given})", recorded=recorded)
