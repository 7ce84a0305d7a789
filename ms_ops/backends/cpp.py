"""A C++ kernel of the user's: built ahead of time, or on first use and cached on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import struct
import tempfile
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from .. import toolchain
from ..spec import BackendError, Extent
from . import library

_INCLUDE = Path(__file__).resolve().parent.parent / "include"
# No fused multiply-add, so that every CPU gives the same bits. MindSpore closes a library between
# uses, and without `nodelete` the kernel would then forget the thread pool.
_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-fPIC", f"-I{_INCLUDE}")
_LINK_FLAGS = ("-shared", "-Wl,-z,nodelete", "-Wl,--no-undefined")
_MOST_RESULTS = 4
_CACHED = "kernels.so"
_NEEDS_COMPILER = "needs a C++17 compiler (install g++, or set CXX)"
_ELF = b"\x7fELF"


def _compile(source: Path, target: Path) -> None:
    toolchain.compile_cpp(*_FLAGS, *_LINK_FLAGS, source, "-o", target)


@functools.cache
def _built(source: Path) -> str:
    # Hashing the preprocessed text notices a change in any header too.
    text = toolchain.compile_cpp(*_FLAGS, "-E", "-P", source)
    key = hashlib.sha256(f"{platform.machine()}{_FLAGS[:-1]}{text}".encode()).hexdigest()[:16]
    folder = toolchain.cached_folder(f"kernel-{key}", lambda to: _compile(source, to / _CACHED))
    return str(folder / _CACHED)


def _is_library(path: Path) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return path.suffix == ".so" or file.read(len(_ELF)) == _ELF
    return path.suffix == ".so"


def library_refusal(path: Path) -> str | None:
    """Why a built library cannot be used, or None."""
    try:
        content = path.read_bytes()
        # The table of sections ends the file. Loading a shorter one would end the process.
        start, size, count = struct.unpack_from("<40xQ10xHH", content)
        if content.startswith(_ELF) and start + size * count > len(content):
            return f"the library {path} is cut short"
        ctypes.CDLL(str(path))
    except (OSError, struct.error) as error:
        return f"the library {path} does not load ({error})"
    return library.path_refusal(str(path))


def build_kernel(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Compiles a kernel file to a library, which a :class:`CppKernel` takes in place of the file.

    Args:
        source: A C++ file that is written against ``<ms_ops/kernel.h>``.
        target: The library to write, such as ``libmine.so``. It replaces an earlier library.

    Raises:
        BackendError: There is no compiler, or ``source`` is missing or does not compile.
        FileExistsError: ``target`` exists, and is not a library.
    """
    source, target = Path(source), Path(target)
    if not source.is_file():
        raise BackendError(f"For 'build_kernel', the 'source' must be a file, but got {source}.")
    if not toolchain.compiler():
        raise BackendError(f"For 'build_kernel', compiling {source} {_NEEDS_COMPILER}.")
    if target.exists() and not (target.is_file() and _is_library(target)):
        raise FileExistsError(
            f"For 'build_kernel', the 'target' must be new or a library, but got {target}."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    # A process that has the earlier library loaded would crash if that were overwritten.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        try:
            _compile(source, Path(scratch, target.name))
        except toolchain.CompileError as error:
            raise BackendError(f"For 'build_kernel', {source} does not compile:\n{error}") from None
        Path(scratch, target.name).replace(target)


def _as_vector(constant: Any) -> np.ndarray:
    if isinstance(constant, str):
        return np.frombuffer(constant.encode(), np.uint8).copy()
    items = constant if isinstance(constant, (tuple, list)) else (constant,)
    if not all(isinstance(item, Real) and not isinstance(item, Extent) for item in items):
        raise TypeError(
            "For 'CppKernel', the 'numbers' must be constant ints or floats, tuples of those, or "
            f"strings, but got {constant!r}. A kernel reads a dynamic extent from its tensor."
        )
    return np.array(items, np.int64 if all(isinstance(n, Integral) for n in items) else np.float64)


class CppKernel:
    """The ``native`` of an :class:`Op`: a kernel written against ``<ms_ops/kernel.h>``.

    Args:
        source: The C++ file, which is compiled when a call first needs it; or a library from
            :func:`build_kernel`, which needs no compiler.
        name: The name that the file gives to ``MS_OPS_DEFINE_KERNEL``.
        *numbers: Constants for the kernel. It reads an int or a float with ``call.number(n)``, a
            tuple of them with ``call.numbers(n)``, and a string with ``call.text(n)``.
    """

    def __init__(self, source: str | os.PathLike[str], name: str, *numbers: Any) -> None:
        self.source, self.name = Path(source).resolve(), name
        self.constants = list(map(_as_vector, numbers))

    def unavailable_reason(self) -> str | None:
        if _is_library(self.source):
            return library_refusal(self.source)
        if not toolchain.compiler():
            return f"compiling {self.source.name} {_NEEDS_COMPILER}"
        try:
            _built(self.source)
        except toolchain.CompileError:
            pass  # That is the author's mistake, so entry_point raises it.
        except OSError as error:
            return f"the cache cannot be written ({error}): set MS_OPS_CACHE to a folder that can"
        return library.path_refusal(str(toolchain.cache_root()))

    def entry_point(self, op: str, results: int) -> str:
        """Builds the kernel, and returns its name as ops.Custom wants it."""
        if not self.source.is_file():
            raise BackendError(f"For '{op}', the 'source' must be a file, but got {self.source}.")
        if results > _MOST_RESULTS:
            raise BackendError(
                f"For '{op}', a C++ kernel must have at most {_MOST_RESULTS} results, "
                f"but got {results}."
            )
        try:
            path = str(self.source) if _is_library(self.source) else _built(self.source)
        except toolchain.CompileError as error:
            raise BackendError(f"For '{op}', {self.source} does not compile:\n{error}") from None
        loaded = ctypes.CDLL(path)
        symbol = f"MsOpsUser{results}{self.name}"
        if not hasattr(loaded, symbol):
            raise BackendError(
                f"For '{op}', {self.source} must hold MS_OPS_DEFINE_KERNEL({self.name}, call), "
                "but has no kernel of that name."
            )
        if not library.unusable_reason():
            loaded.MsOpsUserLendPool(library.library().MsOpsParallelFor)
        return f"{path}:{symbol}"
