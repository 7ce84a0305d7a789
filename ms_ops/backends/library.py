"""Finds and loads the package's C++ library."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys

_FILE_NAME = "libms_ops_kernels.so"
# The build leaves this file in place of the library when a compiler was there and failed.
_FAILURE_NAME = "native_build_failed.txt"
# Equals kAbiVersion in csrc/runtime/machine.cc. Both go up when Python starts to need a new symbol.
ABI_VERSION = 5


def _installed(name: str) -> str | None:
    # Python started in a checkout imports the sources, while the library is in site-packages.
    package = __name__.partition(".")[0]
    folders = [*sys.modules[package].__path__, *(os.path.join(root, package) for root in sys.path)]
    paths = (os.path.join(folder, name) for folder in folders)
    return next((os.path.realpath(path) for path in paths if os.path.isfile(path)), None)


@functools.cache
def library_path() -> str | None:
    """Where the library is, or None if it was not built."""
    return _installed(_FILE_NAME)


@functools.cache
def library() -> ctypes.CDLL:
    """The loaded library, with its thread count set."""
    loaded = ctypes.CDLL(library_path())
    # The first release's library has no version.
    version = loaded.MsOpsAbiVersion() if hasattr(loaded, "MsOpsAbiVersion") else 1
    if version != ABI_VERSION:
        raise OSError(
            f"{library_path()} has ABI version {version}, and this ms_ops needs {ABI_VERSION}: "
            "reinstall ms-ops"
        )
    loaded.MsOpsInstructionSet.restype = ctypes.c_char_p
    # os.environ holds the user's value; MindSpore writes one of its own into the C environment.
    threads = -1
    with contextlib.suppress(ValueError):
        threads = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0])
    loaded.MsOpsUseThreads(min(threads, 2**16) if threads > 0 else -1)
    return loaded


def path_refusal(path: str) -> str | None:
    """Why MindSpore would not load kernels from ``path``, or None."""
    if ":" in path:
        return f"MindSpore cannot load a library whose path contains ':' ({path})"
    allowed = os.environ.get("MS_CUSTOM_AOT_WHITE_LIST")
    if allowed is not None:
        allowed = os.path.realpath(allowed)
        if os.path.commonpath([path, allowed]) != allowed:
            return f"the native library {path} is outside MS_CUSTOM_AOT_WHITE_LIST ({allowed})"
    return None


def unusable_reason() -> str | None:
    """Why the library cannot be used, or None if it can."""
    path = library_path()
    if path is None:
        failure = _installed(_FAILURE_NAME)
        if failure is None:
            return (
                "the native library was not built (reinstall ms-ops on Linux with a C++17 compiler)"
            )
        return (
            "a C++ compiler was found at install time, but the native library failed to build "
            f"(see {failure})"
        )
    try:
        library()
    except OSError as error:
        return f"the native library does not load ({error})"
    return path_refusal(path)
