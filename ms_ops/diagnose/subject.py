"""The checked function and its derivatives, as functions of NumPy arrays in either mode."""

from __future__ import annotations

import copy
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from .. import gradients
from ..compat.eager import recording_restored
from ..spec import FLOATS
from .state import State, is_record, leaves, overwrite, to_array

PYNATIVE, GRAPH = "PYNATIVE_MODE", "GRAPH_MODE"

Arrays = list[np.ndarray]


def flattened(value: Any) -> tuple:
    if isinstance(value, (tuple, list)):
        flat: tuple = ()
        for item in value:
            flat = flat + flattened(item)
        return flat
    return (value,)


def _outputs_of(result: Any, path: tuple = ()) -> Iterator[tuple[tuple, bool]]:
    """The keys that lead to each number or tensor in a result, and whether it is a Python float.

    The name of an attribute is in a tuple of its own.
    """
    if isinstance(result, (dict, tuple, list)):
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _outputs_of(item, (*path, key))
    elif is_record(result):
        for name, item in vars(result).items():
            yield from _outputs_of(item, (*path, (name,)))
    elif isinstance(result, (Tensor, Number, np.ndarray, np.generic)):
        yield path, isinstance(result, float)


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
        self.outputs = tuple(_outputs_of(result))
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
            weighted = weighted + (outputs[self.chosen[number]] * self.weights[number],)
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


class Jitted(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    @ms.jit
    def construct(self, *tensors: Tensor) -> tuple:
        return self.network(*tensors)


class Subject:
    """A function at its inputs. Its variables are the float inputs and trainable parameters."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any], state: State) -> None:
        self.state = state
        self.tensors = [item for item in leaves(tuple(inputs)) if isinstance(item, Tensor)]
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
            if not any(isinstance(x, Tensor) for x in leaves(item)):
                return other(item)
            named = item if isinstance(item, dict) else vars(item) if is_record(item) else None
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

    def adopt_parameters(self) -> None:
        """Makes variables of the trainable parameters that the first run reached."""
        found = (parameter for parameter, _, _ in self.state.parameters.values())
        self.parameters = [p for p in found if p.requires_grad and p.dtype in FLOATS]

    @property
    def variables(self) -> list[Tensor]:
        saved = [self.state.parameters[id(parameter)][2] for parameter in self.parameters]
        return [self.tensors[position] for position in self.positions] + saved

    @property
    def names(self) -> list[str]:
        inputs = [f"input {position}" for position in self.positions]
        return inputs + [f"parameter '{parameter.name}'" for parameter in self.parameters]

    def gradient_of(self, network: nn.Cell, mode: str, chosen: tuple, weights: tuple) -> nn.Cell:
        """The result serves ``mode`` alone: ms.grad binds itself to the mode that it is made in."""
        ms.set_context(mode=getattr(ms, mode))
        return Gradient(Weighted(network, chosen, weights), self.positions, self.parameters)

    def cured_gradient(self, cure: str, weighings: Sequence[tuple[tuple, tuple]]) -> nn.Cell:
        """The eager gradient of the function under ``ms.jit``, or else by ``ms_ops.grad``."""
        ms.set_context(mode=ms.PYNATIVE_MODE)
        network, grad = (
            (Jitted(self.forward), ms.grad) if cure == "jit" else (self.forward, gradients.grad)
        )
        for chosen, weights in weighings:
            network = Gradient(
                Weighted(network, chosen, weights), self.positions, self.parameters, grad
            )
        return network

    def prepare(self, mode: str, point: Arrays | None = None) -> list[Tensor]:
        """Sets the mode and the parameters for a run, and returns fresh copies of the inputs."""
        ms.set_context(mode=ms.PYNATIVE_MODE)
        self.state.reset_values()
        tensors = [Tensor(to_array(tensor), tensor.dtype) for tensor in self.tensors]
        values = [Tensor(array, old.dtype) for array, old in zip(point or (), self.variables)]
        for position, value in zip(self.positions, values):
            tensors[position] = value
        for parameter, value in zip(self.parameters, values[len(self.positions) :]):
            overwrite(parameter, value)
        ms.set_context(mode=getattr(ms, mode))
        return tensors

    def run(self, network: nn.Cell, mode: str, point: Arrays | None = None) -> Arrays:
        with recording_restored():
            return [to_array(output) for output in network(*self.prepare(mode, point))]
