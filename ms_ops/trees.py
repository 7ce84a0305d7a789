"""Tuples, lists and dicts of tensors, at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .spec import Function

_CONTAINERS = (tuple, list, dict)


def leaves(tree: Any, kind: type) -> list[Any]:
    """The items of one type, in order."""
    if not isinstance(tree, _CONTAINERS) or isinstance(tree, kind):
        return [tree] if isinstance(tree, kind) else []
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, kind):
            found.append(item)
        elif isinstance(item, _CONTAINERS):
            found += leaves(item, kind)
    return found


def tree_map(function: Function, tree: Any, kind: type, keeps_types: bool = False) -> Any:
    """``tree``, with ``function(item)`` for each item of one type.

    The containers are plain ones, unless it ``keeps_types``, as that of a namedtuple.
    """
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        twin = tree.copy() if keeps_types else {}
        twin.update({key: tree_map(function, x, kind, keeps_types) for key, x in tree.items()})
        return twin
    if not isinstance(tree, (tuple, list)):
        return tree
    items = [tree_map(function, item, kind, keeps_types) for item in tree]
    if keeps_types:
        return getattr(tree, "_make", type(tree))(items)
    return items if isinstance(tree, list) else tuple(items)


def paired(tree: Any, other: Any, kind: type) -> Iterator[tuple[Any, Any]]:
    """Each item of one type, with what stands in its place in ``other``.

    Raises:
        ValueError: The two are of different lengths somewhere.
    """
    if isinstance(tree, kind):
        yield tree, other[0] if isinstance(other, (tuple, list)) and len(other) == 1 else other
    elif other is not None and leaves(tree, kind):
        items, others = (list(x.values()) if isinstance(x, dict) else x for x in (tree, other))
        others = others if isinstance(others, (tuple, list)) else (others,)
        if len(items) != len(others):
            raise ValueError(f"{len(items)} gradient(s) were needed, but got {len(others)}")
        for pair in zip(items, others):
            yield from paired(*pair, kind)
