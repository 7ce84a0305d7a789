"""Checks the arguments that describe windows over several axes."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor

from ...compat import tensors
from ...dispatch import Checks
from ...dispatch.checks import is_integer
from ...lowering.geometry import SAME, Slide
from ...spec import UNKNOWN, Extent, Shape

# The kernels get these numbers as the extents of a constant, where a graph takes no more.
_LARGEST = 2**31 - 1
_PACKED_AXES = 4


def is_several(value: Any) -> bool:
    return isinstance(value, (tuple, list))


def for_each_axis(check: Checks, name: str, value: Any, count: int) -> tuple:
    if not is_several(value):
        return (value,) * count
    rule = f"be one value, or have an entry for each of the {count} axes"
    check.require(len(value) == count, name, rule, value)
    return tuple(value)


def checked_sizes(check: Checks, sizes: Any, name: str = "input_sizes", blank: Any = ()) -> Any:
    """A tuple of extents. One that is ``blank`` stays as it is."""
    if not is_several(sizes) or not all(n is blank or is_integer(n) for n in sizes):
        raise TypeError(check.message(name, "be a tuple or list of ints", sizes))
    plain = tuple(n if n is blank or isinstance(n, Extent) else int(n) for n in sizes)
    check.require(
        not any(type(n) is int and n < 0 for n in plain), name, "have no negative extent", sizes
    )
    return plain


def _number(check: Checks, name: str, value: Any, least: int) -> int:
    number = check.integer(name, value, least)
    check.require(number <= _LARGEST, name, "be below 2**31", value)
    return number


def _padding(check: Checks, entry: Any) -> Any:
    if isinstance(entry, str) or is_several(entry):
        rule = f'be an int, a pair (before, after) or "{SAME}" for each axis'
        check.require(
            entry == SAME if isinstance(entry, str) else len(entry) == 2,
            "padding",
            rule,
            repr(entry),
        )
    if isinstance(entry, str):
        return SAME
    return tuple(_number(check, "padding", n, 0) for n in for_each_axis(check, "padding", entry, 2))


def unfitted_slides(
    check: Checks, axes: Any, size: Any, step: Any, dilation: Any, padding: Any, as_columns: bool
) -> tuple[Slide, ...]:
    names = ("kernel_size", "stride") if as_columns else ("size", "step")
    given = zip((*names, "dilation", "padding"), (size, step, dilation, padding))
    slides = tuple(
        Slide(
            axis,
            _number(check, names[0], size, int(as_columns)),
            _number(check, names[1], step, 1),
            _number(check, "dilation", dilation, 1),
            _padding(check, padding),
        )
        for axis, size, step, dilation, padding in zip(
            axes, *(for_each_axis(check, name, value, len(axes)) for name, value in given)
        )
    )
    check.require(
        max(s.span for s in slides) <= 2**58, "dilation", "give a span of at most 2**58", dilation
    )
    return slides


def window_slides(
    check: Checks, dim: Any, size: Any, step: Any, dilation: Any, padding: Any
) -> tuple[Slide, ...]:
    """For the arguments of ``unfold``. An axis may still be negative."""
    if not is_several(dim):
        dim, size, step, dilation, padding = (dim,), (size,), (step,), (dilation,), (padding,)
    check.require(len(dim) > 0, "dim", "have at least one axis", dim)
    axes = [check.integer("dim", axis) for axis in dim]
    return unfitted_slides(check, axes, size, step, dilation, padding, as_columns=False)


def fitted(check: Checks, shape: Shape, slides: tuple[Slide, ...], size: str) -> tuple[Slide, ...]:
    """Checks the slides against the signal. ``size`` is what the caller calls that argument."""
    rank, dim = len(shape), tuple(slide.axis for slide in slides)
    rule = f"be in [{-rank}, {rank}) for the shape {shape}"
    check.require(
        all(-rank <= axis < rank for axis in dim), "dim", rule, dim if dim[1:] else dim[0]
    )
    check.require(len({axis % rank for axis in dim}) == len(dim), "dim", "have distinct axes", dim)
    slides = tuple(slide._replace(axis=slide.axis % rank) for slide in slides)
    for slide in slides:
        length = shape[slide.axis]
        if length != UNKNOWN and slide.padding != SAME:
            rule = (
                f"fit the length {length} of axis {slide.axis}, with the dilation {slide.dilation} "
                f"and the padding {slide.padding}"
            )
            check.require(slide.span <= slide.padded(length), size, rule, slide.size)
    return slides


def as_arguments(slides: tuple[Slide, ...]) -> tuple[tuple, ...]:
    """The axes, sizes, steps, dilations and paddings."""
    return tuple(zip(*slides))


def packed(slides: tuple[Slide, ...]) -> list[Tensor]:
    """The kernels' operands: see ``slides_of`` in csrc/windows/patches.cc."""
    shapes = [(*s[:4], *((0, 0, 1) if s.padding == SAME else (*s.padding, 0))) for s in slides]
    return [
        tensors.empty(shape, ms.int8) for shape in (*shapes, *[()] * _PACKED_AXES)[:_PACKED_AXES]
    ]
