"""A user's operator: derived rules, lists, constants, shipping, and what it reaches by itself."""

import contextlib
import inspect
import math
import os
import shutil
import traceback
import warnings
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from examples.custom_op import soft_shrink as package
from ms_ops import CppKernel, Op, Spec
from ms_ops.backends import cpp, native
from ms_ops.compat.eager import recording_restored
from ms_ops.compat.ir import compiled_nodes
from ms_ops.samples import reference
from ms_ops.testing import check_operator

from ..helpers import (
    Call,
    Gradients,
    assert_same,
    backends_in,
    finish,
    launches,
    run_script,
    tensors,
)
from .test_own_operators import (
    DOUBLING,
    SHRUNK,
    VALUES,
    X,
    declared,
    double,
    write_kernel,
)

CUBES = """
    const auto x = call.input<float>(0);
    const auto out = call.output<float>(0);
    for (int i = 0; i < out.size; ++i) out[i] = x[i % x.size] * x[i % x.size] * x[i % x.size];
"""


def test_a_derived_rule_to_third_order(backend, mode):
    source = write_kernel(CUBES)

    @ms_ops.operator
    def cubes_twice(x, unused_index):
        def forward(x, unused_index):
            return ops.cat([x, x]) ** 3  # MindSpore's eager second derivative of cat is wrong.

        return Op(Spec((4, 3), x.dtype), forward, "auto", CppKernel(source, "Mine"))

    index = Tensor([1])

    def f(x):
        return cubes_twice(x, index, backend=backend)

    def orders(x):
        return ms.grad(f)(x), ms.grad(ms.grad(f))(x), ms.grad(ms.grad(ms.grad(f)))(x)

    assert_same(Call(orders)(X), (6 * VALUES**2, 12 * VALUES, np.full_like(VALUES, 12)), 1e-6)


def test_a_backward_kernel_to_second_order(graph_mode):
    def cubed(x):
        return package.soft_shrink(x, 0.5) ** 3

    assert backends_in(Call(ms.grad(ms.grad(cubed))), X) == {"native"}
    assert_same(Call(ms.grad(ms.grad(cubed)))(X), 6 * SHRUNK)
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert_same(ms.grad(ms.grad(cubed))(X), 6 * SHRUNK)


def test_a_kernel_alone():
    alone = declared(primitives=None, native=CppKernel(write_kernel(DOUBLING), "Mine"))
    check_operator(alone, X, reference=double, order=1)
    with pytest.raises(ms_ops.BackendError, match="Use backend='native'"):
        alone(X, backend="primitives")
    with pytest.raises(ms_ops.BackendError, match=r"'twice'.*no such kernel.*no 'primitives'"):
        declared(primitives=None)(X)
    with pytest.raises(ValueError, match="'primitives' must be given"):
        declared(primitives=None, backward="auto")(X)
    with pytest.raises(ValueError, match=r"'backward' must be a function, None or 'auto'.*'yes'"):
        declared(backward="yes")(X)


WEIGHTED_SUM = """
    const auto out = call.output<float>(0);
    const auto weights = call.numbers<float>(0);
    const float sign = call.text(1) == "负" ? -1 : 1;
    ms_ops::user::require(call.numbers(2).empty() && call.text(3).empty(), "not empty");
    for (int i = 0; i < out.size; ++i) {
      out[i] = 0;
      for (int n = 0; n < call.inputs(); ++n) out[i] += sign * weights[n] * call.input<float>(n)[i];
    }
"""


def weighted_sum_with(rule):
    source = write_kernel(WEIGHTED_SUM)

    @ms_ops.operator
    def weighted_sum(xs, options):
        weights, sign = options["weights"], -1 if options["sign"] == "负" else 1
        assert isinstance(xs, tuple) and isinstance(weights, list)
        weights = tuple(weights)

        def forward(xs):
            return sign * ops.addn([xs[n] * weights[n] for n in range(len(xs))])

        def backward(xs, out, dout):
            return (tuple([dout * (sign * weight) for weight in weights]),)

        kernel = CppKernel(source, "Mine", weights, options["sign"], (), "")
        return Op(xs[0], forward, rule or backward, kernel)

    return weighted_sum


@pytest.mark.parametrize("rule", [None, "auto"])
def test_a_list_of_tensors_and_a_dict_of_constants(rule, backend, mode):
    weighted_sum = weighted_sum_with(rule)

    def f(a, b):
        return weighted_sum([a, b, a], {"weights": [1, 0.5, 2], "sign": "负"}, backend=backend)

    def both(a, b):
        return (f(a, b),) + ms.grad(f, (0, 1))(a, b)

    ones = np.ones_like(VALUES)
    assert_same(Call(both)(X, X + 2), (-3.5 * VALUES - 1, -3 * ones, -0.5 * ones))


