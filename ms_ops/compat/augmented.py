"""In a graph with one of our gradients, ``x += y`` and its kin make a new tensor.

Autodiff takes two like tensors for one, such as two sums that start at zero. A change in place of
either then reaches both. Pinned by tests/gradients/test_changes_in_place.py.
"""

from __future__ import annotations

from mindspore import Parameter

from ..spec import Function
from . import source, substitutes
from .private import IS_2_7, find

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
# MindSpore 2.7 makes a new tensor anyway.
TABLES = {
    symbol: find(f"mindspore.ops.composite:augassign_{name}.entries", "gradients in a graph")
    for name, symbol in ({} if IS_2_7 else _SYMBOLS).items()
}


def _out_of_place(symbol: str) -> Function:
    return source.function(
        ["in_place", "x", "y"],
        "if isinstance(x, Parameter):",
        "    return in_place(x, y)",
        f"out = x {symbol} y",
        "return out.astype(x.dtype) if out.dtype != x.dtype and x.is_floating_point() else out",
        Parameter=Parameter,
    )


def declare() -> None:
    for symbol, table in TABLES.items():
        for _, function in table:
            # Only the overloads that call an in-place primitive need a substitute.
            if any(name.startswith("Inplace") for name in function.__code__.co_names):
                substitutes.declare(function, _out_of_place(symbol))
