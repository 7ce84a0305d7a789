"""Asks MindSpore's Ascend plugin, in a child process, which operators of a function it lacks."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import marshal
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
from mindspore import ops

from ..compat import layers
from ..dispatch import operator
from ..dryrun import standin
from .report import Report
from .subject import PYNATIVE, Subject

_TIME_LIMIT = 600
_CHILD = """
import pickle, sys
sys.path[:] = pickle.load(open("path.pickle", "rb"))
import mindspore
mindspore.set_device("Ascend")
from ms_ops.diagnose import ascend_child
ascend_child.main()
"""


def _constructor_arguments(primitive: ops.Primitive) -> dict[str, Any]:
    """MindSpore's primitives do not pickle, but each remembers these."""
    if type(primitive) is ops.Primitive:
        return {"name": primitive.name}
    names = list(inspect.signature(type(primitive).__init__).parameters)[1:]
    return {name: value for name, value in primitive.init_attrs.items() if name in names}


def _primitive(kind: type, arguments: dict[str, Any], attributes: dict[str, Any]) -> ops.Primitive:
    primitive = kind(**arguments)
    for name in attributes.keys() - primitive.attrs.keys():
        primitive.add_prim_attr(name, attributes[name])
    return primitive


class _Pickler(cloudpickle.Pickler):
    functions: tuple[FunctionType, ...] = ()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and value.__module__ == "__main__":
            self.functions += (value,)
        # An operator's plans do not pickle, so it is declared again.
        if callable(value) and "declaration" in getattr(value, "__dict__", ()):
            return operator, (value.declaration,)
        if layers.ascend_twin(value):
            return layers.ascend_twin(value), ()
        if isinstance(value, ops.Primitive):
            return _primitive, (type(value), _constructor_arguments(value), dict(value.attrs))
        # MindSpore gives a compiled function's code a file name that cloudpickle cannot copy.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _write_job(folder: Path, subject: Subject, order: int) -> None:
    # A notebook's source is only in linecache, where it has no time of change.
    sources = {file: entry for file, entry in linecache.cache.items() if entry[1:2] == (None,)}
    function = subject.forward, subject.prepare(PYNATIVE), subject.positions, subject.parameters
    with open(folder / "job.pickle", "wb") as job:
        pickler = _Pickler(job)
        pickler.dump((function, order, sources))
        pickler.dump(pickler.functions)
    (folder / "path.pickle").write_bytes(pickle.dumps([os.path.abspath(path) for path in sys.path]))


@contextlib.contextmanager
def checking_meanwhile(subject: Subject, report: Report) -> Iterator[None]:
    """Starts the child, and on leaving the block adds what it found to the report."""
    with tempfile.TemporaryDirectory(prefix="ms_ops_") as name:
        folder, reason = Path(name), standin.unavailable_reason()
        try:
            _write_job(folder, subject, report.order)
        except Exception as error:
            reason = f"the function cannot be sent to another process ({error})"
        if reason:
            yield
            report.skip(f"Ascend was not checked: {reason}.")
            return
        environment = standin.environment(folder / "launches.txt", report.device or "")
        if environment.get("MS_OPS_BACKEND") in ("native", "akg"):
            del environment["MS_OPS_BACKEND"]
        with open(folder / "output.txt", "wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-c", _CHILD],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            yield
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_TIME_LIMIT)
        finally:
            child.kill()
            child.wait()
        if (folder / "report.pickle").exists():
            report.merge(pickle.loads((folder / "report.pickle").read_bytes()))
        else:
            output_text = (folder / "output.txt").read_text("utf-8", "replace")
            errors = re.findall(r"^\w*Error: .*", output_text, re.MULTILINE)
            last = errors[-1] if errors else f"status {child.returncode}"
            report.skip(f"Ascend was not checked: the stand-in for CANN stopped ({last[:200]}).")
