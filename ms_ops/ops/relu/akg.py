"""The ReLU operators as AKG kernels."""

from __future__ import annotations

import akg_kernels

from ...dispatch import AkgKernel, akg_dtype
from ...spec import Shape, Spec, Target, dtype_name


def mask(x: Spec, y: Spec | None, shape: Shape, target: Target) -> AkgKernel:
    """``relu_grad_v3``, or with no ``y``, ``relu``."""
    writes = Spec(shape or (1,), akg_dtype(x.dtype))
    y_shape = (y.shape or (1,)) if y else None
    source = akg_kernels.mask(x.shape or (1,), y_shape, writes.shape, dtype_name(writes.dtype))
    return AkgKernel(source, writes)
