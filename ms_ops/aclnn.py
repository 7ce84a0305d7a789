"""The contract of CANN's aclnnUnfoldGrad and aclnnReluGradV3, for code bound for Ascend.

Each operator has CANN's two stages: the first validates and computes nothing, and the second
runs. Only what CANN's documentation allows is accepted. The work is done by the plain operators.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
from mindspore import Tensor

from .dispatch.checks import MAX_RANK, Checks
from .dispatch.choice import Request
from .dispatch.planning import Planner, with_extents
from .ops.relu import functions as relu
from .ops.windows import functions as windows
from .spec import HALVES, UNKNOWN, Function, Spec

ACLNN_ERR_PARAM_NULLPTR = 161001
ACLNN_ERR_PARAM_INVALID = 161002
ACLNN_ERR_INNER_TILING_ERROR = 561002

_STATUS_NAMES = {
    ACLNN_ERR_PARAM_NULLPTR: "ACLNN_ERR_PARAM_NULLPTR",
    ACLNN_ERR_PARAM_INVALID: "ACLNN_ERR_PARAM_INVALID",
    ACLNN_ERR_INNER_TILING_ERROR: "ACLNN_ERR_INNER_TILING_ERROR",
}
_FLOATS = (ms.float32, ms.float16, ms.bfloat16)
# The largest size and step, by dtype and by how far `dim` is from the end. bfloat16 has none.
_CAPS = {(ms.float32, 1): 49088, (ms.float16, 1): 32720, (ms.float32, 2): 88, (ms.float16, 2): 72}


class AclnnError(ValueError):
    """A call that CANN would refuse. ``status`` is the code that it would return."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        # The graph compiler raises a copy made from the text alone.
        self.status = status or next((code for code in _STATUS_NAMES if f"({code})" in message), 0)


# A validated call, to be handed to the second stage, which may run it more than once. It is a
# plain tuple, since that is what a compiled graph can hold.
Executor = tuple[str, tuple, str]


class _Contract(Checks):
    def __init__(self, op: str, plain_checks: Callable[[], Any]) -> None:
        super().__init__(f"aclnn.{op}_get_workspace_size")
        self.plain_name, self.plain_checks = f"ms_ops.{op}", plain_checks

    @contextlib.contextmanager
    def status(self, status: int) -> Iterator[None]:
        """Gives a status to the checks that fail inside."""
        try:
            yield
        except (TypeError, ValueError) as error:
            message = f"{error} CANN's status: {_STATUS_NAMES[status]} ({status})."
            with contextlib.suppress(TypeError, ValueError):
                self.plain_checks()
                message += f" This limit is Ascend's: {self.plain_name} accepts the call."
            raise AclnnError(message, status) from None

    def present(self, **arguments: Any) -> None:
        with self.status(ACLNN_ERR_PARAM_NULLPTR):
            for name, value in arguments.items():
                self.require(value is not None, name, "be given", None)

    def operand(self, name: str, value: Any, dtypes: Sequence[Any]) -> None:
        shape = self.tensor(name, value, dtypes).shape
        self.require(len(shape) >= 1, name, f"have 1 to {MAX_RANK} axes", shape)


def _workspace(op: str, backend: str, operands: Sequence[Spec], result: Any) -> Function:
    """Scratch bytes: none for the kernels, and the temporaries' upper bound for primitives."""
    counts = [math.prod(shape) for shape in (*(spec.shape for spec in operands), result)]
    dtype = operands[0].dtype
    casts = dtype in HALVES and (
        backend == "primitives" or op == "unfold_grad" or dtype == ms.bfloat16
    )
    copies = 0 if backend == "native" else casts + 2 * (backend == "primitives")
    static = all(UNKNOWN not in spec.shape for spec in operands) and UNKNOWN not in result
    size = 4 * copies * sum(counts) if static else 0

    def plan() -> tuple[int, str]:
        return size, backend

    return plan


@Planner
def _validate_fold(
    grad_out: Any, input_sizes: Any, dim: Any, size: Any, step: Any, request: Request
) -> Function:
    input_sizes = with_extents(input_sizes, "input_sizes")

    def describe() -> Any:
        return windows.checked_geometry(check, grad_out, input_sizes, dim, size, step)

    check = _Contract("unfold_grad", describe)
    check.present(grad_out=grad_out, input_sizes=input_sizes)
    with check.status(ACLNN_ERR_PARAM_INVALID):
        check.operand("grad_out", grad_out, _FLOATS)
        rank = len(windows.checked_sizes(check, input_sizes))
        check.require(
            1 <= rank <= MAX_RANK, "input_sizes", f"have 1 to {MAX_RANK} axes", input_sizes
        )
        for name, value in (("dim", dim), ("size", size), ("step", step)):
            check.integer(name, value)
    with check.status(ACLNN_ERR_INNER_TILING_ERROR):
        axes = tuple(range(max(rank - 2, 0), rank))
        check.require(dim in axes, "dim", f"be one of the last two axes, {axes}", dim)
        cap = _CAPS.get((grad_out.dtype, rank - dim), math.inf)
        for name, value in (("size", size), ("step", step)):
            check.integer(name, value, 1)
            check.require(value <= cap, name, f"be at most {cap} for this axis and dtype", value)
        window = describe()
    backend = windows._unfold_grad.backend_for(request, grad_out, input_sizes, dim, size, step)
    return _workspace("unfold_grad", backend, [grad_out], window.shape)


@Planner
def _validate_mask(x: Any, y: Any, request: Request) -> Function:
    check: _Contract = _Contract("relu_grad_v3", lambda: relu.checked_result(check, x, y))
    check.present(x=x, y=y)
    with check.status(ACLNN_ERR_PARAM_INVALID):
        check.operand("x", x, (*_FLOATS, ms.int32, ms.int8, ms.uint8))
        check.operand("y", y, [x.dtype])
        if any(extent != 1 for extent in y.shape):
            check.shape("y", y, x.shape, "of 'x', or one element")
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
        raise AclnnError(f"{message} CANN's status: {_STATUS_NAMES[status]} ({status}).", status)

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
        AclnnError: CANN would refuse the call.
    """
    workspace, name = _validate_fold(grad_out, input_sizes, dim, size, step, backend)()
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
        AclnnError: CANN would refuse the call.
    """
    workspace, name = _validate_mask(x, y, backend)()
    return workspace, ("relu_grad_v3", (x, y), name)


def relu_grad_v3(executor: Executor) -> Tensor:
    """The second stage of aclnnReluGradV3: returns ``y`` where ``x > 0``."""
    arguments, backend = _validate_executor("relu_grad_v3", executor, None)(executor)
    return relu.relu_grad_v3(*arguments, backend=backend)
