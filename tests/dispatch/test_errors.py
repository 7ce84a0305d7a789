"""Bad input gets a clear error in both modes, and the next call works."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn

import ms_ops

from ..helpers import assert_same, finish, run_script


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


def ints(values, dtype=np.int64):
    return Tensor(np.array(values, dtype))


class Bound(nn.Cell):
    def __init__(self, function, arguments, options):
        super().__init__()
        self.function, self.arguments, self.options = function, arguments, options

    def construct(self, unused):
        return self.function(*self.arguments, **self.options), unused


X, CLOUD, IDX = ones(5), ones(2, 6, 3), ones(2, 4, 3, dtype=np.int32)
BAD = [
    ("unfold", (X, 0, -1, 1), ValueError, "'size' must be at least 0, but got -1"),
    (
        "unfold",
        (X, 0, 6, 1),
        ValueError,
        "'size' must be at most the length 5 of axis 0, but got 6",
    ),
    ("unfold", (X, 0, 2, 0), ValueError, "'step' must be at least 1, but got 0"),
    ("unfold", (X, 1, 2, 1), ValueError, r"'dim' must be in \[-1, 1\).*but got 1"),
    ("unfold", (X, -2, 2, 1), ValueError, "'dim' must.*but got -2"),
    ("unfold", (X, 0, 2.0, 1), TypeError, "'size' must be a constant int, but got 2.0"),
    ("unfold", (X, 0, True, 1), TypeError, "'size' must be a constant int, but got True"),
    ("unfold", (X, 0, 2, X), TypeError, "'step' must be a constant int, but got a float32 Tensor"),
    ("unfold", (None, 0, 2, 1), TypeError, "'x' must be a Tensor, but got None"),
    ("unfold", (ones(5, dtype=np.complex64), 0, 2, 1), TypeError, "'x' must have the dtype"),
    ("unfold", (ones(*[1] * 8), 0, 1, 1), ValueError, "result must have at most 8 axes"),
    ("unfold", (ones(2**20), 0, 2**19, 1), ValueError, r"result must.*2\*\*36"),
    ("unfold_grad", (ones(3, 2), [5], 0, 2, 2), ValueError, r"'grad_out' must.*\(2, 2\).*\(3, 2\)"),
    ("unfold_grad", (ones(2, 2), [5], 0, 6, 2), ValueError, "'size' must.*but got 6"),
    ("unfold_grad", (ones(2, 2), [5], 0, 2, -3), ValueError, "'step' must.*but got -3"),
    ("unfold_grad", (ones(2, 2), [5], 3, 2, 2), ValueError, "'dim' must.*but got 3"),
    ("unfold_grad", (ones(2, 2), [-5], 0, 2, 2), ValueError, "'input_sizes' must have no negative"),
    ("unfold_grad", (ones(2, 2), [5.0], 0, 2, 2), TypeError, "'input_sizes' must be a tuple"),
    ("unfold_grad", (ones(2, 2), 5, 0, 2, 2), TypeError, "'input_sizes' must.*but got 5"),
    ("unfold_grad", (IDX, [2, 6], 1, 3, 1), TypeError, "'grad_out' must.*but got a int32"),
    ("unfold_grad", (ones(1, 2), [2**40], 0, 2, 2**41), ValueError, r"result must.*2\*\*36"),
    ("relu", (ones(2, dtype=np.int64),), TypeError, "'x' must have the dtype.*int64"),
    ("relu", (ones(*[1] * 9),), ValueError, "'x' must have at most 8 axes"),
    ("relu_grad_v3", (X, ones(5, dtype=np.float16)), TypeError, "'y' must have the dtype float32"),
    ("relu_grad_v3", (X, ones(4)), ValueError, r"'y' must broadcast.*\(5,\).*\(4,\)"),
    ("relu_grad_v3", (X, 0.25), TypeError, "'y' must be a Tensor, but got 0.25"),
    ("relu_grad_v3", (ones(2**19, 1), ones(2**19)), ValueError, r"result must.*2\*\*36"),
    ("farthest_point_sample", (CLOUD, 4), TypeError, "'npoint' must be a constant int"),
    ("farthest_point_sample", (0, CLOUD), ValueError, "'npoint' must be at least 1"),
    ("farthest_point_sample", (2**40, CLOUD), ValueError, r"result must.*2\*\*36"),
    ("farthest_point_sample", (4, ones(2, 3, 0)), ValueError, "'xyz' must.*at least one dimension"),
    (
        "knn_point",
        (4, ones(2, 3, 6), CLOUD),
        ValueError,
        "'queries' must.*last axis.*channels-first",
    ),
    ("chamfer_distance", (CLOUD, ones(2, 6, 2)), ValueError, "'[ab]' must have the last axis"),
    ("chamfer_distance", (CLOUD, ones(2, 0, 3)), ValueError, "'b' must hold from 1"),
    ("chamfer_distance", (ones(6, 3), CLOUD), ValueError, "'a' must have the shape"),
    ("farthest_point_sample", (4, ones(2, 0, 3)), ValueError, "'xyz' must hold from 1"),
    ("farthest_point_sample", (4, CLOUD, {"start": 6}), ValueError, r"'start' must be in \[0, 6\)"),
    ("farthest_point_sample", (4, CLOUD, {"start": ints([1])}), ValueError, "'start' must have"),
    ("farthest_point_sample", (4, CLOUD, {"lengths": ones(2)}), TypeError, "'lengths' must have"),
    ("query_ball_point", (0, 4, CLOUD, CLOUD), ValueError, "'radius' must be positive, but got 0"),
    ("query_ball_point", (float("nan"), 4, CLOUD, CLOUD), ValueError, "'radius' must.*nan"),
    ("query_ball_point", (4, 0.5, CLOUD, CLOUD), TypeError, "'nsample' must be a constant int"),
    ("query_ball_point", (1, 4, CLOUD, ones(3, 6, 3)), ValueError, "'queries' must have the batch"),
    ("knn_point", (2, CLOUD, ones(2, 6, 2)), ValueError, r"'queries' must.*\(2, 6, 2\)"),
    ("knn_point", (2, CLOUD, ones(2, 6, 3, dtype=np.float64)), TypeError, "'queries' must have"),
    ("three_nn", (CLOUD, ones(6, 3)), ValueError, "'known' must have the shape"),
    ("gather_point", (ints([[0], [1]]), CLOUD), TypeError, "'points' must.*precede 'idx'"),
    ("gather_point", (CLOUD, IDX), ValueError, r"'idx' must have the shape \(batch, samples\)"),
    ("group_point", (ones(3, 6, 3), IDX), ValueError, "'idx' must have the batch size 3"),
    ("group_point", (ones(2, 0, 3), IDX), ValueError, "'points' must hold at least one point"),
    ("three_interpolate", (CLOUD, ones(2, 4, 3), IDX), TypeError, "'idx' must have the dtype"),
    ("three_interpolate", (CLOUD, IDX, CLOUD), ValueError, "'weight' must have the shape"),
    ("three_interpolate_grad", (CLOUD, IDX, ones(2, 4, 3), CLOUD), ValueError, "'grad_out' must"),
    ("token_nll", (CLOUD, ints([0, 1])), ValueError, r"'labels' must have the shape \(2, 6\)"),
    ("token_nll", (ones(2, 3), ones(2)), TypeError, "'labels' must have the dtype"),
    ("token_nll", (ones(2, 3), ints([0, 1]), X), ValueError, "'mask' must have the shape"),
    ("relu", (X, {"backend": "cuda"}), ValueError, "'backend' must be one of.*but got 'cuda'"),
    ("three_nn", (CLOUD, CLOUD, {"backend": "akg"}), ValueError, "backend 'akg'.*no such kernel"),
    ("group_point", (CLOUD, IDX, {"backend": "akg"}), ValueError, "backend 'akg'.*no such kernel"),
]


def assert_recovers(backend=None):
    cell = ms_ops.ReLU(backend=backend)
    assert_same(cell(Tensor([-1.0, 2.0])), np.array([0, 2], np.float32))


@pytest.mark.parametrize(("op", "arguments", "error", "words"), BAD, ids=[row[0] for row in BAD])
def test_bad_argument(mode, op, arguments, error, words):
    *arguments, options = arguments if isinstance(arguments[-1], dict) else (*arguments, {})
    with pytest.raises(error, match=f"For '{op}', the {words}"):
        Bound(getattr(ms_ops, op), tuple(arguments), options)(X)
    assert_recovers()


def test_a_good_call_does_not_let_an_equal_bad_one_through():
    for good, bad in (((X, 0, 1, 1), (X, 0, 1.0, 1)), ((X, 0, 1, 1), (X, 0, True, 1))):
        ms_ops.unfold(*good)
        with pytest.raises(TypeError):
            ms_ops.unfold(*bad)
    ms_ops.unfold_grad(ones(2, 2), [5], 0, 2, 2)
    with pytest.raises(TypeError):
        ms_ops.unfold_grad(ones(2, 2), [5.0], 0, 2, 2)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: ms_ops.Unfold(0, 2, 0), "For 'Unfold', the 'step'"),
        (lambda: ms_ops.UnfoldGrad([-1], 0, 2, 1), "For 'UnfoldGrad', the 'input_sizes'"),
        (lambda: ms_ops.QueryBallPoint(-1.0, 2), "For 'QueryBallPoint', the 'radius'"),
        (lambda: ms_ops.ReLU(backend="fast"), "For 'ReLU', the 'backend'"),
    ],
)
def test_cells_check_their_constants_at_once(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def out_of_range_calls(value):
    """(Cell for a back end, inputs, the argument at fault)"""
    corners = np.zeros((2, 4, 3), np.int64)
    corners[1, 2, 1] = value
    idx, weight, pair = ints(corners), ones(2, 4, 3), ints([1, value])
    return {
        "gather_point": (ms_ops.GatherPoint, (CLOUD, ints(corners[..., 1])), "idx"),
        "group_point": (ms_ops.GroupPoint, (CLOUD, idx), "idx"),
        "three_interpolate": (ms_ops.ThreeInterpolate, (CLOUD, idx, weight), "idx"),
        "three_interpolate_grad": (
            ms_ops.ThreeInterpolateGrad,
            (CLOUD, idx, weight, weight),
            "idx",
        ),
        "farthest_point_sample": (
            lambda **b: ms_ops.FarthestPointSample(2, **b),
            (CLOUD, pair),
            "start",
        ),
        "three_nn": (ms_ops.ThreeNN, (CLOUD, CLOUD, pair), "lengths"),
    }


@pytest.mark.parametrize("op", out_of_range_calls(0))
@pytest.mark.parametrize("value", [7, -1, 2**32 + 1, -(2**63)])
def test_value_out_of_range(backend, op, value):
    build, inputs, name = out_of_range_calls(value)[op]
    with pytest.raises(RuntimeError, match=f"For '{op}'.*'{name}' must be in.*but got {value}"):
        finish(build(backend=backend)(*inputs))
    assert_recovers(backend)


# MindSpore takes three seconds to wind down a graph that fails, so there are few of these.
@pytest.mark.parametrize(
    ("op", "value"),
    [
        ("gather_point", -1),
        ("three_interpolate_grad", 2**32 + 1),
        ("three_nn", 0),
        ("farthest_point_sample", 6),
    ],
)
@pytest.mark.slow
def test_value_out_of_range_in_a_graph(backend, graph_mode, op, value):
    build, inputs, _ = out_of_range_calls(value)[op]
    with pytest.raises(RuntimeError, match=rf"(got:? |\{{){value}\b"):
        finish(build(backend=backend)(*inputs))
    assert_recovers(backend)


def test_start_in_the_padding(backend, mode):
    with pytest.raises(RuntimeError, match=r"(got |\{)4\b"):
        finish(ms_ops.FarthestPointSample(2, backend=backend)(CLOUD, ints([0, 4]), ints([6, 4])))


@pytest.mark.slow
def test_dynamic_batches_that_differ(backend, graph_mode):
    cell = ms_ops.GatherPoint(backend=backend)
    cell.set_inputs(
        Tensor(shape=[None, 6, 3], dtype=ms.float32), Tensor(shape=[None, 2], dtype=ms.int64)
    )
    with pytest.raises(RuntimeError, match=r"batch size|must be in|does not index"):
        finish(cell(CLOUD, ints([[0, 1]])))


def test_limits_are_refused_before_anything_is_allocated():
    run_script("""
        import resource
        import mindspore as ms, psutil, ms_ops
        x, cloud = ms.ops.ones(2**20), ms.ops.ones((1, 2**10, 3))
        ms_ops.relu(x).asnumpy()
        cap = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for backend in ("native", "primitives"):
            for op, *arguments in (
                (ms_ops.unfold, x, 0, 2**19, 1),
                (ms_ops.unfold, x.reshape([2**20] + [1] * 7), 0, 2**10, 1),
                (ms_ops.unfold_grad, x[None], [2**36 + 1], 0, 2**20, 2**40),
                (ms_ops.relu_grad_v3, x, x[:, None]),
                (ms_ops.knn_point, 2**30, cloud, cloud),
                (ms_ops.query_ball_point, 1.0, 2**30, cloud, cloud),
                (ms_ops.farthest_point_sample, 2**37, cloud),
            ):
                try:
                    op(*arguments, backend=backend)
                except ValueError as error:
                    assert "at most 8 axes and 2**36" in str(error)
                else:
                    raise SystemExit(op.__name__)
    """)


def test_a_caught_error_spoils_neither_the_gradient_nor_the_kernel(backend):
    def gathered(count, index):
        points = ms.ops.arange(count * 7, dtype=ms.float32).reshape(1, count, 7)
        return ms_ops.gather_point(points, ms.Tensor([[index] * count], ms.int32), backend=backend)

    def function(x):
        square = x * x
        with pytest.raises(RuntimeError):
            gathered(3, 9).asnumpy()
        return square * x

    assert ms.grad(function)(ms.Tensor([2.0])).tolist() == [12]
    assert gathered(5, 1).tolist() == [[list(range(7, 14))] * 5]
