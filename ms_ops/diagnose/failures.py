"""Turns MindSpore's errors, and nodes that call Python, into findings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import CodeType

import mindspore as ms

from .. import places, replacements
from ..compat.ir import Node
from .report import CpuOnlyFinding, Finding

# (MindSpore's words, what the operator lacks, whether another device may have it)
_LACKS = (
    (r"(\w+)'s bprop not defined", "has no backward rule", False),
    (r"(Custom)\W.*?bprop|bprop.*?\W(Custom)", "has no backward rule", False),
    (
        r"The kernel (\w+) unregistered|Unsupported op \[(\w+)\]|(\w+) is not supported on CPU"
        r"|Create kernelmod for op (\w+)",
        "has no kernel for {device}",
        True,
    ),
    (r"operator ?\[(\w+)\] fail", "has no {device} kernel for this dtype", True),
    (r"primitive\[(\w+)\].*? must be a type of", "does not take this dtype", False),
)


def headline(error: BaseException, most: int = 200) -> str:
    """The first line of an error that says something."""
    lines = (line.strip() for line in str(error).splitlines())
    text = next((line for line in lines if line and not line.startswith("-")), "")
    return f"{type(error).__name__}: {text[:most]}"


def known(error: BaseException, place: places.Place, line: str) -> Finding | None:
    """The finding for an error that means a missing kernel or rule, or that has a replacement."""
    device, row = ms.get_context("device_target"), replacements.matching(error, line)
    kind, message, fix = Finding, row and row.message, row.fix if row else replacements.LAST_RESORT
    for pattern, lack, is_the_devices in _LACKS:
        match = re.search(pattern, str(error))
        if match:
            op = next(filter(None, match.groups()))
            message = message or f"The operator {op} {lack.format(device=device)}."
            kind = CpuOnlyFinding if is_the_devices and device == "CPU" else Finding
            fix = "Give this ops.Custom a bprop." if op == "Custom" else fix
            break
    code = "no-gradient" if row and row.name == "complex" else "unsupported"
    return kind(code, message, fix, *place) if message else None


def not_compiled(error: BaseException, what: str, codes: Sequence[CodeType] = ()) -> Finding:
    """``codes`` are the user's functions that ran."""
    text, place = str(error), places.of_unsupported_syntax(error, codes)
    join = re.search(r"(Type|Shape) Join Failed: [^\n]*", text)
    emptied = re.search(r"The func graph is empty, func graph: \w+/\W*([a-z]\w*?)_\d+\b", text)
    message = f"{what} does not compile or run in graph mode ({headline(error)})."
    fix = "Use only tensor operations and Python that the graph compiler takes, in a source file."
    if isinstance(error, SyntaxError):
        fix = "The compiler reads source text, and cannot cut out every lambda. Use a def."
    elif join:
        message, fix = f"{message} {join[0]}", "Give every branch one dtype and one shape."
    elif emptied:
        message = f"{what} does not compile: a Cell's bprop reaches a branch in {emptied[1]}."
        fix = replacements.primitive_for(emptied[1])
    elif place[0]:
        fix = "The graph compiler lacks this syntax. Move it out of the function."
    return Finding("out-of-graph", message, fix, *(place if place[0] else places.of_error(error)))


def callbacks(nodes: Sequence[Node]) -> list[Finding]:
    """The findings for nodes that call Python. One with no line only follows from the others."""
    findings = [_callback(node) for node in nodes if node.calls_python]
    return [finding for finding in findings if finding.file] or findings


def _callback(node: Node) -> Finding:
    if node.func_type == "pyfunc" or node.name == "PyFunc":
        message = "A pyfunc operator calls back into Python each time the graph runs."
        fix = 'Compose it of mindspore.ops, or compile it: ops.Custom(func_type="aot").'
    else:
        message = "The compiled graph calls back into Python here (JIT fallback)."
        fix = "Use mindspore.ops on tensors here, or move this work out of the function."
    return Finding("out-of-graph", message, fix, *node.place)
