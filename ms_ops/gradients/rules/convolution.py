"""Convolutions. Each is bilinear, so its gradients' gradients are convolutions again."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor

from ...spec import Function, Spec
from .simple import kernels, number_of, reshape, shape_of, zeros_like
from .table import ON_CPU, Attributes, kernel, planned_bprop


def _triple(attributes: Attributes) -> tuple:
    """Conv3D, and the kernels for the gradients of its input and its weight."""
    names = "Conv3D", "Conv3DBackpropInput", "Conv3DBackpropFilter"
    strides, dilations = attributes["strides"], attributes["dilations"]
    return tuple(kernel(name, attributes, stride=strides, dilation=dilations) for name in names)


@planned_bprop("Conv3D", replaces=ON_CPU)
def _conv3d(x: Spec, weight: Spec, out: Spec, *, attributes: Attributes) -> Function:
    _, for_input, for_weight = _triple(attributes)

    def bprop(x: Tensor, weight: Tensor, dout: Tensor) -> tuple:
        return for_input(weight, dout, shape_of(x)), for_weight(x, dout, shape_of(weight))

    return bprop


@planned_bprop("Conv3DTranspose", replaces=ON_CPU)
def _conv3d_transpose(x: Spec, weight: Spec, out: Spec, *, attributes: Attributes) -> Function:
    # The padding is known by now, whatever the mode was.
    own = {
        "out_channel": attributes["in_channel"],
        "pad": attributes["pad_list"],
        "pad_mode": "pad",
    }
    convolve, _, for_weight = _triple({**attributes, **own})

    def bprop(x: Tensor, weight: Tensor, dout: Tensor) -> tuple:
        return convolve(dout, weight), for_weight(dout, x, shape_of(weight))

    return bprop


@planned_bprop("Conv3DBackpropInput")
def _conv3d_input(
    weight: Spec, dy: Spec, shape: Any, out: Spec, *, attributes: Attributes
) -> Function:
    convolve, _, for_weight = _triple(attributes)

    def bprop(weight: Tensor, dy: Tensor, dout: Tensor) -> tuple:
        return for_weight(dout, dy, shape_of(weight)), convolve(dout, weight)

    return bprop


@planned_bprop("Conv3DBackpropFilter")
def _conv3d_weight(x: Spec, dy: Spec, shape: Any, out: Spec, *, attributes: Attributes) -> Function:
    convolve, for_input, _ = _triple(attributes)

    def bprop(x: Tensor, dy: Tensor, dout: Tensor) -> tuple:
        return for_input(dout, dy, shape_of(x)), convolve(x, dout)

    return bprop


@planned_bprop("ConvolutionGrad", "ConvolutionStrGrad")
def _convolution(
    dy: Spec,
    x: Spec,
    weight: Spec,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    computed: tuple,
    out: Any,
    *,
    name: str,
) -> Function:
    forward, own = getattr(kernels, name.removesuffix("Grad"))(), getattr(kernels, name)()
    if "Str" in name:
        padding = {number_of(name, "padding", text): text for text in ("same", "valid")}[padding]

    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        return forward(
            x, weight, None, stride, padding, dilation, transposed, output_padding, groups
        )

    def backward(dy: Tensor, x: Tensor, weight: Tensor, mask: tuple) -> tuple:
        return own(
            dy, x, weight, None, stride, padding, dilation, transposed, output_padding, groups, mask
        )

    has_dx, has_dweight, has_dbias = map(bool, (*computed[:2], computed[2] and bias is not None))

    def bprop(dy: Tensor, x: Tensor, weight: Tensor, dout: tuple) -> tuple:
        of_dy, of_x, of_weight = zeros_like(dy), zeros_like(x), zeros_like(weight)
        if has_dx:
            of_dy = of_dy + convolve(dout[0], weight)
            of_weight = backward(dy, dout[0], weight, (0, 1, 0))[1]
        if has_dweight:
            of_dy = of_dy + convolve(x, dout[1])
            of_x = backward(dy, x, dout[1], (1, 0, 0))[0]
        if has_dbias:
            of_dy = of_dy + reshape(dout[2], (-1,) + (1,) * (len(dy.shape) - 2))
        return of_dy, of_x, of_weight

    return bprop
