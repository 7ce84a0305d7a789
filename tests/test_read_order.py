"""A graph reads an operator's arguments before a later line changes them in place.

A missing edge gives a wrong number only in the rare run that loses the race, so these tests read
the compiled graph.
"""

import re

import pytest
from mindspore import nn, ops

from ms_ops.compat.context import compiled_text

from .cases import ONE_EACH
from .helpers import tensors

NODE = re.compile(r"(?s)\n +(%\d+)\([^\n]*?\) = (?:PrimFunc_)?(\w*)(.*?)\n +: \(")
PASSES_MEMORY_ON = ("Load", "Depend", "MakeTuple", "TupleGetItem", "Reshape", "ExpandDims")


class ChangedLater(nn.Cell):
    def __init__(self, function, position):
        super().__init__()
        self.function, self.position = function, position

    def construct(self, *given):
        changed = given[self.position] * 2
        result = self.function(*given[: self.position], changed, *given[self.position + 1 :])
        changed.add_(100)  # MindSpore 2.7 compiles += to a new tensor.
        return result


def late_readers(function, arguments, position):
    """The steps that read the changed argument, and that the change does not wait for."""
    cell = ChangedLater(function, position)
    cell.compile(*arguments)
    (graph,) = (x for x in compiled_text(cell).split("subgraph @") if "InplaceAdd" in x)
    nodes = {name: (op, re.findall(r"%\d+", given)) for name, op, given in NODE.findall(graph)}
    change = [name for name, (op, _) in nodes.items() if op.startswith("InplaceAdd")][-1]
    awaited, aliases, late = {change}, {nodes[change][1][0]}, []
    for name in reversed(nodes):
        if name in awaited:
            awaited.update(nodes[name][1])
    for name, (op, inputs) in nodes.items():
        read = inputs[:1] if op in ("Load", "Depend") else inputs
        if op == "UpdateState" or aliases.isdisjoint(read):
            continue
        if op in PASSES_MEMORY_ON:
            aliases.add(name)
        elif name not in awaited:
            late.append(op)
    return late


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_EACH, ids=lambda case: case.name)
def test_a_change_in_place_waits_for_every_reader(case, backend, graph_mode):
    arrays = case.inputs()
    for position, array in enumerate(arrays):
        if array.dtype.kind == "f":
            assert not late_readers(case.cell(backend=backend), tensors(arrays), position)


@pytest.mark.parametrize(("marked", "late"), [(False, ["Sin"]), (True, [])])
def test_mindspore_looks_through_a_stop_only_if_it_is_marked(marked, late, graph_mode):
    stop = ops.StopGradient()
    if marked:
        stop.add_prim_attr("order_enforce_skip", True)

    def sine(x):
        return ops.sin(stop(x))

    assert late_readers(sine, [ops.ones(3)], 0) == late
