"""Sliding windows of a signal of shape (*outer, length, *inner), and their adjoint."""

from __future__ import annotations

import math

from .source import Shape, at, axes, function, loops

# Up to this many overlapping windows, a statement for each is faster than a loop over them.
_MOST_UNROLLED = 3
_FEWEST_SCATTERED = 3


def _windows(length: int, size: int, step: int) -> int:
    return (length - size) // step + 1


def unfold(outer: Shape, length: int, inner: Shape, size: int, step: int) -> str:
    """Copies the windows. A lone one gets no axis: AKG fails on a transpose that adds one."""
    o, i, windows = axes("o", outer), axes("i", inner), _windows(length, size, step)
    w, position = ({"w": windows}, f"w * {step} + j") if windows > 1 else ({}, "j")
    extents = {**o, **w, **i, "j": size}
    copy = f"{at('out', *extents)} = {at('x', *o, position, *i)}"
    return function(["x"], tuple(extents.values()), loops(extents, copy))


def unfold_grad(outer: Shape, length: int, size: int, step: int, dtype: str) -> str:
    """Adds windows back along the last axis."""
    o, windows = axes("o", outer), _windows(length, size, step)
    if math.prod(outer) == 1 or min(windows, size) < _FEWEST_SCATTERED or step >= size:
        # AKG fails on scatters with no parallel loop or a very short one, and without overlap
        # it can compile for minutes. So here each position looks up its windows.
        target, w, j = at("out", *o, "p"), f"p // {step} - k", f"p % {step} + k * {step}"
        inside = f"{w} >= 0 and {w} < {windows} and {j} < {size}"
        add = f"if {inside}:\n    {target} = {target} + {at('grad', *o, w, j)}"
        body = loops(
            {**o, "p": length}, f"{target} = {dtype}(0)", loops({"k": -(-size // step)}, add)
        )
        return function(["grad"], (*outer, length), body)
    target = at("out", *o, f"w * {step} + j")
    clear = loops({"p": length}, f"{at('out', *o, 'p')} = {dtype}(0)")
    add = loops(
        {"w": windows, "j": size},
        f"{target} = {target} + {at('grad', *o, 'w', 'j')}",
    )
    return function(["grad"], (*outer, length), loops(o, clear, add))


def unfold_grad_blocks(
    outer: Shape, length: int, inner: Shape, size: int, step: int, dtype: str
) -> str:
    """Adds windows back along an earlier axis, into (*outer, blocks, step, *inner).

    Cutting the signal into blocks of ``step`` keeps every index a plain sum. With the index
    ``w * step + j`` and inner axes, AKG compiles for most of a minute.
    """
    o, i = axes("o", outer), axes("i", inner)
    windows, overlap = _windows(length, size, step), -(-size // step)
    block = {"q": -(-length // step), "r": step, **i}
    target = at("out", *o, *block)
    clear = f"{target} = {dtype}(0)"
    if overlap <= _MOST_UNROLLED:
        body = [loops(block, clear)]
        # Later parts of earlier windows first, so that each element adds in window order.
        for part in reversed(range(overlap)):
            w, r, columns = f"w{part}", f"r{part}", axes(f"c{part}_", inner)
            place = at("out", *o, f"{w} + {part}", r, *columns)
            add = f"{place} = {place} + {at('grad', *o, w, *columns, f'{r} + {part * step}')}"
            body.append(loops({w: windows, r: min(step, size - part * step), **columns}, add))
    else:
        inside = f"q - k >= 0 and q - k < {windows} and r + k * {step} < {size}"
        add = f"{target} = {target} + {at('grad', *o, 'q - k', *i, f'r + k * {step}')}"
        body = [loops(block, clear, loops({"k": overlap}, f"if {inside}:\n    {add}"))]
    return function(["grad"], (*outer, *block.values()), loops(o, *body))
