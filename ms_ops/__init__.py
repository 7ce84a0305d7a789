"""MindSpore operators that stay in the graph and differentiate to any order."""

from .compat import numpy_version  # noqa: F401  (must run before MindSpore is imported)

# isort: split
import importlib
from typing import TYPE_CHECKING, Any

from . import aclnn
from .dispatch import CppKernel, Op, build_kernel, operator
from .dispatch.choice import use_backend
from .gradients import GradOperation, enable_gradient_rules, grad, value_and_grad, vjp
from .mindir import rebind_mindir
from .ops.gathers import (
    GatherPoint,
    GroupPoint,
    ThreeInterpolate,
    ThreeInterpolateGrad,
    gather_point,
    group_point,
    three_interpolate,
    three_interpolate_grad,
)
from .ops.nll import token_nll
from .ops.relu import ReLU, ReluGradV3, relu, relu_grad_v3
from .ops.searches import (
    ChamferDistance,
    FarthestPointSample,
    KnnPoint,
    QueryBallPoint,
    ThreeNN,
    chamfer_distance,
    farthest_point_sample,
    knn_point,
    query_ball_point,
    three_nn,
)
from .ops.spectra import (
    ISTFT,
    STFT,
    Spectrogram,
    complex_abs,
    complex_angle,
    complex_multiply,
    complex_polar,
    istft,
    spectrogram,
    stft,
)
from .ops.windows import Col2Im, Im2Col, Unfold, UnfoldGrad, col2im, im2col, unfold, unfold_grad
from .perplexity import Perplexity, WithPerplexity
from .spec import BackendError, RangeError, Spec
from .version import __version__

if TYPE_CHECKING:
    from . import testing
    from .diagnose.check import check
    from .diagnose.report import Finding, Report

# The tools load on first use.
_TOOLS = {"check": "diagnose.check", "Finding": "diagnose.report", "Report": "diagnose.report"}
_TOOL_MODULES = ("diagnose", "dryrun", "selftest", "testing")


def __getattr__(name: str) -> Any:
    if name in _TOOL_MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _TOOLS:
        return getattr(importlib.import_module(f".{_TOOLS[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "ISTFT",
    "STFT",
    "BackendError",
    "ChamferDistance",
    "Col2Im",
    "CppKernel",
    "FarthestPointSample",
    "Finding",
    "GatherPoint",
    "GradOperation",
    "GroupPoint",
    "Im2Col",
    "KnnPoint",
    "Op",
    "Perplexity",
    "QueryBallPoint",
    "RangeError",
    "ReLU",
    "ReluGradV3",
    "Report",
    "Spec",
    "Spectrogram",
    "ThreeInterpolate",
    "ThreeInterpolateGrad",
    "ThreeNN",
    "Unfold",
    "UnfoldGrad",
    "WithPerplexity",
    "__version__",
    "aclnn",
    "build_kernel",
    "chamfer_distance",
    "check",
    "col2im",
    "complex_abs",
    "complex_angle",
    "complex_multiply",
    "complex_polar",
    "enable_gradient_rules",
    "farthest_point_sample",
    "gather_point",
    "grad",
    "group_point",
    "im2col",
    "istft",
    "knn_point",
    "operator",
    "query_ball_point",
    "rebind_mindir",
    "relu",
    "relu_grad_v3",
    "spectrogram",
    "stft",
    "testing",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
    "token_nll",
    "unfold",
    "unfold_grad",
    "use_backend",
    "value_and_grad",
    "vjp",
]
