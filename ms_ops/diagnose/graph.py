"""Reads the nodes of a compiled graph, from the text that MindSpore can dump."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mindspore import context, nn
from mindspore._c_expression import ms_ctx_param

from . import places


class Node(NamedTuple):
    op: str
    func_type: str | None  # of an ops.Custom
    place: places.Place

    @property
    def calls_python(self) -> bool:
        return self.op in ("PyExecute", "PyInterpret", "PyFunc") or self.func_type == "pyfunc"


def _node(text: str) -> Node:
    op = re.match(r"(?:PrimFunc_)?(\w*)", text)
    func_type = re.search(r'func_type: "(\w+)"', text.partition("\n      : ")[0])
    return Node(op[1] if op else "", func_type[1] if func_type else None, places.in_trace(text))


@contextlib.contextmanager
def _dumping_to(folder: str) -> Iterator[None]:
    # set_context warns that these are deprecated, and MS_DEV_SAVE_GRAPHS, once read, stays on.
    settings = context._context()
    wanted = {ms_ctx_param.save_graphs: 1, ms_ctx_param.save_graphs_path: folder}
    saved = {key: settings.get_param(key) for key in wanted}
    try:
        for key, value in wanted.items():
            settings.set_param(key, value)
        yield
    finally:
        for key, value in saved.items():
            settings.set_param(key, value)


def compiled_nodes(cell: nn.Cell, inputs: Sequence[Any]) -> list[Node]:
    """Compiles, in graph mode, a Cell that was not compiled before; it does not run it."""
    with tempfile.TemporaryDirectory(prefix="ms_ops_") as folder:
        with _dumping_to(folder):
            cell.compile(*inputs)
        texts = [path.read_text("utf-8", "replace") for path in Path(folder).rglob("*validate*.ir")]
    # An entry runs to the next one, or to the end of its graph. A constant may span lines.
    pattern = re.compile(r"^  %\d+\S* = (.*?)(?=^  %\d|^  Return|^})", re.MULTILINE | re.DOTALL)
    return [_node(entry) for text in texts for entry in pattern.findall(text)]
