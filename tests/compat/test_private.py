"""The private names and patches in ms_ops/compat/ hold, and touch nothing of the user's."""

import ast
import linecache
import re
from pathlib import Path

import mindspore as ms
import pytest
from mindspore import Tensor, ops
from mindspore.ops.primitive import _pynative_executor

import ms_ops
from ms_ops.compat import context, eager, private, source
from ms_ops.compat.ir import compiled_nodes

from ..helpers import Call, run_script


def test_no_private_name_is_missing():
    assert len(private.looked_up) > 8
    assert [
        name for name, found in private.looked_up.items() if isinstance(found, private.Missing)
    ] == []
    assert context.device() == ms.get_context("device_target")


def test_a_caught_error_leaves_recording_as_it_was():
    def recording_after_an_error(was_on):
        with pytest.raises(KeyError), eager.recording_restored():
            _pynative_executor.set_grad_flag(not was_on)
            raise KeyError
        return _pynative_executor.grad_flag()

    for was_on in (True, False):
        _pynative_executor.set_grad_flag(was_on)
        assert recording_after_an_error(was_on) == was_on


def private_names(source):
    """Those that are imported from MindSpore, or looked up on anything but the module's own."""
    tree = ast.parse(source)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    own = {"self", "cls"} | {a.asname or a.name for n in imports if n.level for a in n.names}
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) not in own:
            names = [node.attr]
        elif isinstance(node, ast.Import) or (node in imports and not node.level):
            paths = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
            names = ".".join(paths).split(".")
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
            names = [x.value for x in node.args[1:2] if isinstance(x, ast.Constant)]
        yield from (name for name in names if re.fullmatch(r"_[^_].*|auto_generate", name))


def test_private_names_stay_in_compat():
    uses = "import a._b; from c import _d; e.f._g; ops.auto_generate; getattr(x, '_h'); self._i"
    assert sorted(private_names(uses)) == ["_b", "_d", "_g", "_h", "auto_generate"]
    of_python = {
        "_replace",
        "_make",
        "_fields",
        "_exit",
        "_getframe",
        "_current_frames",
        "_at_fork_reinit",
    }
    found = {
        (path.name, name)
        for path in Path(ms_ops.__file__).parent.rglob("*.py")
        for name in private_names(path.read_text(encoding="utf-8"))
        if path.parent.name != "compat" and name not in of_python
    }
    assert found == set()


def test_forms_ask_for_no_device_and_no_mode():
    asks = re.compile(r"\.(eager|onnx|device|name ==)\b|context\.|is_traced|Planner|\.planner")
    for path in (Path(ms_ops.__file__).parent / "ops").rglob("*.py"):
        lines = path.read_text(encoding="utf-8").splitlines()
        assert [line for line in lines if asks.search(line) and "import" not in line] == []


@pytest.mark.slow
def test_a_missing_name_fails_only_its_feature():
    done = run_script(
        """
        import mindspore as ms
        del ms._c_expression.JitExecutor_, ms._c_expression.fork_utils
        import ms_ops
        print(ms_ops.relu(ms.Tensor([-1.0, 2.0])).tolist())
        ms_ops.use_backend("primitives").__enter__()
        """,
        check=False,
    )
    assert "[0.0, 2.0]" in done.stdout
    assert "needs 'mindspore._c_expression:JitExecutor_' for use_backend" in done.stderr


def test_written_functions_compile_quietly_after_linecache_is_cleared(graph_mode, capfd):
    linecache.clearcache()
    function = source.function(["a", "b"], "return scale(a) + b", scale=ops.square)
    nodes = compiled_nodes(Call(function), [Tensor([3.0])] * 2)
    assert [node.name for node in nodes][-1] == "Add"
    assert "ERROR" not in capfd.readouterr().err


def test_a_users_own_col2im_keeps_its_vmap_rule():
    col2im, size = ops.Col2Im((1, 2)), Tensor([1, 4], ms.int32)

    def theirs(columns):
        return col2im(columns, size)

    def ours(windows):
        return ms_ops.unfold_grad(windows, [8], 0, 6, 1, backend="primitives")

    assert ms.vmap(ours)(ops.ones((2, 3, 6))).shape == (2, 8)
    with pytest.raises(ValueError, match="Col2Im"):
        ms.vmap(theirs)(ops.ones((2, 1, 1, 2, 3)))


def test_a_gradient_leaves_no_patch_behind():
    def attributes():
        owners = (
            Tensor,
            ops.Mul,
            ops.Primitive,
            ops.GradOperation,
            type(ops.primitive._pynative_executor),
        )
        return [dict(vars(owner)) for owner in owners]

    def cubes(x):
        during.append(attributes())
        return x**3

    ms_ops.compat.writes.watch()  # Those patches stay, for a backward pass that comes later.
    before, during = attributes(), []
    assert ms_ops.grad(ms_ops.grad(cubes))(Tensor(2.0)).item() == 12
    assert all(old != new for old, new in zip(before, during[0]))
    assert attributes() == before


def test_another_librarys_patch_stays(monkeypatch):
    def wrap():
        original = Tensor.sin
        monkeypatch.setattr(Tensor, "sin", lambda x: calls.append(1) or original(x))
        return Tensor.sin

    def second(during):
        def sine(x):
            wrappers.extend([wrap()] if during else [])
            return x.sin()

        return ms_ops.grad(ms_ops.grad(sine))(Tensor(1.0)).item()

    calls, wrappers = [], []
    second(False)
    wrappers.append(wrap())
    for during in (False, True, False):
        calls.clear()
        assert second(during) == pytest.approx(-0.84147, 1e-4)
        assert Tensor.sin is wrappers[-1] and len(calls) == len(wrappers)
