import gc
import importlib
import itertools
import os
import sys

# Strict syntax: code that needs Python at run time fails to compile instead of falling back.
os.environ["MS_DEV_JIT_SYNTAX_LEVEL"] = "0"
os.environ.pop("MS_OPS_BACKEND", None)
# With AVX-512, MindSpore's Conv2D can fall to a reference kernel that is 60 times slower.
os.environ.setdefault("DNNL_MAX_CPU_ISA", "AVX2")
# A sixth of the tests' time is in malloc. The workers and the tests' own processes inherit this.
os.environ.setdefault(
    "GLIBC_TUNABLES",
    "glibc.malloc.tcache_count=1000:glibc.malloc.top_pad=67108864:glibc.malloc.hugetlb=1",
)

import mindspore as ms
import pytest
from mindspore.ops.primitive import _pynative_executor

from ms_ops.backends import library
from ms_ops.compat import compiles as compat_compiles

from . import subset

MODES = {"pynative": ms.PYNATIVE_MODE, "graph": ms.GRAPH_MODE}
# These files test arithmetic, which does not depend on when a launch finishes.
ARITHMETIC = (
    *("table", "features", "properties", "points", "spectra", "pairs", "windows", "audio"),
    *("rules", "replacements", "gradients", "examples", "point_examples", "check_models"),
    *("patches", "corrections", "programs", "api_sweep", "dynamic_axes", "compile_once", "blame"),
)
_tests_run = itertools.count()


def parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every combination, not a cover")


@pytest.hookimpl(tryfirst=True)  # Before -k and -m, so that they pick from the same subset.
def pytest_collection_modifyitems(config, items):
    for item in items:
        given = parameters(item)
        is_large_graph = (given.get("backend"), given.get("mode")) == ("primitives", "graph")
        if is_large_graph and not item.get_closest_marker("table"):
            item.add_marker("slow")
    if config.getoption("all"):
        return
    spare = {item for item in items if item.get_closest_marker("exhaustive")}
    spare.update(subset.left_out(item for item in items if item not in spare))
    config.hook.pytest_deselected(items=[item for item in items if item in spare])
    items[:] = [item for item in items if item not in spare]


def pytest_sessionstart(session):
    if library.unusable_reason():
        raise pytest.UsageError(
            f"The tests need the native back end, but {library.unusable_reason()}."
        )


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Kernels and the stand-in are built once for all workers, away from the user's cache."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["MS_OPS_CACHE"] = str(shared / "cache")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """MindSpore writes to the working directory, and its mode is global."""
    monkeypatch.chdir(tmp_path)
    # An export that raises leaves the syntax level strict.
    ms.set_context(mode=ms.PYNATIVE_MODE, jit_syntax_level=ms.LAX)
    # Each compile collects garbage, which would spend most of its time on imported modules.
    gc.freeze()
    yield
    assert not _pynative_executor.requires_grad(), "the test left MindSpore recording gradients"


@pytest.fixture(autouse=True)
def graphs_released(request):
    """MindSpore keeps each compiled graph, and the whole product's would not fit in memory."""
    if request.config.getoption("all") and next(_tests_run) % 100 == 99:
        ms.ms_memory_recycle()


@pytest.fixture(autouse=True)
def blocking_launches(request):
    """MindSpore's launch threads spin, which triples the time of eager tests on busy cores.

    They stay in use with --all, and wherever a test names a back end with kernels of ours.
    """
    ms.set_context(
        pynative_synchronize=request.path.stem.removeprefix("test_") in ARITHMETIC
        and parameters(request.node).get("backend", "primitives") == "primitives"
        and not request.config.getoption("all")
    )


@pytest.fixture(params=MODES)
def mode(request):
    ms.set_context(mode=MODES[request.param])
    return request.param


@pytest.fixture
def graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)


@pytest.fixture(params=["native", "primitives"])
def backend(request):
    return request.param


@pytest.fixture
def compiles(monkeypatch):
    """Grows by one for each compile of a graph that a nested gradient makes."""
    made, original = [], compat_compiles._attempt

    def attempt(compile_graph, executor, function, *others):
        if getattr(function, "__name__", "").startswith("graph"):
            made.append(function)
        return original(compile_graph, executor, function, *others)

    monkeypatch.setattr(compat_compiles, "_attempt", attempt)
    return made


@pytest.fixture
def no_eager_operators():
    """Makes each operator launch from Python fail, as it does on Ascend's graph-only back end."""

    def refuse(frame, event, function):
        launches = event == "c_call" and function.__name__.startswith(("pyboost_", "run_op"))
        methods = event == "c_call" and isinstance(getattr(function, "__self__", None), ms.Tensor)
        if launches or (methods and function.__name__ != "asnumpy"):
            raise RuntimeError(f"eager launch of {function.__name__}")

    def refuse_arithmetic(*operands):
        raise RuntimeError("eager launch of arithmetic")

    with pytest.MonkeyPatch.context() as patch:
        for name in ("add", "radd", "iadd", "sub", "mul", "truediv", "getitem", "gt", "ge", "eq"):
            patch.setattr(ms.Tensor, f"__{name}__", refuse_arithmetic)
        sys.setprofile(refuse)
        yield
        sys.setprofile(None)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example's main function, and returns what it printed."""

    def run_main(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        importlib.import_module(f"examples.{module}").main()
        return capsys.readouterr().out

    return run_main
