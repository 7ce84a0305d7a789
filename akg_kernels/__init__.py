"""Kernels in MindSpore's hybrid DSL, which AKG compiles. Nothing here imports ms_ops.

A hybrid kernel can take neither a number as an argument nor tensors of varying rank, and a
reshape around it copies. So each function here writes the kernel for one call's shapes, and
returns its DSL source: a function named ``kernel``.
"""

from .relu import mask
from .windows import unfold, unfold_grad, unfold_grad_blocks

__all__ = ["mask", "unfold", "unfold_grad", "unfold_grad_blocks"]
