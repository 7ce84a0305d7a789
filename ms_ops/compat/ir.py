"""Reads MindSpore's graphs, which it shows only as text.

Pinned by tests/gradients/test_rules.py.
"""

from __future__ import annotations

import ast
import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from .. import places
from ..spec import Shape
from . import context
from .private import find

_text_of = find("mindspore._c_expression:dump_func_graph", "the checker")
_executor = find("mindspore.nn.cell:_cell_graph_executor", "the checker")

# An entry runs to the next one, or to the end of its graph. A constant may span lines.
_ENTRY = re.compile(r"^  %\d+\S* = (.*?)(?=^  %\d|^  Return|^})", re.MULTILINE | re.DOTALL)
_TYPES = "\n      : "
# A call of a subgraph, or its gradient. "$(@name" is a variable of an enclosing one.
_REFERENCE = re.compile(r"(= J\()?(?<!\$\()@([^\s(),:;\[\]{}]+)")


class Node(NamedTuple):
    """One call of a primitive."""

    text: str

    @property
    def name(self) -> str:
        return re.findall(r"(?:PrimFunc_)?(\w*)", self.text)[0]

    @property
    def _call(self) -> str:
        return self.text.partition(_TYPES)[0]

    @property
    def attributes(self) -> dict[str, Any]:
        found = re.search(r"primitive_attrs: \{(.*?)\}(?:$| cnode_)", self._call, re.DOTALL)
        attributes = {}
        for name, value in re.findall(
            r'(\w+): (\w*\(.*?\)+|\[.*?\]|".*?")', found[1] if found else ""
        ):
            value = re.sub(r"Bool\((\d)\)", lambda match: str(match[1] == "1"), value)
            value = re.sub(r"\b(true|false)\b", lambda match: match[1].title(), value)
            value = re.sub(r"(F\d+)\((-?\d+)\)", r"\1(\2.0)", value)
            value = re.sub(r"^\((.+)\)$", r"(\1,)", re.sub(r"[IUF]\d+\((.*?)\)", r"\1", value))
            # Lists of bare names are not needed.
            with contextlib.suppress(ValueError, SyntaxError):
                parsed = ast.literal_eval(value)
                attributes[name] = tuple(parsed) if isinstance(parsed, list) else parsed
        return attributes

    def _tensors(self, side: int) -> list[tuple[str, Shape]]:
        types = self.text.partition(_TYPES)[2].partition("\n")[0].partition(" -> ")[side]
        found = re.findall(r"Tensor\[(\w+)\]\]?, \(([-\d, ]*)\)", types)
        return [(x.lower(), tuple(map(int, re.findall(r"-?\d+", shape)))) for x, shape in found]

    @property
    def operands(self) -> list[tuple[str, Shape]]:
        """The dtype, as "float32", and the shape of each tensor."""
        return self._tensors(0)

    @property
    def results(self) -> list[tuple[str, Shape]]:
        return self._tensors(2)

    @property
    def has_constant_operand(self) -> bool:
        """A tensor, and not the first."""
        return ", Tensor(" in self._call

    @property
    def has_unit_steps(self) -> bool:
        """Of a StridedSlice."""
        return bool(re.search(r"\), \((I64\(1\)(, )?)+\)(, I64\(\d+\)){5}\)", self._call))

    @property
    def func_type(self) -> str | None:
        """Of an ops.Custom."""
        return next(iter(re.findall(r'func_type: "(\w+)"', self._call)), None)

    @property
    def calls_python(self) -> bool:
        return self.name in ("PyExecute", "PyInterpret", "PyFunc") or self.func_type == "pyfunc"

    @property
    def place(self) -> places.Place:
        return places.in_trace(self.text)

    @property
    def recomputed(self) -> bool:
        return "duplicated: Bool(1)" in self.text

    @property
    def on_cpu_instead(self) -> bool:
        """Whether the device has no kernel for it."""
        return "kernel_backoff_with_failure_info" in self.text

    @property
    def cells(self) -> list[tuple[str, str]]:
        """The attribute name and the class of each Cell round it, outermost first."""
        return re.findall(r"/(\w+)-(\w+)", "".join(re.findall(r"with scope: \((.*)/", self.text)))


def nodes(text: str) -> list[Node]:
    return list(map(Node, _ENTRY.findall(text)))


def compiled_text(cell: Any) -> str:
    """The graphs that a Cell has been compiled to."""
    return "".join(map(_text_of, map(_executor._graph_executor.get_func_graph, cell.compile_cache)))


def calls_python(cell: Any) -> bool:
    """Of a Cell that is compiled. It is far quicker than ``compiled_nodes``, but knows no lines."""
    return any(node.calls_python for node in nodes(compiled_text(cell)))


def dumps(compile_graph: Callable[[], Any], stage: str) -> list[str]:
    """The text after each of the compiler's passes whose name has ``stage``, in order."""
    with tempfile.TemporaryDirectory(prefix="ms_ops_") as folder:
        with context.dumping_graphs_to(folder):
            compile_graph()
        paths = sorted(Path(folder).rglob(f"*{stage}*.ir"))
        return [path.read_text("utf-8", "replace") for path in paths]


def compiled_nodes(
    cell: Any, inputs: Sequence[Any], stage: str = "validate", may_fail: bool = False
) -> list[Node]:
    """Compiles, in graph mode, a Cell that was not compiled before; it does not run it."""

    def compile_cell() -> None:
        with contextlib.suppress(*[Exception] * may_fail):
            cell.compile(*inputs)

    return [node for text in dumps(compile_cell, stage) for node in nodes(text)]


def _subgraphs(text: str) -> dict[str, str]:
    """By name, and without comments."""
    body = re.sub(r"\n *#.*", "", text)
    return dict(re.findall(r"\nsubgraph @([^\s(]+).*?\((.*?\n})", body, re.DOTALL))


def nodes_with_orders(text: str) -> Iterator[tuple[Node, int]]:
    """Each node of a graph before autodiff, and how many gradients are taken of it."""
    subgraphs = _subgraphs(text)
    body = "".join(subgraphs.values())
    (entry,) = re.findall(r"IR entry: @(\S+)", text)
    most = body.count("= J(")
    # The gradient of a function that is not named may be that of any.
    unplaced = most - body.count("= J(@")
    orders, pending = {entry: 0}, [entry]
    while pending:
        name = pending.pop()
        for gradient, callee in _REFERENCE.findall(subgraphs[name]):
            order = min(orders[name] + bool(gradient), most)
            if callee in subgraphs and order > orders.get(callee, -1):
                orders[callee] = order
                pending.append(callee)
    for name, subgraph in subgraphs.items():
        yield from ((node, orders.get(name, most) + unplaced) for node in nodes(subgraph))


def nodes_by_label(report: str) -> dict[str, Node]:
    """In the report of a failed compile: the node that each labelled backward rule is for."""
    found = {}
    for subgraph in _subgraphs(report).values():
        for label, name in set(re.findall(r"(ms_ops_rule_(\w+)_\d+)\(", subgraph)):
            candidates = [node for node in nodes(subgraph) if node.name == name]
            if len(candidates) == 1:
                found[label] = candidates[0]
    return found
