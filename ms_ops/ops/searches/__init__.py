"""Exact searches in point clouds."""

from .cells import FarthestPointSample, KnnPoint, QueryBallPoint, ThreeNN
from .functions import farthest_point_sample, knn_point, query_ball_point, three_nn

__all__ = [
    "FarthestPointSample",
    "KnnPoint",
    "QueryBallPoint",
    "ThreeNN",
    "farthest_point_sample",
    "knn_point",
    "query_ball_point",
    "three_nn",
]
