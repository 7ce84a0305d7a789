"""Reads MindSpore's graphs, which it shows only as text. Pinned by tests/test_rules.py."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..spec import Shape
from .private import find

text_of = find("mindspore._c_expression:dump_func_graph", "reading compiled graphs")

# A constant operand is printed whole, so a node may span lines before the one with its types.
_NODE = re.compile(r"\n +%\d+[^\n=]* = (?:PrimFunc_)?(\w+)\(((?:.*\n(?! +: ))*?.*)\n +: (.*)")
# A call of a subgraph, or its gradient. "$(@name" is a variable of an enclosing one.
_REFERENCE = re.compile(r"(= J\()?(?<!\$\()@([^\s(),:;\[\]{}]+)")


class Node(NamedTuple):
    """One call of a primitive."""

    name: str
    text: str  # its operands and attributes
    types: str

    @property
    def attributes(self) -> dict[str, Any]:
        found = re.search(r"primitive_attrs: \{(.*?)\}", self.text)
        attributes = {}
        for name, value in re.findall(
            r'(\w+): (\w*\(.*?\)+|\[.*?\]|".*?")', found[1] if found else ""
        ):
            value = re.sub(r"Bool\((\d)\)", lambda match: str(match[1] == "1"), value)
            value = re.sub(r"(F\d+)\((-?\d+)\)", r"\1(\2.0)", value)
            with contextlib.suppress(
                ValueError, SyntaxError
            ):  # Lists of bare names are not needed.
                parsed = ast.literal_eval(re.sub(r"[IUF]\d+\((.*?)\)", r"\1", value))
                attributes[name] = tuple(parsed) if isinstance(parsed, list) else parsed
        return attributes

    @property
    def dtypes(self) -> list[str]:
        """Those of its first operand and its first result, as "Float32"."""
        sides = self.types.split(" -> ", 1)
        return [next(iter(re.findall(r"Tensor\[(\w+)", side)), "") for side in sides]

    @property
    def shapes(self) -> list[Shape]:
        """Those of its first operand and its first result, where they are printed."""
        found = (re.search(r"\(([-\d, ]*)\)", side) for side in self.types.split(" -> ", 1))
        return [tuple(map(int, re.findall(r"-?\d+", shape[1]))) for shape in found if shape]


def nodes(text: str) -> Iterator[Node]:
    return (Node(*match) for match in _NODE.findall(text))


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


def shape_calc_arities(report: str) -> dict[int, int]:
    """By the number of its rule: how many operands each ShapeCalc in a failed compile has."""
    arities = {}
    for subgraph in _subgraphs(report).values():
        number = re.search(r"ms_ops_rule_ShapeCalc(\d+)", subgraph)
        flags = re.search(r"only_depend_shape: [(\[](.*?)[)\]](?:, \w+:|})", subgraph)
        if number and flags:
            arities[int(number[1])] = flags[1].count(",") + 1
    return arities
