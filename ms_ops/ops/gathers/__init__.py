"""Moving rows of point features by index."""

from .cells import GatherPoint, GroupPoint, ThreeInterpolate, ThreeInterpolateGrad
from .functions import gather_point, group_point, three_interpolate, three_interpolate_grad

__all__ = [
    "GatherPoint",
    "GroupPoint",
    "ThreeInterpolate",
    "ThreeInterpolateGrad",
    "gather_point",
    "group_point",
    "three_interpolate",
    "three_interpolate_grad",
]
