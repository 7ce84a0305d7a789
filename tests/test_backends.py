"""Choosing a back end, and what happens when one cannot serve."""

import os
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops.backends import akg, choice, native

from .helpers import Call, Gradients, assert_same, backends_in, run_python, run_script

X = Tensor([-1.0, 2.0, 3.0])


def launches(call):
    """How many native kernels a call runs."""
    before = native.library().MsOpsFinished()
    call().asnumpy()
    return native.library().MsOpsFinished() - before


def test_precedence(graph_mode, monkeypatch):
    assert backends_in(ms_ops.ReLU(), X) == {"native"}
    monkeypatch.setenv("MS_OPS_BACKEND", "primitives")
    assert backends_in(ms_ops.ReLU(), X) == {"primitives"}
    with ms_ops.use_backend("native"):
        assert backends_in(ms_ops.ReLU(), X) == {"native"}
        assert backends_in(ms_ops.ReLU(backend="primitives"), X) == {"primitives"}
        with pytest.raises(KeyError), ms_ops.use_backend("primitives"):
            raise KeyError
        assert backends_in(ms_ops.ReLU(), X) == {"native"}
    assert backends_in(ms_ops.ReLU(), X) == {"primitives"}


@pytest.mark.parametrize("jit", [False, True])
def test_a_compiled_cell_follows_the_default(mode, jit):
    cell = ms.jit(Call(ms_ops.relu).construct) if jit else ms_ops.ReLU()
    for _ in range(2):
        assert launches(lambda: cell(X)) == 1
        with ms_ops.use_backend("primitives"):
            assert launches(lambda: cell(X)) == 0


def test_backward_uses_the_back_end_of_its_forward():
    with ms_ops.use_backend("primitives"):
        assert launches(lambda: Gradients(ms_ops.Unfold(0, 2, 1, backend="native"))(X)[0]) == 2
    assert launches(lambda: Gradients(ms_ops.Unfold(0, 2, 1, backend="primitives"))(X)[0]) == 0


def test_unknown_names(monkeypatch):
    with (
        pytest.raises(ValueError, match=r"For 'use_backend'.*but got 'gpu'"),
        ms_ops.use_backend("gpu"),
    ):
        pass
    monkeypatch.setenv("MS_OPS_BACKEND", "Native")
    with pytest.raises(ValueError, match=r"MS_OPS_BACKEND must be one of.*but got 'Native'"):
        ms_ops.relu(X)


def test_other_devices_get_primitives():
    wish = choice.Request(None, "auto", "Ascend", traced=True, onnx=False)
    assert choice.resolve("relu", wish) == "primitives"
    with pytest.raises(choice.BackendError, match="CPU only"):
        choice.resolve("relu", wish._replace(argument="native"))


def test_white_list_is_honoured():
    done = run_script(
        """
        import os, warnings, mindspore as ms, ms_ops
        warnings.simplefilter("always")
        print([ms_ops.relu(ms.ops.ones(n)).sum().item() for n in (1, 2)], end=" ")
        print(os.environ["MS_CUSTOM_AOT_WHITE_LIST"])
        ms_ops.relu(ms.ops.ones(1), backend="native")
        """,
        env={"MS_CUSTOM_AOT_WHITE_LIST": "/nowhere"},
        check=False,
    )
    assert "[1.0, 2.0] /nowhere" in done.stdout
    assert done.stderr.count("RuntimeWarning: ms_ops is using its slower 'primitives'") == 1
    assert "outside MS_CUSTOM_AOT_WHITE_LIST (/nowhere). Use backend='primitives'" in done.stderr


@pytest.mark.parametrize(
    ("variable", "pinned", "threads"), [("3", False, 3), ("", True, 1), ("junk", False, None)]
)
def test_thread_count_and_report(variable, pinned, threads):
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n" * pinned
    done = run_script(
        pin + "import ms_ops.__main__ as m; m.main()", env={"OMP_NUM_THREADS": variable}
    )
    assert f"{threads or len(os.sched_getaffinity(0))} threads" in done.stdout
    assert ms.__version__ in done.stdout
    assert "auto -> native" in done.stdout


def test_import_changes_nothing():
    run_script("""
        import os, mindspore as ms
        def state():
            context = [ms.get_context(key) for key in ("mode", "device_target")]
            return dict(os.environ), context, os.listdir()
        before = state()
        import ms_ops
        assert state() == before
    """)


def test_numpy_2_gets_the_fix():
    done = run_python("-c", "import numpy; numpy.__version__ = '2.1.0'; import ms_ops", check=False)
    assert done.stderr.strip().endswith('Fix: pip install "numpy<2"')


def test_akg_says_why_it_cannot_serve(graph_mode, monkeypatch):
    cell = ms_ops.ReLU(backend="akg")
    cell.set_inputs(Tensor(shape=[None], dtype=ms.float32))
    with pytest.raises(ValueError, match=r"static shapes.*Use backend='native'"):
        cell(X)
    monkeypatch.setattr(akg, "obstacle", akg.obstacle.__wrapped__)
    monkeypatch.setattr(akg.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install decorator.*Use backend='native'"):
        ms_ops.relu(ops.ones(123), backend="akg")


def test_akg_compiles_once_and_keeps_its_files_elsewhere(mode, tmp_path):
    x = Tensor(np.arange(-20, 11 + len(mode), dtype=np.float32))

    def built():
        assert_same(ms_ops.ReLU(backend="akg")(x), np.maximum(x.asnumpy(), 0))
        folder = Path(os.environ["MS_COMPILER_CACHE_PATH"])
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*.so")}

    assert built() == built() != {}
    assert {path.name for path in tmp_path.iterdir()} <= {"dsa_transfrom.log"}
