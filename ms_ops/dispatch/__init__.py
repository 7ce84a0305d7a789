"""Turns the declaration of an operator into a function, on the back end that is chosen for it."""

from ..backends.akg import Kernel as AkgKernel
from ..backends.akg import akg_dtype
from ..backends.cann import Kernel as CannKernel
from ..backends.cpp import CppKernel, build_kernel
from ..backends.native import LARGEST_INTEGER, Extents, Integers
from ..backends.native import Kernel as NativeKernel
from ..backends.primitives import Form
from ..compat.precision import in_float16, kept_wide, widened
from ..compat.rules import needs_gradient
from .checks import Checks, OperatorCell
from .op import AS_PRIMITIVES, CheckerHints, Composite, Op, PerTarget
from .planning import flushing_operator, operator

__all__ = [
    "AS_PRIMITIVES",
    "LARGEST_INTEGER",
    "AkgKernel",
    "CannKernel",
    "CheckerHints",
    "Checks",
    "Composite",
    "CppKernel",
    "Extents",
    "Form",
    "Integers",
    "NativeKernel",
    "Op",
    "OperatorCell",
    "PerTarget",
    "akg_dtype",
    "build_kernel",
    "flushing_operator",
    "in_float16",
    "kept_wide",
    "needs_gradient",
    "operator",
    "widened",
]
