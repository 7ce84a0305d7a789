"""The declaration of an operator, for one set of shapes, dtypes and constants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

from ..spec import Function, Spec, Target

# As the kernel of a back end: it accepts the call, and runs the operator's primitives form.
AS_PRIMITIVES = "as primitives"
# As the backward rule: it is derived from the primitives form.
DERIVED = "auto"


class PerTarget:
    """A form or kernel, made only if its back end is chosen, by ``make(*arguments, target)``."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self.make, self.arguments = make, arguments

    def __call__(self, target: Target) -> Any:
        return self.make(*self.arguments, target)


class Composite(NamedTuple):
    """In place of an Op: a function of other operators, which get the call's back end."""

    forward: Function


class CheckerHints(NamedTuple):
    """What ``ms_ops.check`` needs to know of an operator."""

    # For results with no gradient: another operator gives them one afterwards.
    gradient_follows: bool = False
    # For results with no gradient: what to write in order to get one.
    for_a_gradient: str | None = None
    # The arguments that are constants by custom, so that a search may feed them.
    constants: tuple[str, ...] = ()


@dataclass(frozen=True)
class Op:
    """What a function under :func:`operator` returns.

    ``primitives`` and ``backward`` take the operator's tensor arguments in order. If their
    parameters have the operator's own names they are matched by name, and so may include a tensor
    argument that is None. A list of tensors arrives as a tuple, and its gradient is a tuple.

    Attributes:
        result: The :class:`Spec` of the result, or a tuple of them.
        primitives: Computes the result from MindSpore's operators, or this package's. None
            declares a kernel alone.
        backward: ``(*tensors, out, dout)`` to a tuple with a gradient, or None, for each tensor.
            ``backward=None`` declares that the results carry no gradient, and ``"auto"`` derives
            the rule from ``primitives``.
        native: A :class:`CppKernel`, or None.
        akg: A kernel for the ``akg`` back end, or None.
        cann: A kernel for the ``cann`` back end, or None.
        casts: The dtypes to which tensor arguments are cast first, by name.
        check_values: Takes tensor arguments as ``primitives`` does, and raises if their values are
            bad. It runs before an eager call on ``primitives``, where no kernel checks them.
        onnx_lacks: What MindSpore's ONNX exporter would need for ``primitives``, if it lacks any.
        graph_warning: The text of a warning to give if the call is compiled.
        rarely_repeats: Whether most eager calls come with a new shape. It promises that no step of
            ``primitives`` or ``backward`` fails on values that pass ``check_values``.
        hints: What the checker needs to know of one of this package's operators.
    """

    result: Spec | tuple[Spec, ...]
    primitives: Any
    backward: Function | str | None
    native: Any = None
    akg: Any = None
    cann: Any = None
    casts: Mapping[str, Any] | None = None
    check_values: Function | None = None
    onnx_lacks: str | None = None
    graph_warning: str | None = None
    hints: CheckerHints = CheckerHints()  # noqa: RUF009
    rarely_repeats: bool = False
