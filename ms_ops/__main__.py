"""``python -m ms_ops``: versions and the state of each back end, for a bug report."""

from __future__ import annotations

import platform

import mindspore as ms
import numpy as np

from . import __version__
from .backends.library import library, library_path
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


def main() -> None:
    request = choice.request_from(choice.request_fields(None, eager=True))
    rows = {
        "ms_ops": __version__,
        "mindspore": ms.__version__,
        "numpy": np.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "device": request.target.device,
        **{name: _state(name) for name in choice.NAMES[1:]},
    }
    try:
        rows["default"] = f"{request.name} -> {_backend_for(request)}"
    except ValueError as error:
        rows["default"] = str(error)
    for name, text in rows.items():
        print(f"{name:<11}{text}")


if __name__ == "__main__":
    main()
