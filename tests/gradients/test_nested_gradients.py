"""In PyNative mode, a nested gradient is that of the eager function, or it raises."""

import collections
import dataclasses
import functools
import random
import threading
import types

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, mint, nn, ops
from mindspore.common._grad_function import _Function
from mindspore.ops.operations.nn_ops import FractionalAvgPool

import ms_ops
from ms_ops.compat import eager
from ms_ops.compat.observer import observed_by, observer
from ms_ops.trace import in_place

X = np.array([[0.6, 1.1, 0.8], [1.3, 0.7, 0.9]])
DIRECTION = np.array([[0.3, -0.5, 0.4], [0.2, 0.6, -0.1]])


def derivatives(function, order, dtype=ms.float64):
    """Of ``function(X + t * DIRECTION).sum()`` at t = 0: ours, and by differences of eager runs."""

    def along(t):
        return function(Tensor(X, dtype) + t * Tensor(DIRECTION, dtype)).sum()

    nested = along
    for _ in range(order):
        nested = ms_ops.grad(nested)
    step = 2e-3 if dtype == ms.float64 else 0.1
    weights = {2: {-1: 1, 0: -2, 1: 1}, 3: {-2: -0.5, -1: 1, 1: -1, 2: 0.5}}[order]
    total = sum(w * along(Tensor(k * step, dtype)).item() for k, w in weights.items())
    return nested(Tensor(0.0, dtype)).item(), total / step**order


def assert_right(function, orders=(2,), dtype=ms.float64):
    for order in orders:
        ours, differences = derivatives(function, order, dtype)
        assert abs(differences) > 1e-2
        assert ours == pytest.approx(differences, 1e-3 if dtype == ms.float64 else 3e-2)


def second(function, x=1.0):
    return ms_ops.grad(ms_ops.grad(function))(Tensor([x])).item()


def line_of(function, offset):
    return rf"test_nested_gradients.py:{function.__code__.co_firstlineno + offset}\b"


# Each makes a reader of a scale, and its writer. The scale is a float or a tensor.


def in_class():
    class Config:
        scale = None

    return lambda: Config.scale, lambda v: setattr(Config, "scale", v)


def in_slots():
    class Config:
        __slots__ = ("scale",)

    config = Config()
    return lambda: config.scale, lambda v: setattr(config, "scale", v)


def in_containers():
    queue = collections.deque([collections.OrderedDict(scale=None)])
    return lambda: queue[0]["scale"], lambda v: queue[0].update(scale=v)


def in_module():
    module = types.ModuleType("settings")
    return lambda: module.scale, lambda v: setattr(module, "scale", v)


def in_inherited_property():
    held = {}

    class Base(nn.Cell):
        @property
        def scale(self):
            return self.read()

        @staticmethod
        def read():
            return held["scale"]

    class Child(Base):
        def construct(self, mask=None):
            return self.scale

    return Child(), lambda v: held.update(scale=v)


def in_forward_hook():
    cell, held = nn.Identity(), {}
    cell.register_forward_hook(lambda cell, inputs, output: held["scale"])
    return lambda: cell(ONES), lambda v: held.update(scale=v)


def in_dataclass():
    config = dataclasses.make_dataclass("Config", ["scale"])(None)
    return functools.partial(getattr, config, "scale"), lambda v: setattr(config, "scale", v)


def in_buffer():
    buffer = ops.ones((1,), ms.float64)
    return lambda: buffer, lambda v: buffer.__setitem__(0, v)


def in_array():
    array = np.ones(1)
    return lambda: Tensor(array), lambda v: array.fill(float(v))


def in_parameter():
    weight = Parameter(Tensor([1.0], ms.float64))
    return lambda: weight, lambda v: weight.set_data(Tensor([float(v)], ms.float64))


HOLDERS = [
    in_class,
    in_slots,
    in_containers,
    in_module,
    in_inherited_property,
    in_forward_hook,
    in_dataclass,
    in_buffer,
]
USES = [
    lambda x, s: ops.sin(x * s),
    lambda x, s: ops.cat([x, x * s]).mean(0).broadcast_to((2, 3)) * x,
    lambda x, s: ops.softmax(x.T * s, 0).T + x,
    lambda x, s: x * x / s if float(s) > 1 else ops.tanh(x) * s,
]


