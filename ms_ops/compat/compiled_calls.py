"""Calls of compiled code through which MindSpore's eager gradient is silently wrong.

Pinned by tests/gradients/test_corrections.py.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from mindspore import Tensor, nn

from ..spec import Function
from ..trees import leaves
from . import autograd, rules
from .observer import unobserved
from .patches import Patch
from .private import Jit


def _python_for_containers(original: Function) -> Function:
    """Given a container of tensors, a jit function loses the gradients of its Parameters."""

    @functools.wraps(original)
    def call(executor: Any, /, *arguments: Any, **keywords: Any) -> Any:
        containers = [x for x in (*arguments, *keywords.values()) if not isinstance(x, Tensor)]
        if autograd.is_recording_for_us() and leaves(containers, Tensor):
            return executor.fn(*arguments, **keywords)
        return original(executor, *arguments, **keywords)

    return call


def refuse_loaded_graph(*_: Any) -> NoReturn:
    raise RuntimeError(
        "In PyNative mode, a gradient cannot pass through a GraphCell. Use its own Cell, or "
        "GRAPH_MODE."
    )


def _refusing(original: Function) -> Function:
    """The results of a loaded graph are not tracked, and so would count as constants."""

    @functools.wraps(original)
    def call(cell: Any, /, *arguments: Any, **keywords: Any) -> Any:
        def run(*_: Any) -> Any:
            return unobserved(original, cell, *arguments, **keywords)

        if not autograd.is_recording_for_us():
            return original(cell, *arguments, **keywords)
        tensors = (x for x in (*arguments, *cell.trainable_params()) if isinstance(x, Tensor))
        return rules.when_eager(run, refuse_loaded_graph)(*tensors)

    return call


def patches() -> Iterator[Patch]:
    yield Jit, "__call__", _python_for_containers
    yield nn.GraphCell, "__call__", _refusing
