import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from ms_ops.backends import native
from ms_ops.compat.ir import compiled_nodes

ROOT = Path(__file__).resolve().parent.parent


class Call(nn.Cell):
    """Runs a function inside a Cell, so that graph mode compiles it."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


class Gradients(nn.Cell):
    def __init__(self, network, sens=False):
        super().__init__()
        self.network = network
        self.grad = ops.GradOperation(get_all=True, sens_param=sens)

    def construct(self, *inputs):
        return self.grad(self.network)(*inputs)


def fixed_arity(cell, count):
    """Dynamic inputs and export go by the names of construct's parameters."""

    class One(Call):
        def construct(self, a):
            return self.function(a)

    class Two(Call):
        def construct(self, a, b):
            return self.function(a, b)

    class Three(Call):
        def construct(self, a, b, c):
            return self.function(a, b, c)

    class Four(Call):
        def construct(self, a, b, c, d):
            return self.function(a, b, c, d)

    class Five(Call):
        def construct(self, a, b, c, d, e):
            return self.function(a, b, c, d, e)

    return (One, Two, Three, Four, Five)[count - 1](cell)


def tensors(arrays):
    return [ms.Tensor(array) for array in arrays]


def as_tuple(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def to_numpy(tensor):
    assert isinstance(tensor, ms.Tensor), type(tensor)
    return (tensor.astype(ms.float32) if tensor.dtype == ms.bfloat16 else tensor).asnumpy()


def assert_same(actual, expected, rtol=0.0):
    """Equal in shape and dtype, and in value: exactly unless `rtol` is given."""
    actual, expected = as_tuple(actual), as_tuple(expected)
    assert len(actual) == len(expected)
    for got, wanted in zip(map(to_numpy, actual), map(np.asarray, expected)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if rtol and got.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol * scale)
        else:
            np.testing.assert_array_equal(got, wanted)


def finish(result):
    """Waits for an asynchronous call, so that its error is raised."""
    return [to_numpy(item) for item in as_tuple(result)]


def backends_in(cell, *inputs):
    """The back ends that the compiled graph of a Cell uses, judged by its nodes."""
    nodes = compiled_nodes(cell, inputs)
    assert nodes
    assert not [node for node in nodes if node.calls_python]
    kinds = {{"aot": "native", "hybrid": "akg"}[node.func_type] for node in nodes if node.func_type}
    return kinds or {"primitives"}


def launches(call):
    """How many native kernels a call runs."""
    before = native.library().MsOpsFinished()
    call().asnumpy()
    return native.library().MsOpsFinished() - before


def run_process(command, env, timeout, pass_fds=()):
    """On a time-out it ends the command's own children too."""
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "pass_fds": pass_fds,
    }
    with subprocess.Popen(list(map(str, command)), env=env, start_new_session=True, **pipes) as run:
        try:
            output = run.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(run.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, run.returncode, *output)


def run_python(*arguments, env=None, timeout=300, check=True, python=sys.executable):
    """Runs a fresh interpreter in the test's own directory, with MindSpore's default syntax."""
    inherited = {k: v for k, v in os.environ.items() if k != "MS_DEV_JIT_SYNTAX_LEVEL"}
    done = run_process([python, *arguments], {**inherited, **(env or {})}, timeout)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def run_script(source, **options):
    """Graph mode reads source files, so the script is written to one."""
    Path("script.py").write_text(textwrap.dedent(source), encoding="utf-8")
    return run_python("script.py", **options)


def figures(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


def round_to_bfloat16(values):
    """The nearest bfloat16 values, ties to even, as float32."""
    values = np.asarray(values, np.float32)
    bits = values.view(np.uint32).astype(np.uint64)
    rounded = (bits + 0x7FFF + (bits >> np.uint64(16)) % 2).astype(np.uint64) // 65536 * 65536
    return np.where(
        np.isnan(values), values, np.asarray(rounded).astype(np.uint32).view(np.float32)
    )
