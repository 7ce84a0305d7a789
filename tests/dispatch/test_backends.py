"""Choosing a back end, and what happens when one cannot serve."""

import dataclasses
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

import ms_ops
from ms_ops import selftest
from ms_ops.__main__ import main
from ms_ops.backends import akg, library
from ms_ops.dispatch import choice
from ms_ops.ops.relu.functions import _relu

from ..cases import CASES
from ..helpers import Call, Gradients, assert_same, backends_in, launches, run_python, run_script

X = Tensor([-1.0, 2.0, 3.0])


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
    request = choice.request_from(choice.request_fields(None, eager=False))
    request = request._replace(target=request.target._replace(device="Ascend"))
    x = ms_ops.Spec((3,), ms.float32)
    assert _relu.backend_for(request, x) == "primitives"
    with pytest.raises(ms_ops.BackendError, match="CPU only"):
        _relu.backend_for(request._replace(name="native"), x)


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
@pytest.mark.slow
def test_thread_count_and_report(variable, pinned, threads):
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n" * pinned
    done = run_script(
        pin + "import ms_ops.__main__ as m; m.main([])", env={"OMP_NUM_THREADS": variable}
    )
    quota = library.library().MsOpsCpuQuota(b"/proc/self/cgroup", b"/sys/fs/cgroup")
    assert f"{threads or min(len(os.sched_getaffinity(0)), quota)} threads" in done.stdout
    assert ms.__version__ in done.stdout
    assert "auto -> native" in done.stdout


@pytest.mark.slow
def test_the_users_thread_count_reaches_a_child_process():
    child = "import ms_ops, subprocess, sys; subprocess.run([sys.executable, '-m', 'ms_ops'])"
    assert "3 threads" in run_script(child, env={"OMP_NUM_THREADS": "3"}).stdout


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
    monkeypatch.setattr(akg, "_install_problem", akg._install_problem.__wrapped__)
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


def test_a_block_never_makes_another_threads_call_fail():
    cloud = ops.rand(1, 5, 3)

    def search():
        cell = ms_ops.ThreeNN()
        return cell(cloud, cloud)[1].shape, ms.jit(cell.construct)(cloud, cloud)[1].shape

    with ms_ops.use_backend("akg"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(search).result() == ((1, 5, 3),) * 2
        with pytest.raises(ms_ops.BackendError, match="no such kernel"):
            search()
    with ms_ops.use_backend("primitives"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(launches, lambda: ms_ops.relu(X)).result() == 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_compile_cache_follows_the_back_end_and_the_version(tmp_path):
    source = """
        import os, mindspore as ms, ms_ops
        ms_ops.dispatch.choice.__version__ = os.environ["VERSION"]
        ms.set_context(mode=ms.GRAPH_MODE)
        with ms_ops.use_backend(os.environ["NAME"]):
            ms_ops.ReLU()(ms.Tensor([1.0, -1.0])).asnumpy()
        compiled = ms_ops.ops.relu.functions._relu.planner.cached.cache_info().misses
        print(ms_ops.backends.native.library().MsOpsFinished(), compiled)
    """
    cache = {"MS_COMPILER_CACHE_ENABLE": "1", "MS_COMPILER_CACHE_PATH": str(tmp_path)}
    runs = [("native", "1"), ("primitives", "1"), ("primitives", "1"), ("primitives", "2")]
    outputs = [run_script(source, env={**cache, "NAME": n, "VERSION": v}).stdout for n, v in runs]
    assert [text.split()[-2:] for text in outputs] == [
        ["1", "1"],
        ["0", "1"],
        ["0", "0"],
        ["0", "1"],
    ]


def test_the_compile_cache_cannot_see_an_argument(monkeypatch):
    monkeypatch.setattr(choice.graph_cache, "compile_cache_is_on", lambda: True)
    monkeypatch.setattr(choice, "named_to_cells", set())

    def named(x):
        return ms_ops.relu(x, backend="primitives")

    with pytest.warns(RuntimeWarning, match="compile cache will replay backend='primitives'"):
        ms.jit(named)(ops.ones(77))


def test_a_library_of_another_abi_or_a_failed_build_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "library", library.library.__wrapped__)
    monkeypatch.setattr(library, "ABI_VERSION", 0)
    assert re.search(r"has ABI version \d+, and this ms_ops needs 0", library.unusable_reason())
    monkeypatch.setattr(library, "library_path", lambda: None)
    assert "was not built" in library.unusable_reason()
    (tmp_path / "ms_ops").mkdir()
    (tmp_path / "ms_ops" / "native_build_failed.txt").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert "failed to build" in library.unusable_reason()


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000"}, 2**31 - 1),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/gone",
            {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"},
            4,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 2**31 - 1),
    ],
)
def test_cpu_quota(membership, files, cpus):
    for name, text in {"membership": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert library.library().MsOpsCpuQuota(b"membership", b".") == cpus


@pytest.mark.exhaustive
def test_the_whole_selftest_passes():
    rows = list(selftest.run(["native", "primitives"]))
    assert [row for row in rows if not row.passed] == []
    assert {row.operator for row in rows} >= {case.name for case in CASES}


@pytest.mark.slow
def test_selftest_passes_and_can_fail(capsys, monkeypatch):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["selftest", "--only", "^unfold-long|^three_nn-nan|bad-index|second-order-conv"])
    rows = [line.split() for line in capsys.readouterr().out.partition("\n\n")[2].splitlines()]
    assert [(row[3], row[5]) for row in rows] == [("ok", "ms")] * 14
    (relu,) = (case for case in CASES if case.op == "relu")
    monkeypatch.setattr(selftest, "CASES", [dataclasses.replace(relu, reference=np.abs)])
    with pytest.raises(SystemExit, match="2 failed"):
        main(["selftest", "--backends", "native", "--only", "relu-matrix"])
    done = run_python("-m", "ms_ops", "selftest", "--device", "Ascend", check=False)
    assert done.returncode == 1
    assert "cannot use the device Ascend" in done.stderr