@pytest.mark.parametrize("seed", range(5))
def test_functions_whose_state_changes_between_calls(seed):
    rng, kinds = random.Random(seed), [*HOLDERS, in_array, in_parameter]
    holders = [kinds[(2 * seed + n) % len(kinds)]() for n in range(2)] + [rng.choice(kinds)()]
    uses = [rng.choice(USES) for _ in holders]

    def function(x):
        for (read, _), use in zip(holders, uses):
            x = use(x, read())
        return (x + 1) ** 4

    for turn in range(4):
        for _, write in rng.sample(holders, 3 if turn == 0 else 1):
            scale = rng.uniform(0.5, 1.5)
            write(rng.choice([scale, Tensor(scale, ms.float64)]))
        ours, differences = derivatives(function, 2)
        assert ours == pytest.approx(differences, 1e-3, 1e-5)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_held_tensor_keeps_its_gradient(holder):
    read, write = holder()

    def penalty(v):
        write(v * 1)
        return (ms_ops.grad(lambda x: (x * read()).sum())(ops.ones(1, ms.float64)) ** 2).sum()

    assert [ms_ops.grad(penalty)(Tensor(v, ms.float64)).item() for v in (3.0, 4.0)] == [6, 8]


def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x) * 2

    return wrapper


def with_try(x):
    try:
        raise KeyError
    except KeyError:
        return sum(x**n for n in range(2, 5))


def with_items_set(x):
    y = x * x
    before = y * 1
    y[0] = ops.sin(y[1])
    y[1][2] = x[0, 0] ** 3
    y[y > 1.5] = 0.0
    y += before
    return y**3


def with_a_constant_changed_after_use(x):
    scale = ops.ones((2, 3), x.dtype)
    y = x * scale
    scale[0] = 5.0
    y = y * scale
    ops.assign(scale, scale * 2)
    return (y * scale) ** 3


def with_copy_under_a_view(x):
    y = (x * x).reshape(3, 2) * 1
    view, before = y.reshape(6), ops.sin(y + 1)
    y.copy_((y + 1) ** 2)
    return view**2 + before.reshape(6)


@ms.jit
def jitted(x):
    return ops.cat([x, x]) ** 4


def cubed_sum(a, b):
    return a.sum() ** 3 * b


def with_vmap(x):
    return ms.vmap(cubed_sum, (1, None), 1)(x, x[0]) * x[1].reshape(3, 1)


def with_stops(x):
    with ms._no_grad():
        ones = x / x
    return (Tensor(x) * ones * ops.stop_gradient(x / x)) ** 4


