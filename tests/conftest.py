import gc
import os

# Strict syntax: code that needs Python at run time fails to compile instead of falling back.
os.environ["MS_DEV_JIT_SYNTAX_LEVEL"] = "0"
os.environ.pop("MS_OPS_BACKEND", None)

import mindspore as ms
import pytest

from ms_ops.backends import native

MODES = {"pynative": ms.PYNATIVE_MODE, "graph": ms.GRAPH_MODE}


def pytest_sessionstart(session):
    if native.obstacle():
        raise pytest.UsageError(f"The tests need the native back end, but {native.obstacle()}.")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """MindSpore writes to the working directory, and its mode is global."""
    monkeypatch.chdir(tmp_path)
    ms.set_context(mode=ms.PYNATIVE_MODE)
    # Each compile collects garbage, which would spend most of its time on imported modules.
    gc.freeze()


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
