"""The contract of CANN's aclnnUnfoldGrad and aclnnReluGradV3, for code bound for Ascend.

Each operator has CANN's two stages: the first validates and computes nothing, and the second
runs. Only what CANN's documentation allows is accepted. The plain operators do the work,
and call CANN itself under ``backend="cann"``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor

from .dispatch.checks import Checks
from .dispatch.choice import Request
from .dispatch.planning import Planner, with_extents
from .ops.cann_limits import (
    ACLNN_ERR_INNER_TILING_ERROR,
    ACLNN_ERR_PARAM_INVALID,
    ACLNN_ERR_PARAM_NULLPTR,
    STATUS_NAMES,
    AclnnError,
)
from .ops.relu import functions as relu
from .ops.windows import functions as windows
from .spec import HALVES, UNKNOWN, Function, Spec

__all__ = [
    "ACLNN_ERR_INNER_TILING_ERROR",
    "ACLNN_ERR_PARAM_INVALID",
    "ACLNN_ERR_PARAM_NULLPTR",
    "AclnnError",
    "Executor",
    "relu_grad_v3",
    "relu_grad_v3_get_workspace_size",
    "unfold_grad",
    "unfold_grad_get_workspace_size",
]

# A validated call, to be handed to the second stage, which may run it more than once. It is a
# plain tuple, since that is what a compiled graph can hold.
Executor = tuple[str, tuple, str]


def _workspace(op: str, backend: str, operands: Sequence[Spec], result: Any) -> Function:
    """Scratch bytes: none for the kernels, and the temporaries' upper bound for primitives."""
    counts = [math.prod(shape) for shape in (*(spec.shape for spec in operands), result)]
    dtype = operands[0].dtype
    casts = dtype in HALVES and (
        backend == "primitives" or op == "unfold_grad" or dtype == ms.bfloat16
    )
    copies = 0 if backend in ("native", "cann") else casts + 2 * (backend == "primitives")
    static = all(UNKNOWN not in spec.shape for spec in operands) and UNKNOWN not in result
    size = 4 * copies * sum(counts) if static else 0

    def plan() -> tuple[int, str]:
        return size, backend

    return plan


@Planner
def _validate_unfold_grad(
    grad_out: Any, input_sizes: Any, dim: Any, size: Any, step: Any, request: Request
) -> Function:
    input_sizes = with_extents(input_sizes, "input_sizes")
    name = "aclnn.unfold_grad_get_workspace_size"
    window = windows.checked_for_cann(name, grad_out, input_sizes, dim, size, step)
    backend = windows._unfold_grad.backend_for(
        request, grad_out, input_sizes, dim, size, step, 1, 0
    )
    return _workspace("unfold_grad", backend, [grad_out], window.shape)


@Planner
def _validate_relu_grad_v3(x: Any, y: Any, request: Request) -> Function:
    relu.check_for_cann("aclnn.relu_grad_v3_get_workspace_size", x, y)
    return _workspace(
        "relu_grad_v3", relu._relu_grad_v3.backend_for(request, x, y), [x, y], x.shape
    )


@Planner
def _validate_executor(op: str, executor: Any, request: Request) -> Function:
    if not (isinstance(executor, tuple) and len(executor) == 3 and executor[0] == op):
        status = ACLNN_ERR_PARAM_NULLPTR if executor is None else ACLNN_ERR_PARAM_INVALID
        got = (
            f"one for {executor[0]}" if isinstance(executor, tuple) and executor else repr(executor)
        )
        message = Checks(f"aclnn.{op}").message(
            "executor", f"come from {op}_get_workspace_size", got
        )
        raise AclnnError(f"{message} CANN's status: {STATUS_NAMES[status]} ({status}).", status)

    def unpack(executor: Executor) -> Any:
        return executor[1], executor[2]

    return unpack


def unfold_grad_get_workspace_size(
    grad_out: Tensor,
    input_sizes: Sequence[int],
    dim: int,
    size: int,
    step: int,
    *,
    backend: str | None = None,
) -> tuple[int, Executor]:
    """The first stage of aclnnUnfoldGrad.

    Returns:
        The scratch bytes that the call needs here, and the executor for :func:`unfold_grad`.

    Raises:
        AclnnError: CANN's documentation refuses the call.
    """
    workspace, name = _validate_unfold_grad(grad_out, input_sizes, dim, size, step, backend)()
    return workspace, ("unfold_grad", (grad_out, tuple(input_sizes), dim, size, step), name)


def unfold_grad(executor: Executor) -> Tensor:
    """The second stage of aclnnUnfoldGrad: returns the gradient of the input."""
    arguments, backend = _validate_executor("unfold_grad", executor, None)(executor)
    return windows.unfold_grad(*arguments, backend=backend)


def relu_grad_v3_get_workspace_size(
    x: Tensor, y: Tensor, *, backend: str | None = None
) -> tuple[int, Executor]:
    """The first stage of aclnnReluGradV3.

    Returns:
        The scratch bytes that the call needs here, and the executor for :func:`relu_grad_v3`.

    Raises:
        AclnnError: CANN's documentation refuses the call.
    """
    workspace, name = _validate_relu_grad_v3(x, y, backend)()
    return workspace, ("relu_grad_v3", (x, y), name)


def relu_grad_v3(executor: Executor) -> Tensor:
    """The second stage of aclnnReluGradV3: returns ``y`` where ``x > 0``."""
    arguments, backend = _validate_executor("relu_grad_v3", executor, None)(executor)
    return relu.relu_grad_v3(*arguments, backend=backend)
