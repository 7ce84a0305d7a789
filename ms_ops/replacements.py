"""Habits from torch, and gaps in MindSpore, each with what to write instead.

tests/diagnose/test_replacements.py runs each mistake and its replacement.
"""

from __future__ import annotations

import re
from typing import NamedTuple

LAST_RESORT = "Write this step with ms_ops.operator, which takes a backward rule of your own."
WINDOWS_FIX = "For torch's sliding windows, use ms_ops.unfold(x, dim, size, step)."
_STFT_FIX = "Use ms_ops.stft or ms_ops.spectrogram, whose spectra are real and differentiable."


class Replacement(NamedTuple):
    name: str
    error: str  # a pattern for the text of MindSpore's error
    fix: str
    message: str = ""  # if MindSpore's own words do not do
    line: str = ""  # a pattern for the user's line
    on_cpu_only: bool = False


def _no_kernel(operator: str) -> str:
    return rf"kernel {operator} unregistered|\[{operator}\]|kernelmod for op {operator} "


def _no_rule(operator: str) -> str:
    return rf"{operator}'s bprop not defined"


TABLE = (
    Replacement(
        "detach",
        r"Tensor' object has no attribute 'detach'",
        "Use ops.stop_gradient(x).",
        "A MindSpore tensor has no detach.",
    ),
    Replacement("clone", _no_kernel("Clone"), "Use x.copy()."),
    Replacement("in place", _no_kernel(r"Inplace\w+"), "", line=r"\.\w+_\("),
    Replacement(
        "scatter_add",
        _no_kernel("ScatterAddExt"),
        'Use ops.tensor_scatter_elements(x, index, src, dim, reduction="add").',
    ),
    Replacement(
        "multinomial",
        f"{_no_kernel('Multinomial(Ext)?')}|{_no_rule('Multinomial(Ext)?')}",
        "Use ops.multinomial(ops.stop_gradient(weights), count).",
    ),
    Replacement(
        "scale_factor",
        r"'scale_factor' option cannot currently be set",
        "Pass size=(height, width), or add recompute_scale_factor=True.",
        "ops.interpolate takes no scale_factor in this mode.",
    ),
    Replacement(
        "reflect",
        r"\[PadV3\], the input dims",
        "Add two axes, and take them off again: ops.pad(x[None, None], widths, 'reflect')[0, 0].",
        "This padding needs three axes or more.",
    ),
    Replacement(
        "complex",
        rf"gradient not support for complex|{_no_rule('FFT')}",
        "Keep real pairs, (..., 2), as ms_ops.stft gives them, and use ms_ops.complex_abs, "
        "complex_multiply, complex_angle and complex_polar. For a complex z, the pairs are "
        "ops.stack([ops.real(z), ops.imag(z)], -1).",
        "MindSpore cannot differentiate this operator on complex numbers.",
    ),
    Replacement("stft", _no_rule("STFT"), _STFT_FIX),
    Replacement(
        "relu", _no_kernel("(ReLU|ReluGrad)"), "Use ms_ops.relu, which takes every float dtype."
    ),
    Replacement(
        "patches",
        _no_kernel("ExtractImagePatches"),
        "Take p = ms_ops.unfold(x, (2, 3), size, stride) of an NCHW image, and then "
        "p.transpose(0, 4, 5, 1, 2, 3).reshape(len(x), -1, *p.shape[2:4]).",
    ),
    Replacement("im2col", _no_kernel("Im2ColExt"), "Use ms_ops.im2col, with the same arguments."),
    Replacement("col2im", _no_kernel("Col2ImExt"), "Use ms_ops.col2im, with the same arguments."),
    Replacement(
        "roll",
        _no_kernel("Roll"),
        "Use ops.gather(x, (ops.arange(x.shape[dim]) - shift) % x.shape[dim], dim).",
    ),
    Replacement(
        "einsum",
        _no_kernel("Einsum"),
        "Use ops.matmul or ops.tensor_dot, after a transpose: 'bid,bjd->bij' is "
        "ops.matmul(a, b.swapaxes(1, 2)).",
    ),
    Replacement(
        "rms_norm",
        _no_kernel("RmsNorm"),
        "Use x * ops.rsqrt((x * x).mean(-1, True) + epsilon) * gamma.",
    ),
    Replacement(
        "layer_norm",
        _no_kernel("LayerNormExt"),
        "Use nn.LayerNorm(shape, epsilon=1e-5), or ops.LayerNorm(-1, -1, 1e-5)(x, gain, bias)[0].",
    ),
    Replacement(
        "instance_norm",
        _no_kernel("InstanceNorm"),
        "Use nn.GroupNorm(channels, channels), which keeps no running statistics.",
    ),
    Replacement(
        "finfo",
        r"data type <class '\S+'> not inexact",
        "For bfloat16, write -3.38e38 for its min, 3.38e38 for its max and 0.0078125 for its eps. "
        "For another dtype, read np.finfo(mindspore.dtype_to_nptype(dtype)) outside the function.",
        "np.finfo knows neither bfloat16 nor MindSpore's dtypes.",
    ),
    Replacement(
        "selu",
        "^SeLU is wrong",
        "Take the gradient with ms_ops.grad, or write "
        "1.0507 * ops.where(x > 0, x, 1.67326 * ops.expm1(ops.minimum(x, 0))).",
        "On a CPU, MindSpore's rule for selu is wrong for negative inputs.",
        on_cpu_only=True,
    ),
    Replacement(
        "fractional pool",
        rf"{_no_rule('Fractional(Avg|Max)Pool[A-Za-z0-9]*')}|\[Fractional\w+\]",
        "For any output size, use ops.adaptive_avg_pool2d or adaptive_max_pool2d, whose regions "
        "are not random.",
    ),
    Replacement(
        "lstm",
        _no_rule(r"(LSTMGrad\w*|DynamicRNNGrad)"),
        "Loop over the time steps with nn.LSTMCell.",
    ),
)

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
# The functions whose source holds an `if`, and the primitives behind them.
_PRIMITIVES = {
    "zeros_like": "ops.ZerosLike()",
    "ones_like": "ops.OnesLike()",
    "where": "ops.Select()",
    "zeros": "ops.Zeros()",
    "ones": "ops.Ones()",
}


def out_of_place(line: str) -> str:
    """The advice for a line that calls an in-place method."""
    match = re.search(r"([\w.]+)\.(\w+)_\((.*)\)", line)
    if not match:
        return "Call the method without its underscore, and assign the result."
    name, method, arguments = match.groups()
    if method in _ARITHMETIC and "," not in arguments:
        operand = arguments if re.fullmatch(r"[\w.]+", arguments) else f"({arguments})"
        return f"Write {name} = {name} {_ARITHMETIC[method]} {operand}"
    return f"Write {name} = {name}.{method}({arguments})"


def primitive_for(function: str) -> str:
    """The advice for a function that a Cell's bprop cannot call in a graph."""
    primitive = _PRIMITIVES.get(function)
    instead = (
        f"Use {primitive} in place of ops.{function}"
        if primitive
        else f"Use primitive classes, with no if or for, in place of {function}"
    )
    return f"{instead}; or write the Cell with ms_ops.operator, whose backward has no such limit."


def matching(error: object, line: str = "") -> Replacement | None:
    """The row for an error, which arose on this line of the user's."""
    text = str(error).partition("C++ Call Stack")[0]
    for row in TABLE:
        if re.search(row.error, text) and re.search(row.line, line):
            return row._replace(fix=row.fix or out_of_place(line))
    return None
