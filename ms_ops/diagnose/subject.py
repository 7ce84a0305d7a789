"""The checked function and its derivatives, as functions of NumPy arrays in either mode."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from numbers import Number
from types import SimpleNamespace
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from ..compat.eager import recording_restored
from ..spec import COMPLEX, FLOATS
from .state import State, copy_of, overwrite, to_array

PYNATIVE, GRAPH = "PYNATIVE_MODE", "GRAPH_MODE"

Arrays = list[np.ndarray]
_NUMBERS = (Tensor, Number, np.ndarray, np.generic)


def _is_record(value: Any) -> bool:
    """Whether a value is an object that only holds data, as a dataclass does."""
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return isinstance(value, SimpleNamespace) or (is_dataclass and hasattr(value, "__dict__"))


def _walk(value: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """What is inside tuples, lists, dicts and dataclasses, with the keys that lead to each item.

    The name of an attribute is in a tuple of its own.
    """
    if _is_record(value):
        value = {(name,): item for name, item in vars(value).items()}
    if isinstance(value, (dict, tuple, list, deque)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, (*path, key))
    else:
        yield path, value


def flattened(value: Any) -> tuple:
    if isinstance(value, dict):
        return flattened(list(value.values()))
    if isinstance(value, (tuple, list)):
        flat: tuple = ()
        for item in value:
            flat = flat + flattened(item)
        return flat
    return (value,)


def _picked(result: Any, outputs: tuple) -> tuple:
    picked: tuple = ()
    for path, is_float in outputs:
        item = result
        for key in path:
            item = getattr(item, key[0]) if isinstance(key, tuple) else item[key]
        picked = picked + (ops.scalar_to_tensor(item, ms.float32) if is_float else item,)
    return picked


def _copied_with(original: Any, names: tuple, items: tuple) -> Any:
    if isinstance(original, deque):
        return deque(items, original.maxlen)
    twin = copy.copy(original)
    vars(twin).update(zip(names, items))
    return twin


def _rebuilt(layout: Any, values: tuple) -> Any:
    """A layout is the number of a value, or (kind, names, the layouts inside, the original)."""
    if not isinstance(layout, tuple):
        return values[layout]
    kind, names, inside, original = layout
    items = tuple([_rebuilt(item, values) for item in inside])
    if kind == "dict":
        return {names[number]: items[number] for number in range(len(names))}
    if kind == "list":
        return list(items)
    if kind == "namedtuple":
        return values[original](*items)
    if kind == "object":
        return _copied_with(values[original], names, items)
    return items


class Forward(nn.Cell):
    """Takes the input tensors alone, and returns a flat tuple."""

    def __init__(self, function: Callable[..., Any], layout: tuple, others: tuple) -> None:
        super().__init__(auto_prefix=False)
        # The compiler cannot see through a partial, which is how a caller passes keywords.
        bound = function if isinstance(function, functools.partial) else functools.partial(function)
        self.function, self.leading, self.keywords = bound.func, bound.args, bound.keywords
        self.layout, self.others = layout, others
        self.outputs: tuple = ()

    def call(self, tensors: tuple) -> Any:
        arguments = self.leading + _rebuilt(self.layout, tensors + self.others)
        return self.function(*arguments, **self.keywords)

    def first_run(self, *tensors: Tensor) -> tuple:
        """Learns the result's structure, which a graph cannot see behind a call into Python."""
        result = self.call(tensors)
        numbers = ((path, x) for path, x in _walk(result) if isinstance(x, _NUMBERS))
        self.outputs = tuple((path, isinstance(x, float)) for path, x in numbers)
        return _picked(result, self.outputs)

    def construct(self, *tensors: Tensor) -> tuple:
        return _picked(self.call(tensors), self.outputs)


class Weighted(nn.Cell):
    """Chosen outputs times fixed weights. Not summed: sum is one of the suspects."""

    def __init__(self, network: nn.Cell, chosen: tuple, weights: tuple) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.chosen, self.weights = network, chosen, weights

    def construct(self, *tensors: Tensor) -> tuple:
        outputs = self.network(*tensors)
        weighted: tuple = ()
        for number in range(len(self.chosen)):
            x = outputs[self.chosen[number]]
            # MindSpore cannot differentiate a complex product.
            x = ops.real(x) + ops.imag(x) if x.dtype in COMPLEX else x
            weighted = weighted + (x * self.weights[number],)
        return weighted


