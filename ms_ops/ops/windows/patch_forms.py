"""Windows over several axes in MindSpore's primitives, one axis after another.

A form is written out with its numbers, since arithmetic on shapes is slow to compile.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...compat import source
from ...compat.vmap import unrolled
from ...lowering import Device, prims
from ...lowering.geometry import SAME, Slide, Window, columns_shape, windows_shape
from ...spec import (
    UNKNOWN,
    Extent,
    Function,
    Shape,
    Spec,
    extent_source,
    is_dynamic,
    is_empty,
    sum_dtype,
)
from . import primitives

Slides = Sequence[Slide]
# A plan keeps a table of up to this many places, which spares each call several launches.
MOST_CONSTANT_PLACES = 2**12


class _Steps:
    """The lines of a form that changes ``x`` again and again, and the shape that it has by now."""

    def __init__(self, shape: Shape, dtype: Any, device: Device) -> None:
        self.shape, self.dtype, self.lowering = shape, dtype, device
        self.lines: list[str] = []
        self.helpers: dict[str, Any] = {"shape_of": prims.shape_of}

    def call(self, function: Any, *operands: Any) -> str:
        """The source of a call. An operand is source itself, extents, or any constant."""

        def written(item: Any) -> str:
            if isinstance(item, (tuple, list)):
                return source.as_tuple(map(written, item))
            if isinstance(item, (int, str)):
                return item if isinstance(item, str) else extent_source(item)
            name = f"helper{len(self.helpers)}"
            self.helpers[name] = item
            return name

        return f"{written(function)}({', '.join(map(written, operands))})"

    def then(self, shape: Sequence[int], function: Any, *operands: Any) -> None:
        self.lines.append(f"x = {self.call(function, *operands)}")
        self.shape = tuple(shape)

    def reshape(self, *shape: int) -> None:
        self.then(shape, prims.reshape, "x", shape)

    def transpose(self, *order: int) -> None:
        if order != tuple(sorted(order)):
            self.then([self.shape[axis] for axis in order], prims.transpose, "x", order)

    def cast(self, dtype: Any) -> None:
        if dtype != self.dtype:
            self.then(self.shape, prims.cast, "x", dtype)
        self.dtype = dtype

    def with_extent(self, axis: int, *extents: int) -> Shape:
        return (*self.shape[:axis], *extents, *self.shape[axis + 1 :])

    def append_zeros(self, axis: int, count: int) -> None:
        zeros = self.call(prims.zeros, self.with_extent(axis, count), self.dtype)
        longer = self.with_extent(axis, self.shape[axis] + count)
        self.then(longer, unrolled(ops.Concat(axis)), ("x", zeros))

    def require(self, signal: Shape, slides: Slides, given: Any = (), wanted: Any = ()) -> None:
        """Stops a run in which a window does not fit, or two tuples of extents differ."""
        open_ended = [s for s in slides if signal[s.axis] == UNKNOWN and s.padding != SAME]
        misfits = [max(s.span, 0) // (s.padded(signal[s.axis]) + 1) for s in open_ended]
        if is_dynamic((*given, *misfits), wanted):
            wanted = (*wanted, *[0] * len(misfits))
            self.then(self.shape, self.lowering.require_shape, "x", (*given, *misfits), wanted)

    def function(self, *parameters: str) -> Function:
        lines = f"x = given = {parameters[0]}", *self.lines, "return x"
        return source.function(parameters, *lines, **self.helpers)


def _read_from(name: str, shape: Shape) -> Shape:
    return tuple(Extent(f"{name}[{axis}]") if n == UNKNOWN else n for axis, n in enumerate(shape))


def _places(slide: Slide, device: Device) -> Function:
    """Returns ``(length, before, windows) -> (windows, size)``. Padding is at ``length``."""
    _, size, step, dilation, padding = slide
    arange, clamp, select, is_padded = device.arange, device.clamp, device.select, padding != (0, 0)

    def places(length: Any, before: Any, windows: Any) -> Tensor:
        starts = prims.expand(arange(0 - before, windows * step - before, step), 1)
        found = starts + arange(0, size * dilation, dilation)
        if not is_padded:
            return found
        inside = prims.equal(clamp(found, length + 1), found)
        return select(inside, found, prims.zeros_like(found) + prims.scalar(length, ms.int64))

    return places


def _look_up(steps: _Steps, slide: Slide, length: int, axis: int) -> Any:
    """A slide's places, or their source, along ``axis``, which gets a row of zeros."""
    if slide.padding != (0, 0):
        steps.append_zeros(axis, 1)
    before, windows = slide.before(length), slide.windows(length)
    if length == UNKNOWN or windows * slide.size > MOST_CONSTANT_PLACES:
        return steps.call(_places(slide, steps.lowering), length, before, windows)
    found = (
        np.arange(windows)[:, None] * slide.step + np.arange(slide.size) * slide.dilation - before
    )
    return Tensor(np.where((found >= 0) & (found < length), found, length))


def _take_windows(steps: _Steps, signal: Shape, slides: Slides) -> None:
    for slide in sorted(slides, reverse=True):
        axis, length = slide.axis, signal[slide.axis]
        places = _look_up(steps, slide, length, axis)
        shape = steps.with_extent(axis, slide.windows(length), slide.size)
        steps.then(shape, steps.lowering.take, "x", places, axis)
    moved = [axis + sum(s.axis < axis for s in slides) for axis in range(len(signal))]
    steps.transpose(*moved, *(moved[slide.axis] + 1 for slide in slides))


