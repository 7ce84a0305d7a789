"""Wraps one of CANN's own aclnn operators in ``ops.Custom``."""

from __future__ import annotations

import ctypes
import functools
import glob
import os
import shutil
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import ops

from ..compat import private, rules, source
from ..compat.build_folder import choose_build_folder
from ..spec import Function, Shape, dtype_name, is_dynamic
from .call import PlannedCall


class Kernel(NamedTuple):
    """The aclnn operator ``name``, whose one result has the dtype of its first operand."""

    name: str
    operands: tuple[str, ...]  # the names of tensor arguments
    attributes: tuple[int | Shape, ...] = ()  # the arguments that follow those
    # Raises if the operator's documented limits exclude the call.
    check_limits: Function | None = None


@functools.cache
def _has_operator(name: str) -> bool:
    vendors = os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(os.pathsep)
    vendors += glob.glob(os.path.join(os.environ.get("ASCEND_OPP_PATH", ""), "vendors", "*"))
    custom = (os.path.join(vendor, "op_api", "lib", "libcust_opapi.so") for vendor in vendors)
    for path in ("libopapi.so", "libopapi_math.so", "libopapi_nn.so", *custom):
        try:
            if hasattr(ctypes.CDLL(path, os.RTLD_LAZY), f"{name}GetWorkspaceSize"):
                return True
        except OSError:
            continue
    return False


def unavailable_reason(kernel: Any, call: PlannedCall) -> str | None:
    if call.target.device != "Ascend":
        return f"it runs on Ascend only, and the device is {call.target.device}"
    if not isinstance(kernel, Kernel):
        return None
    if not shutil.which("g++"):
        return "MindSpore compiles a callback for each aclnn operator, and g++ is not on the PATH"
    if not _has_operator(kernel.name):
        return f"this install of CANN has no {kernel.name}"
    if kernel.attributes and private.LOSES_ACLNN_INTEGERS:
        return f"MindSpore before 2.10 can hand {kernel.name} wrong integer arguments"
    if any(is_dynamic(value) for value in kernel.attributes if isinstance(value, tuple)):
        return f"{kernel.name} takes its sizes as constants, and these are dynamic"
    return None


def _registration(kernel: Kernel, dtype: Any) -> Any:
    info = ops.CustomRegOp(kernel.name)
    for number in range(len(kernel.operands)):
        info = info.input(number, f"input{number}", "required")
    for number, value in enumerate(kernel.attributes):
        kind = "listInt" if isinstance(value, tuple) else "int"
        info = info.attr(f"attribute{number}", "required", kind)
    formats = [(dtype_name(dtype), "DefaultFormat")] * (len(kernel.operands) + 1)
    return (
        info.output(0, "output", "required").dtype_format(*formats).target("Ascend").get_op_info()
    )


def build(kernel: Kernel, call: PlannedCall) -> Function:
    if kernel.check_limits:
        kernel.check_limits()
    choose_build_folder()
    (result,) = call.results
    shape = tuple(map(int, result.shape))
    operands = [*map(call.variable, kernel.operands), *map(repr, kernel.attributes)]
    # An eager Custom ignores its bprop, and a bprop cannot tell two uses of one tensor apart.
    has_bprop = not call.target.eager and len(set(kernel.operands)) == len(kernel.operands)
    parameters = [f"operand{number}" for number in range(len(operands))]
    custom = ops.Custom(
        kernel.name,
        source.function(parameters, f"return {shape if kernel.attributes else 'operand0'}"),
        source.function(parameters, "return operand0"),
        "aot",
        bprop=call.kernel_bprop(operands) if has_bprop else None,
        reg_info=_registration(kernel, result.dtype),
    )
    rules.keep_rule_apart(custom)
    line = f"return custom({', '.join(operands)})"
    if has_bprop:
        return call.function(line, custom=custom)
    launch = source.function(call.tensor_variables, line, custom=custom)
    # An eager call of a Custom takes tensors only.
    launch = ms.jit(launch) if call.target.eager and kernel.attributes else launch
    forward = call.function(f"return launch({', '.join(call.tensor_variables)})", launch=launch)
    return call.with_rule(forward, may_return_view=False)
