"""Runs a gradient as a compiled graph, which an outer gradient can differentiate correctly."""

from __future__ import annotations

import collections
import contextlib
import re
import warnings
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import Parameter, Tensor

from .. import places
from ..compat import generated, source
from .capture import Capture, Lifted, Writer

GRAPHS_KEPT = 64
# How many different graphs one function may need before that is worth a warning.
_PATIENCE = 3


class _Graph(NamedTuple):
    run: Any
    origins: dict[int, tuple[str, int]]
    kept: list[Any]


_graphs: collections.OrderedDict[Hashable, _Graph] = collections.OrderedDict()
_compiles: collections.Counter[Any] = collections.Counter()


def _count_compile(function: Any) -> None:
    recipes = []
    while hasattr(function, "gradient_of"):
        recipe, function = function.gradient_of
        recipes.append((recipe.identity, *(o for o in recipe.options if isinstance(o, int))))
    kind = getattr(function, "__code__", type(function)), *recipes
    _compiles[kind] += 1
    if _compiles[kind] == _PATIENCE:
        name = getattr(function, "__qualname__", type(function).__name__)
        warnings.warn(
            f"The nested gradient of {name} is compiled again and again, because a Python number "
            "or a Cell that it uses is new on each call. Make the number a Tensor, and make the "
            "Cell once.",
            RuntimeWarning,
            stacklevel=4,
        )


@contextlib.contextmanager
def _unique_names(parameters: list[Parameter]) -> Iterator[None]:
    """A graph refuses two Parameters of one name, as two loose Dense layers have."""
    counts = collections.Counter(parameter.name for parameter in parameters)
    renamed = {id(p): (p, p.name) for p in parameters if counts[p.name] > 1}
    try:
        for number, (parameter, name) in enumerate(renamed.values()):
            parameter.name = f"{name}_{number}"
        yield
    finally:
        for parameter, name in renamed.values():
            parameter.name = name


def _compile_error(
    error: Exception, origins: dict[int, tuple[str, int]], codes: list[Any]
) -> RuntimeError:
    def users_place(match: re.Match[str]) -> str:
        file, line = origins.get(int(match[1]), (generated.__file__, match[1]))
        return f"In file {file}:{line}"

    text = re.sub(rf"In file {re.escape(generated.__file__)}:(\d+)", users_place, str(error))
    file, line = places.of_unsupported_syntax(error, codes)
    if not file:
        file, line = places.in_trace(text)
    reason = next((part for part in text.splitlines() if part.strip()), type(error).__name__)
    place = f" at {file}:{line}" if file else ""
    return RuntimeError(
        "A gradient that is itself being differentiated must be compiled, because PyNative mode's "
        f"higher derivatives can be wrong. This one does not compile{place}: {reason}"
    )


def run(gradient: Any, arguments: tuple, keywords: dict[str, Any]) -> Any:
    """``gradient(*arguments, **keywords)``, where ``gradient`` is one of functions.py."""
    capture = Capture()
    function = capture.lift(gradient, "the function")

    def lift(value: Any, name: str) -> Lifted:
        return capture.argument(value) if isinstance(value, Tensor) else capture.lift(value, name)

    positional = [lift(value, f"argument {n}") for n, value in enumerate(arguments)]
    named = {name: lift(value, name) for name, value in keywords.items()}
    key = (
        function.key,
        tuple(part.key for part in positional),
        tuple((name, part.key) for name, part in named.items()),
    )
    graph = _graphs.get(key)
    # A graph misses a later set_data on a Parameter that it captures, unless it is an argument too.
    parameters = {id(parameter): parameter for parameter in capture.parameters}
    inputs = [*capture.tensors, *parameters.values()]
    try:
        if graph is None:
            writer = Writer()
            given = [part.expression(writer) for part in positional]
            given += [f"{name}={part.expression(writer)}" for name, part in named.items()]
            line = f"return {function.expression(writer)}({', '.join(given)})"
            tensors = (f"tensor{number}" for number in range(len(inputs)))
            written = source.function(tensors, *writer.lines, line, **writer.helpers)
            numbered = enumerate(writer.origins, written.__code__.co_firstlineno + 1)
            origins = {number: origin for number, origin in numbered if origin}
            graph = _Graph(ms.jit(written), origins, capture.kept)
        with _unique_names(capture.parameters):
            result = graph.run(*inputs)
    except Exception as error:
        raise _compile_error(error, graph.origins if graph else {}, capture.codes) from error
    if key not in _graphs:
        _count_compile(gradient)
        _graphs[key] = graph
    _graphs.move_to_end(key)
    if len(_graphs) > GRAPHS_KEPT:
        _graphs.popitem(last=False)
    return result
