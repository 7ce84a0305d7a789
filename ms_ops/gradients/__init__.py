"""MindSpore's gradient functions, made right when they are nested in PyNative mode."""

from .functions import GradOperation, grad, value_and_grad, vjp

__all__ = ["GradOperation", "grad", "value_and_grad", "vjp"]
