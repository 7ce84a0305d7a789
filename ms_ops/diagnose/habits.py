"""Habits from torch, and gaps in MindSpore, each with what to write instead.

tests/test_habits.py runs each mistake and its replacement.
"""

from __future__ import annotations

import re
from typing import NamedTuple

WINDOWS_FIX = "For torch's sliding windows, use ms_ops.unfold(x, dim, size, step)."
_STFT_FIX = "Use ms_ops.stft or ms_ops.spectrogram, whose spectra are real and differentiable."


class Habit(NamedTuple):
    name: str
    error: str  # a pattern for the text of MindSpore's error
    line: str  # a pattern for the user's line
    message: str
    fix: str


def _lacks(operator: str) -> str:
    """How MindSpore says that an operator has no kernel, or no backward rule."""
    return rf"kernel {operator} unregistered|\[{operator}\]|{operator}'s bprop not defined"


TABLE = (
    Habit(
        "detach",
        r"Tensor' object has no attribute 'detach'",
        "",
        "A MindSpore tensor has no detach.",
        "Use ops.stop_gradient(x).",
    ),
    Habit(
        "clone", _lacks("Clone"), "", "Tensor.clone has no kernel for this device.", "Use x.copy()."
    ),
    Habit(
        "in place",
        _lacks(r"Inplace\w+"),
        r"\.\w+_\(",
        "This in-place method has no kernel for this device.",
        "",
    ),
    Habit(
        "scatter_add",
        _lacks("ScatterAddExt"),
        "",
        "scatter_add has no kernel for this device.",
        'Use ops.tensor_scatter_elements(x, index, src, dim, reduction="add").',
    ),
    Habit(
        "multinomial",
        _lacks("Multinomial(Ext)?"),
        "",
        "This multinomial has no kernel for this device, or no backward rule.",
        "Use ops.multinomial(ops.stop_gradient(weights), count).",
    ),
    Habit(
        "scale_factor",
        r"'scale_factor' option cannot currently be set",
        "",
        "ops.interpolate takes no scale_factor in this mode.",
        "Pass size=(height, width), or add recompute_scale_factor=True.",
    ),
    Habit(
        "reflect",
        r"(PadV3Grad|MirrorPadGrad|ReflectionPad\w*Grad)'s bprop|\[PadV3\], the input dims",
        "",
        "Reflect padding takes no 1-D input, and has no second derivative.",
        "Gather the padded positions, in a function under ms.jit: "
        "ops.gather(x, Tensor(np.pad(np.arange(n), width, 'reflect')), -1). "
        "ms_ops.stft pads by itself.",
    ),
    Habit(
        "complex",
        r"gradient not support for complex|FFT's bprop not defined",
        "",
        "MindSpore cannot differentiate this operator on complex numbers.",
        f"Compute on ops.real(z) and ops.imag(z). {_STFT_FIX}",
    ),
    Habit(
        "stft",
        r"STFT's bprop not defined",
        "",
        "The operator STFT has no backward rule.",
        _STFT_FIX,
    ),
    Habit(
        "relu",
        _lacks("(ReLU|ReluGrad)"),
        "",
        "The operator ReLU does not take this dtype.",
        "Use ms_ops.relu, which takes every float dtype.",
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


def matching(error: BaseException, line: str) -> Habit | None:
    text = str(error).partition("C++ Call Stack")[0]
    for habit in TABLE:
        if re.search(habit.error, text) and re.search(habit.line, line):
            return habit._replace(fix=habit.fix or out_of_place(line))
    return None
