"""The window operators in MindSpore's primitives."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...compat import source
from ...dispatch import Form
from ...lowering import Device, prims
from ...lowering.geometry import Window
from ...spec import Function, Spec, is_dynamic, is_empty, sum_dtype


def unfold(window: Window, dtype: Any, device: Device) -> Form:
    """Returns ``x -> windows``."""
    device.require_dtype("unfold", "x", Spec(window.shape, dtype), float64=True)
    form, wide = device.unfolder(window), device.movable(dtype)
    windows = form.forward

    def widened(x: Tensor) -> Tensor:
        return prims.cast(windows(prims.cast(x, wide)), dtype)

    return form if wide == dtype else Form(widened, may_return_view=False)


def unfold_grad(window: Window, grad_out: Spec, sizes: Any, device: Device) -> Function:
    """Returns ``(grad_out, input_sizes) -> signal``. ``sizes`` is that argument, Nones and all."""
    dtype, dynamic = grad_out.dtype, is_dynamic(window.shape, grad_out.shape)
    device.require_dtype("unfold_grad", "grad_out", grad_out)
    if not dynamic and is_empty(window.windows_shape):
        return prims.constant_zeros(window.shape, dtype)
    wide = sum_dtype(dtype)
    widen, narrow = prims.converter(dtype, wide), prims.converter(wide, dtype)
    add = device.overlap_adder(window, wide, dynamic)
    shape, dim, size, step = window

    def run_static(grad_out: Tensor) -> Tensor:
        return narrow(add(widen(grad_out), shape))

    def run_dynamic(grad_out: Tensor, input_sizes: Any) -> Tensor:
        signal = tuple(input_sizes)
        windows = (signal[dim] - size) // step + 1
        wanted = signal[:dim] + (windows,) + signal[dim + 1 :] + (size,)
        too_short = size // (signal[dim] + 1)
        given = prims.shape_of(grad_out) + (too_short,)
        grad_out = device.require_shape(grad_out, given, wanted + (0,))
        return narrow(add(widen(grad_out), signal))

    if dynamic and None in sizes:
        extents = (
            f"shape_of(grad_out)[{axis}]" if extent is None else f"input_sizes[{axis}]"
            for axis, extent in enumerate(sizes)
        )
        line = f"return add(grad_out, {source.as_tuple(extents)})"
        parameters = "grad_out", "input_sizes"
        return source.function(parameters, line, add=run_dynamic, shape_of=prims.shape_of)
    return run_dynamic if dynamic else run_static
