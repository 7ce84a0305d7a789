"""A graph reads an operator's arguments before a later line changes them in place.

A missing edge gives a wrong number only in the rare run that loses the race, so these tests read
the compiled graph.
"""

import re

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

import ms_ops
from ms_ops.compat.ir import compiled_text

from ..cases import CASES, EVERY_BACKEND, ONE_EACH, ONE_EACH_DIFFERENTIABLE, over
from ..derivatives import Quartic, assert_gradients
from ..helpers import assert_same, finish, tensors

NODE = re.compile(r"(?s)\n +(%\d+)\([^\n]*?\) = (?:PrimFunc_)?(\w*)(.*?)\n +: \(")
PASSES_MEMORY_ON = re.compile(
    r"Load|Depend|MakeTuple|TupleGetItem|Reshape|ExpandDims|Squeeze|Flatten|\w*View"
)


class ChangedLater(nn.Cell):
    def __init__(self, function, positions):
        super().__init__()
        self.function, self.positions = function, positions

    def construct(self, *given):
        operands = ()
        for position in range(len(given)):
            operands += (given[position] * 2 if position in self.positions else given[position],)
        result = self.function(*operands)
        for position in self.positions:
            operands[position].add_(100)  # MindSpore 2.7 compiles += to a new tensor.
        return result


def readers_not_awaited(nodes, change):
    awaited, aliases, late = {change}, {nodes[change][1][0]}, []
    for name in reversed(nodes):
        if name in awaited:
            awaited.update(nodes[name][1])
    for name, (op, inputs) in nodes.items():
        read = inputs[:1] if op in ("Load", "Depend") else inputs
        if op == "UpdateState" or aliases.isdisjoint(read):
            continue
        if PASSES_MEMORY_ON.fullmatch(op):
            aliases.add(name)
        elif name not in awaited:
            late.append(op)
    return late


def late_readers(function, arguments, *positions):
    """The steps that read a changed argument, and that its change does not wait for."""
    cell = ChangedLater(function, positions)
    cell.compile(*arguments)
    (graph,) = (x for x in compiled_text(cell).split("subgraph @") if "InplaceAdd" in x)
    nodes = {name: (op, re.findall(r"%\d+", given)) for name, op, given in NODE.findall(graph)}
    changes = [name for name, (op, _) in nodes.items() if op.startswith("InplaceAdd")]
    return [
        op for change in changes[-len(positions) :] for op in readers_not_awaited(nodes, change)
    ]


def assert_read_in_time(function, arguments):
    positions = range(len(arguments))
    for changed in dict.fromkeys([*((position,) for position in positions), tuple(positions)]):
        assert not late_readers(function, arguments, *changed), changed


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_EACH, ids=lambda case: case.name)
def test_a_change_in_place_waits_for_every_reader(case, backend, graph_mode):
    assert_read_in_time(case.cell(backend=backend), tensors(case.inputs()))


@over([case for case in CASES if case not in ONE_EACH], EVERY_BACKEND)
def test_a_change_in_place_waits_on_the_other_routes(case, backend, graph_mode):
    assert_read_in_time(case.cell(backend=backend), tensors(case.inputs()))


@over(ONE_EACH_DIFFERENTIABLE)
def test_a_change_in_place_waits_for_the_backward_pass(case, backend, graph_mode):
    arguments = tensors(case.inputs())
    floats = tuple(position for position, x in enumerate(arguments) if x.is_floating_point())
    gradient = ms.grad(case.cell(backend=backend), floats)

    def gradients(*operands):
        return gradient(*operands)

    assert not late_readers(gradients, arguments, *range(len(arguments)))


class UpdatedAfterGradient(nn.Cell):
    def __init__(self, values):
        super().__init__()
        self.weight = ms.Parameter(values, name="weight")
        self.gradient = ms.value_and_grad(self.activation, None, self.weight)

    def activation(self):
        return ms_ops.relu(self.weight)

    def construct(self):
        result = self.gradient()
        ops.assign_add(self.weight, ops.ones(4))
        return result


def test_a_gradient_is_that_of_the_parameter_before_its_update(backend, graph_mode):
    values = np.array([-0.5, 1, -0.25, 2], np.float32)
    step = UpdatedAfterGradient(values.copy())
    with ms_ops.use_backend(backend):
        for _ in range(20):  # The update and the backward pass would race.
            step.weight.set_data(ms.Tensor(values.copy()))
            assert [x.asnumpy().tolist() for x in step()] == [[0, 1, 0, 2], [0, 1, 0, 1]]


