"""Reads the nodes of a compiled graph, from the text that MindSpore can dump."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mindspore import nn

from .. import places
from ..compat.context import compiled_text, dumping_graphs_to


class Node(NamedTuple):
    op: str
    func_type: str | None  # of an ops.Custom
    place: places.Place
    recomputed: bool
    on_cpu_instead: bool  # the device has no kernel for it
    operands: list[tuple[str, tuple[int, ...]]]  # the dtype and shape of each tensor
    cell: str  # the innermost, as "'blocks.0.act' (GELU)"

    @property
    def calls_python(self) -> bool:
        return self.op in ("PyExecute", "PyInterpret", "PyFunc") or self.func_type == "pyfunc"


def _node(text: str) -> Node:
    op = re.match(r"(?:PrimFunc_)?(\w*)", text)
    func_type = re.search(r'func_type: "(\w+)"', text.partition("\n      : ")[0])
    types = re.search(r"^      : \((.*?)\) -> ", text, re.MULTILINE)
    tensors = re.findall(r"Tensor\[(\w+)\]\]?, \(([-\d, ]*)\)", types[1] if types else "")
    scope = re.search(r"with scope: \((.*)/", text)
    cells = re.findall(r"/(\w+)-(\w+)", scope[1] if scope else "")
    # The checker's own Cells come first.
    own = [n for n, (name, kind) in enumerate(cells) if (name, kind) == ("forward", "Forward")]
    cells = cells[own[-1] + 1 :] if own else cells
    path = ".".join(name for name, _ in cells).removeprefix("function").lstrip(".")
    return Node(
        op[1] if op else "",
        func_type[1] if func_type else None,
        places.in_trace(text),
        recomputed="duplicated: Bool(1)" in text,
        on_cpu_instead="kernel_backoff_with_failure_info" in text,
        operands=[
            (name.lower(), tuple(map(int, re.findall(r"-?\d+", shape)))) for name, shape in tensors
        ],
        cell=f"'{path}' ({cells[-1][1]})" if path else "",
    )


def calls_python(cell: nn.Cell) -> bool:
    """Of a Cell that is compiled. It is far quicker than ``compiled_nodes``, but knows no lines."""
    return bool(
        re.search(r'= Py(Execute|Interpret|Func)\(|func_type: "pyfunc"', compiled_text(cell))
    )


def compiled_nodes(
    cell: nn.Cell, inputs: Sequence[Any], stage: str = "validate", may_fail: bool = False
) -> list[Node]:
    """Compiles, in graph mode, a Cell that was not compiled before; it does not run it.

    ``stage`` is part of the name of the compiler's pass after which the nodes are read.
    """
    with tempfile.TemporaryDirectory(prefix="ms_ops_") as folder:
        with dumping_graphs_to(folder), contextlib.suppress(*[Exception] * may_fail):
            cell.compile(*inputs)
        texts = [path.read_text("utf-8", "replace") for path in Path(folder).rglob(f"*{stage}*.ir")]
    # An entry runs to the next one, or to the end of its graph. A constant may span lines.
    pattern = re.compile(r"^  %\d+\S* = (.*?)(?=^  %\d|^  Return|^})", re.MULTILINE | re.DOTALL)
    return [_node(entry) for text in texts for entry in pattern.findall(text)]
