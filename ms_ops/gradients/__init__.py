"""MindSpore's gradient functions, made right when they are nested in PyNative mode."""

from .functions import GradOperation, grad, value_and_grad, vjp
from .rules import enable_gradient_rules

__all__ = ["GradOperation", "enable_gradient_rules", "grad", "value_and_grad", "vjp"]
