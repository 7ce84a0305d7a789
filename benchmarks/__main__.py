"""Times ms_ops against its peers, prints a table, and saves JSON and a chart."""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import importlib.util
import itertools
import os
import platform
import re
from pathlib import Path
from typing import Any

from ms_ops.backends import library, native

from . import report
from .processes import in_fresh_process
from .suites import SUITES, run_suite

BACKENDS = ("native", "primitives", "akg")


def describe_machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine: dict[str, Any] = {
        "cpu": model[1] if model else platform.machine(),
        "instructions": native.library().MsOpsInstructionSet().decode(),
        "threads": native.library().MsOpsThreads(),
        "python": platform.python_version(),
    }
    for package in ("mindspore", "torch", "scipy", "pykdtree", "fpsample"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            machine[package] = importlib.metadata.version(package)
    return machine


def main() -> None:
    # With AVX-512, MindSpore's Conv2D can fall to a reference kernel, which would flatter us.
    os.environ.setdefault("DNNL_MAX_CPU_ISA", "AVX2")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument(
        "--runs", type=int, default=1, help="the summary gives their median and range"
    )
    parser.add_argument("--instructions", help="holds the library to a set, such as avx2")
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the files")
    options = parser.parse_args()
    if library.unusable_reason():
        parser.error(f"the benchmark needs the native back end, but {library.unusable_reason()}")
    if options.instructions and not native.library().MsOpsUseInstructionSet(
        options.instructions.encode()
    ):
        parser.error(f"this CPU has no instruction set {options.instructions!r}")
    options.output.mkdir(parents=True, exist_ok=True)

    machine, rows = describe_machine(), []
    print(machine, report.HEADER, sep="\n\n", flush=True)
    for run, suite in itertools.product(range(options.runs), options.suites):
        for row in in_fresh_process(run_suite, suite, options.backends):
            row.run = run
            rows.append(row)
    print("", report.summary(rows), sep="\n")
    report.save_json(options.output / "benchmark.json", machine, rows)
    if importlib.util.find_spec("matplotlib"):
        title = (
            f"ms_ops, native back end, graph mode: {machine['cpu']}, {machine['threads']} threads"
        )
        report.save_chart(options.output / "benchmark.png", title, rows)
    print(f"\nSaved in {options.output}")


if __name__ == "__main__":
    main()
