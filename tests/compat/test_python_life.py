"""Threads, forks, caches, odd paths, and models that leave the process."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor
from mindspore.train.mind_ir_pb2 import ModelProto

import akg_kernels
import ms_ops
from ms_ops.backends import native
from ms_ops.dispatch import planning
from ms_ops.ops.windows import functions as windows
from ms_ops.samples import reference

from ..helpers import assert_same, fixed_arity, run_script


def test_threads(backend):
    def work(seed):
        x = np.random.default_rng(seed).integers(-9, 9, (30, 4000 + seed % 3)).astype(np.float32)
        with ms_ops.use_backend(backend):
            return x, ms_ops.unfold(ms_ops.relu(Tensor(x)), 1, 64, 32).asnumpy()

    with ThreadPoolExecutor(4) as pool:
        for x, result in pool.map(work, range(24)):
            np.testing.assert_array_equal(result, reference.unfold(reference.relu(x), 1, 64, 32))


@pytest.mark.slow
def test_caches_are_bounded(backend):
    """All of our own state lives in the plans, so most shapes are planned and not run."""

    def registered():
        return (
            len(ms.ops.Custom.attr_dict)
            + len(ms.ops.Custom.registered_func)
            + len(ms.nn.Cell.global_cells)
        )

    before, storage = registered(), np.ones(10_002, np.float32)
    for length in range(2, len(storage)):
        x = Tensor.from_numpy(storage[:length])
        if length % 100:
            windows._unfold.planner(x, 0, 2, 2, 1, 0, backend)
        else:
            assert ms_ops.unfold(x, 0, 2, 2, backend=backend).shape == (length // 2, 2)
    assert windows._unfold.planner.cached.cache_info().currsize == planning.PLANS_PER_OPERATOR
    assert registered() - before <= 2 * planning.PLANS_PER_OPERATOR


@pytest.mark.slow
def test_path_with_spaces_and_chinese(tmp_path):
    home = tmp_path / "我的 算子"
    for package in (ms_ops, akg_kernels):
        shutil.copytree(Path(package.__file__).parent, home / package.__name__)
    shutil.copy(native.library_path(), home / "ms_ops")
    done = run_script(f"""
        import sys
        # Drops the import hook of an editable install, if there is one.
        sys.meta_path[:] = [finder for finder in sys.meta_path if "ScikitBuild" not in repr(finder)]
        sys.path.insert(0, {str(home)!r})
        import mindspore as ms, ms_ops
        print(ms_ops.backends.native.library_path())
        for mode in (ms.GRAPH_MODE, ms.PYNATIVE_MODE):
            ms.set_context(mode=mode)
            for backend in ("native", "primitives", "akg"):
                cell = ms_ops.Unfold(0, 2, 1, backend=backend)
                assert ms.grad(cell)(ms.ops.ones(3)).tolist() == [1, 2, 1]
    """)
    assert str(home) in done.stdout


def operators_in(path):
    model = ModelProto.FromString(Path(path).read_bytes())
    return " ".join(
        [node.op_type for node in model.graph.node] + [p.op_type for p in model.primitives]
    )


def frames(x):
    return ms_ops.relu(ms_ops.unfold(x, 1, 3, 2))


LOAD = """
    import sys
    sys.modules["ms_ops"] = None
    import mindspore as ms, numpy as np
    ms.set_context(mode=ms.GRAPH_MODE)
    model = ms.nn.GraphCell(ms.load("{}.mindir"))
    for length in (5, 9):
        x = np.arange(-3, length - 3, dtype=np.float32)[None]
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2]
        assert np.array_equal(model(ms.Tensor(x)).asnumpy(), np.maximum(windows, 0))
"""


@pytest.mark.slow
def test_export_runs_without_the_package(graph_mode):
    cell, x = fixed_arity(frames, 1), np.ones((1, 7), np.float32)
    dynamic = Tensor(shape=[1, None], dtype=ms.float32)
    assert_same(cell(Tensor(x)), reference.unfold(x, 1, 3, 2))
    ms.export(cell, dynamic, file_name="native", file_format="MINDIR")
    with ms_ops.use_backend("primitives"):
        ms.export(cell, dynamic, file_name="portable", file_format="MINDIR")
    assert "Custom" in operators_in("native.mindir")
    assert "Custom" not in operators_in("portable.mindir")
    run_script(LOAD.format("portable"))
    run_script(LOAD.format("native"))


@pytest.mark.parametrize("suffix", ["", "InferShape", "InferType"])
def test_symbols_that_exported_models_name(suffix):
    released = (
        "Unfold UnfoldGrad Relu ReluGradV3 GatherPoint GroupPoint ScatterPoint ThreeInterpolate"
    )
    released += " ThreeInterpolateGrad ThreeDot FarthestPointSample KnnPoint ThreeNN QueryBallPoint"
    for name in released.split():
        assert hasattr(native.library(), f"MsOps{name}{suffix}")
