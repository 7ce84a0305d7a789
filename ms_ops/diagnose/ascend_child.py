"""The child process of ascend.py: compiles a function for Ascend, and reads the chosen kernels."""

from __future__ import annotations

import gc
import linecache
import os
import pickle
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn

from .. import places
from ..dryrun import cann_calls
from . import failures
from .graph import Node, compiled_nodes
from .report import Finding, Report
from .subject import Gradient, flattened

_CALLS = {"ArgMaxWithValue": "aclnnMaxDim", "Col2ImExt": "aclnnIm2colBackward"}
_CAST = "Cast to float32 for this operator, and back afterwards."
_COMPOSE = "Compose it of operators that Ascend has; an ops function often has a twin in mint."


class _Tensors(nn.Cell):
    def __init__(self, forward: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.forward = forward

    def construct(self, *tensors: Tensor) -> tuple:
        return tuple([x for x in flattened(self.forward.call(tensors)) if isinstance(x, Tensor)])


def _findings(nodes: Sequence[Node]) -> Iterator[Finding]:
    for node in nodes:
        refusal = cann_calls.refusal(_CALLS.get(node.op, ""), [(d, ()) for d in node.dtypes], "")
        if node.on_cpu_instead:
            dtypes = " and ".join(dict.fromkeys(node.dtypes))
            message = (
                f"Ascend has no kernel for {node.op} on {dtypes or 'these operands'}: a graph "
                "runs it on the CPU, and PyNative mode raises."
            )
            yield Finding(
                "unsupported", message, _CAST if "float64" in node.dtypes else _COMPOSE, *node.place
            )
        elif refusal:
            message = (
                f"On Ascend, {node.op} hands {refusal} to {_CALLS[node.op]}, which refuses it."
            )
            yield Finding("unsupported", message, _CAST, *node.place)


def _failure(error: Exception) -> Finding:
    message, _, fix = str(error).partition("\n")[0].rpartition(". Use ")
    if message.startswith("For '") and "Ascend" in message:
        return Finding("unsupported", f"{message}.", f"Use {fix}", *places.of_error(error))
    return failures.unsupported(error, []) or failures.not_compiled(
        error, "On Ascend, the function"
    )


def _examine(
    report: Report, forward: Any, inputs: list, positions: tuple, parameters: list
) -> None:
    network = _Tensors(forward)
    for order in range(report.order + 1 if positions or parameters else 1):
        network = Gradient(network, positions, parameters) if order else network
        try:
            nodes = compiled_nodes(network, inputs, "end_opt_acl_graph_after_kernel_select")
        except Exception as error:
            report.add(_failure(error))
            report.skip(f"Ascend was not checked past that error, at order {order}.")
            return
        # An operator's backward pass fails for the same reason, at the same line.
        seen = {(finding.file, finding.line) for finding in report.findings}
        report.add(*(f for f in _findings(nodes) if not f.file or (f.file, f.line) not in seen))
    if report.ok:
        report.add(
            "Nothing found for Ascend. A stand-in chose the kernels, so values and speed on a "
            "device are unchecked, and so are the dtypes of most aclnn calls."
        )


def main() -> None:
    forward, inputs, positions, parameters, order, sources = pickle.loads(
        Path("job.pickle").read_bytes()
    )
    linecache.cache.update(
        {f: entry for f, entry in sources.items() if not f.startswith(places.OURS)}
    )
    # The compiler looks up a function's globals by the name of its module, which may be __main__.
    for function in gc.get_objects():
        if type(function) is types.FunctionType and function.__module__ == "__main__":
            vars(sys.modules["__main__"]).update(function.__globals__)
    ms.set_context(mode=ms.GRAPH_MODE)
    report = Report("", order)
    _examine(report, forward, inputs, positions, parameters)
    Path("report.pickle").write_bytes(pickle.dumps(report))
    # The plugin's own shutdown waits for a device.
    os._exit(0)
