"""Remembers the text of each loaded MindIR, whose attributes MindSpore hides from a rule.

Pinned by test_other_code_keeps_its_first_derivatives in tests/test_rules.py.
"""

from __future__ import annotations

import functools
import gc
import weakref
from typing import Any, Callable

from mindspore import nn

from ..spec import agree
from . import ir

# It is taken early, because a compile erases the shapes.
_texts: weakref.WeakKeyDictionary[nn.GraphCell, str] = weakref.WeakKeyDictionary()


def attributes(name: str, shapes: tuple) -> dict[str, Any] | None:
    """Those of a primitive in a loaded MindIR, by the shapes of its first operand and result."""
    nodes = (node for text in list(_texts.values()) for node in ir.nodes(text) if node.name == name)
    found = {frozenset(x.attributes.items()) for x in nodes if all(map(agree, x.shapes, shapes))}
    if len(found) > 1:
        raise RuntimeError(
            f"ms_ops cannot tell apart the loaded graph's {name} operators of the shapes {shapes}. "
            "Differentiate that graph in a process that does not import ms_ops."
        )
    return dict(found.pop()) if found else None


def has_native_kernel() -> bool:
    return any(":MsOps" in text for text in list(_texts.values()))


def noting(original: Callable[..., None]) -> Callable[..., None]:
    """The patch of ``GraphCell.__init__``."""

    @functools.wraps(original)
    def initialise(cell: nn.GraphCell, *arguments: Any, **keywords: Any) -> None:
        original(cell, *arguments, **keywords)
        _texts[cell] = ir.text_of(cell.graph)

    cells = (x for x in gc.get_objects() if issubclass(type(x), nn.GraphCell))
    _texts.update((cell, ir.text_of(cell.graph)) for cell in cells)
    return initialise
