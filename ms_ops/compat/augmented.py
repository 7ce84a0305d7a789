"""In a graph with one of our gradients, ``x += y`` and its kin make a new tensor.

Autodiff takes two like tensors for one, such as two sums that start at zero. A change in place of
either then reaches both. Pinned by tests/gradients/test_changes_in_place.py.
"""

from __future__ import annotations

from typing import Any, Callable

from mindspore import Parameter

from . import source, substitutes
from .private import IS_2_7, find

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
# MindSpore 2.7 makes a new tensor anyway.
TABLES = {
    symbol: find(f"mindspore.ops.composite:augassign_{name}.entries", "gradients in a graph")
    for name, symbol in ({} if IS_2_7 else _SYMBOLS).items()
}


def _out_of_place(in_place: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    return source.function(
        ["x", "y"],
        "if isinstance(x, Parameter):",
        "    return in_place(x, y)",
        f"out = x {symbol} y",
        "return out.astype(x.dtype) if out.dtype != x.dtype and x.is_floating_point() else out",
        in_place=substitutes.original_of(in_place),
        Parameter=Parameter,
    )


def declare() -> None:
    for symbol, table in TABLES.items():
        for _, function in table:
            if function.__name__.endswith("_augassign"):
                substitutes.declare(function, _out_of_place(function, symbol))