class Sine(_Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return Tensor(np.sin(x.asnumpy()))

    @staticmethod
    def backward(ctx, dout):
        return dout * ops.cos(ctx.saved_tensors[0])


class HostExp(nn.Cell):
    def construct(self, x, factor):
        return Tensor(np.exp(x.asnumpy() * factor))

    def bprop(self, x, factor, out, dout):
        return ops.cat([dout * out * factor]), None


class Cubes(nn.Cell):
    def construct(self, x):
        return ops.cat([x, x]) ** 4


def recomputed(x):
    cell = Cubes()
    cell.recompute()
    return cell(x)


PYTHON = {
    "decorator": doubled(lambda x: x**4),
    "try": with_try,
    "any name": lambda a0: (lambda r0, c0: r0 * c0 * a0)(a0 * 2, a0 * a0),
    "items set": with_items_set,
    "constant changed": with_a_constant_changed_after_use,
    "jit": jitted,
    "stops": with_stops,
    "indexing": lambda x: x[:, ::2].sum() * x[[1, 0], [0, 2]].sum() * x[x > 0.85].sum() ** 2,
    "mint": lambda x: mint.div(mint.add(x, x, alpha=2) ** 4, mint.clamp(x, 0.75)),
    "several results": lambda x: x.split(1)[1] ** 3 * ops.topk(x, 1)[0],
    "vmap": with_vmap,
    "function with backward": lambda x: Sine.apply(x * x) ** 2,
    "bprop": lambda x: HostExp()(x * x, 0.5),
    "recompute": recomputed,
    "our operators": lambda x: ms_ops.relu(ms_ops.unfold(x - 0.75, 1, 2, 1)) ** 3 * x[0, 0],
}


@pytest.mark.parametrize("name", PYTHON)
@pytest.mark.slow
def test_any_python(name):
    assert_right(PYTHON[name], (2, 3))


@pytest.mark.skipif(ms.__version__.startswith("2.7."), reason="copy_ has no gradient there")
def test_a_change_in_place_and_the_views_of_its_tensor(monkeypatch):
    def viewed_afterwards(x):
        y = x * 1
        y.copy_(x * x)
        return y.reshape(6) ** 2

    assert_right(viewed_afterwards, (2, 3))
    with pytest.raises(RuntimeError, match=rf"{line_of(with_copy_under_a_view, 3)}.*Take the view"):
        derivatives(with_copy_under_a_view, 2)
    # As on Ascend. The outer gradient is still the CPU's, so only the inner one can be checked.
    monkeypatch.setattr(in_place, "copy_breaks_views", lambda: False)
    slope, _ = ms_ops.value_and_grad(ms_ops.grad(with_copy_under_a_view))(Tensor(X))
    expected = 8 * X * (X * X + 1) ** 3 + 2 * X * np.cos(X * X + 1)
    np.testing.assert_allclose(slope.asnumpy(), expected, 1e-6)


def test_a_number_read_on_the_host_is_a_constant_and_needs_no_compile(compiles):
    def by_host(x):
        return x**3 * float(x.asnumpy()[0])

    assert second(by_host, 1.0) == 6
    compiles.clear()
    assert [second(by_host, x) for x in (2.0, 3.0, 4.0)] == [24, 54, 96]
    assert not compiles


def test_each_constant_of_an_operator_tells_graphs_apart():
    for axis, power in ((0, 3), (1, 3), (1, 4), (1, 4.5)):
        assert_right(lambda x, a=axis, p=power: ops.Concat(a)([x, x]).reshape(-1)[:6].sum() ** p)


def test_hooks_keep_their_rules():
    def tripled(gradient):
        return gradient * 3

    def by_tensor(x):
        y = x * x
        z = y * y
        y.register_hook(tripled)
        return z

    cell, early = Cubes(), Cubes()
    cell.register_backward_hook(lambda cell, given, taken: (given[0] * 3,))
    early.register_backward_pre_hook(lambda cell, taken: (taken[0] * 3,))
    for function in (by_tensor, cell, early, lambda x: ops.InsertGradientOf(tripled)(x) ** 4):
        seen = []

        def slope(x, function=function, seen=seen):
            seen.append(ms_ops.grad(function)(x))
            return seen[0]

        ms_ops.grad(slope)(Tensor([2.0]))
        assert seen[0].item() == ms.grad(function)(Tensor([2.0])).item() in (96, 192)


def test_effects_happen_once():
    norm, twin = (nn.BatchNorm2d(3).set_train() for _ in range(2))
    count, x = (
        Parameter(Tensor(0.0), requires_grad=False),
        Tensor(X.reshape(2, 3, 1, 1), ms.float32),
    )

    def critic(x):
        ops.assign_add(count, Tensor(1.0))
        return (norm(x * x) * x) ** 3 * count

    def penalty(x):
        return (ms_ops.grad(critic)(x) ** 2).sum()

    for turn in (1, 2):
        ms_ops.grad(penalty, 0, norm.trainable_params())(x)
        twin(x * x)
        assert count.item() == turn
        np.testing.assert_allclose(norm.moving_mean.asnumpy(), twin.moving_mean.asnumpy(), 1e-6)


@pytest.mark.parametrize(
    "random_scale", [nn.Dropout(p=0.5).set_train(), lambda x: x * ops.rand(x.shape)]
)
def test_a_random_function_is_differentiated_at_one_draw(random_scale):
    def slope(x):
        value, gradient = ms_ops.value_and_grad(lambda x: random_scale(x) ** 3)(x)
        return gradient, value

    draws = []
    for _ in range(2):
        (gradient, value), curvature = ms_ops.value_and_grad(slope, has_aux=True)(ops.ones(64))
        np.testing.assert_allclose(gradient.asnumpy(), 3 * value.asnumpy(), 1e-5)
        np.testing.assert_allclose(curvature.asnumpy(), 6 * value.asnumpy(), 1e-5)
        draws.append(value.tolist())
    assert draws[0] != draws[1]


def test_dropout_scales_what_it_keeps():
    dropout = nn.Dropout(p=0.75).set_train()
    curvature = ms_ops.grad(ms_ops.grad(lambda x: dropout(x) ** 2))(ops.ones(256))
    assert set(curvature.tolist()) == {0, 2 * 4**2}


def test_an_unknown_random_operator_raises(monkeypatch):
    monkeypatch.setattr("ms_ops.trace.tape._DROPOUTS", ())

    def dropped(x):
        return ops.dropout(ops.sin(x), 0.5) ** 3

    with pytest.raises(RuntimeError, match=rf"'Dropout' at .*{line_of(dropped, 1)}.*random"):
        ms_ops.grad(ms_ops.grad(dropped))(ops.ones(64))


def test_an_operator_that_was_not_seen_raises():
    def elsewhere(x):
        with observed_by(None):
            square = x * x
        return square * x

    with pytest.raises(RuntimeError, match=rf"cannot follow 'Mul'.*{line_of(elsewhere, 3)}"):
        second(elsewhere)


def test_a_loaded_graph_raises():
    ms.export(Cubes(), Tensor([1.0]), file_name="cubes", file_format="MINDIR")
    loaded = nn.GraphCell(ms.load("cubes.mindir"))
    with pytest.raises(RuntimeError, match="GraphCell"):
        second(loaded)


def test_a_missing_rule_names_the_operator_and_the_line():
    def pooled(x):
        y = x * x
        return FractionalAvgPool([1.0, 2.0, 2.0, 1.0], deterministic=True)(y)[0] ** 2

    words = (
        rf"order 2 of 'FractionalAvgPool' at .*{line_of(pooled, 2)}.*FractionalAvgPoolGrad has no"
    )
    with pytest.raises(RuntimeError, match=words):
        ms_ops.grad(ms_ops.grad(pooled))(ops.ones((1, 4, 4, 1)))


def test_an_error_leaves_nothing_behind():
    def mistaken(x):
        return (x + ops.ones(3) + ops.ones(2)).asnumpy()

    for gradient in (ms_ops.grad(mistaken), ms_ops.grad(ms_ops.grad(mistaken))):
        with pytest.raises((ValueError, RuntimeError)):
            gradient(Tensor([2.0]))
        assert not eager.is_recording()
        assert second(lambda x: x**3) == 6


def test_mixed_precision():
    dense = nn.Dense(3, 3, Tensor(np.eye(3), ms.float32), "zeros").to_float(ms.float16)

    def penalty(x):
        return (ms_ops.grad(lambda x: dense(x).astype(ms.float32) ** 2)(x) ** 2).sum()

    gradient, (for_weight,) = ms_ops.grad(penalty, 0, [dense.weight])(Tensor(X, ms.float32))
    np.testing.assert_allclose(gradient.asnumpy(), 8 * X, 5e-3)
    np.testing.assert_allclose(for_weight.asnumpy(), 16 * X.T @ X, 5e-3)


def test_integers():
    assert ms_ops.grad(ms_ops.grad(lambda x: x * x * x))(Tensor([2])).item() == 12


def cubes(x):
    return ops.cat([x, x]) ** 3


ONES = Tensor([1.0, 1.0])
INNER = {
    "mindspore.grad": ms.grad(cubes),
    "GradOperation": ops.GradOperation()(cubes),
    "mindspore.vjp": lambda x: ms.vjp(cubes, x)[1](ops.ones(4))[0],
    "vjp": lambda x: ms_ops.vjp(cubes, x)[1](ops.ones(4))[0],
    "jvp": lambda x: ms.jvp(cubes, x, ONES)[1],
    "jacrev": lambda x: ms.jacrev(cubes)(x),
    "jacfwd": lambda x: ms.jacfwd(cubes)(x),
}


@pytest.mark.parametrize("name", INNER)
def test_an_inner_gradient_of_any_make(name):
    x = Tensor([1.0, 2.0])
    assert ms_ops.grad(INNER[name])(x).tolist() == [12, 24]
    assert ms_ops.grad(ms_ops.grad(INNER[name]))(x).tolist() == [12, 12]


def test_mindspores_transforms_over_ours():
    x, slope = Tensor([1.0, 2.0]), ms_ops.grad(cubes)
    assert ms.jvp(slope, x, ONES)[1].tolist() == ms.grad(slope)(x).tolist() == [12, 24]
    assert ms.jacrev(slope)(x).tolist() == ms.jacfwd(slope)(x).tolist() == [[12, 0], [0, 24]]
    assert ms_ops.vjp(slope, x)[1](ONES)[0].tolist() == [12, 24]
    assert ms.grad(ms.grad(slope))(x).tolist() == [12, 12]


def test_a_pullback_that_was_made_outside_the_gradient():
    _, pullback = ms_ops.vjp(cubes, Tensor([1.0, 2.0]))
    assert ms_ops.grad(lambda v: pullback(v)[0])(ops.ones(4)).tolist() == [3, 12, 3, 12]


def plain(nest):
    if isinstance(nest, (tuple, list)):
        return tuple(map(plain, nest))
    return nest.tolist() if isinstance(nest, Tensor) else nest


def test_results_have_the_structure_of_mindspores(mode):
    weight, unused = Parameter(Tensor([2.0]), "weight"), Parameter(Tensor([1.0]), "unused")
    x, y = Tensor([3.0]), Tensor([5.0])

    def f(x, y):
        return x * y * weight, x * x

    def by_vjp(m):
        value, pullback, aux = m.vjp(f, x, y, weights=[weight], has_aux=True)
        return value, pullback(y), aux

    calls = [
        by_vjp,
        lambda m: m.vjp(f, x, y)[1](x, y),
        lambda m: m.grad(f, (1, 0), [weight, unused], has_aux=True)(x, y),
        lambda m: m.grad(f, None, weight)(x, y),
        lambda m: m.grad(f, (1,), [weight], return_ids=True)(x, y),
        lambda m: m.value_and_grad(f, 1, has_aux=True)(x, y),
        lambda m: (ops if m is ms else m).GradOperation(True, True, True)(f, [weight])(
            x, y, (x, y)
        ),
        lambda m: (ops if m is ms else m).GradOperation(get_by_list=True)(f, [weight])(x, y),
    ]
    for call in calls:
        expected, seen = plain(call(ms)), []
        assert plain(call(ms_ops)) == expected
        if mode == "pynative":
            ms_ops.grad(lambda t, call=call, seen=seen: seen.append(call(ms_ops)) or t * t)(y * 1)
            assert plain(seen[0]) == expected


def test_a_gradient_inside_a_backward_rule():
    @ms_ops.operator
    def cube_grad(x, g):
        def forward(x, g):
            return 3 * x * x * g

        def backward(x, g, out, dout):
            return ms_ops.GradOperation(get_all=True, sens_param=True)(forward)(x, g, dout)

        return ms_ops.Op(x, forward, backward)

    @ms_ops.operator
    def cube(x):
        return ms_ops.Op(x, lambda x: x**3, lambda x, out, dout: (cube_grad(x, dout),))

    for module in (ms, ms_ops):
        slope = module.grad(lambda x: cube(x) ** 2)
        assert module.grad(lambda x, slope=slope: slope(x) ** 2)(Tensor([2.0])).item() == 184320


def test_a_model_with_optional_arguments_and_a_config(mode):
    class Block(nn.Cell):
        def __init__(self, config):
            super().__init__()
            self.config = config

        def construct(self, x, mask=None, *, power=4):
            return (x if mask is None else x * mask) ** power * self.config.scale

    @ms.jit_class
    class Config:
        scale = 2.0

    gradient, results = Block(Config()), []
    for _ in range(4):
        gradient = ms_ops.grad(gradient)
        results.append(gradient(Tensor([1.0])).item())
    assert results == [8, 24, 48, 48]


def test_other_threads_are_not_observed():
    seen = []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(observer()))
        thread.start()
        thread.join()
        return x**3

    assert second(function) == 6
    assert seen == [None]


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: (x - x.long()) ** 2, 2), (lambda x: (x * (x > 1)) ** 2, 2), (lambda x: x**3, 15)],
)
def test_an_integer_or_a_mask_adds_nothing(function, expected):
    def with_its_slope(x):
        value, slope = ms_ops.value_and_grad(function)(x)
        return slope + value * 0

    assert ms_ops.grad(with_its_slope)(Tensor([2.5])).item() == expected


