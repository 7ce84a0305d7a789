"""Sliding windows and their adjoint. Both are linear, and each is the other's backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor

from ..backends import akg, choice, native
from ..backends.planning import UNKNOWN, VARIABLE, Function, Planner, Shape, Spec
from ..backends.primitives import with_rule
from . import on_akg, prims, windows_primitives
from .checks import FLOATS, INTEGERS, Checks, Operator, is_dynamic, is_integer
from .windows_primitives import Window

_COPYABLE = (*FLOATS, *INTEGERS, ms.bool_)


def _checked_window(check: Checks, shape: Shape, dim: Any, size: Any, step: Any) -> Window:
    dim = check.integer("dim", dim)
    size, step = check.integer("size", size, 0), check.integer("step", step, 1)
    # A 0-d signal counts as one element.
    extents = shape or (1,)
    rank = len(extents)
    check.require(-rank <= dim < rank, "dim", f"be in [{-rank}, {rank}) for the shape {shape}", dim)
    longest = native.LARGEST_NUMBER if extents[dim] == UNKNOWN else extents[dim]
    check.require(size <= longest, "size", f"be at most the length {longest} of axis {dim}", size)
    # Any step past the end gives one window.
    return Window(shape, dim % rank, size, min(step, longest + 1))


def checked_sizes(check: Checks, input_sizes: Any) -> Shape:
    """Checks ``input_sizes``, and returns it as a shape."""
    if not isinstance(input_sizes, (tuple, list)) or not all(
        extent is VARIABLE or is_integer(extent) for extent in input_sizes
    ):
        raise TypeError(check.message("input_sizes", "be a tuple or list of ints", input_sizes))
    negative = any(extent is not VARIABLE and extent < 0 for extent in input_sizes)
    check.require(not negative, "input_sizes", "have no negative extent", input_sizes)
    return tuple(UNKNOWN if extent is VARIABLE else int(extent) for extent in input_sizes)


@Planner
def _plan_unfold(x: Spec, dim: Any, size: Any, step: Any, wish: choice.Request) -> Function:
    check = Checks("unfold")
    check.tensor("x", x, _COPYABLE)
    window = _checked_window(check, x.shape, dim, size, step)
    shape = check.result(window.windows_shape)
    backend = choice.resolve(check.op, wish, akg.shape_obstacle(x.shape, shape))
    _, dim, size, step = window

    def fold_gradient(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (unfold_grad(dout, prims.shape_of(x), dim, size, step, backend=backend),)

    def no_gradient(x: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return (prims.zeros_like(x),)

    rule = fold_gradient if x.dtype in FLOATS else no_gradient
    if backend == "primitives":
        return with_rule(windows_primitives.unfold(window, x.dtype), rule, wish.traced)
    if backend == "akg":
        return on_akg.unfold(window, x.dtype, rule, wish.traced)

    def bprop(x: Tensor, packed: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, Tensor]:
        return rule(x, out, dout)[0], packed

    kernel = native.kernel("Unfold", [(shape, x.dtype)], bprop, traced=wish.traced)
    packed = native.pack(dim, size, step)

    def run(x: Tensor) -> Tensor:
        return kernel(x, packed)

    return run


def describe_fold(
    check: Checks, grad_out: Spec, sizes: Any, dim: Any, size: Any, step: Any
) -> Window:
    """Checks a call of ``unfold_grad``, and returns its geometry."""
    check.tensor("grad_out", grad_out, FLOATS)
    window = _checked_window(check, check.result(checked_sizes(check, sizes)), dim, size, step)
    reason = f"for input_sizes {window.shape}, dim {dim}, size {size} and step {step}"
    check.shape("grad_out", grad_out, window.windows_shape, reason)
    return window


@Planner
def _plan_fold(
    grad_out: Spec, input_sizes: Any, dim: Any, size: Any, step: Any, wish: choice.Request
) -> Function:
    check = Checks("unfold_grad")
    window = describe_fold(check, grad_out, input_sizes, dim, size, step)
    dynamic = is_dynamic(window.shape, grad_out.shape)
    backend = choice.resolve(check.op, wish, akg.shape_obstacle(window.shape, grad_out.shape))
    _, dim, size, step = window

    # `sizes` is an empty tensor. Where a graph infers shapes from it, it is (0, *input_sizes).
    def rule(grad_out: Tensor, sizes: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, Tensor]:
        return unfold(dout, dim, size, step, backend=backend), sizes

    # A graph takes no constant with an extent above 2**31.
    sized = wish.traced and (dynamic or max(window.shape, default=0) < 2**31)
    if backend == "primitives":
        fold = with_rule(
            windows_primitives.fold(window, grad_out.dtype, dynamic, wish.onnx), rule, wish.traced
        )
    elif backend == "akg":
        fold = _akg_fold(window, grad_out.dtype, rule, wish.traced)
    else:
        fold = _native_fold(window, grad_out.dtype, rule, wish.traced, sized)
    sizes = native.empty(window.shape if sized and not dynamic else ())

    def run_static(grad_out: Tensor, input_sizes: Any) -> Tensor:
        return fold(grad_out, sizes)

    def run_dynamic(grad_out: Tensor, input_sizes: Any) -> Tensor:
        return fold(grad_out, prims.zeros((0,) + tuple(input_sizes), ms.int8))

    return run_dynamic if dynamic else run_static


def _akg_fold(window: Window, dtype: Any, rule: Function, traced: bool) -> Function:
    def bprop(grad_out: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor]:
        return rule(grad_out, None, out, dout)[:1]

    fold = on_akg.fold(window, dtype, bprop, traced)

    def run(grad_out: Tensor, sizes: Tensor) -> Tensor:
        return fold(grad_out)

    return run


def _native_fold(window: Window, dtype: Any, rule: Function, traced: bool, sized: bool) -> Function:
    def bprop(grad_out: Tensor, packed: Tensor, sizes: Tensor, out: Tensor, dout: Tensor) -> Any:
        return rule(grad_out, sizes, out, dout)[0], packed, sizes

    kernel = native.kernel(
        "UnfoldGrad", [(window.shape, dtype)], bprop, traced=traced, inferable=sized
    )
    packed = native.pack(window.dim, window.size, window.step)

    def run(grad_out: Tensor, sizes: Tensor) -> Tensor:
        return kernel(grad_out, packed, sizes)

    return run


def unfold(x: Tensor, dim: int, size: int, step: int, *, backend: str | None = None) -> Tensor:
    """Copies the sliding windows of ``x`` along one axis, as ``torch.Tensor.unfold`` views them.

    Args:
        x: A float, integer or bool tensor with at most 7 axes.
        dim: The axis to slide along. A negative one counts from the end.
        size: The length of a window, from 0 to the length of the axis.
        step: The distance between windows, at least 1.
        backend: The back end, or None for the default.

    Returns:
        ``x`` with axis ``dim`` replaced by ``(length - size) // step + 1`` windows, and a new
        last axis of ``size``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: ``dim``, ``size`` or ``step`` is out of range, or the result is too large.

    Examples:
        >>> ms_ops.unfold(ms.Tensor([1, 2, 3, 4, 5, 6, 7]), 0, 2, 2).asnumpy().tolist()
        [[1, 2], [3, 4], [5, 6]]
    """
    return _plan_unfold(x, dim, size, step, backend)(x)


def unfold_grad(
    grad_out: Tensor,
    input_sizes: Sequence[int],
    dim: int,
    size: int,
    step: int,
    *,
    backend: str | None = None,
) -> Tensor:
    """Adds windows back into their signal: the adjoint of :func:`unfold`.

    Overlaps add, and an element in no window gets 0. Half types are summed in float32.

    Args:
        grad_out: Float windows, shaped as ``unfold`` returns them.
        input_sizes: The shape of the signal. Under dynamic shapes, pass ``x.shape``.
        dim: As for ``unfold``.
        size: As for ``unfold``.
        step: As for ``unfold``.
        backend: The back end, or None for the default.

    Returns:
        A tensor of shape ``input_sizes`` and the dtype of ``grad_out``.

    Raises:
        TypeError: An argument is of the wrong type or dtype.
        ValueError: ``dim``, ``size`` or ``step`` is out of range, or ``grad_out`` does not fit.

    Examples:
        >>> ms_ops.unfold_grad(ms.ops.ones((2, 3)), [6], 0, 3, 2).asnumpy().tolist()
        [1.0, 1.0, 2.0, 1.0, 1.0, 0.0]
    """
    return _plan_fold(grad_out, input_sizes, dim, size, step, backend)(grad_out, input_sizes)


class _Windows(Operator):
    def __init__(self, dim: int, size: int, step: int, *, backend: str | None = None) -> None:
        super().__init__(backend=backend)
        check = Checks(type(self).__name__)
        self.dim = check.integer("dim", dim)
        self.size = check.integer("size", size, 0)
        self.step = min(check.integer("step", step, 1), 2**62)


class Unfold(_Windows):
    """:func:`unfold` as a Cell: ``Unfold(dim, size, step)(x)``."""

    def construct(self, x: Tensor) -> Tensor:
        return unfold(x, self.dim, self.size, self.step, backend=self.backend)


class UnfoldGrad(_Windows):
    """:func:`unfold_grad` as a Cell: ``UnfoldGrad(input_sizes, dim, size, step)(grad_out)``."""

    def __init__(
        self,
        input_sizes: Sequence[int],
        dim: int,
        size: int,
        step: int,
        *,
        backend: str | None = None,
    ) -> None:
        super().__init__(dim, size, step, backend=backend)
        self.input_sizes = checked_sizes(Checks("UnfoldGrad"), input_sizes)

    def construct(self, grad_out: Tensor) -> Tensor:
        return unfold_grad(
            grad_out, self.input_sizes, self.dim, self.size, self.step, backend=self.backend
        )
