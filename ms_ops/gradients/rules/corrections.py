"""The two first derivatives that MindSpore gets wrong on a CPU, and that our gradients correct.

SeLU's is wrong for negative inputs, and L2Normalize's for vectors shorter than its epsilon allows.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from mindspore import Tensor, ops

from ...compat import context, eager
from ...compat.patches import Patches
from ...compat.tracing import Constant
from ...spec import Function, Spec
from .activations import SELU_ALPHA, SELU_SCALE, selu_grad
from .simple import exp, kernels, select, stop, total, where
from .table import EVERYWHERE, ON_CPU, Attributes, by_hand, kernel


class Switch:
    """Whether the graphs that are compiled from now on have the corrections."""

    is_on = False


_is_on = Constant("ms_ops_corrections", lambda _: Switch.is_on)


@by_hand("SeLU", replaces=EVERYWHERE.wrong(1))
def _selu(x: Spec, out: Spec) -> Function:
    elu_grad, times = kernels.EluGrad(), kernels.Muls()

    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        right = selu_grad(dout, out)
        if _is_on():
            return (right,)
        # The built-in value, with a derivative that is right where MindSpore alone has none.
        return (_with_slope_of(times(elu_grad(dout, out), SELU_SCALE), right),)

    return bprop


def _is_long(x: Tensor, axis: Any, epsilon: float) -> Tensor:
    return ops.broadcast_to(
        total(x * x, axis if isinstance(axis, int) else tuple(axis)) > epsilon, x.shape
    )


@by_hand("L2Normalize", replaces=ON_CPU.wrong(1))
def _l2_normalize(x: Spec, out: Spec, *, attributes: Attributes) -> Function:
    backward, on_cpu = kernel("L2NormalizeGrad", attributes), context.device() == "CPU"
    axis, epsilon = attributes["axis"], attributes["epsilon"]

    def bprop(x: Tensor, out: Tensor, dout: Tensor) -> tuple:
        if on_cpu and _is_on():
            return (
                select(_is_long(x, axis, epsilon), backward(x, out, dout), dout * epsilon**-0.5),
            )
        return (backward(x, out, dout),)

    return bprop


def _with_slope_of(value: Tensor, twin: Tensor) -> Tensor:
    return stop(value) + (twin - stop(twin))


def _eager_selu(_: Any, x: Tensor, y: Tensor) -> Tensor:
    negative = exp(where(x <= 0, x)) * (SELU_SCALE * SELU_ALPHA)
    return select(x > 0, y, _with_slope_of(y, negative))


def _eager_l2_normalize(primitive: Any, x: Tensor, y: Tensor) -> Tensor:
    if context.device() != "CPU":
        return y
    axis, epsilon = primitive.attrs["axis"], primitive.attrs["epsilon"]
    return select(_is_long(x, axis, epsilon), y, _with_slope_of(y, x * epsilon**-0.5))


def when_eager(is_ours: Callable[[], bool]) -> Patches:
    """While these are entered, eager calls for which ``is_ours()`` are corrected too."""

    def corrected(correct: Function, _: Function) -> Function:
        def call(primitive: Any, x: Tensor) -> Tensor:
            y = ops.Primitive.__call__(primitive, x)
            applies = is_ours() and eager.is_recording()
            return correct(primitive, x, y) if applies else y

        return call

    pairs = (ops.SeLU, _eager_selu), (ops.L2Normalize, _eager_l2_normalize)
    return Patches(
        lambda: [(kind, "__call__", functools.partial(corrected, f)) for kind, f in pairs]
    )
