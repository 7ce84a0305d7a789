"""The Cells of the window operators."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor

from ...dispatch import Checks, OperatorCell
from .functions import checked_sizes, unfold, unfold_grad


class _Windows(OperatorCell):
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
