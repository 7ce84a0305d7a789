"""Models exported on `native` keep loading, and keep their answers.

Each file in stored/ holds a MindIR, its inputs and its outputs, and is never replaced.
`python -m tests.test_stored` adds those of new operators. Run it on the oldest MindSpore, which
cannot load what a newer one exports.
"""

import pickle
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore.train.mind_ir_pb2 import ModelProto

import ms_ops
from ms_ops.__main__ import main
from ms_ops.backends import native

from .cases import CASES, ONE_EACH
from .derivatives import Quartic, assert_gradients
from .helpers import Call, Gradients, as_tuple, assert_same, finish, fixed_arity, tensors

FOLDER = Path(__file__).parent / "stored"
# Stands for the absolute path by which a model names the library.
LIBRARY = "LIBRARY"


def with_library(mindir, old, new):
    model = ModelProto.FromString(mindir)
    for primitive in model.primitives:
        for attribute in primitive.attribute:
            if old.encode() in attribute.s:
                attribute.s = attribute.s.replace(old.encode(), new.encode())
    return model.SerializeToString()


def numbered(stored, prefix):
    return [stored[name] for name in sorted(stored) if name.startswith(prefix)]


def release(version):
    return tuple(map(int, version.split(".")[:2]))


def loadable(op):
    """The operator's files that this MindSpore or an older one exported."""

    def exporter(path):
        with np.load(path) as stored:
            return release(ModelProto.FromString(stored["mindir"].tobytes()).model_version)

    paths = (*FOLDER.glob(f"{op}.npz"), *FOLDER.glob(f"{op}-*.npz"))
    return [path for path in paths if exporter(path) <= release(ms.__version__)]


@pytest.mark.parametrize("op", sorted({case.op for case in ONE_EACH}))
def test_stored_models(op, graph_mode, tmp_path):
    assert loadable(op)
    for path in loadable(op):
        replay(path, tmp_path / f"{path.stem}.mindir")


def replay(path, rebound):
    with np.load(path) as stored:
        mindir = stored["mindir"].tobytes()
        inputs, outputs = numbered(stored, "input"), numbered(stored, "output")
    assert f"{LIBRARY}:MsOps".encode() in mindir
    Path("old.mindir").write_bytes(with_library(mindir, LIBRARY, "/old env/libms_ops_kernels.so"))
    ms_ops.rebind_mindir("old.mindir", rebound)
    assert_same(ms.nn.GraphCell(ms.load(str(rebound)))(*tensors(inputs)), outputs, 1e-6)


def test_rebinding_leaves_the_users_files_alone(graph_mode, monkeypatch):
    network, x = (
        ms.nn.SequentialCell(ms.nn.Dense(3, 2, "ones", "ones"), ms_ops.ReLU()),
        ms.ops.ones((1, 3)),
    )
    # As for a model of more than 1 GB, which keeps its weights in a folder.
    monkeypatch.setattr(ms.train.serialization, "TOTAL_SAVE", 0)
    ms.export(network, x, file_name="big", file_format="MINDIR")
    exported = Path("big_graph.mindir").read_bytes()
    Path("notes.mindir").write_text("not a model")
    ms.export(ms_ops.ReLU(backend="primitives"), x, file_name="plain", file_format="MINDIR")
    for source, target, words in (
        ("big_graph.mindir", "big_graph.mindir", "must be new"),
        ("big_graph.mindir", "new.mindir", "must end in _graph.mindir"),
        ("notes.mindir", "new.mindir", "must be a MindIR"),
        ("plain.mindir", "new.mindir", "which has none"),
    ):
        with pytest.raises(SystemExit, match=words):
            main(["rebind", source, target])
    main(["rebind", "big_graph.mindir", "new_graph.mindir"])
    assert Path("big_graph.mindir").read_bytes() == exported
    assert ms.nn.GraphCell(ms.load("new_graph.mindir"))(x).tolist() == [[4, 4]]


@pytest.mark.skipif(
    not ms.__version__.startswith("2.10."), reason="a Cell's state is that of its MindSpore"
)
def test_cells_pickled_by_version_0_1(mode):
    cells = pickle.loads((FOLDER / "cells.pickle").read_bytes())
    assert_same(cells.pop("unfold_grad")(ms.ops.ones((3, 3))), np.float32([1, 1, 2, 1, 2, 1, 1]))
    scored = cells.pop("perplexity")(ms.ops.zeros((1, 2, 4)), ms.Tensor([[1, 3]]))
    assert_same(scored, (np.float32(2 * np.log(4)), np.int32(2)), 1e-6)
    assert len(cells) == 11
    for case in (case for case in CASES if case.name in cells):
        assert_same(cells.pop(case.name)(*tensors(case.inputs())), case.reference(*case.inputs()))
    assert not cells


def store(case, path):
    """The model gives the operator's result, and then the gradients of a loss over it."""
    inputs, cell = case.inputs(), case.cell(backend="native")
    gradients = Gradients(Quartic(cell))

    def with_gradients(*operands):
        return (cell(*operands),) + gradients(*operands)

    model = fixed_arity(Call(with_gradients) if case.differentiable else cell, len(inputs))
    outputs, expected = finish(model(*tensors(inputs))), as_tuple(case.reference(*inputs))
    assert_same(tensors(outputs[: len(expected)]), expected, case.rtol)
    assert_gradients(case, inputs, outputs[1:])
    with tempfile.TemporaryDirectory() as folder:
        ms.export(model, *tensors(inputs), file_name=f"{folder}/model", file_format="MINDIR")
        mindir = Path(folder, "model.mindir").read_bytes()
    np.savez_compressed(
        path,
        mindir=np.frombuffer(with_library(mindir, native.library_path(), LIBRARY), np.uint8),
        **{f"input{number}": array for number, array in enumerate(inputs)},
        **{f"output{number}": array for number, array in enumerate(outputs)},
    )


if __name__ == "__main__":
    ms.set_context(mode=ms.GRAPH_MODE)
    for case in ONE_EACH:
        if not loadable(case.op):
            store(case, FOLDER / f"{case.op}-{ms.__version__}.npz")
