"""Each patch is declared, and each private name can be missing without a wrong number."""

import re
import zlib
from pathlib import Path

import mindspore as ms
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops import __main__ as command
from ms_ops.compat import patches, private
from ms_ops.gradients import proof
from ms_ops.trace.tape import Tape

from ..helpers import ROOT, run_script

SOURCES = {path: path.read_text("utf-8") for path in Path(ms_ops.__file__).parent.rglob("*.py")}


def test_each_entry_is_used_has_its_test_and_is_listed(capsys):
    text = "".join(SOURCES.values())
    used = re.findall(r'(?:Patches|for_good|_wrap)\(\s*"([\w ]+)"', text)
    assert set(used) == patches.REGISTRY.keys()
    command.main(["patches"])
    printed = capsys.readouterr().out
    for name, entry in patches.REGISTRY.items():
        assert (ROOT / "tests" / entry.test).exists()
        assert f"{name}: " in printed and entry.reason in printed


def test_nothing_else_sets_an_attribute_of_mindspores():
    own = ("patches.py", "spec.py", "planning.py")  # The last two set those of their own objects.
    assert [p.name for p, text in SOURCES.items() if "setattr(" in text and p.name not in own] == []


WITHOUT = """
    import importlib, sys
    import mindspore as ms
    from mindspore import Tensor, ops

    def import_module(name, package=None, original=importlib.import_module):
        if sys._getframe(1).f_locals.get("name") == {name!r}:
            raise ImportError(name)
        return original(name, package)

    importlib.import_module = import_module
    norm, x = ms.nn.LayerNorm((2,), epsilon=1.0), Tensor([[1.0, 3.0]])

    def first(x):
        return norm(x)[0, 0] + x[:, ::-1][0, 1] ** 3 + ops.norm(x * 0)

    def slope(x):
        return ms_ops.grad(first)(x)[0, 0]

    def curvature(x):
        return ms_ops.grad(slope)(x)[0, 0]

    def frames(x):
        return ms_ops.relu(ms_ops.unfold(x - 2, 1, 2, 1)).sum()

    def on_primitives():
        with ms_ops.use_backend("primitives"):
            return ms.jit(frames)(x)

    features = [
        (lambda: frames(x), 1),
        (on_primitives, 1),
        (lambda: ms.vmap(frames)(x[None]), 1),
        (lambda: ms.grad(frames)(x)[0, 1], 1),
        (lambda: slope(x), 3.177),
        (lambda: curvature(x), 6.133),
        (lambda: ms.jit(curvature)(x), 6.133),
        (lambda: Tensor(ms_ops.check(ops.exp, x).ok), 1),
    ]
    for feature, right in features:
        try:
            import ms_ops
            found = feature().item()
        except Exception as error:
            assert "ms_ops needs {name!r}" in str(error), error
        else:
            assert abs(found - right) < 1e-3, (right, found)
"""


def private_names():
    for name in sorted(private.looked_up):
        is_chosen = name.endswith(":JitExecutor_") or zlib.crc32(name.encode()) % 32 == 0
        yield pytest.param(name, marks=() if is_chosen else pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(private_names()))
def test_without_a_private_name_each_feature_is_right_or_says_so(name):
    run_script(WITHOUT.format(name=name))


def square(x):
    return x * x


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(private, "IS_TESTED", False)
    proof._failure.cache_clear()
    yield
    proof._failure.cache_clear()


def test_an_untested_mindspore_is_proved_once(untested, mode):
    for _ in range(2):
        assert ms_ops.grad(square)(Tensor(2.0)).item() == 4
    assert proof._failure.cache_info().misses == 1


def test_a_gradient_that_is_only_traced_is_proved_too(untested, monkeypatch):
    def slope(x):
        return ms_ops.grad(square)(x)

    monkeypatch.setattr(proof, "_CURVATURE", 1.0)
    with pytest.raises(RuntimeError, match=r"is 6.1326, and not 1.0000. Install a release"):
        ms.jit(slope)(Tensor(2.0))


def test_an_observer_that_misses_calls_fails_the_proof(untested, monkeypatch):
    monkeypatch.setattr(
        Tape, "operator", lambda _, call: call.run(*call.arguments, **call.keywords)
    )
    with pytest.raises(RuntimeError, match="do not work with MindSpore"):
        ms_ops.grad(square)
