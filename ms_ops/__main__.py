"""``python -m ms_ops``: versions and the state of each back end, for a bug report."""

from __future__ import annotations

import platform

import mindspore as ms
import numpy as np

from . import __version__
from .backends import choice, native


def _state(name: str, device: str) -> str:
    reason = choice.obstacle(name, device)
    if reason:
        return f"unavailable: {reason}"
    if name != "native":
        return "ready"
    library = native.library()
    details = f"{library.MsOpsInstructionSet().decode()}, {library.MsOpsThreads()} threads"
    return f"ready ({details}, {native.library_path()})"


def main() -> None:
    wish = choice.Request(None, *choice.circumstances(traced=False))
    rows = {
        "ms_ops": __version__,
        "mindspore": ms.__version__,
        "numpy": np.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "device": wish.device,
        **{name: _state(name, wish.device) for name in choice.NAMES[1:]},
    }
    try:
        rows["default"] = f"{wish.default} -> {choice.resolve('ms_ops', wish, akg_obstacle=None)}"
    except ValueError as error:
        rows["default"] = str(error)
    for name, text in rows.items():
        print(f"{name:<11}{text}")


if __name__ == "__main__":
    main()
