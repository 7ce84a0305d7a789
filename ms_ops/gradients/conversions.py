"""Refuses to let a differentiated tensor become a number or an array unasked."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from mindspore import Tensor

from .. import host_reads, places
from ..compat import autograd
from ..compat.patches import Patch
from ..spec import CONTINUOUS, Function

# An explicit read, and questions whose answers have no gradient.
_HARMLESS = (float, math.isnan, math.isinf, math.isfinite)
_FORMATTERS = ("logging", "string", "pprint")


def _refuse_if_implicit(method: str, caller: FrameType) -> None:
    read = host_reads.users_read(caller)
    if not read or caller.f_globals.get("__name__", "").partition(".")[0] in _FORMATTERS:
        return
    instruction = read.instruction
    is_format = "MODULO" in instruction.opname or instruction.argrepr in ("%", "%=")
    if method == "__float__" and (is_format or any(read.callee is f for f in _HARMLESS)):
        return
    culprit, fix = read.culprit_and_fix(method)
    file, line = places.of_frame(read.frame)
    raise TypeError(
        f"At {file}:{line}, {culprit} takes a differentiated tensor out of MindSpore, which would "
        f"drop its term from the gradient. {fix} For a constant, write x.item(), x.asnumpy() or "
        "ops.stop_gradient(x)."
    )


def _guarded(method: str, original: Function) -> Function:
    def convert(tensor: Tensor, *arguments: Any, **keywords: Any) -> Any:
        is_tracked = autograd.is_recording_for_us() and autograd.is_tracked(tensor)
        if is_tracked and tensor.dtype in CONTINUOUS:
            _refuse_if_implicit(method, sys._getframe(1))
        return original(tensor, *arguments, **keywords)

    return convert


def patches() -> Iterator[Patch]:
    return (
        (Tensor, name, functools.partial(_guarded, name)) for name in ("__float__", "__array__")
    )
