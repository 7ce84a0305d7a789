"""Puts a function of ours in the place of one of MindSpore's, however a caller imported that.

Eagerly, the function object gets other code. A graph reads the source of ours instead. Pinned by
tests/gradients/test_corrections.py.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import mindspore as ms

from ..spec import Function
from . import source
from .patches import Patch
from .private import find, parser

_PRIVATE = {
    "Tensor": "mindspore.ops.tensor_method:deprecated_tensor_",
    "method": "mindspore.ops.tensor_method:tensor_",
    "clipping": "mindspore.ops.function.clip_func:",
    "indexing": "mindspore.ops.composite.multitype_ops._compile_utils:",
}
_substitutes: dict[Function, Function] = {}


def function_named(name: str) -> Function | None:
    """As "ops.norm" or "nn.LogSigmoid". A method is given by the Python that it ends in."""
    prefix, member = name.split(".")
    if prefix in _PRIVATE:
        found = find(_PRIVATE[prefix] + member, "corrected derivatives")
    else:
        found = getattr(getattr(ms, prefix), member, None)
    return inspect.unwrap(getattr(found, "construct", found)) if found else None


@functools.cache
def original_of(own: Any) -> Function:
    """A copy of one of MindSpore's functions, which no substitute replaces."""
    copy = FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__)
    copy.__kwdefaults__, copy.__qualname__ = own.__kwdefaults__, own.__qualname__
    return copy


def declare(function: Function, ours: Function) -> None:
    """``ours`` takes the original and then each argument in order, or is a Cell's construct."""
    _substitutes[function] = ours
    original_of(function)  # Now, before its code can be swapped.


@functools.cache
def substitute_for(function: Function) -> Function:
    """Ours, with the parameters and defaults that this MindSpore gives ``function``."""
    stock, ours = original_of(function), _substitutes[function]
    if stock.__name__ == "construct":
        return ours
    own = inspect.signature(stock).parameters
    signature = inspect.Signature([x.replace(annotation=x.empty) for x in own.values()])
    line = f"return ours(stock, {', '.join(own)})"
    return source.function([str(signature)[1:-1]], line, ours=ours, stock=stock)


def _hand_on(*arguments: Any, ms_ops_callee: Any = None, **keywords: Any) -> Any:
    return ms_ops_callee(*arguments, **keywords)


def when_eager(function: Function, callee: Function) -> Iterator[Patch]:
    """Patches under which a call of ``function`` is a call of ``callee``."""
    yield function, "__kwdefaults__", lambda own: {**(own or {}), "ms_ops_callee": callee}
    yield function, "__code__", lambda _: _hand_on.__code__


def when_traced(is_wanted: Function) -> Patch:
    """The patch of the compiler. It calls ``is_wanted()`` for each function that has one."""

    def replace(original: Function) -> Function:
        def initialise(reader: Any, function: Any, *others: Any, **keywords: Any) -> None:
            own = inspect.unwrap(function.__func__ if type(function) is MethodType else function)
            if own in _substitutes:
                function = substitute_for(own) if is_wanted() else original_of(own)
            original(reader, function, *others, **keywords)

        return initialise

    return parser.Parser, "__init__", replace
