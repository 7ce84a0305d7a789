"""Parametrises tests by the table of sample calls."""

import numpy as np
import pytest
from mindspore import nn

import ms_ops
from ms_ops.samples.cases import CASES, Case


def _parametrised(pairs):
    """One case of each of a few operators is the quick test of a property; the rest are slow."""
    quick = {id(case) for case in ONE_EACH if case.op in QUICK_OPERATORS}
    parameters = [
        pytest.param(
            case,
            backend,
            id=f"{case.name}-{backend}",
            marks=() if id(case) in quick and backend != "akg" else pytest.mark.slow,
        )
        for case, backend in pairs
    ]
    parametrise = pytest.mark.parametrize(("case", "backend"), parameters)
    return lambda test: pytest.mark.table(parametrise(test))


def over(cases, backends=("native", "primitives")):
    """Parametrises a test by case and back end. AKG compiles for seconds, so it gets a subset."""
    return _parametrised((c, b) for c in cases for b in backends if b != "akg" or c.akg)


def over_routes(cases):
    """One case of each operator, and on primitives, one more for each route of unfold_grad."""
    routes = [case for case in CASES if case.op == "unfold_grad" and case not in cases]
    return _parametrised(
        [
            *((c, b) for c in cases for b in ("native", "primitives")),
            *((c, "primitives") for c in routes),
        ]
    )


class SummedLoss(nn.Cell):
    def __init__(self, backend):
        super().__init__()

    def construct(self, logits, labels):
        return ms_ops.token_nll(logits, labels)[0]


def _summed_loss(logits, labels):
    picked = np.take_along_axis(logits, labels[..., None], -1)
    return (np.log(np.exp(logits).sum(-1, keepdims=True)) - picked).sum()


# It takes no back end, so it is in no table of the package's.
TOKEN_NLL = Case(
    "token_nll-sum",
    SummedLoss,
    _summed_loss,
    lambda draw, grown: [draw.floats(3, 4), draw.ints(0, 4, 3)],
    (0,),
    rtol=1e-6,
)
DIFFERENTIABLE = [case for case in CASES if case.differentiable]
SEARCHES = [case for case in CASES if not case.differentiable]
NOT_IN_ONNX = {
    "three_interpolate_grad",
    "chamfer_distance",
    *(case.op for case in SEARCHES),
}
NONLINEAR = {
    "istft",
    "spectrogram",
    "chamfer_distance",
    *(case.op for case in CASES if case.op.startswith("complex_")),
}
# For the slower properties. The backward pass of one unfold takes the route by blocks.
ONE_EACH = [
    *(case for case in CASES if case.name in ("unfold-axes", "unfold-blocks")),
    *{case.op: case for case in CASES if case.op != "unfold"}.values(),
]
QUICK_OPERATORS = ("unfold", "relu_grad_v3")
ONE_EACH_DIFFERENTIABLE = [case for case in ONE_EACH if case.differentiable]
EVERY_BACKEND = ("native", "primitives", "akg")
