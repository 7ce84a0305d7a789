"""Backward rules for MindSpore's backward kernels, and mended ones for some forward operators.

They are registered on import, because MindSpore settles which rules it will use at the process's
first compiled gradient. A correction that could surprise other code waits for one of our gradients.
"""

from __future__ import annotations

from ...compat import compiles, vmap
from . import (  # noqa: F401
    activations,
    audit,
    composites,
    convolution,
    elementwise,
    indexing,
    linalg,
    losses,
    norms,
    pooling,
    recurrent,
    reductions,
    resampling,
    scans,
    slices,
    spectral,
)

compiles.prepare()


def use_rules() -> None:
    """Each of our gradient functions calls this, eagerly or while it is traced."""
    compiles.note_our_gradient()
    vmap.honour_marks()
    compiles.audit_graphs(audit.refuse_wrong_rules)


def enable_gradient_rules() -> None:
    """Gives MindSpore's own gradient functions, in a graph, every rule that ms_ops's have.

    It lasts for the rest of the process.

    Examples:
        >>> ms_ops.enable_gradient_rules()
        >>> slope = ms.jit(ms.grad(ms.ops.selu))(ms.Tensor([-2.0]))
        >>> round(slope.item(), 3)
        0.238
    """
    use_rules()
    compiles.count_every_graph_as_ours()