def long_cubes(x):
    y = ops.cat([x, x])
    for _ in range(300):
        y = y + 0.0
    return y**3


@pytest.mark.parametrize(
    "function", [long_cubes, lambda x: ms_ops.relu(ops.cat([x, x])) ** 3], ids=["long", "rule"]
)
@pytest.mark.slow
def test_two_of_mindspores_gradients_round_a_tape_that_is_cut(function):
    x = Tensor([1.0, 2.0])
    assert ms.grad(ms.grad(ms_ops.grad(function)))(x).tolist() == [12, 12]
    assert ms.grad(ms.grad(lambda x: ms_ops.value_and_grad(function)(x)[0]))(x).tolist() == [12, 24]


def test_a_pullback_belongs_to_its_forward_pass():
    dropout, norm = nn.Dropout(p=0.5).set_train(), nn.BatchNorm1d(1).set_train()
    gain, runs, ones = Parameter(Tensor([1.0]), "gain"), [], ops.ones(32)

    def function(x):
        runs.append(norm(Tensor([[1.0], [3.0]])))
        return ms_ops.relu(dropout(x) * ops.rand(32)) * gain**2

    y, pullback = ms_ops.vjp(function, ones)
    mean = norm.moving_mean.item()
    for _ in range(2):
        column, (of_gain,) = ms_ops.grad(lambda v: pullback(v)[0], 0, [gain])(ones)
        assert column.tolist() == pullback(ones)[0].tolist() == y.tolist()
        assert of_gain.item() == pytest.approx(2 * y.sum().item())
    gain.set_data(Tensor([5.0]))
    assert ms_ops.grad(lambda v: pullback(v)[0])(ones).tolist() == y.tolist()
    assert (len(runs), norm.moving_mean.item()) == (1, mean)


