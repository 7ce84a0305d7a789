"""ReLU and its gradient. The gradient is linear in ``y``, and flat in ``x``."""

from __future__ import annotations

from functools import partial
from typing import Any

import mindspore as ms
from mindspore import Tensor

from ...dispatch import (
    CannKernel,
    Checks,
    Form,
    NativeKernel,
    Op,
    PerTarget,
    flushing_operator,
)
from ...lowering import Device, Lowered
from ...spec import FLOATS, Shape, Spec
from ..broadcast import broadcast_shape, sum_like
from ..cann_limits import ACLNN_ERR_PARAM_INVALID, CANN_FLOATS, Contract
from . import akg

_DTYPES = (*FLOATS, ms.int32, ms.int8, ms.uint8)


def _rectified(x: Spec, device: Device) -> Form:
    device.require_dtype("relu", "x", x, float64=True)
    return device.rectifier(x)


def _masked(x: Spec, y: Spec, shape: Shape, device: Device) -> Form:
    device.require_dtype("relu_grad_v3", "x", x, float64=True)
    return device.masker(x, y, shape)


@flushing_operator
def _relu(x: Spec) -> Op:
    Checks("relu").tensor("x", x, _DTYPES)

    def backward(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (relu_grad_v3(x, dout),)

    return Op(
        result=x,
        primitives=Lowered(_rectified, x),
        backward=backward,
        native=NativeKernel("Relu"),
        akg=PerTarget(akg.mask, x, None, x.shape),
        cann=CannKernel("aclnnReluGradV3", ("x", "x"), (), partial(check_for_cann, "relu", x, x)),
    )


def checked_result(check: Checks, x: Spec, y: Spec) -> Spec:
    """Checks a call of ``relu_grad_v3``, and describes its result."""
    check.tensor("x", x, _DTYPES)
    check.tensor("y", y, [x.dtype])
    is_single = all(extent == 1 for extent in y.shape)
    shape = x.shape if is_single else broadcast_shape(check, "x", x.shape, "y", y.shape)
    return Spec(check.result(shape), x.dtype)


def check_for_cann(name: str, x: Any, y: Any) -> None:
    """Checks a call of aclnnReluGradV3, for errors that start with ``name``."""
    check: Contract = Contract(name, "relu_grad_v3", lambda: checked_result(check, x, y))
    check.present(x=x, y=y)
    with check.status(ACLNN_ERR_PARAM_INVALID):
        check.operand("x", x, (*CANN_FLOATS, ms.int32, ms.int8, ms.uint8))
        check.operand("y", y, [x.dtype])
        if any(extent != 1 for extent in y.shape):
            check.shape("y", y, x.shape, "of 'x', or one element")


@flushing_operator
def _relu_grad_v3(x: Spec, y: Spec) -> Op:
    result = checked_result(Checks("relu_grad_v3"), x, y)

    def backward(x: Tensor, y: Tensor, out: Tensor, dout: Tensor) -> tuple[None, Tensor]:
        return None, sum_like(relu_grad_v3(x, dout), y)

    return Op(
        result=result,
        primitives=Lowered(_masked, x, y, result.shape),
        backward=backward,
        native=NativeKernel("ReluGradV3"),
        akg=PerTarget(akg.mask, x, y, result.shape),
        cann=CannKernel(
            "aclnnReluGradV3", ("x", "y"), (), partial(check_for_cann, "relu_grad_v3", x, y)
        ),
    )


def relu(x: Tensor, *, backend: str | None = None) -> Tensor:
    """``x`` where it is positive, and +0 elsewhere, also at NaN.

    Args:
        x: A float, int32, int8 or uint8 tensor.
        backend: The back end, or None for the default.

    Returns:
        A tensor of the shape and dtype of ``x``.

    Raises:
        TypeError: ``x`` is not a tensor of one of those dtypes.

    Examples:
        >>> ms_ops.relu(ms.Tensor([-1.0, 0.0, 2.0])).asnumpy().tolist()
        [0.0, 0.0, 2.0]
    """
    return _relu(x, backend=backend)


def relu_grad_v3(x: Tensor, y: Tensor, *, backend: str | None = None) -> Tensor:
    """``y`` where ``x > 0``, and +0 elsewhere.

    It selects and never multiplies: an inf or NaN in ``y`` under ``x <= 0`` gives 0.

    Args:
        x: The input of the ReLU: a float, int32, int8 or uint8 tensor.
        y: The incoming gradient, of the same dtype. It broadcasts with ``x`` as in NumPy,
            except that a one-element ``y`` of any rank gives the shape of ``x``.
        backend: The back end, or None for the default.

    Returns:
        A tensor of the broadcast shape.

    Raises:
        TypeError: The dtypes differ or are not supported.
        ValueError: The shapes do not broadcast.

    Examples:
        >>> ms_ops.relu_grad_v3(ms.Tensor([-1.0, 0.0, 2.0]), ms.Tensor([0.25])).asnumpy().tolist()
        [0.0, 0.0, 0.25]
    """
    return _relu_grad_v3(x, y, backend=backend)
