"""Wraps hybrid-DSL source in ``ops.Custom``, for the AKG compiler inside MindSpore."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import math
import os
import sys
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import Tensor, ops

from ..compat import source, tensors
from ..compat.build_folder import choose_build_folder
from ..spec import HALVES, Function, Spec, is_dynamic
from .call import PlannedCall

# What stands in for the dtypes that AKG lacks.
_STAND_INS = {
    **dict.fromkeys(HALVES, ms.float32),
    **dict.fromkeys((ms.bool_, ms.uint8, ms.int16, ms.uint16), ms.int32),
    **dict.fromkeys((ms.uint32, ms.uint64), ms.int64),
}


def akg_dtype(dtype: Any) -> Any:
    """A dtype that AKG has, and that holds every value of ``dtype``."""
    return _STAND_INS.get(dtype, dtype)


class Kernel(NamedTuple):
    """A function named ``kernel`` in MindSpore's hybrid DSL, over the call's tensor arguments."""

    source: str
    # What the kernel writes. Its operands are cast to this dtype, and a 0-d one gets an axis.
    writes: Spec
    # Turns that into the result. By default it is reshaped and cast.
    finish: Function | None = None


@functools.cache
def _install_problem() -> str | None:
    """Why AKG cannot compile, or None. MindSpore itself would only say "Response is empty"."""
    root = os.path.dirname(ms.__file__)
    parts = (os.path.join(root, "_akg"), os.path.join(root, "lib", "plugin", "cpu", "libakg.so"))
    if sys.platform != "linux" or not all(map(os.path.exists, parts)):
        return "this install of MindSpore has no AKG compiler for CPU"
    if importlib.util.find_spec("decorator") is None:
        return "AKG needs the package 'decorator' (pip install decorator)"
    return None


def unavailable_reason(kernel: Any, call: PlannedCall) -> str | None:
    if call.target.device != "CPU":
        return f"it runs on CPU only, and the device is {call.target.device}"
    if is_dynamic(*call.shapes):
        return "AKG compiles for static shapes, and these are dynamic"
    if any(math.prod(shape) >= 2**31 for shape in call.shapes):
        return "AKG indexes with 32 bits, and a tensor here has 2**31 elements or more"
    return _install_problem()


@functools.lru_cache(256)
def _compiled(text: str) -> Any:
    # MindSpore tells kernels apart by name and source.
    name = f"ms_ops_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return ops.kernel(source.execute(text.replace("def kernel", f"def {name}", 1))[name])


def _adapter(given: Spec, wanted: Spec) -> Function:
    wide = given.dtype if given.shape == wanted.shape else tensors.movable(given.dtype)
    widen, narrow = tensors.converter(given.dtype, wide), tensors.converter(wide, wanted.dtype)
    shape = wanted.shape

    def reshaped(x: Tensor) -> Tensor:
        return narrow(tensors.reshape(widen(x), shape))

    return narrow if given.shape == shape else reshaped


def build(kernel: Kernel, call: PlannedCall) -> Function:
    choose_build_folder()
    (result,), variables = call.results, call.tensor_variables
    bprop = call.kernel_bprop(variables)
    custom = ops.Custom(_compiled(kernel.source), *kernel.writes, func_type="hybrid", bprop=bprop)
    given = [call.arguments[name] for name in call.tensor_names]
    taken = [Spec(spec.shape or (1,), kernel.writes.dtype) for spec in given]
    if taken == given and kernel.writes == result and not call.target.eager:
        return call.function(f"return custom({', '.join(variables)})", custom=custom)
    adapters = {f"adapt_{name}": _adapter(*pair) for name, *pair in zip(variables, given, taken)}
    operands = ", ".join(f"adapt_{name}({name})" for name in variables)
    finish = kernel.finish or _adapter(kernel.writes, result)
    line = f"return finish(custom({operands}))"
    return call.with_rule(call.function(line, custom=custom, finish=finish, **adapters))
