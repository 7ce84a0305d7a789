"""The docs' examples run, their links lead somewhere, and their feature table is true."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import mindspore as ms
import pytest

import ms_ops

from .cases import CASES, NOT_IN_ONNX
from .helpers import ROOT
from .ops import test_features

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FEATURES = {
    "dynamic shapes": ["test_dynamic_shapes", "test_dynamic_jit"],
    "vmap": ["test_vmap"],
    "gradient transforms": [
        "test_vmap_of_grad",
        "test_jvp_and_vjp",
        "test_jacobians",
        "test_recompute",
    ],
    "amp": ["test_mixed_precision"],
    "control flow": ["test_parameter_inside_control_flow"],
    "MindIR": ["test_mindir"],
    "ONNX": ["test_onnx"],
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch):
    monkeypatch.delenv("MS_DEV_JIT_SYNTAX_LEVEL")
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / target).exists(), target
    script = Path("page.py").resolve()
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), encoding="utf-8")
    runpy.run_path(str(script))


def test_docstrings():
    modules = [
        importlib.import_module(m.name)
        for m in pkgutil.walk_packages(ms_ops.__path__, "ms_ops.")
        if "libms_ops" not in m.name
    ]
    results = [doctest.testmod(module, globs={"ms": ms, "ms_ops": ms_ops}) for module in modules]
    assert sum(result.attempted for result in results) > 15
    assert not any(result.failed for result in results)


def test_reference_names_everything():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [
        name for name in ms_ops.__all__ if name[0] != "_" and not re.search(rf"\b{name}\b", text)
    ] == []


def covered(test, op, backend):
    pairs = next(m.args[1] for m in getattr(test_features, test).pytestmark if "case" in m.args[0])
    return any(pair.values[0].op == op and pair.values[1] == backend for pair in pairs)


def test_feature_table():
    text = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    header, _, *rows = (
        [c.strip() for c in line.split("|")[1:-1]]
        for line in re.search(r"\| operators .*?\n\n", text, re.S)[0].split("\n")[:-2]
    )
    listed = set()
    for names, backend, *cells in rows:
        for op in re.findall(r"`(\w+)`", names):
            listed.add((op, backend))
            for feature, cell in zip(header[2:], cells):
                tested = all(covered(test, op, backend) for test in FEATURES[feature])
                onnx = feature == "ONNX" and (backend != "primitives" or op in NOT_IN_ONNX)
                refused = onnx or (backend, feature) == ("akg", "dynamic shapes")
                assert cell == ("no" if refused else "yes" if tested else "-"), (
                    op,
                    backend,
                    feature,
                )
    backends = {True: ("native", "primitives", "akg"), False: ("native", "primitives")}
    assert listed == {(case.op, backend) for case in CASES for backend in backends[case.akg]}


def test_each_argument_of_a_function_is_in_its_docstring():
    for name in ms_ops.__all__:
        function = getattr(ms_ops, name)
        # These take MindSpore's own arguments, or one that their first line names.
        if inspect.isfunction(function) and name not in (
            "grad",
            "value_and_grad",
            "vjp",
            "operator",
        ):
            missing = [
                p for p in inspect.signature(function).parameters if f"{p}:" not in function.__doc__
            ]
            assert missing == [], name


def test_a_cell_shows_its_arguments():
    assert "dim=1, size=5, step=2" in repr(ms_ops.Unfold(1, 5, 2))
    shown = repr(ms_ops.Spectrogram(8, window=ms.ops.ones(8), power=1, backend="native"))
    assert (
        "n_fft=8, hop_length=2, win_length=8, window=Tensor(8,), power=1.0, backend='native'"
        in shown
    )
    assert "=" not in repr(ms_ops.ReLU())
