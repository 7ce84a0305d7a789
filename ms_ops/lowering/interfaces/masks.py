"""What the ReLU and its gradient need of a device."""

from __future__ import annotations

from mindspore import Tensor, ops

from ...dispatch import Form
from ...spec import Shape, Spec
from .. import prims
from .basics import Basics

_greater = ops.Greater()


class Masks(Basics):
    def masker(self, x: Spec, y: Spec, shape: Shape) -> Form:
        """Returns ``(x, y) -> y where x > 0``. ReluGrad is not known to give 0 at NaN."""
        wide, select, ones = self.movable(x.dtype), self.select, (1,) * len(shape)
        widen, narrow = prims.converter(x.dtype, wide), prims.converter(wide, x.dtype)
        zero = Tensor(0, wide)

        def to_rank(y: Tensor) -> Tensor:
            return prims.reshape(y, ones)

        trim = to_rank if len(y.shape) > len(shape) else prims.unchanged

        def forward(x: Tensor, y: Tensor) -> Tensor:
            return narrow(select(_greater(widen(x), zero), trim(widen(y)), zero))

        return Form(forward, may_return_view=False)

    def rectifier(self, x: Spec) -> Form:
        """Returns ``x -> x where x > 0``."""
        masking = self.masker(x, x, x.shape)
        mask = masking.forward

        def forward(x: Tensor) -> Tensor:
            return mask(x, x)

        return masking._replace(forward=forward)
