"""Windows along the last axis on a CPU, by a lookup of whole blocks.

A lookup copies a block as fast as two elements, but takes only blocks that start at a multiple of
their size. So the signal is repeated, and each copy lies a little further off that grid: every
window then starts on it in one of the copies.
"""

from __future__ import annotations

import math

from mindspore import Tensor, ops

from ..compat.vmap import unrolled
from ..spec import Function, is_dynamic
from . import prims
from .geometry import Window
from .interfaces.basics import Basics

# In the time of copying one element of a long run.
_COST_OF_A_BLOCK, _COST_OF_AN_ELEMENT = 13, 6
# Below this many elements in the result, further launches cost more than they save.
FEWEST_ELEMENTS = 2**16
_LARGEST_BLOCK = 1024


def _copies(block: int, step: int) -> int:
    return block // math.gcd(block, step)


def best_block(window: Window) -> int | None:
    """None where the lookup of the signal as it is costs no more."""
    shape, dim, size, step = window
    is_known = not is_dynamic(shape)
    if dim != len(shape) - 1 or (is_known and math.prod(window.windows_shape) < FEWEST_ELEMENTS):
        return None

    def of_lookup(block: int) -> float:
        """For each element of the signal."""
        return size / step * min(_COST_OF_AN_ELEMENT, 1 + _COST_OF_A_BLOCK / block)

    def of_all(block: int) -> float:
        # Fresh memory costs as much again as the copy.
        return of_lookup(block) + 2 * _copies(block, step)

    block = min((n for n in range(1, _LARGEST_BLOCK + 1) if size % n == 0), key=of_all)
    run = window.windows * size if is_known and size == step else math.gcd(size, step)
    as_it_is = of_lookup(math.gcd(run, window.length) if is_known else 1)
    return block if of_all(block) < as_it_is else None


def by_shifted_copies(window: Window, block: int, device: Basics) -> Function:
    _, dim, size, step = window
    shift, copies = math.gcd(block, step), _copies(block, step)
    join, take, arange = unrolled(ops.Concat(dim)), device.take, device.arange
    guard = device.shape_guard(is_dynamic((window.length,)))

    def forward(x: Tensor) -> Tensor:
        outer, length = prims.shape_of(x)[:dim], prims.shape_of(x)[dim]
        x = guard(x, (size // (length + 1),), (0,))
        # There is always some padding, because kernels refuse an empty operand.
        padded = length + block - (length + block - shift) % block
        rows = join((x, prims.zeros(outer + (padded - length,), x.dtype)) * copies)
        # The modulo changes only a length below `size`, at which the guard stops the run.
        count = (length - size) % (length + 1) // step + 1
        starts = arange(0, count * step, step)
        copy = (copies - starts // shift % copies) % copies
        places = prims.expand((copy * padded + starts) // block, 1) + arange(0, size // block, 1)
        blocks = take(prims.reshape(rows, outer + (copies * padded // block, block)), places, dim)
        return prims.reshape(blocks, outer + (count, size))

    return forward
