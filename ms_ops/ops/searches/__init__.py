"""Exact searches in point clouds."""

from .cells import ChamferDistance, FarthestPointSample, KnnPoint, QueryBallPoint, ThreeNN
from .chamfer import chamfer_distance
from .functions import farthest_point_sample, knn_point, query_ball_point, three_nn

__all__ = [
    "ChamferDistance",
    "FarthestPointSample",
    "KnnPoint",
    "QueryBallPoint",
    "ThreeNN",
    "chamfer_distance",
    "farthest_point_sample",
    "knn_point",
    "query_ball_point",
    "three_nn",
]
