"""On a MindSpore that was not tested, tries the observer and the rules on a known case."""

from __future__ import annotations

import functools
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ..compat import private

# Of the function below, at (1, 3). MindSpore's own rule for the norm ignores its epsilon.
_CURVATURE = 2**-1.5 * 3 / 8 + 6
_norm = ops.LayerNorm(1, 1, 1.0)
_ONES, _ZEROS = Tensor([1.0, 1.0]), Tensor([0.0, 0.0])


def _known(x: Tensor) -> Tensor:
    """Through a primitive, a method, an operator and a slice with a step."""
    return _norm(x, _ONES, _ZEROS)[0][0, 0] + (x[:, ::-1].square() * x[:, ::-1])[0, 1]


class _State:
    is_proving = False


@functools.cache
def _failure(grad: Any, mode: int) -> str | None:
    def slope(x: Tensor) -> Tensor:
        return grad(_known)(x)[0, 0]

    try:
        found = grad(slope)(Tensor([[1.0, 3.0]]))[0, 0].item()
    except Exception as error:
        return f"raises {error!r}"
    return None if abs(found - _CURVATURE) < 1e-3 else f"is {found:.4f}, and not {_CURVATURE:.4f}"


def require(grad: Any) -> None:
    """Once for each mode. ``grad`` is our own, which calls this too."""
    if private.IS_TESTED or _State.is_proving:
        return
    _State.is_proving = True
    try:
        failure = _failure(grad, ms.get_context("mode"))
    finally:
        _State.is_proving = False
    if failure:
        raise RuntimeError(
            f"The gradient functions of ms_ops do not work with MindSpore {ms.__version__}: a "
            f"known second derivative {failure}. {private.INSTALL_A_TESTED_ONE}"
        )