def test_check_operator_takes_lists_and_constants():
    def reference(xs, options):
        return xs[0] + 3 * xs[1]

    options = {"weights": [1, 3], "sign": "+"}
    check_operator(weighted_sum_with(None), [X, X * X], options, reference=reference, order=1)


def test_mistakes_with_lists(mode):
    def bare(xs, out, dout):
        return (dout,)

    options = {"weights": [1, 3], "sign": "+"}
    weighted_sum = weighted_sum_with(bare)

    def f(x):
        return weighted_sum([x, x], options)

    def with_a_tensor_in_a_dict(x):
        return weighted_sum([x], {"weights": [1], "sign": "+", "bias": x})

    with pytest.raises(TypeError, match=r"for each of \(xs\[0\], xs\[1\]\)"), recording_restored():
        finish(Gradients(Call(f))(X))
    with pytest.raises(TypeError, match="'options' must be a tensor, a flat list of tensors, or"):
        Call(with_a_tensor_in_a_dict)(X)


def test_a_graph_tells_minus_zero_apart_between_functions(graph_mode):
    @ms_ops.operator
    def signed(x, zero):
        sign = math.copysign(1, zero)

        def forward(x):
            return x * sign

        return Op(x, forward, None)

    def plus(x):
        return signed(x, 0.0)

    def both(x):
        return plus(x), signed(x, -0.0)

    def stock(x):
        return x * 0.0, x * -0.0

    assert_same(Call(both)(X), (VALUES, -VALUES))
    # Within one function the compiler merges the two, before any operator sees them.
    assert len({math.copysign(1, x.item()) for x in Call(stock)(Tensor(1.0))}) == 1


def test_the_signature_and_a_short_traceback():
    @ms_ops.operator
    def fussy(x, scale=2.5, *, fail="nowhere"):
        def forward(x):
            return x * scale if fail == "nowhere" else {}[fail]

        assert fail != "declaration"
        return Op(x, forward, None)

    assert str(inspect.signature(fussy)) == "(x, scale=2.5, *, fail='nowhere', backend=None)"
    assert_same(ms.jit(fussy)(X), 2.5 * VALUES)
    for place in ("declaration", "forward"):
        with pytest.raises((AssertionError, KeyError)) as caught:
            fussy(X, fail=place)
        files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
        assert files[0] == files[-1] == __file__
        assert len(files) <= 5


class Holder:
    weight = ms.Parameter(Tensor(2.0), name="held")
    frozen = ms.Parameter(Tensor(2.0), name="frozen", requires_grad=False)
    dense = nn.Dense(3, 3)


def by_class(x):
    return x * Holder.weight


def by_helper(x):
    return by_class(x)


def by_cell(x):
    return Holder.dense(x)


def in_a_branch(x):
    if x.sum() > 0:
        return by_class(x)
    return x


@pytest.mark.parametrize("forward", [by_class, by_helper, by_cell, in_a_branch])
def test_a_parameter_on_any_road_raises(forward, mode):
    operator = declared(primitives=forward)

    def used_outside_too(x):
        return forward(x) + operator(x)

    weights = [Holder.weight, Holder.dense.weight]
    words = "For 'twice', the 'primitives' must take each trainable Parameter as an argument"
    with pytest.raises(ValueError, match=words), recording_restored():
        finish(ms.grad(Call(used_outside_too), None, weights)(X))
    assert_same(Gradients(Call(declared()))(X), np.full_like(VALUES, 2))
    assert "_ms_ops_" not in str(ms_ops.compat.scopes.parser.get_object_key(double))


def by_frozen(x):
    return x * Holder.frozen


def test_a_tracked_tensor_raises_only_if_its_gradient_is_wanted():
    def scaled_by(factor):
        def f(x):
            return declared(primitives=lambda x: x * factor)(x)

        return f

    two = Tensor(2.0)
    with pytest.raises(ValueError, match="by another road"), recording_restored():
        ms.grad(lambda factor: scaled_by(factor)(X))(two)
    # That gradient has left `two` marked as tracked.
    assert_same(ms.grad(scaled_by(two))(X), np.full_like(VALUES, 2))
    assert_same(ms.jit(ms.grad(declared(primitives=by_frozen)))(X), np.full_like(VALUES, 2))


def rectify(x):
    return ms_ops.relu(x)


def through_a_helper(x):
    if x.sum() > 0:
        return rectify(x)
    return ms_ops.ReLU.construct(ACTIVATION, x)


ACTIVATION = ms_ops.ReLU()


def masked(x, out, dout):
    return (rectify(dout),)


