"""MindSpore operators that stay in the graph and differentiate to any order."""

from . import _numpy_check  # noqa: F401  (must run before MindSpore is imported)

# isort: split
from . import aclnn
from .backends.choice import use_backend
from .diagnose.check import check
from .diagnose.report import Finding, Report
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
from .ops.relu import ReLU, ReluGradV3, relu, relu_grad_v3
from .ops.searches import (
    FarthestPointSample,
    KnnPoint,
    QueryBallPoint,
    ThreeNN,
    farthest_point_sample,
    knn_point,
    query_ball_point,
    three_nn,
)
from .ops.windows import Unfold, UnfoldGrad, unfold, unfold_grad
from .perplexity import Perplexity, WithPerplexity, token_nll

__version__ = "0.1.0"

__all__ = [
    "FarthestPointSample",
    "Finding",
    "GatherPoint",
    "GroupPoint",
    "KnnPoint",
    "Perplexity",
    "QueryBallPoint",
    "ReLU",
    "ReluGradV3",
    "Report",
    "ThreeInterpolate",
    "ThreeInterpolateGrad",
    "ThreeNN",
    "Unfold",
    "UnfoldGrad",
    "WithPerplexity",
    "aclnn",
    "check",
    "farthest_point_sample",
    "gather_point",
    "group_point",
    "knn_point",
    "query_ball_point",
    "relu",
    "relu_grad_v3",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
    "token_nll",
    "unfold",
    "unfold_grad",
    "use_backend",
]
