"""``vmap`` as a loop. MindSpore's own exists only in a graph, where a tape cannot see."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, nn, ops

from ..spec import Function
from ..trees import leaves, tree_map


def _with_axes(function: Function, axes: Any, *trees: Any) -> Any:
    """Applies ``function(axis, *tensors)`` through trees. One axis serves a whole tree."""
    first = trees[0]
    if not isinstance(first, (tuple, list)):
        return function(axes, *trees) if isinstance(first, Tensor) else first
    each = axes if isinstance(axes, (tuple, list)) else [axes] * len(first)
    if len(each) != len(first):
        raise ValueError(f"For 'vmap', {len(first)} axes were needed, but got {axes}.")
    return type(first)(_with_axes(function, *items) for items in zip(each, *trees))


def sample_by_sample(
    function: Any, in_axes: Any, out_axes: Any, cut: Function, *arguments: Any
) -> Any:
    """``cut(tree)`` is the identity, and ends the graph that a tree is in."""
    counts = {len(function)} if isinstance(function, nn.CellList) else set()

    class Samples(list):
        pass

    def split(axis: int | None, x: Tensor) -> Any:
        if axis is None:
            return x
        counts.add(x.shape[axis])
        return Samples(ops.unstack(x, axis))

    def joined(axis: int | None, *parts: Tensor) -> Tensor:
        return parts[0] if axis is None else ops.stack(parts, axis)

    samples = _with_axes(split, in_axes, arguments)
    if len(counts) != 1:
        shapes = [x.shape for x in leaves(arguments, Tensor)]
        raise ValueError(f"For 'vmap', the mapped axes must have one length, but got {shapes}.")
    results = []
    for number in range(counts.pop()):
        own = function[number] if isinstance(function, nn.CellList) else function
        results.append(cut(own(*tree_map(lambda each, n=number: cut(each[n]), samples, Samples))))
    if isinstance(results[0], Tensor) and isinstance(out_axes, (tuple, list)):
        (out_axes,) = out_axes
    return _with_axes(joined, out_axes, *results)