@pytest.mark.parametrize("forward", [ms_ops.relu, through_a_helper])
def test_a_named_back_end_reaches_all_inside_and_nothing_outside(forward, graph_mode):
    operator = declared(primitives=forward, backward=masked)

    def named(x):
        return operator(x, backend="primitives")

    def customs(function):
        nodes = compiled_nodes(Call(function), [X])
        return sum(node.name == "Custom" for node in nodes)

    def around(x):
        return rectify(named(rectify(x)))

    assert backends_in(Gradients(Call(named)), X) == {"primitives"}
    assert customs(around) == 2
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert launches(lambda: ms.grad(named)(X)) == 0
    assert launches(lambda: around(X)) == 2


FACTOR = 2


def by_global(x):
    return ms_ops.relu(x) * FACTOR


@pytest.mark.parametrize("named", [None, "primitives"])
def test_an_operator_may_have_a_side_effect(named, graph_mode):
    @ms_ops.operator
    def printing(x):
        def forward(x):
            ops.print_("forward")
            return ms_ops.relu(x * 2)

        def backward(x, out, dout):
            ops.print_("backward")
            return (ms_ops.relu_grad_v3(x, dout) * 2,)

        return Op(x, forward, backward)

    def call(x):
        return printing(x, backend=named)

    assert_same(ms.value_and_grad(call)(Tensor([-1.0, 2.0])), tuple(np.float32([[0, 4], [0, 2]])))


def test_a_changed_global_is_seen_on_each_back_end(monkeypatch):
    operator = declared(primitives=by_global)
    for factor in (2, 3):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        for name in (None, "primitives"):
            assert_same(operator(X, backend=name), np.maximum(VALUES, 0) * factor)


@pytest.mark.parametrize(
    "failing", [lambda x: {}[1], lambda x: ops.Add()(x, "text"), lambda x: ops.pad(x, "text")]
)
def test_an_error_caught_in_a_half_precision_cell(failing):
    """The second of these empties MindSpore's stack of precisions."""
    operator = declared(primitives=failing)

    def catching(x):
        with contextlib.suppress(KeyError, TypeError):
            operator(x)
        return x * x

    def outer(x):
        return inner(x), x * x

    inner = Call(catching).to_float(ms.float16)
    results = Call(outer).to_float(ms.float32)(X)
    assert [x.dtype for x in (*results, X * X)] == [ms.float16, ms.float32, ms.float32]


class Twice(nn.Cell):
    def __init__(self, library):
        super().__init__()
        self.operator = declared(native=CppKernel(library, "Mine"))

    def construct(self, x):
        return self.operator(x, backend="native")


def test_a_built_library_needs_no_compiler_and_its_model_moves(graph_mode, monkeypatch):
    ms_ops.build_kernel(write_kernel(DOUBLING), "old/mine/libmine.so")
    with pytest.raises(FileExistsError, match="'target' must be new or a library"):
        ms_ops.build_kernel("mine.cc", "mine.cc")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ms_ops.BackendError, match=r"needs a C\+\+17 compiler"):
        ms_ops.build_kernel("mine.cc", "other.so")
    assert_same(Twice("old/mine/libmine.so")(X), 2 * VALUES)
    ms.export(Twice("old/mine/libmine.so"), X, file_name="model", file_format="MINDIR")
    shutil.move("old", "new")
    with pytest.raises(ValueError, match=r"'libraries' must stand in for .*old/mine/libmine.so"):
        ms_ops.rebind_mindir("model.mindir", "lost.mindir")
    ms_ops.rebind_mindir("model.mindir", "given.mindir", libraries=["new/mine/libmine.so"])
    monkeypatch.syspath_prepend("new")
    ms_ops.rebind_mindir("model.mindir", "found.mindir")
    for name in ("given", "found"):
        assert_same(nn.GraphCell(ms.load(f"{name}.mindir"))(X), 2 * VALUES)
    for name, end in (("short", 9000), ("almost", -1)):
        Path(f"{name}.so").write_bytes(Path("new/mine/libmine.so").read_bytes()[:end])
        with pytest.raises(ms_ops.BackendError, match=rf"{name}\.so is cut short"):
            Twice(f"{name}.so")(X)


def zero_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + bytes(4096) + content[8192:])


def test_a_damaged_cache_is_rebuilt_and_an_unwritable_one_warns(tmp_path, monkeypatch):
    monkeypatch.setenv("MS_OPS_CACHE", str(tmp_path / "cache"))
    source = write_kernel(DOUBLING)
    library = Path(cpp._built.__wrapped__(source))
    whole = library.read_bytes()
    for damage in (lambda path: os.truncate(path, 9000), zero_the_middle, os.unlink):
        damage(library)
        assert Path(cpp._built.__wrapped__(source)).read_bytes() == whole
    monkeypatch.setenv("MS_OPS_CACHE", str(source / "below-a-file"))
    with pytest.warns(RuntimeWarning, match="For 'twice'.*set MS_OPS_CACHE"):
        assert_same(declared(native=CppKernel(source, "Mine"))(X), 2 * VALUES)


