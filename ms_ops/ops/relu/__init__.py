"""ReLU and its gradient."""

from .cells import ReLU, ReluGradV3
from .functions import relu, relu_grad_v3

__all__ = ["ReLU", "ReluGradV3", "relu", "relu_grad_v3"]