def test_a_pullback_of_a_compiled_function_is_right_or_raises():
    norm, dropout = nn.BatchNorm1d(1).set_train(), nn.Dropout(p=0.5).set_train()

    @ms.jit
    def counted(x):
        return x**2 + norm(ops.ones((2, 1))).sum()

    @ms.jit
    def dropped(x):
        return dropout(x)

    _, pullback = ms_ops.vjp(counted, Tensor([3.0]))
    mean = norm.moving_mean.item()
    assert ms_ops.grad(lambda v: pullback(v)[0])(ops.ones(1)).item() == 6
    assert norm.moving_mean.item() == mean
    _, pullback = ms_ops.vjp(dropped, ops.ones(64))
    # Under a global seed, the first eager draw would repeat the graph's first.
    dropout(ops.ones(64))
    with pytest.raises(RuntimeError, match="Call 'vjp' itself under the gradient"):
        ms_ops.grad(lambda v: pullback(v)[0])(ops.ones(64))
    assert set(ms_ops.grad(lambda v: ms_ops.vjp(dropped, v)[1](v)[0])(ops.ones(64)).tolist()) == {
        0,
        2,
    }


def with_square(x):
    return (x**3).sum(), x**2


def aux_of_grad(x):
    return ms_ops.grad(with_square, has_aux=True)(x)[1][0]


