"""The point-cloud examples learn, and read files as people save them."""

from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from examples.pointnet2 import data, files, layers, models, train
from ms_ops.samples import reference

from ..helpers import assert_same, backends_in, figures, tensors

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
POINTS = np.concatenate([RNG.random((10, 40, 3)), RNG.integers(0, 256, (10, 40, 3)) / 255], 2)
LABELS, PARTS = np.arange(10) % 3, RNG.integers(0, 3, (10, 40))


@pytest.mark.parametrize(
    "make_task", [data.digits, lambda: data.rooms(10)], ids=["digits", "rooms"]
)
def test_pointnet2_learns_inside_the_graph(graph_mode, make_task):
    ms.set_seed(0)
    task = make_task()
    step, batch = (
        train.training_step(models.for_task(task), 3e-3),
        tensors(part[:8] for part in task.train),
    )
    assert backends_in(step, *batch) == {"native"}
    losses = [step(*batch).item() for _ in range(15)]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("per_point", [False, True])
def test_pointnet2_on_a_file_and_from_its_checkpoint(run, per_point):
    points = np.random.default_rng(0).random((10, 40, 4)) * 50
    labels = np.where(points[..., 2] > 25, "high", "low") if per_point else np.arange(10) % 2 * 7
    np.savez("mine.npz", points=points, labels=labels)
    trained = run("pointnet2.train", "--data", "mine.npz", "--epochs", 2, "--mode", "pynative")
    folder = Path("output/pointnet2_mine")
    picture = (folder / "predictions.png").read_bytes()
    assert any(b"accuracy" in path.read_bytes() for path in (folder / "summaries").glob("events*"))
    reloaded = run(
        "pointnet2.train",
        "--data",
        "mine.npz",
        "--epochs",
        0,
        "--mode",
        "pynative",
        "--load",
        folder / "model.ckpt",
    )
    assert reloaded == trained
    assert (folder / "predictions.png").read_bytes() == picture


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"xyz": np.ones(3)}, "must hold 'points' and 'labels'"),
        ({"points": np.ones((4, 5, 2)), "labels": np.ones(4)}, "'points' must be"),
        ({"points": np.ones((4, 5, 3)) * np.nan, "labels": np.ones(4)}, "finite"),
        ({"points": np.ones((4, 5, 3)), "labels": np.ones(5)}, "'labels' must be"),
        ({"points": np.ones((4, 5, 3)), "labels": np.ones(4) / 2}, "whole numbers"),
    ],
)
def test_pointnet2_refuses_a_bad_file(arrays, words):
    np.savez("bad.npz", **arrays)
    with pytest.raises(ValueError, match=words):
        data.from_file(Path("bad.npz"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_missing_or_damaged_file(save):
    path = Path("clouds.npz")
    with pytest.raises(ValueError, match="there is no such file"):
        data.from_file(path)
    save(path, points=POINTS, labels=LABELS)
    whole = path.read_bytes()
    for at in (0, 30, 70, 400):
        path.write_bytes(whole[:at] + bytes(20) + whole[at + 20 :])
        with pytest.raises(ValueError, match=r"clouds\.npz is damaged"):
            data.from_file(path)


def read(*options, **arrays):
    np.savez("clouds.npz", **arrays)
    return files.read(Path("clouds.npz"), *options)


def assert_clouds(clouds, points, labels):
    clean = read(points=points, labels=labels)
    np.testing.assert_allclose(clouds.points, clean.points, atol=1e-12)
    np.testing.assert_array_equal(clouds.labels, clean.labels)
    assert clouds.meaning.classes == clean.meaning.classes == ["0", "1", "2"]


def test_other_keys_colours_and_label_types():
    for arrays in (
        {"data": POINTS, "label": LABELS[:, None].astype(np.uint8)},
        {"arr_0": POINTS, "arr_1": LABELS.astype(float)},
        {"points": POINTS * [1, 1, 1, 255, 255, 255], "labels": LABELS.astype(bytes)},
    ):
        assert_clouds(read(**arrays), POINTS, LABELS)


def test_channels_first():
    first = POINTS.swapaxes(1, 2)
    with pytest.raises(ValueError, match="looks channels-first: pass --channels first"):
        read(points=first, labels=LABELS)
    assert_clouds(read("first", points=first, labels=LABELS), POINTS, LABELS)
    assert_clouds(read(points=first, labels=PARTS), POINTS, PARTS)
    assert read("last", points=first, labels=LABELS).points.shape == first.shape


@pytest.mark.parametrize("marker", [-1, 255])
def test_unlabelled(marker):
    assert_clouds(
        read(points=POINTS, labels=np.r_[LABELS[:8], marker, marker]), POINTS[:8], LABELS[:8]
    )
    clouds = read(points=POINTS, labels=np.where(np.arange(40) < 30, PARTS, marker))
    np.testing.assert_array_equal(clouds.labels, np.where(np.arange(40) < 30, PARTS, files.IGNORED))
    assert len(read(points=POINTS, labels=np.where(LABELS, 1, marker)).meaning.classes) == 2


def test_minus_one_among_three_labels_is_ambiguous():
    with pytest.raises(ValueError, match=r"--unlabelled -1 .* --unlabelled none"):
        read(points=POINTS, labels=LABELS - 1)
    for choice, classes in (("-1", ["0", "1"]), ("none", ["-1", "0", "1"])):
        assert read(None, choice, points=POINTS, labels=LABELS - 1).meaning.classes == classes


def test_clouds_of_unequal_size():
    with pytest.raises(ValueError, match=r"not loaded. Pad clouds .* 'lengths'"):
        read(points=np.array([POINTS[0], POINTS[1, :9]], object), labels=LABELS[:2])
    real = np.arange(40) < 32
    with pytest.warns(UserWarning, match="end in zeros"):
        read(points=POINTS * real[:, None], labels=LABELS)
    padded = read(
        points=np.where(real[:, None], POINTS, np.nan),
        labels=np.where(real, PARTS, 9),
        lengths=[32] * 10,
    )
    assert (padded.labels[:, 32:] == files.IGNORED).all()
    assert_clouds(
        padded._replace(points=padded.points[:, :32], labels=padded.labels[:, :32]),
        POINTS[:, :32],
        PARTS[:, :32],
    )
    network = models.Classifier(6, 3)
    logits = [
        network(Tensor(points, ms.float32)) for points in (padded.points, padded.points[:, :32])
    ]
    assert_same(logits[0], logits[1].asnumpy(), 1e-5)


def loaded(checkpoint, path):
    options = {"load": checkpoint, "data": Path(path), "channels": None, "unlabelled": None}
    return train.prepared(train.argparse.Namespace(**options))


def test_classes_and_scaling_travel_with_the_checkpoint(run):
    names = np.array(["cup", "desk", "lamp"])[LABELS]
    np.savez("all.npz", points=POINTS * 255, labels=names)
    run("pointnet2.train", "--data", "all.npz", "--epochs", 1, "--mode", "pynative")
    checkpoint = "output/pointnet2_all/model.ckpt"
    np.savez("some.npz", points=POINTS[LABELS == 2] * 100, labels=names[LABELS == 2])
    task, _ = loaded(checkpoint, "some.npz")
    assert (task.classes, set(task.train.labels)) == (["cup", "desk", "lamp"], {2})
    assert task.train.points[..., 3:].max() == pytest.approx(100 / 255, 0.02)
    np.savez("other.npz", points=POINTS, labels=["sofa"] * 10)
    with pytest.raises(ValueError, match=r"\['sofa'\], but the checkpoint knows only"):
        loaded(checkpoint, "other.npz")


def test_a_checkpoint_of_version_0_1_predicts_as_it_did():
    path = Path(__file__).parents[1] / "stored" / "pointnet2.npz"
    with np.load(path) as stored:
        Path("model.ckpt").write_bytes(stored["checkpoint"].tobytes())
        task, network = loaded("model.ckpt", path)
        assert_same(network(Tensor(task.held_out.points)), stored["logits"], 1e-5)


def test_edge_conv(mode):
    layer, features = layers.EdgeConv(4, 6, [5]), POINTS[:2].astype(np.float32)
    neighbours = reference.gather(features, reference.knn_point(4, features, features)[1])
    centres = np.broadcast_to(features[:, :, None], neighbours.shape)
    weight, bias = (parameter.asnumpy() for parameter in layer.get_parameters())
    edges = np.concatenate([neighbours - centres, centres], -1) @ weight.T + bias
    assert_same(layer(Tensor(features)), reference.relu(edges).max(2), 1e-5)
    assert ms.grad(layer)(Tensor(features)).asnumpy().any()


def test_one_cloud_is_fitted_to_another(run, mode):
    before, after = figures(r"\d+\.\d+", run("fit_cloud", "--steps", 100, "--mode", mode))
    assert after < before / 20
    assert Path("output/fit_cloud.png").read_bytes().startswith(b"\x89PNG")
