"""Resizing, padding and sampling on a grid."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ...compat.rules import in_graph, pullback_in_graph
from ...spec import UNKNOWN_RANK, Function, Spec
from .simple import (
    absolute,
    broadcast,
    cast,
    floor,
    gather_elements,
    is_static,
    kernels,
    number_of,
    ones_where,
    part,
    reshape,
    shape_of,
    stop,
    zero_unless,
    zeros_like,
)
from .table import ON_CPU, Attributes, decomposition, kernel, linear, planned_bprop

_COORDINATES = {
    number_of("ResizeLinear1D", "coordinate_transformation_mode", name): name
    for name in ("asymmetric", "align_corners", "half_pixel")
}
_LINEAR, _NEAREST = (
    number_of("GridSampler2D", "interpolation_mode", name) for name in ("bilinear", "nearest")
)
_ZEROS, _REFLECTION = (
    number_of("GridSampler2D", "padding_mode", name) for name in ("zeros", "reflection")
)


def _resized_by(forward: Function) -> Function:
    return lambda dy, x, aligned, halves: (forward(aligned, halves), dy.shape[2:])


linear("ResizeBilinearGrad", _resized_by(kernels.ResizeBilinearV2))
linear("ResizeBicubicGrad", _resized_by(kernels.ResizeBicubic))
linear("ResizeNearestNeighborV2Grad", _resized_by(kernels.ResizeNearestNeighborV2))
linear(
    "ResizeNearestNeighborGrad",
    lambda dy, size, aligned, halves: (
        kernels.ResizeNearestNeighbor(dy.shape[2:], aligned, halves),
    ),
)
linear(
    "ResizeLinear1DGrad",
    lambda dy, x, mode: (kernels.ResizeLinear1D(_COORDINATES[mode]), dy.shape[2:]),
)
linear(
    "UpsampleTrilinear3DGrad",
    lambda dy, shape, size, scales, aligned: (kernels.UpsampleTrilinear3D(aligned), size, scales),
)


def _declare_forward_as_adjoint(name: str) -> None:
    """These backward kernels take the input or its shape, and then the forward's own constants."""

    def forward() -> Any:
        return getattr(kernels, name)()

    if "Pad" in name:
        linear(f"{name}Grad", lambda dy, x, padding: (forward(), padding))
    elif "Nearest" in name:
        linear(f"{name}Grad", lambda dy, shape, size, scales: (forward(), size, scales))
    else:
        linear(
            f"{name}Grad",
            lambda dy, shape, size, scales, aligned: (forward(), size, scales, aligned),
        )


for _name in ("UpsampleNearest", "ReflectionPad", "ReplicationPad"):
    for _rank in (1, 2, 3):
        _declare_forward_as_adjoint(f"{_name}{_rank}D")
for _name in ("UpsampleLinear1D", "UpsampleBilinear2D", "UpsampleBicubic2D"):
    _declare_forward_as_adjoint(_name)

linear("AffineGridGrad", lambda dy, size, *, attributes: (kernel("AffineGrid", attributes), size))
linear("PadV3Grad", lambda dy, padding, *, attributes: (kernel("PadV3", attributes), padding, None))
linear(
    "MirrorPadGrad", lambda dy, padding, *, attributes: (kernel("MirrorPad", attributes), padding)
)


@planned_bprop("MirrorPad", replaces=ON_CPU)
def _mirror_pad(x: Spec, padding: Any, out: Spec, *, attributes: Attributes) -> Function:
    pad, backward = kernel("MirrorPad", attributes), kernel("MirrorPadGrad", attributes)

    def padded(dy: Tensor, padding: Tensor, out: Tensor, dout: Tensor) -> tuple:
        return pad(dout, padding), zeros_like(padding)

    with_rule = in_graph(padded, 2, None)

    def bprop(x: Tensor, padding: Any, dout: Tensor) -> tuple:
        if is_static(x):
            return (backward(dout, padding),)
        # Under dynamic shapes, the kernel declares the padded shape for its result.
        return (with_rule(reshape(stop(backward(dout, padding)), shape_of(x)), dout, padding),)

    return bprop


