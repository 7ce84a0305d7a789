"""``python -m ms_ops``: versions and the state of each back end, for a bug report."""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
from pathlib import Path

import mindspore as ms
import numpy as np

from . import __version__, mindir, selftest
from .backends.library import library, library_path
from .compat import context, patches
from .diagnose.failures import headline
from .dispatch import choice
from .ops.relu.functions import _relu
from .spec import Spec


def _backend_for(request: choice.Request) -> str:
    """The back end that a ReLU gets, which has a kernel for each."""
    return _relu.backend_for(request, Spec((1,), ms.float32))


def _state(name: str) -> str:
    try:
        _backend_for(choice.request_from(choice.request_fields(name, eager=True)))
    except ValueError as error:
        return f"unavailable: {str(error).partition('this call: ')[2].rpartition('. Use')[0]}"
    if name != "native":
        return "ready"
    details = f"{library().MsOpsInstructionSet().decode()}, {library().MsOpsThreads()} threads"
    return f"ready ({details}, {library_path()})"


def _cann_version() -> str:
    home = Path(os.environ.get("ASCEND_HOME_PATH", ""))
    for file in sorted(home.glob("*/version.info")) + sorted(
        home.glob("share/info/*/version.info")
    ):
        if found := re.search(r"^Version=(.+)", file.read_text("utf-8"), re.MULTILINE):
            return found[1]
    return "unknown: ASCEND_HOME_PATH holds no version.info"


def _print_report() -> list[str]:
    """Returns the back ends that are ready."""
    request = choice.request_from(choice.request_fields(None, eager=True))
    on_ascend = request.target.device == "Ascend"
    rows = {
        "ms_ops": __version__,
        "mindspore": ms.__version__,
        "numpy": np.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "device": request.target.device,
        **({"chip": context.chip(), "CANN": _cann_version()} if on_ascend else {}),
        **{name: _state(name) for name in choice.NAMES[1:]},
    }
    try:
        rows["default"] = f"{request.name} -> {_backend_for(request)}"
    except ValueError as error:
        rows["default"] = str(error)
    for name, text in rows.items():
        print(f"{name:<11}{text}")
    return [name for name in choice.BACKENDS if rows[name].startswith("ready")]


def _print_patches() -> None:
    for name, (when, what, reason, test, versions) in patches.REGISTRY.items():
        print(f"{name}: {what}, {when}\n    {reason}\n    MindSpore {versions}; tests/{test}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m ms_ops", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    testing = commands.add_parser("selftest", help=selftest.__doc__)
    testing.add_argument("--device", choices=("CPU", "Ascend", "GPU"))
    testing.add_argument(
        "--backends", nargs="+", choices=choice.BACKENDS, help="default: all that are ready"
    )
    testing.add_argument("--only", default="", help="only the rows whose name has this pattern")
    rebinding = commands.add_parser("rebind", help=mindir.__doc__)
    rebinding.add_argument("source", help="the exported file, which is left as it is")
    rebinding.add_argument("target", help="the new file")
    commands.add_parser("patches", help="Lists what ms_ops changes in MindSpore, and why.")
    options = parser.parse_args(arguments)
    if options.command == "patches":
        return _print_patches()
    if options.command == "rebind":
        try:
            return mindir.rebind_mindir(options.source, options.target)
        except (OSError, ValueError) as error:
            sys.exit(str(error))
    if options.command is None:
        _print_report()
        return
    if not context.computes_values():
        sys.exit("This process runs on the stand-in for CANN, which computes nothing.")
    try:
        if options.device:
            ms.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        sys.exit(f"MindSpore cannot use the device {options.device} here: {headline(error)}")
    ready, failures = _print_report(), 0
    print()
    for row in selftest.run(options.backends or ready, options.only):
        failures += not row.passed
        verdict, time = "ok" if row.passed else "FAILED", f"{1000 * row.seconds:.1f} ms"
        call = f"{row.operator:<32}{row.backend:<12}{row.mode:<10}"
        print(f"{call}{verdict:<8}{time:>11}  {row.detail}", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