class Gradient(nn.Cell):
    """The gradients of the sum of a network's outputs: for inputs, then for parameters."""

    def __init__(
        self, network: nn.Cell, positions: tuple, parameters: list, grad: Any = ms.grad
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.gradient = grad(network, positions or None, parameters or None)

    def construct(self, *tensors: Tensor) -> tuple:
        return flattened(self.gradient(*tensors))


class Uncompiled(nn.Cell):
    """The same network, to be compiled anew."""

    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, *tensors: Tensor) -> tuple:
        return self.network(*tensors)


class Jitted(Uncompiled):
    @ms.jit
    def construct(self, *tensors: Tensor) -> tuple:
        return self.network(*tensors)


class Subject:
    """A function at its inputs. Its variables are the float inputs and trainable parameters."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any], state: State) -> None:
        self.state = state
        self.tensors = [item for _, item in _walk(tuple(inputs)) if isinstance(item, Tensor)]
        # A graph cannot build a namedtuple, dataclass or deque of tensors.
        self.can_compile = True
        others: list[Any] = []
        numbers = iter(range(len(self.tensors)))

        def other(item: Any) -> int:
            others.append(item)
            return len(self.tensors) + len(others) - 1

        def layout_of(item: Any) -> Any:
            if isinstance(item, Tensor):
                return next(numbers)
            if not any(isinstance(x, Tensor) for _, x in _walk(item)):
                return other(item)
            named = item if isinstance(item, dict) else vars(item) if _is_record(item) else None
            inside = tuple(map(layout_of, item if named is None else named.values()))
            if hasattr(item, "_fields"):
                self.can_compile = False
                return "namedtuple", (), inside, other(type(item))
            for kind in (dict, list, tuple):
                if isinstance(item, kind):
                    return kind.__name__, tuple(named or ()), inside, 0
            self.can_compile = False
            return "object", tuple(named or ()), inside, other(item)

        layout = "tuple", (), tuple(map(layout_of, inputs)), 0
        self.forward = Forward(function, layout, tuple(others))
        self.positions = tuple(n for n, x in enumerate(self.tensors) if x.dtype in FLOATS)
        self.parameters: list[Any] = []
        # The Parameters that a run changes, and by number the variables that `prepare` has moved.
        self._volatile: list[Any] = []
        self._moved: dict[int, np.ndarray] = {}

    def adopt_parameters(self) -> None:
        """Makes variables of the trainable parameters that were reached."""
        seen = [(parameter, first) for parameter, _, first in self.state.parameters.values()]
        self.parameters = [p for p, _ in seen if p.requires_grad and p.dtype in FLOATS]
        self._volatile = [
            p
            for p, first in seen
            if not (p.requires_grad and np.array_equal(to_array(p), to_array(first)))
        ]

    @property
    def variables(self) -> list[Tensor]:
        inputs = [self.tensors[position] for position in self.positions]
        return inputs + list(map(self.state.first_value, self.parameters))

    @property
    def names(self) -> list[str]:
        inputs = [f"input {position}" for position in self.positions]
        return inputs + [f"parameter '{parameter.name}'" for parameter in self.parameters]

    def prepare(self, mode: str, moved: dict[int, np.ndarray] | None = None) -> list[Tensor]:
        """Sets the mode and the parameters for a run, and returns fresh copies of the inputs.

        ``moved`` has other values for some variables, by number.
        """
        ms.set_context(mode=ms.PYNATIVE_MODE)
        tensors, moved, inputs = list(map(copy_of, self.tensors)), moved or {}, len(self.positions)
        stale = [
            self.parameters[n - inputs] for n in self._moved.keys() - moved.keys() if n >= inputs
        ]
        for parameter in self._volatile + stale:
            overwrite(parameter, self.state.first_value(parameter))
        for number, array in moved.items():
            if number < inputs:
                position = self.positions[number]
                tensors[position] = Tensor(array.copy(), tensors[position].dtype)
            else:
                parameter = self.parameters[number - inputs]
                overwrite(parameter, Tensor(array, parameter.dtype))
        self._moved = moved
        ms.set_context(mode=getattr(ms, mode))
        return tensors

    def first_run(self) -> tuple[Arrays, list[Any]]:
        """The outputs in PyNative mode, and their dtypes."""
        tensors = self.prepare(PYNATIVE)
        with recording_restored():
            outputs = self.forward.first_run(*tensors)
            return list(map(to_array, outputs)), [getattr(x, "dtype", None) for x in outputs]

    def run(
        self, network: nn.Cell, mode: str, moved: dict[int, np.ndarray] | None = None
    ) -> Arrays:
        with recording_restored():
            return [to_array(output) for output in network(*self.prepare(mode, moved))]