@ops.constexpr
def _crop(padding: Any, rank: int, in_pairs: bool) -> tuple:
    """Where the input lies in a padded tensor, and the padding that puts back what was cut off."""
    amounts = [int(n) for n in (padding.asnumpy() if isinstance(padding, Tensor) else padding)]
    half = len(amounts) // 2
    pairs = list(
        zip(amounts[::2], amounts[1::2]) if in_pairs else zip(amounts[:half], amounts[half:])
    )
    pairs = [(0, 0)] * (rank - half) + pairs[::-1]
    starts = tuple(max(before, 0) for before, _ in pairs)
    ends = tuple(-after if after > 0 else 2**62 for _, after in pairs)
    return starts, ends, tuple(max(-n, 0) for n in amounts)


@planned_bprop(
    "PadV3",
    replaces=ON_CPU.wrong(1, lambda node: node.attributes["mode"] == "constant", lambda *_: False),
)
def _pad(x: Spec, padding: Any, value: Any, out: Spec, *, attributes: Attributes) -> Function:
    """With a constant, it is wrong in a graph from the second run on."""
    pad, backward = kernel("PadV3", attributes), kernel("PadV3Grad", attributes)
    is_constant, in_pairs = (
        attributes["mode"] == "constant",
        attributes.get("paddings_contiguous", True),
    )
    # In a graph, the CPU's kernel gives wrong values for a negative padding from its second run on.
    crops = x.shape != UNKNOWN_RANK
    rank, zero = len(x.shape), Tensor(0, x.dtype)

    def bprop(padding: Any, dout: Tensor) -> tuple:
        if not is_constant:
            return (backward(dout, padding),)
        if crops and ops.isconstant(padding):
            starts, ends, cut = _crop(padding, rank, in_pairs)
            inside = kernels.StridedSlice()(dout, starts, ends, (1,) * rank)
            return (pad(inside, cut, zero) if max(cut) else inside,)
        if isinstance(padding, Tensor):
            return (pad(dout, -padding, zero),)
        return (pad(dout, -Tensor(padding, ms.int64), zero),)

    return bprop


def _clipped(x: Tensor, high: int) -> Tensor:
    return zero_unless(x > 0, x) - zero_unless(x >= high, x - high)


def _source_coordinate(t: Tensor, size: int, padding: int, aligned: bool) -> Tensor:
    t = (t + 1) * ((size - 1) / 2) if aligned else (t + 1) * (size / 2) - 0.5
    span, low = (size - 1, 0.0) if aligned else (size, -0.5)
    if padding == _REFLECTION:
        # With a single pixel any span will do, since the coordinate is clipped to that.
        span, distance = span + 1 // (span + 1), absolute(t - low)
        t = span - absolute(distance - stop(floor(distance / (2 * span))) * (2 * span) - span) + low
    return t if padding == _ZEROS else _clipped(t, size - 1)


def _sampled(x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> tuple:
    """(batch, channels, points), as a weighted sum over the corners round each point."""
    sizes = x.shape[2:]
    points, flat = reshape(grid, (x.shape[0], 1, -1, len(sizes))), reshape(x, x.shape[:2] + (-1,))
    corners: list[tuple] = [(0, 1.0)]
    for axis in range(len(sizes)):
        t = reshape(part(points, 3, len(sizes) - 1 - axis, 1), points.shape[:3])
        t = _source_coordinate(t, sizes[axis], padding, aligned)
        low = stop(floor(t) if mode == _LINEAR else ops.round(t))
        sides = [(low, low + 1 - t), (low + 1, t - low)] if mode == _LINEAR else [(low, 1.0)]
        extended = []
        for position, share in sides:
            inside = _clipped(position, sizes[axis] - 1)
            share = ones_where(inside == position, t) * share
            for index, weight in corners:
                extended.append((cast(inside, ms.int32) + index * sizes[axis], weight * share))
        corners = extended
    result = 0
    for index, weight in corners:
        everywhere = broadcast(index, x.shape[:2] + index.shape[2:])
        result = result + gather_elements(flat, 2, everywhere) * weight
    return (result,)


_through_sampling = pullback_in_graph(_sampled, 5)


@decomposition("GridSampler2DGrad", "GridSampler3DGrad")
def _grid_sample(
    dy: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool, mask: Any
) -> tuple:
    if mode != _LINEAR and mode != _NEAREST:
        raise ValueError("A second derivative of grid_sample needs mode='bilinear' or 'nearest'.")
    cotangent = reshape(dy, x.shape[:2] + (-1,))
    return _through_sampling(x, grid, mode, padding, aligned, (cotangent,))
