"""Turns the shapes and constants of a call into a function of its tensors, in either mode."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import ops
from mindspore.common import dtype as mstype

from . import choice, eager

Shape = tuple[int, ...]
Function = Callable[..., Any]

UNKNOWN = -1
UNKNOWN_RANK = (-2,)
PLANS_PER_OPERATOR = 256


def unchanged(x: ms.Tensor) -> ms.Tensor:
    """What a plan picks for a step that it does not need, as it may hold no ``if``."""
    return x


class Spec(NamedTuple):
    """What a plan may know of a tensor. Under dynamic shapes, an extent may be UNKNOWN."""

    shape: Shape
    dtype: Any

    def __repr__(self) -> str:
        return f"a {str(self.dtype).lower()} Tensor of shape {self.shape}"


class Variable:
    """Stands for a number whose value is known only when the graph runs."""

    def __repr__(self) -> str:
        return "a value that is known only at run time"


VARIABLE = Variable()
# Spares each eager call a constructor that is written in Python.
_new_spec = functools.partial(tuple.__new__, Spec)
_WHOLE = frozenset({int, Variable})
_PLAIN = frozenset({int, float, bool, str, type(None), Spec, Variable})


def _traced(dtype: Any, shape: Any, value: Any) -> Any:
    if isinstance(dtype, mstype.TensorType):
        return Spec(tuple(shape), dtype.element_type())
    if isinstance(dtype, (tuple, list)):
        values = (None,) * len(dtype) if value is None else value
        return tuple(map(_traced, dtype, shape, values))
    return VARIABLE if value is None and isinstance(dtype, mstype.typing.Number) else value


class Planner(ops.PrimitiveWithInfer):
    """Decorates ``plan(*arguments, wish)``, which checks a call and returns its function.

    The plan sees each tensor as a Spec, and the last argument, the back end, as a Request. Like
    ``ops.constexpr`` it runs while a graph is traced and leaves no node, so it may be any Python.

    The function that it returns is compiled. It must use primitives, not MindSpore's functional
    wrappers, and hold no ``if`` or ``for``: under a Cell's ``bprop`` either one, even on a
    constant, fails at second order in graph mode with "The func graph is empty".
    """

    def __init__(self, plan: Callable[..., Function]) -> None:
        super().__init__(plan.__name__)
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)

        def build(circumstances: tuple[str, str, bool, bool], *arguments: Any) -> Function:
            eager.survive_forks()
            wish = choice.Request(arguments[-1], *circumstances)
            function = plan(*arguments[:-1], wish)
            return function if wish.traced else eager.shielded(function)

        self.build = build
        self.cached = functools.lru_cache(PLANS_PER_OPERATOR, typed=True)(build)

    def __infer__(self, *traced: dict[str, Any]) -> dict[str, Any]:
        arguments = [_traced(item["dtype"], item["shape"], item["value"]) for item in traced]
        return {"dtype": None, "shape": None, "value": self._find(arguments, True)}

    def __call__(self, *arguments: Any) -> Function:
        return self._find(list(arguments), False)

    def _find(self, arguments: list[Any], traced: bool) -> Function:
        cacheable = True
        for position, value in enumerate(arguments):
            if type(value) in _PLAIN:
                continue
            if isinstance(value, ms.Tensor):
                arguments[position] = _new_spec((value.shape, value.dtype))
            elif isinstance(value, (tuple, list)):
                arguments[position] = tuple(value)
                # (7.0,) equals (7,) as a key, and must not find its plan.
                cacheable &= _WHOLE.issuperset(map(type, value)) or all(
                    type(item) in _WHOLE or isinstance(item, np.integer) for item in value
                )
            else:
                cacheable &= isinstance(value, np.number)
        return (self.cached if cacheable else self.build)(choice.circumstances(traced), *arguments)
