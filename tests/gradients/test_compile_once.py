"""A nested eager gradient stops compiling, whatever sizes, numbers and loop counts come."""

import collections
import warnings

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from ms_ops.gradients import families, graphs

from ..helpers import assert_same

pytestmark = pytest.mark.slow


def second(function, x):
    """Of the sum, along all ones."""
    return ms_ops.grad(ms_ops.grad(function))(Tensor(x, ms.float32))


def by_differences(reference, x, step=1e-3):
    def slope(x):
        moves = np.eye(x.size).reshape(-1, *x.shape) * step
        return np.array([reference(x + d).sum() - reference(x - d).sum() for d in moves]) / step / 2

    return ((slope(x + step) - slope(x - step)) / step / 2).reshape(x.shape)


def assert_settles(compiles, make, warming, fresh):
    """``make(value)`` gives a function, its NumPy twin and a point."""
    for value in (*warming, None, *fresh):
        if value is None:
            assert compiles
            compiles.clear()
            continue
        function, reference, x = make(value)
        np.testing.assert_allclose(
            second(function, x).asnumpy(), by_differences(reference, x), 1e-3, 1e-3
        )
    assert not compiles


def point(*shape):
    return np.random.default_rng(shape).uniform(0.2, 1, shape)


def test_new_shapes_and_the_sizes_that_go_with_them(compiles):
    def function(x, module):
        n = x.shape[0]
        pairs = (x.reshape(n, 1, 2) - x.reshape(1, n, 2)) ** 2
        spread = module.broadcast_to(x[: n - 1].mean(0), (n, 2))
        return module.exp(-pairs.sum(2)) @ (x * spread) / n

    def make(n):
        return lambda x: function(x, ops), lambda x: function(x, np), point(n, 2)

    assert_settles(compiles, make, (3, 4, 5), (9, 6, 3, 4))


def test_an_extent_of_one_broadcasts_as_it_did(compiles):
    def make(rows):
        x, other = point(rows[0], 2), point(rows[1], 2)
        return lambda x: ops.sin(x * Tensor(other, ms.float32)), lambda x: np.sin(x * other), x

    warming = (2, 2), (3, 3), (4, 4), (1, 2), (1, 3), (1, 4)
    assert_settles(compiles, make, warming, ((1, 6), (6, 6)))


FLOATS = {
    "power": (lambda x, c: x**c, lambda x, c: x**c),
    "clamp": (lambda x, c: ops.clamp(x * 9, c) ** 3, lambda x, c: np.maximum(x * 9, c) ** 3),
    "leaky": (lambda x, c: ops.leaky_relu(-x, c) ** 3, lambda x, c: (-x * c) ** 3),
    "fill": (
        lambda x, c: x.masked_fill(x > 0.6, c) * x * x,
        lambda x, c: np.where(x > 0.6, c, x) * x * x,
    ),
    "attribute": (
        lambda x, c: ops.SmoothL1Loss(c)(x, x * 0) * x,
        lambda x, c: x**3 / c / 2,
    ),
}


@pytest.mark.parametrize("name", FLOATS)
def test_a_new_float_in_any_operator(name, compiles, monkeypatch):
    # MindSpore's rule for a clamp adds the bound's gradient up in Python.
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    ours, theirs = FLOATS[name]

    def make(c):
        return lambda x: ours(x, c), lambda x: theirs(x, c), point(5)

    assert_settles(compiles, make, (1.5, 2.25, 2.5), (1.75, 3.125))


def test_a_third_derivative(compiles):
    def make(n):
        def slope(x):
            return ms_ops.grad(lambda x: ops.sin(x.reshape(n, 1)))(x)

        return slope, np.cos, point(n)

    assert_settles(compiles, make, (2, 3, 4, 5), (7, 6))


def test_one_model_at_several_scales_stays_static(monkeypatch):
    def function(x):
        for _ in range(3):
            x = ms_ops.relu(ops.cat([x, x]) * 2)
        return x * x

    monkeypatch.setattr(graphs.Graph, "_run_general", lambda *_: tried.append(1))
    tried = []
    for _ in range(2):
        assert second(function, np.ones(2)).tolist() == [1024, 1024]
    assert not tried


def test_a_wrong_dynamic_graph_is_not_used_and_only_its_step_stays_static(monkeypatch, compiles):
    run = graphs.Graph._run_general

    def spoilt(graph, *given):
        is_spoilt = graph.order == 2 and any("Sinh" in part.words for part in graph.parts)
        return tuple(x * 2 if is_spoilt else x for x in run(graph, *given))

    def function(x):
        return ops.sinh(x * x) + x

    monkeypatch.setattr(graphs.Graph, "_run_general", spoilt)
    monkeypatch.setattr(graphs, "PATIENCE", 5)
    with pytest.warns(RuntimeWarning, match=r"'Sinh' at .*test_compile_once.py:\d+ .*Pad") as said:
        for length in range(2, 12):
            compiles.clear()
            x = point(length)
            assert_same(
                second(function, x),
                np.float32(2 * np.cosh(x * x) + 4 * x * x * np.sinh(x * x)),
                1e-5,
            )
    assert len(said) == 1
    assert len(compiles) == 2


def test_a_kernel_that_overruns_under_dynamic_shapes_stays_static():
    for length in (300, 301, 302, 303):
        x = point(length) * 0.9
        assert_same(second(ops.Logit(), x), np.float32((2 * x - 1) / (x * (1 - x)) ** 2), 1e-4)


def test_a_loop_count_that_keeps_changing(compiles):
    def rounds(x, count, module):
        for _ in range(count):
            x = module.sin(x) * x + 0.5
        return x

    def make(count):
        return lambda x: rounds(x, count, ops), lambda x: rounds(x, count, np), point(2) / 4

    assert_settles(compiles, make, (1, 2, 3, 4), (7, 5))


def test_a_list_that_keeps_growing_names_its_line_and_few_graphs_are_kept(monkeypatch):
    def function(x, count):
        y = ops.sin(x)
        return ops.stack([y] * count) ** 2

    monkeypatch.setattr(families, "PATIENCE", 3)
    monkeypatch.setattr(families, "FAMILIES_KEPT", 2)
    monkeypatch.setattr(families, "_families", collections.OrderedDict())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(2, 6):
            assert second(lambda x, n=count: function(x, n), np.zeros(1)).item() == 2 * count
    (message,) = [str(w.message) for w in caught if "again and again" in str(w.message)]
    assert f"test_compile_once.py:{function.__code__.co_firstlineno + 2} " in message
    assert len(families._families) == 2


def test_weights_through_norms_and_pools_at_new_image_sizes(compiles):
    ms.set_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.GELU(), nn.MaxPool2d(2, 2, "same")
    net = nn.SequentialCell(*layers).set_train()

    def penalty(x):
        return (ms_ops.grad(net)(x) ** 2).sum()

    step, weight = ms_ops.grad(penalty, None, net.trainable_params()), layers[0].weight
    for shape in ((2, 1, 4, 5), (3, 1, 5, 7), (4, 1, 6, 7), (5, 1, 7, 4)):
        compiles.clear()
        x = Tensor(point(*shape), ms.float32)
        slopes = step(x)[0].asnumpy()
    assert not compiles
    start, direction, ends = weight.asnumpy().copy(), slopes / np.linalg.norm(slopes), []
    for by in (1e-3, -1e-3):
        weight.set_data(Tensor(start + np.float32(by) * direction))
        ends.append(penalty(x).item())
    assert np.linalg.norm(slopes) == pytest.approx((ends[0] - ends[1]) / 2e-3, 2e-2)
