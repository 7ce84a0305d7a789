"""What every trace is made of: each call, and the value that each of its tensors had."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mindspore import Tensor

from .. import places
from ..compat.observer import OperatorCall
from ..spec import Function, Spec
from ..trees import leaves, tree_map
from . import vmap_loop

_SYNONYMS = {"Muls": "Mul", "Divs": "Div", "RealDiv": "Div", "Truediv": "Div"}


@functools.cache
def operator_of(name: str) -> str:
    """One name for the primitive, the function and the methods: "Mul" for ``__mul__`` too."""
    camel = re.sub(r"(?:^|_)([a-z])", lambda match: match[1].upper(), name.strip("_"))
    return _SYNONYMS.get(camel, camel).removesuffix("Ext")


class Value:
    """What a tensor held between two changes to it."""

    __slots__ = ("_spec", "is_made", "owner", "tensor")

    def __init__(self, tensor: Tensor, is_made: bool) -> None:
        self.tensor = tensor  # A copy takes its place when the tensor is about to change.
        self.owner = tensor  # The user's own tensor, which has the hooks.
        self.is_made = is_made  # whether by a call that the trace saw
        self._spec: Spec | None = None

    @property
    def spec(self) -> Spec:
        """Reading it may wait for the operator, so that is put off."""
        if self._spec is None:
            self._spec = Spec(self.tensor.shape, self.tensor.dtype)
        return self._spec


@dataclass(eq=False)
class Step:
    """One call. It and its result have a Value in place of each tensor."""

    call: OperatorCall
    place: places.Place
    result: Any = None
    # (arguments, result, cotangents) -> gradients. Without one, MindSpore differentiates the call.
    rule: Function | None = None

    @property
    def operator(self) -> str:
        return operator_of(self.call.name)

    @property
    def mark(self) -> Hashable:
        """Equal for the steps that one call in the source makes."""
        return self.call.name, self.place

    @property
    def words(self) -> str:
        """For a message, with the name that the user wrote."""
        file, line = self.place
        return f"'{self.call.name}' at {file}:{line}" if file else f"'{self.call.name}'"

    @functools.cached_property
    def operands(self) -> list[Any]:
        return leaves((self.call.arguments, self.call.keywords), Value)

    @functools.cached_property
    def outputs(self) -> list[Any]:
        return leaves(self.result, Value)


def leading_to(results: Iterable[Value], steps: Sequence[Any], counts: Function) -> list[Any]:
    """The steps from which the results come, through Values for which ``counts`` holds."""
    reached, found = set(results), []
    for step in reversed(steps):
        if any(value in reached and counts(value) for value in step.outputs):
            found.append(step)
            reached.update(step.operands)
    return found[::-1]


def users_place() -> places.Place:
    return places.of_frame(sys._getframe(1))


class Trace:
    """An observer. A subclass decides what counts as one step, and how a change is recorded."""

    def __init__(self, opens_graphs: bool = True) -> None:
        # If not, compiled code stays compiled, and leaves a gap in the record.
        self.opens_graphs, self.has_gap = opens_graphs, False
        self.steps: list[Any] = []
        # By id. Each Value keeps its tensor alive.
        self._current: dict[int, Any] = {}

    def value_of(self, tensor: Tensor) -> Any:
        raise NotImplementedError

    def _values(self, tree: Any) -> Any:
        return tree_map(self.value_of, tree, Tensor)

    def _with_values(self, call: OperatorCall) -> OperatorCall:
        name, callee, run, arguments, keywords = call
        return OperatorCall(name, callee, run, self._values(arguments), self._values(keywords))

    def _cut(self, tree: Any) -> Any:
        """Called on what goes into and comes out of each round of ``vmap``."""
        return tree

    def mapped(self, function: Function, in_axes: Any, out_axes: Any) -> Function:
        return functools.partial(vmap_loop.sample_by_sample, function, in_axes, out_axes, self._cut)
