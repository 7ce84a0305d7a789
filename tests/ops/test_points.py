"""The contract of the point searches on awkward clouds, and the size of their graphs."""

import mindspore as ms
import numpy as np
import onnxruntime
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops.compat import observing
from ms_ops.compat.ir import compiled_nodes
from ms_ops.lowering import Device
from ms_ops.samples import reference

from ..conftest import MODES
from ..helpers import Call, Gradients, as_tuple, assert_same, fixed_arity, tensors


def cloud(style, count, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    xyz, lattice = rng.random((2, count, 3)), rng.integers(0, 5, (2, count, 3)) / 4
    if style == "not finite":
        xyz[:, ::5, 1], xyz[:, 1::7, 0] = np.nan, -np.inf
    if style == "outliers":
        xyz[:, 3::9] *= [1e6, -1e30, 1]
    shaped = {
        "ties": lattice,
        "flat": xyz * [1, 1, 0],
        "collinear": xyz[..., :1] * [1, 2, 3],
        "clustered": lattice.round() + xyz * 1e-4,
        "all equal": np.ones_like(xyz),
        "all NaN": xyz * np.nan,
        "close in float64": 1 + xyz * 1e-10,
        "far from the origin": xyz + 1000,
    }
    return shaped.get(style, xyz).astype(np.float64 if "64" in style else dtype)


STYLES = [
    "ties",
    "flat",
    "collinear",
    "clustered",
    "all equal",
    "all NaN",
    "not finite",
    "outliers",
]
STYLES += ["close in float64", "far from the origin"]


def assert_searches(backend, xyz, queries, slots, lengths=None, radius=0.25):
    clouds, ragged = tensors([xyz, queries]), None if lengths is None else Tensor(lengths)
    assert_same(
        ms_ops.FarthestPointSample(queries.shape[1], backend=backend)(clouds[0], 0, ragged),
        reference.farthest_point_sample(queries.shape[1], xyz, 0, lengths),
    )
    assert_same(
        ms_ops.KnnPoint(slots, backend=backend)(*clouds, ragged),
        reference.knn_point(slots, xyz, queries, lengths),
    )
    assert_same(
        ms_ops.QueryBallPoint(radius, slots, backend=backend)(*clouds, ragged),
        reference.query_ball_point(radius, slots, xyz, queries, lengths),
    )


@pytest.mark.parametrize("style", STYLES)
def test_awkward_clouds(backend, style):
    """Enough queries that native searches a tree; primitives have only one way to search."""
    queries = cloud(style, 200 if backend == "native" else 20, seed=1)
    assert_searches(backend, cloud(style, 700), queries, 9, np.array([700, 450]))


@pytest.mark.parametrize("style", ["ties", "not finite", "outliers"])
def test_more_slots_than_points(backend, mode, style):
    assert_searches(backend, cloud(style, 6), cloud(style, 10, seed=1), 8)


def test_one_point_and_one_slot(backend, mode):
    assert_searches(backend, cloud("any", 1), cloud("any", 1, seed=1), 1, radius=float("inf"))


def test_primitives_in_chunks(mode, monkeypatch):
    monkeypatch.setattr(Device, "most_pairs", 500)
    ms.set_context(mode=ms.PYNATIVE_MODE)
    with monkeypatch.context() as patch:
        rounds, original = [], Device.repeat
        patch.setattr(Device, "repeat", lambda *a: rounds.append(a[2]) or original(*a))
        # Only the first call of a shape is eager.
        clouds = tensors([cloud("ties", 54 + (mode == "graph")), cloud("ties", 23)])
        ms_ops.knn_point(4, *clouds, backend="primitives")
    assert rounds[0] >= 5
    assert rounds[1:] == [4] * rounds[0]
    ms.set_context(mode=MODES[mode])
    assert_searches("primitives", cloud("ties", 53), cloud("ties", 23, seed=1), 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_radius_is_strict_and_compared_after_the_root(backend, dtype):
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((1, 300, 3))
    counts = []
    for radius in rng.uniform(0.1, 9, 8):
        shell = (radius * directions / np.linalg.norm(directions, axis=2, keepdims=True)).astype(
            dtype
        )
        centre = np.zeros((1, 1, 3), dtype)
        expected = reference.query_ball_point(radius, 300, shell, centre)
        counts.append(expected[1].item())
        found = ms_ops.query_ball_point(radius, 300, *tensors([shell, centre]), backend=backend)
        assert_same(found, expected)
    assert any(0 < count < 300 for count in counts)


def test_start_is_read_at_run_time(backend, graph_mode):
    xyz, cell = cloud("any", 20), ms_ops.FarthestPointSample(4, backend=backend)
    for start in (np.array([3, 19]), np.array([0, 7])):
        assert_same(
            cell(Tensor(xyz), Tensor(start)), reference.farthest_point_sample(4, xyz, start)
        )
    assert len(cell.compile_cache) == 1


@pytest.mark.parametrize(("batch", "count"), [(0, 4), (2, 0)])
def test_no_clouds_or_no_queries(backend, mode, batch, count):
    xyz, queries = np.ones((batch, 5, 3), np.float32), np.ones((batch, count, 3), np.float32)
    assert_same(
        ms_ops.ThreeNN(backend=backend)(*tensors([queries, xyz])), reference.three_nn(queries, xyz)
    )
    inputs = tensors([xyz, np.zeros((batch, count), np.int32)])
    assert_same(ms_ops.GatherPoint(backend=backend)(*inputs), queries)
    assert_same(Gradients(ms_ops.GatherPoint(backend=backend))(*inputs)[0], np.zeros_like(xyz))


def test_half_features_with_float32_weights(backend, mode):
    points, idx = np.full((1, 2, 1), 1024, np.float16), np.zeros((1, 3000, 3), np.int32)
    inputs = tensors([points, idx, np.full(idx.shape, 1 / 3, np.float32)])
    cell = ms_ops.ThreeInterpolate(backend=backend)
    assert_same(cell(*inputs), np.full((1, 3000, 1), 1024, np.float16))
    for_points, _, for_weight = Gradients(cell)(*inputs)
    assert_same(for_points, np.array([[[3000], [0]]], np.float16))
    assert_same(for_weight, np.full(idx.shape, 1024, np.float32))


@pytest.mark.slow
def test_dynamic_gradient_through_searches(backend, graph_mode):
    def layer(xyz):
        picked = ms_ops.farthest_point_sample(4, xyz, backend=backend)
        centres = ms_ops.gather_point(xyz, picked, backend=backend)
        members, _ = ms_ops.query_ball_point(1.0, 3, xyz, centres, backend=backend)
        distances, corners = ms_ops.three_nn(xyz, centres, backend=backend)
        carried = ms_ops.three_interpolate(centres, corners, distances, backend=backend)
        return ms_ops.group_point(carried, members, backend=backend)

    cell = fixed_arity(Gradients(Call(layer)), 1)
    cell.set_inputs(Tensor(shape=[None, None, 3], dtype=ms.float32))
    for batch, count in ((2, 20), (3, 11), (0, 11)):
        xyz = np.random.default_rng(0).standard_normal((batch, count, 3), np.float32)
        picked = reference.farthest_point_sample(4, xyz)
        centres = reference.gather(xyz, picked)
        members, _ = reference.query_ball_point(1.0, 3, xyz, centres)
        distances, corners = reference.three_nn(xyz, centres)
        expected = np.zeros_like(xyz)
        for b, group, member, corner in np.ndindex(batch, 4, 3, 3):
            point = members[b, group, member]
            expected[b, picked[b, corners[b, point, corner]]] += distances[b, point, corner]
        assert_same(cell(Tensor(xyz)), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_primitives_graph_does_not_grow(graph_mode):
    def nodes(cell, *shapes):
        return len(compiled_nodes(cell, [ms.ops.ones(shape) for shape in shapes]))

    few, many = (
        nodes(ms_ops.FarthestPointSample(n, backend="primitives"), (2, 50, 3)) for n in (8, 4096)
    )
    assert 0 < few == many
    few, many = (
        nodes(ms_ops.KnnPoint(k, backend="primitives"), (1, n, 3), (1, n, 3))
        for k, n in ((3, 5000), (64, 50000))
    )
    assert 0 < few == many


def test_a_float64_radius_is_exact_in_a_cell_and_warns_in_a_function(backend, graph_mode):
    xyz = np.array([[[0, 0, 0], [0.1, 0, 0], [0.1 + 1e-10, 0, 0], [0.1 - 1e-10, 0, 0]]])
    inputs = tensors([xyz, np.zeros((1, 1, 3))])
    near, far = (ms_ops.QueryBallPoint(r, 4, backend=backend) for r in (0.05 * 2, 0.1 + 5e-11))

    def by_cells(xyz, queries):
        return near(xyz, queries)[1], far(xyz, queries)[1]

    def by_function(xyz, queries):
        return ms_ops.query_ball_point(0.1, 4, xyz, queries, backend=backend)

    assert [count.item() for count in Call(by_cells)(*inputs)] == [2, 3]
    with pytest.warns(RuntimeWarning, match="may be rounded. A QueryBallPoint Cell keeps"):
        Call(by_function)(*inputs)


def test_float64_keeps_every_bit_in_a_graph(backend, graph_mode):
    xyz = np.random.default_rng(0).standard_normal((1, 9, 3))
    assert_same(
        ms_ops.KnnPoint(3, backend=backend)(*tensors([xyz, xyz])), reference.knn_point(3, xyz, xyz)
    )


@pytest.mark.parametrize("dimensions", [1, 2, 4, 7, 130])
def test_any_dimension(backend, mode, dimensions):
    rng = np.random.default_rng(dimensions)
    points, count = (500, 200) if backend == "native" else (70, 9)
    xyz, queries = (
        rng.integers(0, 9, (2, n, dimensions)).astype(np.float32) / 7 for n in (points, count)
    )
    xyz[:, 3::11, -1], queries[0, 2, 0] = np.inf, np.nan
    assert_searches(backend, xyz, queries, 5, np.array([points, 41]), 0.45 * dimensions**0.5)


@pytest.mark.slow
def test_a_dynamic_dimension(backend, graph_mode):
    cell, rng = fixed_arity(ms_ops.KnnPoint(2, backend=backend), 2), np.random.default_rng(0)
    cell.set_inputs(*(Tensor(shape=[2, n, None], dtype=ms.float32) for n in (6, 4)))
    for dimensions in (3, 5):
        xyz, queries = (rng.random((2, n, dimensions), np.float32) for n in (6, 4))
        assert_same(cell(*tensors([xyz, queries])), reference.knn_point(2, xyz, queries))
    with pytest.raises((RuntimeError, ValueError)):
        cell(*tensors([xyz, queries[..., :1]]))[0].asnumpy()


def test_the_gradient_of_the_nearest_distance(backend, mode):
    def nearest(a, b):
        return ms_ops.three_nn(a, b, differentiable=True, backend=backend)[0]

    # Two of the three slots are spare.
    gradients = Gradients(nearest)(Tensor([[[0.0, 0, 0]]]), Tensor([[[1.0, 2, 3]]]))
    assert [gradient.tolist() for gradient in gradients] == [[[[-2, -4, -6]]], [[[2, 4, 6]]]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "backend", ["native", pytest.param("primitives", marks=pytest.mark.exhaustive)]
)
def test_differentiable_distances_to_second_order(backend):
    xyz, queries, lengths = (
        cloud("any", 7, np.float64),
        cloud("any", 4, np.float64, 1),
        np.array([7, 3]),
    )
    cell = ms_ops.KnnPoint(3, differentiable=True, backend=backend)

    def distances(xyz, queries):
        return cell(xyz, queries, given)[0]

    def expected(xyz, queries):
        return reference.knn_point(3, xyz, queries, lengths)[0]

    given = Tensor(lengths)
    ms_ops.testing.check_operator(
        distances, *tensors([xyz, queries]), reference=expected, backends=[backend]
    )


def test_chamfer_distance_passes_over_padding(backend, mode):
    a, b, lengths = cloud("any", 9), cloud("any", 6, seed=1), [np.array([9, 4]), np.array([2, 6])]
    cell = ms_ops.ChamferDistance(backend=backend)
    clean = [gradient.asnumpy() for gradient in Gradients(cell)(*tensors([a, b, *lengths]))[:2]]
    assert not clean[0][1, 4:].any()
    a[1, 4:], b[0, 2:] = np.nan, np.inf
    inputs = tensors([a, b, *lengths])
    assert_same(cell(*inputs), reference.chamfer_distance(a, b, *lengths), 1e-6)
    assert_same(Gradients(cell)(*inputs)[:2], clean)
    assert_same(cell(*inputs[:2]), np.float32([np.inf, np.inf]))


@pytest.mark.parametrize(
    ("reduction", "squared", "one_way"),
    [("sum", True, False), ("max", False, False), ("none", True, False), ("none", False, True)],
)
def test_reductions_of_the_chamfer_distance(reduction, squared, one_way, backend, mode):
    a, b, lengths = cloud("any", 9), cloud("any", 6, seed=1), [np.array([9, 4]), np.array([2, 6])]
    a[1, 4:] = np.nan

    def expected(a):
        gaps = ((a[:, :, None] - b[:, None].astype(float)) ** 2).sum(3) ** (1 if squared else 0.5)
        real_a, real_b = (np.arange(x.shape[1]) < n[:, None] for x, n in zip((a, b), lengths))
        gaps = np.where(real_a[:, :, None] & real_b[:, None], gaps, np.inf)
        parts = (np.where(real_a, gaps.min(2), 0), np.where(real_b, gaps.min(1), 0))[: 2 - one_way]
        return parts if reduction == "none" else (getattr(np.hstack(parts), reduction)(1),)

    options = {"squared": squared, "one_way": one_way, "reduction": reduction}
    cell, inputs = ms_ops.ChamferDistance(**options, backend=backend), tensors([a, b, *lengths])
    assert_same(as_tuple(cell(*inputs)), tuple(map(np.float32, expected(a))), 1e-5)
    direction = np.random.default_rng(0).normal(size=a.shape)
    ahead, behind = (sum(map(np.sum, expected(a + h * direction))) for h in (1e-6, -1e-6))
    slope = (Gradients(cell)(*inputs)[0].asnumpy() * direction).sum()
    assert slope == pytest.approx((ahead - behind) / 2e-6, 1e-4)


def test_an_unknown_reduction():
    a = Tensor(cloud("any", 5))
    with pytest.raises(ValueError, match=r"'chamfer_distance', the 'reduction' must .* got 'min'"):
        ms_ops.chamfer_distance(a, a, reduction="min")


def test_a_bad_length_of_the_chamfer_distance(backend):
    a = Tensor(cloud("any", 5))
    with pytest.raises(RuntimeError, match=r"'chamfer_distance'.*lengths' must be in .* got 6"):
        ms_ops.chamfer_distance(a, a, b_lengths=Tensor([1, 6]), backend=backend).asnumpy()


def test_a_radius_is_not_text():
    clouds = tensors([cloud("any", 3)] * 2)
    with pytest.raises(TypeError, match="'radius' must be a constant number"):
        ms_ops.query_ball_point("exactly 0.5", 2, *clouds)


def test_a_repeated_eager_search_is_compiled_once(monkeypatch):
    compiled, original = [], observing.compiled_unobserved
    monkeypatch.setattr(
        observing, "compiled_unobserved", lambda form: compiled.append(1) or original(form)
    )
    xyz, queries = cloud("ties", 37), cloud("ties", 11, seed=1)
    search = ms_ops.KnnPoint(4, differentiable=True, backend="primitives")
    expected = ms.grad(ms_ops.KnnPoint(4, differentiable=True), 1)(*tensors([xyz, queries]))
    for compiles in (0, 1, 1):
        assert_same(ms.grad(search, 1)(*tensors([xyz, queries])), expected.asnumpy())
        assert len(compiled) == compiles
    assert_same(search(*tensors([xyz, queries])), reference.knn_point(4, xyz, queries))


class TakeRows(ms.nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, points, index):
        return self.function(points, index, backend="primitives")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_negative_index_raises_in_a_graph_and_in_onnx(dtype, graph_mode):
    points, good = np.arange(12, dtype=np.float32).reshape(1, 4, 3), np.array([[0, 3]], dtype)
    index, cell = ms.Tensor(np.array([[0, -1]], dtype)), TakeRows(ms_ops.gather_point)
    ms.export(cell, ms.Tensor(points), ms.Tensor(good), file_name="rows", file_format="ONNX")
    with pytest.raises(RuntimeError, match="-1"):
        cell(ms.Tensor(points), index).asnumpy()
    assert index.tolist() == [[0, -1]]
    session = onnxruntime.InferenceSession("rows.onnx")
    names = [spec.name for spec in session.get_inputs()]
    assert (
        session.run(None, dict(zip(names, (points, good))))[0].tolist() == points[:, ::3].tolist()
    )
    for bad in (-1, -4, np.iinfo(dtype).min, 4):
        with pytest.raises(Exception, match=r"[Oo]ut of range"):
            session.run(None, dict(zip(names, (points, np.array([[0, bad]], dtype)))))
