"""Sliding windows and their adjoint."""

from .cells import Unfold, UnfoldGrad
from .functions import unfold, unfold_grad

__all__ = ["Unfold", "UnfoldGrad", "unfold", "unfold_grad"]