def _take_columns(steps: _Steps, signal: Shape, slides: Slides) -> None:
    """Each lookup puts its taps before those of the later axes, so nothing is transposed."""
    arange = steps.lowering.arange

    def among_taps(places: Tensor, taps: int) -> Tensor:
        rows = prims.expand(prims.transpose(places, (1, 0)), 1) * taps
        return rows + prims.expand(arange(0, taps, 1), 1)

    taps = windows = 1
    for slide in reversed(slides):
        outer, length = math.prod(signal[: slide.axis]), signal[slide.axis]
        steps.reshape(outer, length, taps * windows)
        places = steps.call(among_taps, _look_up(steps, slide, length, 1), taps)
        steps.reshape(outer, steps.shape[1] * taps, windows)
        steps.then((), steps.lowering.take, "x", places, 1)
        taps, windows = taps * slide.size, windows * slide.windows(length)
    steps.reshape(*columns_shape(signal, slides))


def take(name: str, x: Spec, slides: Slides, device: Device) -> Function:
    """Returns ``x -> windows``, or the columns for "im2col"."""
    device.require_dtype(name, "x", x, float64=True)
    signal, as_columns = _read_from("shape_of(given)", x.shape), name == "im2col"
    steps = _Steps(signal, x.dtype, device)
    steps.require(signal, slides)
    if is_empty(signal) or not all(slide.size for slide in slides):
        shape = (columns_shape if as_columns else windows_shape)(signal, slides)
        steps.then(shape, prims.depend, steps.call(prims.zeros, shape, x.dtype), "x")
        return steps.function("x")
    steps.cast(device.movable(x.dtype))
    (_take_columns if as_columns else _take_windows)(steps, signal, slides)
    steps.cast(x.dtype)
    return steps.function("x")


def _add_last_taps(steps: _Steps, slide: Slide, length: int) -> None:
    axis, size, step, dilation, _ = slide
    last, padded = len(steps.shape) - 1, slide.padded(length) + dilation - 1
    # A place is window * step + tap * dilation, so the two may change roles.
    if dilation > step and length != UNKNOWN:
        steps.transpose(*range(axis), last, *range(axis + 1, last), axis)
        size, step, dilation = steps.shape[-1], dilation, step
        padded = slide.span - 1 + size * dilation
    others = steps.shape[:-1]
    if dilation > 1:
        steps.reshape(math.prod(others) * size, 1)
        steps.append_zeros(1, dilation - 1)
        steps.reshape(*others, size * dilation)
    summed = (*others[:axis], padded, *others[axis + 1 :])
    window, given = Window(summed, axis, size * dilation, step), Spec(steps.shape, steps.dtype)
    add = primitives.unfold_grad(window, given, summed, steps.lowering)
    steps.then(summed, add, "x", *[summed] * is_dynamic(summed))
    if slide.padding != (0, 0) or slide.dilation > 1:
        cut, before = steps.lowering.cutter(last, axis), slide.before(length)
        steps.then(steps.with_extent(axis, length), cut, "x", before, before + length)


def _add_columns(steps: _Steps, signal: Shape, slides: Slides) -> None:
    count, spatial = len(slides), signal[-len(slides) :]
    slides = [slide._replace(axis=1 + n) for n, slide in enumerate(slides)]
    planes, *windows = windows_shape((math.prod(signal[:-count]), *spatial), slides)
    steps.reshape(planes, *windows[count:], *windows[:count])
    steps.transpose(0, *range(1 + count, 1 + 2 * count), *range(1, 1 + count))
    for slide in reversed(slides):
        _add_last_taps(steps, slide, spatial[slide.axis - 1])
    steps.reshape(*signal)


def _divide_by_coverage(steps: _Steps, signal: Shape, slides: Slides) -> None:
    plane = (1, *signal[-len(slides) :])
    shape = columns_shape(plane, [s._replace(axis=1 + n) for n, s in enumerate(slides)])
    steps.lines += ["sums = x", f"x = {steps.call(prims.zeros, shape, steps.dtype)} + 1"]
    _add_columns(steps, plane, slides)
    one = steps.call(prims.scalar, 1, steps.dtype)
    steps.lines.append(f"x = sums / {steps.call(prims.maximum, 'x', one)}")


def add(
    name: str, patches: Spec, shape: Shape, slides: Slides, is_mean: bool, device: Device
) -> Function:
    """Returns ``(patches, sizes) -> signal``, with the argument names of the operator ``name``."""
    as_columns = name == "col2im"
    parameters = ("columns", "output_size") if as_columns else ("grad_out", "input_sizes")
    device.require_dtype(name, parameters[0], patches)
    # An unknown extent knows its source, in the operator's own variables.
    steps = _Steps(patches.shape, patches.dtype, device)
    steps.lines.append(f"a0, a1 = {', '.join(parameters)}")
    wanted = (columns_shape if as_columns else windows_shape)(shape, slides)
    steps.require(shape, slides, patches.shape, wanted)
    steps.shape = wanted
    if is_empty(wanted):
        steps.then(shape, prims.depend, steps.call(prims.zeros, shape, patches.dtype), "x")
        return steps.function(*parameters)
    steps.cast(sum_dtype(patches.dtype))
    if as_columns:
        _add_columns(steps, shape, slides)
    for slide in () if as_columns else reversed(slides):
        _add_last_taps(steps, slide, shape[slide.axis])
    if is_mean:
        _divide_by_coverage(steps, shape, slides)
    steps.cast(patches.dtype)
    return steps.function(*parameters)