def test_a_kernel_with_a_size_from_the_data_says_why_it_does_not_run():
    def positives(x):
        return ops.masked_select(x, x > 0)

    kernel = CppKernel(write_kernel(DOUBLING), "Mine")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = declared(result=Spec((-1,), ms.float32), primitives=positives, native=kernel)(X)
    assert result.tolist() == [1, 0.25, 3]
    assert "unknown extent" in str(caught[0].message) and "ReLU" not in str(caught[0].message)


def test_a_rebound_large_model_has_its_own_weights(graph_mode, monkeypatch):
    monkeypatch.setattr(ms.train.serialization, "TOTAL_SAVE", 0)
    x = ops.ones((1, 3))

    def export(fill):
        net = nn.SequentialCell(nn.Dense(3, 2, fill, "zeros"), ms_ops.ReLU())
        ms.export(net, x, file_name="big", file_format="MINDIR")

    export("ones")
    ms_ops.rebind_mindir("big_graph.mindir", "moved_graph.mindir")
    export("zeros")
    assert nn.GraphCell(ms.load("moved_graph.mindir"))(x).tolist() == [[3, 3]]


def test_vmap_with_a_shared_weight(graph_mode, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")

    @ms_ops.operator
    def weighted(x, weight):
        return Op(x, ops.Mul(), "auto")

    mapped = ms.vmap(weighted, (0, None))
    assert_same(Gradients(mapped)(X, X[0]), (VALUES[[0, 0]], VALUES.sum(0)))


def test_an_eager_backward_pass_skips_gradients_that_nobody_wants():
    signal, window, idx = ops.ones(16), ops.ones(4), Tensor([[[0, 1, 1]]])
    calls = {
        lambda x: ms_ops.stft(x, 4, window=window): 2,
        lambda x: ms_ops.spectrogram(x, 4, window=window): 4,
        lambda x: ms_ops.three_interpolate(x.reshape(1, 2, 8), idx, ops.ones((1, 1, 3))): 2,
    }
    for call, count in calls.items():
        assert launches(lambda call=call: ms.grad(call)(signal)) == count


@pytest.mark.slow
def test_import_wraps_no_vmap_rule():
    run_script("""
        from mindspore.ops._vmap.vmap_base import vmap_rules_getters as getters
        before = dict(getters)
        import ms_ops
        assert dict(getters) == before
    """)


def test_a_failed_launch_leaves_nothing_to_the_next():
    rng, slow = np.random.default_rng(0), ops.ones((600, 600))
    for _ in range(400):
        # One shape is frequent, and gets a launch of its own.
        count = 5 if rng.random() < 0.5 else int(rng.integers(2, 60))
        points, lengths = rng.random((2, count, 3), np.float32), np.array([count, 2])
        idx, fault = rng.integers(0, count, (2, count)), rng.integers(6)
        lengths[0], idx[0, 0] = count + (fault == 0), count * (fault == 1)
        with pytest.raises(RuntimeError) if fault < 3 else contextlib.nullcontext():
            if fault == 2:
                ops.gather(slow @ slow, Tensor([10**6]), 0)
            gathered = ms_ops.gather_point(*tensors([points, idx]), backend="native")
            nearest = ms_ops.knn_point(
                1, *tensors([points, points]), lengths=Tensor(lengths), backend="native"
            )
            finish((gathered, *nearest))
            assert_same(gathered, np.take_along_axis(points, idx[..., None], 1))
            assert_same(nearest, reference.knn_point(1, points, points, lengths), 1e-6)


def test_a_launch_is_not_shared_if_a_constant_follows_the_length():
    def structure(length):
        x, kernel = Spec((length,), ms.float32), native.Kernel("Any", (native.Integers([length]),))
        return native.structure(kernel, {"x": x}, x)

    assert structure(3) == structure(3) != structure(4)


def test_one_launch_serves_every_length():
    window, launch = ops.ones(4), ms_ops.dispatch.assembly._launches

    def slope(length):
        return ms.grad(lambda x: ms_ops.spectrogram(x, 4, 4, window=window, center=False))(
            ops.ones(length)
        )

    slope(8)
    before = len(launch)
    for length in range(9, 20):
        assert slope(length).tolist() == [8] * (length // 4 * 4) + [0] * (length % 4)
    assert len(launch) == before
    with pytest.raises(ValueError, match="at least 4 samples"):
        ms_ops.spectrogram(ops.ones(3), 4, 4, window=window, center=False)
