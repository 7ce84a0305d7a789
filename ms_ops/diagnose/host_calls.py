"""Catches a tensor's value as it leaves MindSpore, by watching the methods that let it out."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any, Callable

from mindspore import Parameter, Tensor

from .. import places
from ..compat.patches import Patches
from ..host_reads import EXITS, Read, users_read
from ..replacements import WINDOWS_FIX
from .report import Finding, Report


def _describe(method: str, read: Read) -> Finding:
    culprit, fix = read.culprit_and_fix(method)
    message = f"{culprit} takes a tensor's value out of MindSpore, so no gradient flows through it."
    return Finding("host-call", message, fix, *places.of_frame(read.frame))


def _before(hooks: dict[str, Callable[[Tensor, FrameType], None]]) -> Patches:
    def replace(hook: Callable[..., None], original: Callable[..., Any]) -> Callable[..., Any]:
        def method(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            hook(tensor, sys._getframe(1))
            return original(tensor, *arguments, **options)

        return method

    present = [name for name in hooks if hasattr(Tensor, name)]
    return Patches(
        "host reads", lambda: [(Tensor, n, functools.partial(replace, hooks[n])) for n in present]
    )


def collecting(tensors: dict[int, Tensor]) -> Patches:
    """Keeps, by id, each tensor whose value leaves MindSpore during the block."""
    return _before(dict.fromkeys(EXITS, lambda tensor, _: tensors.update({id(tensor): tensor})))


def watching(report: Report, earlier: dict[int, Tensor]) -> Patches:
    """Reports each line of the user's that takes a value out during the block.

    ``earlier`` has the tensors that left in another run.
    """

    def on_exit(method: str, tensor: Tensor, caller: FrameType) -> None:
        read = users_read(caller)
        # What outlives a run is a constant. It has no gradient to lose, and the compiler folds it.
        if read and (isinstance(tensor, Parameter) or id(tensor) not in earlier):
            finding = _describe(method, read)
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

    exits = {method: functools.partial(on_exit, method) for method in EXITS}
    return _before({**exits, "unfold": on_unfold})