def aux_of_value_and_grad(x):
    return ms_ops.value_and_grad(with_square, has_aux=True)(x)[0][1]


def aux_of_vjp(x):
    return ms_ops.vjp(with_square, x, has_aux=True)[2]


@pytest.mark.parametrize(
    ("function", "expected"),
    [(aux_of_grad, [0, 0]), (aux_of_value_and_grad, [0, 0]), (aux_of_vjp, [2, 4])],
)
def test_the_modes_agree_on_an_auxiliary_result(function, expected):
    x = Tensor([1.0, 2.0])
    assert ms_ops.grad(function)(x).tolist() == expected
    assert ms.jit(ms_ops.grad(function))(x).tolist() == expected


@pytest.mark.parametrize("axis", [0, -1])
def test_index_add_into_zeros(axis, mode):
    index = Tensor([0, 1, 0], ms.int32)

    def energy(edges):
        return ops.index_add(ops.zeros((2, 3) if axis == 0 else (3, 2)), index, edges, axis) ** 3

    expected = np.array([[12.0] * 3, [6] * 3, [12] * 3]) * [[2], [1], [2]]
    found = ms_ops.grad(ms_ops.grad(energy))(ops.ones((3, 3))).asnumpy()
    np.testing.assert_allclose(found, expected if axis == 0 else expected.T)


def test_an_operator_may_be_handed_straight_to_a_gradient_in_a_graph():
    @ms.jit
    def slopes(x):
        return (
            ms_ops.grad(ms_ops.relu)(x),
            ms_ops.value_and_grad(ms_ops.unfold)(x, 0, 2, 1, backend="primitives")[1],
            ms_ops.grad(ms_ops.grad(ms_ops.relu))(x),
            ms_ops.GradOperation()(ms_ops.relu)(x),
            ms_ops.vjp(ms_ops.relu, x)[1](x)[0],
        )

    found = [x.tolist() for x in slopes(Tensor([-1.0, 2.0, 3.0]))]
    assert found == [[0, 1, 1], [1, 2, 1], [0, 0, 0], [0, 1, 1], [0, 2, 3]]
