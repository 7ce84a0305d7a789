"""Finds the user's call that takes a tensor's value to the host, and what to write instead."""

from __future__ import annotations

import builtins
import dis
import functools
import math
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
from mindspore import ops

from . import places

EXITS = {
    "asnumpy": ".asnumpy()",
    "numpy": ".numpy()",
    "item": ".item()",
    "tolist": ".tolist()",
    "__float__": "float()",
    "__int__": "int()",
    "__complex__": "complex()",
    "__array__": "NumPy",
}
# The parts of MindSpore through which one of those methods, or Tensor(), reaches another.
_CONVERTERS = (
    *("_init", "__init__", "__new__", "_convert_numpy_array", "_check_input_data_type"),
    *("_check_tensor_input", "_set_dtype", "_convert_scalar_", "_item", "tensor", *EXITS),
)
_RENAMED = {
    "sliding_window_view": "ms_ops.unfold",
    "as_strided": "ms_ops.unfold",
    "concatenate": "ops.cat",
    "power": "ops.pow",
    "fabs": "ops.abs",
    "absolute": "ops.abs",
    "array": "ops.stack",
}
_LOADS_A_NAME = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF", "LOAD_FAST_CHECK")
_LOADS_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


class Read(NamedTuple):
    """A line of the user's that asked for a value."""

    frame: FrameType
    builds_tensor: bool

    @property
    def instruction(self) -> dis.Instruction:
        return _instructions(self.frame.f_code, self.frame.f_lasti)[-1]

    @property
    def callee(self) -> Any:
        """The function that the line is calling, if a name with attributes gives that."""
        first, *attributes = _path_of_callee(self.frame.f_code, self.frame.f_lasti) or ("",)
        scopes = self.frame.f_locals, self.frame.f_globals, vars(builtins)
        found = next((scope[first] for scope in scopes if first in scope), None)
        for name in attributes:
            found = getattr(found, "__dict__", {}).get(name)  # This runs no code of the user's.
        return found

    def culprit_and_fix(self, method: str) -> tuple[str, str]:
        """``method`` is the one of the tensor's that let the value out."""
        if self.builds_tensor:
            return "Tensor([...])", "Join tensors with ops.stack([...]) or ops.cat([...])."
        fix = "Keep the value a Tensor, and compute on it with mindspore.ops."
        callee = self.callee if method.startswith("__") else None
        module = "numpy" if isinstance(callee, np.ufunc) else getattr(callee, "__module__", "")
        package, name = str(module).partition(".")[0], getattr(callee, "__name__", "")
        if package not in (math.__name__, np.__name__):
            casts = method in ("__float__", "__int__")
            return EXITS[method], fix + " To change its dtype, use .astype()." * casts
        if name in _RENAMED or hasattr(ops, name):
            fix = f"Use {_RENAMED.get(name, f'ops.{name}')} in place of {package}.{name}."
        return f"{package}.{name}", fix


@functools.lru_cache(256)
def _instructions(code: CodeType, last: int) -> list[dis.Instruction]:
    """Up to the one that is running."""
    return [each for each in dis.get_instructions(code) if each.offset <= last]


@functools.lru_cache(256)
def _path_of_callee(code: CodeType, last: int) -> tuple[str, ...]:
    """As ("math", "exp"), from the bytecode. It is empty unless that leaves no doubt."""
    *earlier, call = _instructions(code, last)
    if not call.opname.removeprefix("PRE").startswith("CALL") or "_EX" in call.opname:
        return ()
    # Going backwards, the stack's depth falls to the callee's where the first argument begins.
    above = (call.arg or 0) + (call.opname == "CALL_FUNCTION_KW")
    if earlier and earlier[-1].opname == "PRECALL":
        earlier.pop()
    while earlier and above > 0:
        each = earlier.pop()
        if each.is_jump_target or each.opcode in dis.hasjrel + dis.hasjabs:
            return ()
        above -= dis.stack_effect(each.opcode, each.arg)
    path: tuple[str, ...] = ()
    while earlier and earlier[-1].opname in _LOADS_AN_ATTRIBUTE:
        path = (earlier.pop().argval, *path)
    return (earlier[-1].argval, *path) if earlier and earlier[-1].opname in _LOADS_A_NAME else ()


def users_read(frame: FrameType | None) -> Read | None:
    """The user's line that ``frame`` serves, or None if MindSpore needed the value for itself."""
    builds_tensor = False
    while frame and not places.is_users(frame.f_code.co_filename):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if file.startswith(places.OURS) or (
            file.startswith(places.MINDSPORE) and name not in _CONVERTERS
        ):
            return None
        builds_tensor |= file.startswith(places.MINDSPORE) and name == "_init"
        frame = frame.f_back
    # JIT fallback evaluates text. Its line is reported from the compiled graph instead.
    is_fallback = frame and frame.f_code.co_filename == "<string>" and frame.f_back
    if not frame or (is_fallback and not places.is_users(frame.f_back.f_code.co_filename)):  # type: ignore[union-attr]
        return None
    return Read(frame, builds_tensor)
