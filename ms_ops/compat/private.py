"""Looks up MindSpore's private names, so that a missing one fails only the feature that needs it.

Pinned by tests/compat/test_private.py.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any, NoReturn

import mindspore as ms

IS_TESTED = ms.__version__.startswith(("2.7.", "2.8.", "2.9.", "2.10."))
INSTALL_A_TESTED_ONE = "Install a release of MindSpore from 2.7 to 2.10."
IS_2_7 = ms.__version__.startswith("2.7.")
IS_BEFORE_2_9 = ms.__version__.startswith(("2.7.", "2.8."))
# This release corrupts the heap when it folds a Select of constants that broadcast.
MISFOLDS_SELECT = ms.__version__.startswith("2.9.")
# From the second executor that it makes, an aclnn Custom of these releases reads its integer
# arguments from freed memory.
LOSES_ACLNN_INTEGERS = ms.__version__.startswith(("2.7.", "2.8.", "2.9."))
# Under dynamic shapes, the CPU's kernels for these write past their results from the second run on.
OVERRUNS_WHEN_DYNAMIC = frozenset({"Logit"})


class Missing:
    """Stands in for a private name that this MindSpore lacks. It is false, and raises if used."""

    def __init__(self, name: str, feature: str) -> None:
        self.message = (
            f"ms_ops needs '{name}' for {feature}, and MindSpore {ms.__version__} has no such "
            f"name. {INSTALL_A_TESTED_ONE}"
        )

    def __bool__(self) -> bool:
        return False

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise RuntimeError(self.message)

    def __mro_entries__(self, bases: tuple) -> tuple[type]:
        """As the base of a differentiable function, it raises when that is applied."""
        return (type("Missing", (), {"apply": self}),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self


# Every lookup so far.
looked_up: dict[str, Any] = {}


def find(name: str, feature: str) -> Any:
    """The object named ``"module:attribute.path"``, or a Missing that names ``feature``."""
    module, _, path = name.partition(":")
    found: Any
    try:
        found = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        found = Missing(name, feature)
    looked_up[name] = found
    return found


def require(*found: Any) -> None:
    for value in found:
        if isinstance(value, Missing):
            raise RuntimeError(value.message)


# The primitives that MindSpore generates, of which `ops` exports only some.
kernels = find("mindspore.ops:auto_generate", "its operators")
StridedSliceGrad = find("mindspore.ops.operations._grad_ops:StridedSliceGrad", "its operators")
# The graph compiler's half that is written in Python.
parser = find("mindspore:_extends.parse" if IS_BEFORE_2_9 else "mindspore:graph._parse", "graphs")
eager_executor = find("mindspore.ops.primitive:_pynative_executor", "calls in PyNative mode")
EagerExecutor = type(eager_executor) if eager_executor else eager_executor
Jit = find(f"{ms.jit.__module__}:_JitExecutor", "eager gradients")
COMPILERS = [
    find(f"mindspore._c_expression:{name}Executor_", "use_backend and higher derivatives")
    for name in ("Graph", "Jit")
]
_enum = find("mindspore._c_expression:op_enum.str_to_enum", "its operators")


def number_of(operator: str, argument: str, text: str) -> int:
    """The number that a kernel gets for a string. It may differ from one argument to another."""
    return _enum(operator, argument, text)
