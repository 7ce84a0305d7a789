"""Finds MindSpore's wrong rules in a graph, in a process where they can no longer be replaced."""

from __future__ import annotations

import re
import warnings

# The rest of one node's text. A constant operand is printed whole, so that may span lines.
_REST = r"(?:(?!\n +%)[\s\S])*?"
_CONSTANT_PAD = rf'= PadV3\({_REST}mode: "constant"'

# Each of these tables has, by primitive, the call that users know and what shows in a graph.
_WRONG = {
    "SeLU": ("selu", r"/Grad_SeLU\b"),
    "PadV3": ("pad", rf"{_CONSTANT_PAD}{_REST}/Grad_PadV3\b"),
}
_WRONG_WHEN_NESTED = {
    "LayerNorm": ("LayerNorm", r"LayerNormGradGrad\("),
    "MatrixDeterminant": ("det or slogdet", rf"= MatrixInverse\({_REST}adjoint: Bool\(1\)"),
    "SoftmaxCrossEntropyWithLogits": (
        "SoftmaxCrossEntropyWithLogits",
        r"\bSoftmaxCrossEntropyWithLogits\(",
    ),
    "Svd": ("svd", r"Svd\("),
    "PadV3": ("pad", _CONSTANT_PAD),
}
# A gradient may be right in spite of these last two, so they only warn.
_WRONG_FOR_SOME_VALUES = {"L2Normalize": ("L2Normalize", r"= L2NormalizeGrad\(")}
_WRONG_IF_DIFFERENTIATED = {
    "SeLU": ("selu", r"= SeLU\("),
    "PadV3": ("pad", _CONSTANT_PAD),
    "L2Normalize": ("L2Normalize", r"= L2Normalize\("),
}

_CAUSE = (
    "ms_ops can no longer replace it if a gradient was compiled before ms_ops was imported, or for "
    "another device. Import ms_ops first, and keep a process to one device."
)


def report_wrong_rules(graph: str, built_in: set[str], is_forward: bool) -> None:
    def found(table: dict[str, tuple[str, str]]) -> list[str]:
        signs = (entry for name, entry in table.items() if name in built_in)
        return [call for call, sign in signs if re.search(sign, graph)]

    is_nested = "Gradients/Gradients" in graph
    for call in found(_WRONG) + found(_WRONG_WHEN_NESTED if is_nested else {}):
        raise RuntimeError(f"MindSpore's own rule for {call} is wrong. {_CAUSE}")
    for call in found(_WRONG_IF_DIFFERENTIATED if is_forward else _WRONG_FOR_SOME_VALUES):
        message = f"MindSpore's own rule for {call} may make this gradient wrong. {_CAUSE}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
