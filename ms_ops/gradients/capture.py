"""Finds everything that a compiled function would freeze: tensors, numbers, Cells and functions.

To the graph compiler, a captured tensor is a constant: it goes stale, and gets no gradient. So each
one that can be is lifted into an argument, and all else goes into the key of the compiled graph.
"""

from __future__ import annotations

import functools
import types
from typing import Any, Callable, NamedTuple

import numpy as np
from mindspore import Parameter, Tensor, nn

from ..compat import eager, source
from ..places import is_users
from . import closures

_SCALARS = frozenset({int, float, bool, complex, str, bytes, type(None)})


class Writer:
    """Writes the expression that rebuilds a value inside a graph."""

    def __init__(self) -> None:
        self.helpers: dict[str, Any] = {}
        # The statements that come before it, and the user's place that each line is from.
        self.lines: list[str] = []
        self.origins: list[tuple[str, int] | None] = []

    def variable(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self.lines.append(f"variable{len(self.lines)} = {expression}")
        self.origins.append(None)
        return f"variable{len(self.lines) - 1}"

    def name(self, value: Any) -> str:
        name = f"helper{len(self.helpers)}"
        self.helpers[name] = value
        return name


class Lifted(NamedTuple):
    key: Any
    value: Any
    # Writes the value in terms of the lifted tensors. None if it can be used as it is.
    write: Callable[[Writer], str] | None = None

    def expression(self, writer: Writer) -> str:
        return self.write(writer) if self.write else writer.name(self.value)


@functools.cache
def _stock_attributes() -> frozenset[str]:
    return frozenset(vars(nn.Cell())) - {"training"} | {"_compiled", "_init_flag", "arguments_key"}


class Capture:
    """One walk over a function and its arguments."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []  # those that became arguments
        self.parameters: list[Parameter] = []
        # Whatever is known by its id, which is only safe while it lives.
        self.kept: list[Any] = []
        self.codes: list[types.CodeType] = []  # of the user's functions
        self._alive: list[Any] = []
        self._seen: dict[tuple[int, bool], Lifted] = {}

    def argument(self, tensor: Tensor) -> Lifted:
        name = f"tensor{len(self.tensors)}"
        self.tensors.append(tensor)
        return Lifted("tensor", tensor, lambda writer: name)

    def lift(self, value: Any, where: str, movable: bool = True) -> Lifted:
        """``movable`` says that whatever holds ``value`` can be rebuilt inside a graph."""
        if type(value) in _SCALARS or isinstance(value, np.generic):
            return Lifted((type(value), repr(value)), value)
        if isinstance(value, Tensor) and not isinstance(value, Parameter) and movable:
            return self.argument(value)
        if (id(value), movable) not in self._seen:
            # A value that leads back to itself is met again as this.
            self._seen[id(value), movable] = Lifted("itself", value)
            self._alive.append(value)
            self._seen[id(value), movable] = self._walk(value, where, movable)
        return self._seen[id(value), movable]

    def _id(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def _each(self, items: dict[Any, Any], where: str, movable: bool) -> dict[Any, Lifted]:
        return {name: self.lift(item, f"{where}{name}", movable) for name, item in items.items()}

    def _walk(self, value: Any, where: str, movable: bool) -> Lifted:
        if isinstance(value, Parameter):
            self.parameters.append(value)
            return Lifted((self._id(value), value.requires_grad), value)
        if isinstance(value, Tensor):
            if eager.carries_gradient(value):
                raise ValueError(
                    f"For a nested gradient, the tensor '{where}' must be an argument, a Parameter "
                    "or a variable of a closure, but got one that an object holds. A graph would "
                    "take it for a constant, and lose its gradient."
                )
            return Lifted((self._id(value), eager.version_of(value)), value)
        if isinstance(value, np.ndarray):
            return Lifted((value.shape, value.dtype, hash(value.tobytes())), value)
        if isinstance(value, (tuple, list, dict)):
            return self._container(value, where, movable and type(value) in (tuple, list, dict))
        if isinstance(value, functools.partial):
            parts = self._each(
                {"": value.func, " arguments": value.args, " keywords": value.keywords},
                where,
                movable,
            )
            return _built(
                value,
                parts,
                _write_partial,
            )
        if isinstance(value, types.FunctionType):
            return self._function(value, where, movable)
        if isinstance(value, types.MethodType):
            parts = self._each({"self": value.__self__, "": value.__func__}, "", False)
            return Lifted(_key_of(parts), value)
        return Lifted(
            (self._id(value), _key_of(self._each(_contents(value), f"{where}.", False))), value
        )

    def _container(self, value: Any, where: str, movable: bool) -> Lifted:
        items = value if isinstance(value, dict) else dict(enumerate(value))

        def write(writer: Writer, *parts: str) -> str:
            if isinstance(value, dict):
                pairs = (f"{writer.name(key)}: {part}" for key, part in zip(value, parts))
                return f"{{{', '.join(pairs)}}}"
            return source.as_tuple(parts) if isinstance(value, tuple) else f"[{', '.join(parts)}]"

        return _built(value, self._each(items, f"{where}.", movable), write)

    def _function(self, function: types.FunctionType, where: str, movable: bool) -> Lifted:
        code = function.__code__
        if hasattr(function, "gradient_of"):
            recipe, inner = function.gradient_of
            key = recipe.key(self)
            lifted = self.lift(inner, where, movable)
            return Lifted(
                (key, lifted.key), function, lambda w: recipe.expression(w, lifted.expression(w))
            )
        if hasattr(function, "__wrapped__") and not is_users(code.co_filename):
            return self.lift(function.__wrapped__, where, movable)
        variables = closures.captured(function)
        if not is_users(code.co_filename):
            # A library's closure, such as that of mindspore.grad, may hold the user's function.
            held = {
                n: v
                for n, v in variables.items()
                if n in code.co_freevars
                and isinstance(v, (types.FunctionType, types.MethodType, nn.Cell))
            }
            return Lifted(
                (code, _key_of(self._each(held, "", False))) if held else self._id(function),
                function,
            )
        self.codes.append(code)
        modules = {
            f"{name}.{attribute}": vars(module)[attribute]
            for name, module in variables.items()
            if isinstance(module, types.ModuleType)
            and is_users(getattr(module, "__file__", None) or "<frozen")
            for attribute in closures.names_in(code)
            if attribute in vars(module)
        }
        parts = self._each({**variables, **closures.defaults_of(function)}, "", movable)
        key = code, _key_of(parts), _key_of(self._each(modules, "", False))
        holds_tensors = any(part.write for part in parts.values())
        # The compiler cannot cut a lambda out of a longer line, so that is always written again.
        if not (movable and (holds_tensors or code.co_name == "<lambda>")):
            return Lifted(key, function)

        def write(writer: Writer) -> str:
            names = {name: writer.variable(part.expression(writer)) for name, part in parts.items()}
            name = f"function{len(writer.lines)}"
            for line, number in closures.rewritten(function, name, names):
                writer.lines.append(line)
                writer.origins.append((code.co_filename, number))
            return name

        return Lifted(key, function, write)


def _write_partial(writer: Writer, function: str, arguments: str, keywords: str) -> str:
    return f"{writer.name(functools.partial)}({function}, *{arguments}, **{keywords})"


def _key_of(parts: dict[Any, Lifted]) -> Any:
    return tuple((name, part.key) for name, part in parts.items())


def _built(value: Any, parts: dict[Any, Lifted], write: Callable[..., str]) -> Lifted:
    """A value that is made of ``parts``, by ``write(writer, *their expressions)``."""
    key = type(value), _key_of(parts)
    if not any(part.write for part in parts.values()):
        return Lifted(key, value)
    return Lifted(key, value, lambda w: write(w, *(part.expression(w) for part in parts.values())))


@functools.lru_cache(1024)
def _methods(kind: type) -> dict[str, Any]:
    """The methods that the user wrote for a class, which may read global variables."""
    return {
        name: method
        for owner in reversed(kind.__mro__)
        for name, method in vars(owner).items()
        if isinstance(method, types.FunctionType)
        and name != "__init__"
        and is_users(method.__code__.co_filename)
    }


def _contents(value: Any) -> dict[str, Any]:
    """What a graph may read from a Cell, or from an object of the user's."""
    if isinstance(value, (type, types.ModuleType)) or not hasattr(value, "__dict__"):
        return {}
    if isinstance(value, nn.Cell):
        own = {name: item for name, item in vars(value).items() if name not in _stock_attributes()}
        parameters = {f"parameter {n}": p for n, p in enumerate(value.get_parameters(expand=False))}
        return {**own, **value.name_cells(), **parameters, **_methods(value.__class__)}
    is_library = type(value).__module__.partition(".")[0] in ("mindspore", "ms_ops", "logging")
    return {} if is_library else {**vars(value), **_methods(value.__class__)}
