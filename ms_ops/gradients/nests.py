"""Tuples, lists and dicts of tensors, at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..spec import Function


def leaves(nest: Any, kind: type) -> Iterator[Any]:
    """The items of one type, in order."""
    if isinstance(nest, kind):
        yield nest
    elif isinstance(nest, (tuple, list, dict)):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(item, kind)


def mapped(function: Function, nest: Any, kind: type) -> Any:
    """``nest``, with ``function(item)`` for each item of one type, in plain containers."""
    if isinstance(nest, kind):
        return function(nest)
    if isinstance(nest, dict):
        return {key: mapped(function, item, kind) for key, item in nest.items()}
    if isinstance(nest, (tuple, list)):
        items = [mapped(function, item, kind) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return nest


def paired(nest: Any, other: Any, kind: type) -> Iterator[tuple[Any, Any]]:
    """Each item of one type, with what stands in its place in ``other``.

    Raises:
        ValueError: The two are of different lengths somewhere.
    """
    if isinstance(nest, kind):
        yield nest, other[0] if isinstance(other, (tuple, list)) and len(other) == 1 else other
    elif other is not None and any(True for _ in leaves(nest, kind)):
        items, others = (list(x.values()) if isinstance(x, dict) else x for x in (nest, other))
        others = others if isinstance(others, (tuple, list)) else (others,)
        if len(items) != len(others):
            raise ValueError(f"{len(items)} gradient(s) were needed, but got {len(others)}")
        for pair in zip(items, others):
            yield from paired(*pair, kind)
