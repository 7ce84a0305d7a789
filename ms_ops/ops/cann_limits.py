"""The limits that CANN's documentation gives for aclnnUnfoldGrad and aclnnReluGradV3."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms

from ..dispatch.checks import MAX_RANK, Checks

ACLNN_ERR_PARAM_NULLPTR = 161001
ACLNN_ERR_PARAM_INVALID = 161002
ACLNN_ERR_INNER_TILING_ERROR = 561002

STATUS_NAMES = {
    ACLNN_ERR_PARAM_NULLPTR: "ACLNN_ERR_PARAM_NULLPTR",
    ACLNN_ERR_PARAM_INVALID: "ACLNN_ERR_PARAM_INVALID",
    ACLNN_ERR_INNER_TILING_ERROR: "ACLNN_ERR_INNER_TILING_ERROR",
}
CANN_FLOATS = (ms.float32, ms.float16, ms.bfloat16)
# The largest size and step, by dtype and by how far `dim` is from the end. bfloat16 has none.
WINDOW_CAPS = {
    (ms.float32, 1): 49088,
    (ms.float16, 1): 32720,
    (ms.float32, 2): 88,
    (ms.float16, 2): 72,
}


class AclnnError(ValueError):
    """A call that CANN's documentation refuses. ``status`` is the code that it would return."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        # The graph compiler raises a copy made from the text alone.
        self.status = status or next((code for code in STATUS_NAMES if f"({code})" in message), 0)


class Contract(Checks):
    """Checks whose errors carry CANN's status. ``plain_checks`` are those of ``ms_ops.<op>``."""

    def __init__(self, name: str, op: str, plain_checks: Callable[[], Any]) -> None:
        super().__init__(name)
        self.plain_name, self.plain_checks = f"ms_ops.{op}", plain_checks

    @contextlib.contextmanager
    def status(self, status: int) -> Iterator[None]:
        """Gives a status to the checks that fail inside."""
        try:
            yield
        except (TypeError, ValueError) as error:
            message = f"{error} CANN's status: {STATUS_NAMES[status]} ({status})."
            with contextlib.suppress(TypeError, ValueError):
                self.plain_checks()
                message += f" This limit is Ascend's: {self.plain_name} accepts the call"
                message += " on backend='primitives'."
            raise AclnnError(message, status) from None

    def present(self, **arguments: Any) -> None:
        with self.status(ACLNN_ERR_PARAM_NULLPTR):
            for name, value in arguments.items():
                self.require(value is not None, name, "be given", None)

    def operand(self, name: str, value: Any, dtypes: Sequence[Any]) -> None:
        shape = self.tensor(name, value, dtypes).shape
        self.require(len(shape) >= 1, name, f"have 1 to {MAX_RANK} axes", shape)
