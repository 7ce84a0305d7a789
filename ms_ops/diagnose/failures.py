"""Turns MindSpore's errors, and nodes that call Python, into findings."""

from __future__ import annotations

import re
from collections.abc import Sequence

import mindspore as ms

from . import places
from .graph import Node
from .host_calls import WINDOWS_FIX
from .report import Finding

_WRITE_RULE = "Compose it of operators that have one, or wrap it in a Cell with a bprop."
_OTHER_DTYPE = "Cast to float32 for this operator, and back afterwards."
# (MindSpore's words, what the operator lacks, the fix)
_LACKS = (
    (r"(\w+)'s bprop not defined", "has no backward rule", _WRITE_RULE),
    (r"(Custom)\W.*?bprop|bprop.*?\W(Custom)", "has no backward rule", "Give ops.Custom a bprop."),
    (
        r"The kernel (\w+) unregistered|Unsupported op \[(\w+)\]|(\w+) is not supported on CPU",
        "has no kernel for {device}",
        "Compose it of operators that {device} has; a mint function often has a twin in ops.",
    ),
    (r"operator ?\[(\w+)\] fail", "has no {device} kernel for this dtype", _OTHER_DTYPE),
    (r"primitive\[(\w+)\].*? must be a type of", "does not take this dtype", _OTHER_DTYPE),
)
_REPLACEMENTS = {
    "STFT": f"Frame the signal, and multiply the frames by a DFT matrix. {WINDOWS_FIX}",
    "ReLU": "Use ms_ops.relu, which takes every float dtype.",
    "ReluGrad": "Use ms_ops.relu, which takes every float dtype.",
}


def headline(error: BaseException, most: int = 200) -> str:
    """The first line of an error that says something."""
    lines = (line.strip() for line in str(error).splitlines())
    text = next((line for line in lines if line and not line.startswith("-")), "")
    return f"{type(error).__name__}: {text[:most]}"


def unsupported(error: BaseException, nodes: Sequence[Node]) -> Finding | None:
    """The finding for an error that means a missing kernel or backward rule."""
    device = ms.get_context("device_target")
    for pattern, lack, fix in _LACKS:
        match = re.search(pattern, str(error))
        if match:
            op = next(filter(None, match.groups()))
            # Eager operators fail later than their line, so the graph knows better.
            seen = (node.place for node in nodes if node.op == op and node.place[0])
            place = next(seen, places.of_error(error))
            message = f"The operator {op} {lack.format(device=device)}."
            fix = _REPLACEMENTS.get(op, fix.format(device=device))
            return Finding("unsupported", message, fix, *place)
    return None


def not_compiled(error: BaseException, what: str) -> Finding:
    message = f"{what} does not compile or run in graph mode ({headline(error)})."
    fix = "Use only tensor operations and Python that the graph compiler takes, in a source file."
    if isinstance(error, SyntaxError):
        fix = "The compiler reads source text, and cannot cut out every lambda. Use a def."
    return Finding("out-of-graph", message, fix, *places.of_error(error))


def callbacks(nodes: Sequence[Node]) -> list[Finding]:
    """The findings for nodes that call Python. One with no line only follows from the others."""
    findings = [_callback(node) for node in nodes if node.calls_python]
    return [finding for finding in findings if finding.file] or findings


def _callback(node: Node) -> Finding:
    if node.func_type == "pyfunc" or node.op == "PyFunc":
        message = "A pyfunc operator calls back into Python each time the graph runs."
        fix = 'Compose it of mindspore.ops, or compile it: ops.Custom(func_type="aot").'
    else:
        message = "The compiled graph calls back into Python here (JIT fallback)."
        fix = "Use mindspore.ops on tensors here, or move this work out of the function."
    return Finding("out-of-graph", message, fix, *node.place)
