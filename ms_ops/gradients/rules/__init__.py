"""Backward rules for MindSpore's backward kernels, and mended ones for some forward operators.

They are registered on import, because MindSpore settles which rules it will use at the process's
first compiled gradient. Only the correction of a first derivative waits for ``enable``.
"""

from __future__ import annotations

from ...compat import compiles
from . import (  # noqa: F401
    activations,
    audit,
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

compiles.prepare()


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
    compiles.audit_graphs(audit.refuse_wrong_rules)
