"""Backward rules for MindSpore's backward kernels, and mended ones for some forward operators.

They are registered on import, because MindSpore settles which rules it will use at the process's
first compiled gradient. Only the correction of a first derivative waits for ``enable``.
"""

from __future__ import annotations

import re

from ...compat import bprops
from . import (  # noqa: F401
    activations,
    convolution,
    corrections,
    indexing,
    linalg,
    losses,
    norms,
    pooling,
    recurrent,
    reductions,
    resampling,
    spectral,
)

# What shows in a graph where a built-in rule gave a wrong number, and the call that it stands for.
_WRONG_WHEN_NESTED = {
    r"LayerNormGradGrad\(": "LayerNorm",
    r"MatrixInverse\(.*adjoint: Bool\(1\)": "det or slogdet",
    r"\bSoftmaxCrossEntropyWithLogits\(": "SoftmaxCrossEntropyWithLogits",
    r"Svd\(": "svd",
    r'PadV3\(.*mode: "constant"': "pad",
}
_WRONG_AT_FIRST_ORDER = {r"(?s)SeLU\(.*EluGrad\(": "selu"}

bprops.prepare()


def _refuse_wrong_rules(graph: str) -> None:
    is_nested = "Gradients/Gradients" in graph
    for sign, call in {
        **_WRONG_AT_FIRST_ORDER,
        **(_WRONG_WHEN_NESTED if is_nested else {}),
    }.items():
        if re.search(sign, graph):
            raise RuntimeError(
                f"MindSpore's own rule for {call} is wrong, and ms_ops can no longer replace it, "
                "because a gradient was compiled before ms_ops was imported, or for another "
                "device. Import ms_ops first, and keep a process to one device."
            )


def enable_gradient_rules() -> None:
    """Gives MindSpore's own gradient functions, in a graph, every rule that ms_ops's have.

    ``ms_ops.grad`` and its kin call this themselves. It lasts for the rest of the process.

    Examples:
        >>> ms_ops.enable_gradient_rules()
        >>> slope = ms.jit(ms.grad(ms.ops.selu))(ms.Tensor([-2.0]))
        >>> round(slope.item(), 3)
        0.238
    """
    corrections.Switch.is_on = True
    bprops.audit_graphs(_refuse_wrong_rules)
