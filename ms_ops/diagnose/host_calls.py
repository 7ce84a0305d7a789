"""Catches a tensor's value as it leaves MindSpore, by watching the methods that let it out."""

from __future__ import annotations

import builtins
import functools
import linecache
import math
import re
import sys
from types import FrameType
from typing import Any, Callable

import numpy as np
from mindspore import Parameter, Tensor, ops

from .. import places
from ..compat.patches import Patches
from ..replacements import WINDOWS_FIX
from .report import Finding, Report

_EXITS = {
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
    "_init",
    "__init__",
    "__new__",
    "_convert_numpy_array",
    "_check_input_data_type",
    "_check_tensor_input",
    "_set_dtype",
    "_convert_scalar_",
    "_item",
    "tensor",
    *_EXITS,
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


def _library_function(frame: FrameType) -> tuple[str, str] | None:
    """The math or NumPy function that the frame's line calls, under whatever alias.

    The finding is already made: this reads the line only to word it.
    """
    scope = {**vars(builtins), **frame.f_globals, **frame.f_locals}
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    for dotted in reversed(re.findall(r"([A-Za-z_][\w.]*)\(", line)):
        first, *rest = dotted.split(".")
        function = scope.get(first)
        if isinstance(function, Tensor):
            continue
        for name in rest:
            function = getattr(function, name, None)
        module = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", "")
        package = str(module).partition(".")[0]
        if package in (math.__name__, np.__name__) and hasattr(function, "__name__"):
            return package, function.__name__  # type: ignore[union-attr]
    return None


def _describe(method: str, frame: FrameType, builds_tensor: bool) -> Finding:
    culprit = _EXITS[method]
    fix = "Keep the value a Tensor, and compute on it with mindspore.ops."
    library = _library_function(frame) if method.startswith("__") else None
    if builds_tensor:
        culprit, fix = "Tensor([...])", "Join tensors with ops.stack([...]) or ops.cat([...])."
    elif library:
        culprit, name = ".".join(library), library[1]
        if name in _RENAMED or hasattr(ops, name):
            fix = f"Use {_RENAMED.get(name, f'ops.{name}')} in place of {culprit}."
    elif method in ("__float__", "__int__"):
        fix += " To change its dtype, use .astype()."
    message = f"{culprit} takes a tensor's value out of MindSpore, so no gradient flows through it."
    return Finding("host-call", message, fix, frame.f_code.co_filename, frame.f_lineno)


def _users_call(frame: FrameType | None) -> tuple[FrameType | None, bool]:
    """The user's frame that asked for a value, or None if MindSpore needed it for itself."""
    builds_tensor = False
    while frame and not places.is_users(frame.f_code.co_filename):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if file.startswith(places.OURS) or (
            file.startswith(places.MINDSPORE) and name not in _CONVERTERS
        ):
            return None, False
        builds_tensor |= file.startswith(places.MINDSPORE) and name == "_init"
        frame = frame.f_back
    # JIT fallback evaluates text. Its line is reported from the compiled graph instead.
    if frame and frame.f_code.co_filename == "<string>" and frame.f_back:
        return (frame if places.is_users(frame.f_back.f_code.co_filename) else None), builds_tensor
    return frame, builds_tensor


def _before(hooks: dict[str, Callable[[Tensor, FrameType], None]]) -> Patches:
    def replace(hook: Callable[..., None], original: Callable[..., Any]) -> Callable[..., Any]:
        def method(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            hook(tensor, sys._getframe(1))
            return original(tensor, *arguments, **options)

        return method

    present = [name for name in hooks if hasattr(Tensor, name)]
    return Patches(lambda: [(Tensor, n, functools.partial(replace, hooks[n])) for n in present])


def collecting(tensors: dict[int, Tensor]) -> Patches:
    """Keeps, by id, each tensor whose value leaves MindSpore during the block."""
    return _before(dict.fromkeys(_EXITS, lambda tensor, _: tensors.update({id(tensor): tensor})))


def watching(report: Report, earlier: dict[int, Tensor]) -> Patches:
    """Reports each line of the user's that takes a value out during the block.

    ``earlier`` has the tensors that left in another run.
    """

    def on_exit(method: str, tensor: Tensor, caller: FrameType) -> None:
        frame, builds_tensor = _users_call(caller)
        # What outlives a run is a constant. It has no gradient to lose, and the compiler folds it.
        if frame and (isinstance(tensor, Parameter) or id(tensor) not in earlier):
            finding = _describe(method, frame, builds_tensor)
            if all((f.file, f.line) != (finding.file, finding.line) for f in report.findings):
                report.add(finding)

    def on_unfold(tensor: Tensor, caller: FrameType) -> None:
        if not places.is_users(caller.f_code.co_filename):
            return
        file, line = caller.f_code.co_filename, caller.f_lineno
        message = "Tensor.unfold is im2col in MindSpore, and takes only 4-D tensors."
        if tensor.ndim == 4:
            report.add(f"{file}:{line}: {message} {WINDOWS_FIX}")
        else:
            report.add(Finding("unsupported", message, WINDOWS_FIX, file, line))

    exits = {method: functools.partial(on_exit, method) for method in _EXITS}
    return _before({**exits, "unfold": on_unfold})
