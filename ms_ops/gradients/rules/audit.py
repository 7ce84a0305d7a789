"""Refuses MindSpore's wrong rules, in a process where they can no longer be replaced."""

from __future__ import annotations

from collections.abc import Iterable

from ...compat.ir import Node
from .table import REPLACED


def refuse_wrong_rules(nodes: Iterable[tuple[Node, int]]) -> None:
    for node, order in nodes:
        _, wrong_from, is_affected, _ = REPLACED[node.name]
        if wrong_from and order >= wrong_from and is_affected(node):
            raise RuntimeError(
                f"MindSpore's own rule for {node.name} may be wrong at order {order}. ms_ops "
                "cannot replace it if a gradient was compiled before ms_ops was imported, or for "
                "another device. Import ms_ops first, and keep a process to one device."
            )