class OfParameters(nn.Cell):
    def __init__(self, function, arrays):
        super().__init__()
        self.function = function
        self.weights = ms.ParameterTuple(
            ms.Parameter(x, name=f"weight{position}", requires_grad=x.is_floating_point())
            for position, x in enumerate(tensors(arrays))
        )

    def construct(self):
        return self.function(*self.weights)


@over(ONE_EACH_DIFFERENTIABLE)
def test_a_float64_parameter_is_not_rounded(case, backend, graph_mode):
    """The compiler copies a Parameter that it loads twice, and the copy keeps 32 bits."""
    arrays = [x.astype(np.float64) / 3 if x.dtype.kind == "f" else x for x in case.inputs()]
    network = OfParameters(Quartic(case.cell(backend=backend)), arrays)
    value, gradients = ms.value_and_grad(network, None, network.weights)()
    assert_same(value, case.reference(*arrays) ** 4, 1e-12)
    assert_gradients(case, arrays, finish(gradients), rtol=1e-9, h=1e-4)


@pytest.mark.slow
def test_a_float64_parameter_with_two_readers_is_not_rounded(graph_mode):
    """Only complex_polar is loaded twice without `loaded_operand`, so the subset must have it."""
    (case,) = (case for case in ONE_EACH if case.op == "complex_polar")
    test_a_float64_parameter_is_not_rounded(case, "native", graph_mode)


@over([case for case in ONE_EACH if not case.differentiable])
def test_a_search_does_not_round_a_float64_parameter(case, backend, graph_mode):
    far = 2.0**30  # In float32, every point would be at this one place.
    arrays = [x.astype(np.float64) + far if x.dtype.kind == "f" else x for x in case.inputs()]
    assert_same(OfParameters(case.cell(backend=backend), arrays)(), case.reference(*arrays), 1e-12)


@ms_ops.operator
def product_of_views(a, b):
    def forward(a, b):
        return a.reshape(-1) * b.reshape(-1)

    return ms_ops.Op(ms_ops.Spec((16,), a.dtype), forward, "auto")


def stft_in_four(x, window):
    return ms_ops.stft(x, 4, window=window)


def nearest_two(xyz, queries):
    return ms_ops.knn_point(2, xyz, queries, differentiable=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        ms_ops.relu_grad_v3,
        ms_ops.complex_multiply,
        ms_ops.complex_polar,
        ms_ops.chamfer_distance,
        nearest_two,
        stft_in_four,
    ],
)
def test_operands_of_one_shape_are_told_apart(function, backend, graph_mode):
    shape = (4,) if function is stft_in_four else (2, 4, 2)
    with ms_ops.use_backend(backend):
        assert_read_in_time(function, [ops.ones(shape), ops.ones(shape)])


def test_a_change_in_place_waits_for_a_users_operator(graph_mode):
    assert_read_in_time(product_of_views, [ops.ones((4, 4)), ops.ones((4, 4))])


@pytest.mark.parametrize("function", [ops.sin, ms_ops.relu])
def test_mindspore_orders_only_the_first_of_two_like_calls(function, graph_mode):
    """The limit in docs/troubleshooting.md."""

    def twice(first, second):
        return function(first), function(second)

    alike = [ops.ones(3), ops.ones(3)]
    assert not late_readers(twice, alike, 0)
    assert late_readers(twice, alike, 1)
    assert not late_readers(twice, [ops.ones(3), ops.ones(4)], 1)


@pytest.mark.parametrize(("marked", "late"), [(False, ["Sin"]), (True, [])])
def test_mindspore_looks_through_a_stop_only_if_it_is_marked(marked, late, graph_mode):
    stop = ops.StopGradient()
    if marked:
        stop.add_prim_attr("order_enforce_skip", True)

    def sine(x):
        return ops.sin(stop(x))

    assert late_readers(sine, [ops.ones(3)], 0) == late


class ReadBeforeAndAfterUpdate(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = ms.Parameter(np.array([1 / 3]), name="weight")

    def construct(self):
        before = self.function(self.weight)
        ops.assign_add(self.weight, ops.ones(1, ms.float64))
        return before, self.function(self.weight)


@pytest.mark.parametrize("function", [ops.abs, ms_ops.relu])
def test_a_graph_rounds_a_float64_parameter_read_before_and_after_a_change(function, mode):
    """The limit in docs/troubleshooting.md."""
    exact = np.array([[1 / 3], [1 / 3 + 1]])
    expected = exact.astype(np.float32).astype(np.float64) if mode == "graph" else exact
    assert_same(ReadBeforeAndAfterUpdate(function)(), tuple(expected))
