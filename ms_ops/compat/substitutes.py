"""Puts a function of ours in the place of one of MindSpore's, however a caller imported that.

Eagerly, the function object gets other code. A graph reads the source of ours instead. Pinned by
tests/gradients/test_corrections.py.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any, Callable

import mindspore as ms

from .patches import Patch
from .private import find, parser

Function = Callable[..., Any]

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
        return find(_PRIVATE[prefix] + member, "corrected derivatives") or None
    found = getattr(getattr(ms, prefix), member, None)
    return getattr(found, "construct", found)


def original_of(function: Function) -> Function:
    """A copy of one of MindSpore's functions, which no substitute replaces."""
    return _copy_of(inspect.unwrap(function))


@functools.cache
def _copy_of(own: Any) -> Function:
    copy = FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__)
    copy.__kwdefaults__, copy.__qualname__ = own.__kwdefaults__, own.__qualname__
    return copy


def declare(function: Function, substitute: Function) -> None:
    _substitutes[inspect.unwrap(function)] = substitute
    original_of(function)  # Now, before its code can be swapped.


def _hand_on(*arguments: Any, ms_ops_callee: Any = None, **keywords: Any) -> Any:
    return ms_ops_callee(*arguments, **keywords)


def when_eager(function: Function, callee: Function) -> Iterator[Patch]:
    """Patches under which a call of ``function`` is a call of ``callee``."""
    own = inspect.unwrap(function)
    yield own, "__kwdefaults__", lambda defaults: {**(defaults or {}), "ms_ops_callee": callee}
    yield own, "__code__", lambda _: _hand_on.__code__


def when_traced(is_wanted: Callable[[], bool]) -> Patch:
    """The patch of the compiler. It calls ``is_wanted()`` for each function that has one."""

    def replace(original: Function) -> Function:
        def initialise(reader: Any, function: Any, *others: Any, **keywords: Any) -> None:
            own = inspect.unwrap(function.__func__ if type(function) is MethodType else function)
            if own in _substitutes:
                function = _substitutes[own] if is_wanted() else original_of(own)
            original(reader, function, *others, **keywords)

        return initialise

    return parser.Parser, "__init__", replace
