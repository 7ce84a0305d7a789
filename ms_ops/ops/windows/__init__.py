"""Sliding windows and their adjoint, in torch's two layouts."""

from .cells import Col2Im, Im2Col, Unfold, UnfoldGrad
from .columns import col2im, im2col
from .functions import unfold, unfold_grad

__all__ = ["Col2Im", "Im2Col", "Unfold", "UnfoldGrad", "col2im", "im2col", "unfold", "unfold_grad"]
