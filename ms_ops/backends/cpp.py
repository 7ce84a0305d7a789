"""A C++ kernel of the user's: compiled on first use, cached on disk, and loaded."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import platform
from numbers import Integral, Real
from pathlib import Path

from .. import toolchain
from ..spec import BackendError
from . import library

_INCLUDE = Path(__file__).resolve().parent.parent / "include"
# No fused multiply-add, so that every CPU gives the same bits. MindSpore closes a library between
# uses, and without `nodelete` the kernel would then forget the thread pool.
_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-fPIC", f"-I{_INCLUDE}")
_LINK_FLAGS = ("-shared", "-Wl,-z,nodelete", "-Wl,--no-undefined")
_MOST_RESULTS = 4


@functools.cache
def _built(source: Path) -> str:
    # Hashing the preprocessed text notices a change in any header too.
    text = toolchain.compile_cpp(*_FLAGS, "-E", "-P", source)
    key = hashlib.sha256(f"{platform.machine()}{_FLAGS[:-1]}{text}".encode()).hexdigest()[:16]

    def build(folder: Path) -> None:
        toolchain.compile_cpp(*_FLAGS, *_LINK_FLAGS, source, "-o", folder / "kernels.so")

    return str(toolchain.cached_folder(f"kernel-{key}", build) / "kernels.so")


class CppKernel:
    """The ``native`` of an :class:`Op`: a kernel written against ``<ms_ops/kernel.h>``.

    Args:
        source: The C++ file. It is compiled when a call first needs it.
        name: The name that the file gives to ``MS_OPS_DEFINE_KERNEL``.
        *numbers: Ints and floats for the kernel, which reads them with ``call.number(n)``.
    """

    def __init__(self, source: str | os.PathLike[str], name: str, *numbers: float) -> None:
        self.source, self.name = Path(source).resolve(), name
        for number in numbers:
            if not isinstance(number, Real):
                raise TypeError(
                    f"For 'CppKernel', the 'numbers' must be constant ints or floats, "
                    f"but got {number!r}."
                )
        self.numbers = [int(n) if isinstance(n, Integral) else float(n) for n in numbers]

    def unavailable_reason(self) -> str | None:
        if not toolchain.compiler():
            return f"compiling {self.source.name} needs a C++17 compiler (install g++, or set CXX)"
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
            path = _built(self.source)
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
