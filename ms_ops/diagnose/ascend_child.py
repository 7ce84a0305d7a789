"""The child process of ascend.py: compiles a function for Ascend, and reads the chosen kernels."""

from __future__ import annotations

import dataclasses
import io
import linecache
import os
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn

from .. import places, replacements
from ..compat import context
from ..compat.ir import Node, compiled_nodes
from ..compat.tensors import unchanged
from ..compat.tracing import TraceTime
from ..dryrun import cann_calls
from ..spec import CONTINUOUS, Function
from . import failures
from .report import Finding, Report
from .subject import Gradient, flattened

_CAST = "Cast to float32 for this operator, and back afterwards."


class _Noting(TraceTime):
    """Keeps the Specs of the tensors that a graph hands it."""

    specs: tuple = ()

    def when_traced(self, tensors: tuple) -> Function:
        _Noting.specs = tensors
        return unchanged


class _Tensors(nn.Cell):
    """The function's results that are tensors, or the ``chosen`` ones among them."""

    def __init__(self, forward: nn.Cell, chosen: tuple | None = None) -> None:
        super().__init__(auto_prefix=False)
        self.forward, self.chosen, self.noting = forward, chosen, _Noting("ms_ops_results")

    def construct(self, *tensors: Tensor) -> tuple:
        found = tuple([x for x in flattened(self.forward.call(tensors)) if isinstance(x, Tensor)])
        if self.chosen is None:
            return self.noting(found)(found)
        return tuple([found[number] for number in self.chosen])


def _cell_of(node: Node) -> str:
    """The innermost, as "'blocks.0.act' (GELU)". The checker's own Cells come first."""
    own = [n for n, cell in enumerate(node.cells) if cell == ("forward", "Forward")]
    cells = node.cells[own[-1] + 1 :] if own else node.cells
    path = ".".join(name for name, _ in cells).removeprefix("function").lstrip(".")
    return f"'{path}' ({cells[-1][1]})" if path else ""


def _within(node: Node) -> str:
    return f"{node.name} in {_cell_of(node)}" if _cell_of(node) else node.name


def _findings(nodes: Sequence[Node], chip: str) -> Iterator[Finding]:
    yield from failures.callbacks(nodes)
    for node in nodes:
        # These only pass tensors on.
        if node.name in ("Depend", "Load", "MakeTuple", "TupleGetItem", "UpdateState"):
            continue
        call = cann_calls.call_of(node.name)
        refusal = cann_calls.refusal(call, node.operands, chip)
        dtypes = " and ".join(dict.fromkeys(dtype for dtype, _ in node.operands))
        if node.on_cpu_instead:
            message = (
                f"The {chip} has no kernel for {_within(node)} on {dtypes or 'these operands'}: a "
                "graph runs it on the CPU, and PyNative mode raises."
            )
        elif refusal:
            kernel = f" goes to {call}, which" if call != node.name else ""
            message = f"On the {chip}, {_within(node)}{kernel} refuses {refusal}."
        else:
            continue
        row = replacements.matching(f"[{node.name}]")
        fix = row.fix if row else replacements.LAST_RESORT
        is_dtype = re.search("float64|bfloat16", dtypes if node.on_cpu_instead else str(refusal))
        yield Finding("unsupported", message, _CAST if is_dtype else fix, *node.place)


def _failure(error: Exception, earlier: Sequence[Node], chip: str) -> Finding:
    """``earlier`` are the nodes of the order before, among which one may lack a backward rule."""
    message, _, fix = str(error).partition("\n")[0].rpartition(". Use ")
    if message.startswith("For '") and "Ascend" in message:
        return Finding("unsupported", f"{message}.", f"Use {fix}", *places.of_error(error))
    node = next((n for n in earlier if f" {n.name}'s bprop not defined" in str(error)), None)
    finding = failures.known(error, node.place if node else places.of_error(error), "")
    if finding and node and _cell_of(node):
        return dataclasses.replace(
            finding, message=f"{finding.message} It fails in {_cell_of(node)}."
        )
    return finding or failures.not_compiled(error, f"On the {chip}, the function")


def _examine(
    report: Report, forward: Any, inputs: list, positions: tuple, parameters: list
) -> None:
    network, chip = _Tensors(forward), context.chip()
    nodes: list[Node] = []
    for order in range(report.order + 1 if positions or parameters else 1):
        if order == 1:
            chosen = tuple(n for n, spec in enumerate(_Noting.specs) if spec.dtype in CONTINUOUS)
            if not chosen:
                break
            network = _Tensors(forward, chosen)
        network = Gradient(network, positions, parameters) if order else network
        try:
            nodes = compiled_nodes(network, inputs, "end_opt_acl_graph_after_kernel_select")
        except Exception as error:
            # The back end may fail on a call into Python, which the front end's graph still shows.
            early = [] if order else compiled_nodes(_Tensors(forward), inputs, may_fail=True)
            report.add(*(failures.callbacks(early) or [_failure(error, nodes, chip)]))
            report.skip(f"The {chip} was not checked past that error, at order {order}.")
            return
        # An operator's backward pass fails for the same reason, at the same line.
        seen = {(finding.file, finding.line) for finding in report.findings}
        found = list(_findings(nodes, chip))
        report.add(*(f for f in found if not f.file or (f.file, f.line) not in seen))
    if report.ok:
        report.add(
            f"Nothing found for {chip}. A stand-in chose the kernels, so values and speed on a "
            "device are unchecked, and so are the dtypes of the rarer aclnn calls."
        )


def main() -> None:
    job = pickle.Unpickler(io.BytesIO(Path("job.pickle").read_bytes()))
    (function, order, sources), of_main = job.load(), job.load()
    linecache.cache.update(
        {f: entry for f, entry in sources.items() if not f.startswith(places.OURS)}
    )
    # The compiler looks up a function's globals by the name of its module, which may be __main__.
    for each in of_main:
        vars(sys.modules["__main__"]).update(each.__globals__)
    # The earlier chips default to the GE back end, which does not load on the stand-in.
    ms.set_context(mode=ms.GRAPH_MODE, jit_level="O0")
    report = Report("", order)
    _examine(report, *function)
    Path("report.pickle").write_bytes(pickle.dumps(report))
    # The plugin's own shutdown waits for a device.
    os._exit(0)
