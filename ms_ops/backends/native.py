"""Finds the C++ library and wraps its kernels in ``ops.Custom``."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, Callable

import mindspore as ms
from mindspore import ops
from mindspore.common import dtype as mstype

from .primitives import with_rule

_FILE_NAME = "libms_ops_kernels.so"
# There, PyNative's higher derivatives call the bprop of ops.Custom with an argument too many.
_BPROP_NEEDS_CELL = ms.__version__.startswith("2.7.")
_NUMBER_BASE = 2**30
LARGEST_NUMBER = 2**58
# From this many result elements, a kernel gains more from a whole core than Python does from
# running ahead of it.
_LONG_LAUNCH = 2**19


@functools.cache
def library_path() -> str | None:
    """Where the library is, or None if it was not built."""
    # Python started in a checkout imports the sources, while the library is in site-packages.
    package = __name__.partition(".")[0]
    folders = [*sys.modules[package].__path__, *(os.path.join(root, package) for root in sys.path)]
    paths = (os.path.join(folder, _FILE_NAME) for folder in folders)
    return next((os.path.realpath(path) for path in paths if os.path.isfile(path)), None)


@functools.cache
def library() -> ctypes.CDLL:
    """The loaded library, with its thread count set."""
    loaded = ctypes.CDLL(library_path())
    loaded.MsOpsInstructionSet.restype = ctypes.c_char_p
    # os.environ holds the user's value; MindSpore writes one of its own into the C environment.
    threads = -1
    with contextlib.suppress(ValueError):
        threads = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0])
    loaded.MsOpsUseThreads(min(threads, 2**16) if threads > 0 else -1)
    return loaded


def obstacle() -> str | None:
    """Why the library cannot be used, or None if it can."""
    path = library_path()
    if path is None:
        return "the native library was not built (reinstall ms-ops on Linux with a C++17 compiler)"
    if ":" in path:
        return f"MindSpore cannot load a library whose path contains ':' ({path})"
    allowed = os.environ.get("MS_CUSTOM_AOT_WHITE_LIST")
    if allowed is not None:
        allowed = os.path.realpath(allowed)
        if os.path.commonpath([path, allowed]) != allowed:
            return f"the native library {path} is outside MS_CUSTOM_AOT_WHITE_LIST ({allowed})"
    try:
        library()
    except OSError as error:
        return f"the native library does not load ({error})"
    return None


def empty(shape: Sequence[int]) -> ms.Tensor:
    """A tensor with no elements, which carries information in its shape."""
    # NumPy refuses an empty array whose other extents have a large product.
    return ms.Tensor(shape=(0, *shape), dtype=ms.int8)


def pack(*numbers: int) -> ms.Tensor:
    """Integer arguments for a kernel: see ``Shapes::numbers`` in csrc/abi.h."""
    return empty([digit for number in numbers for digit in divmod(number, _NUMBER_BASE)])


def kernel(
    name: str,
    results: Sequence[tuple[tuple[int, ...], Any]],
    bprop: Callable[..., Any],
    *,
    traced: bool,
    inferable: bool = True,
) -> Callable[..., Any]:
    """The library's kernel ``name``, with the (shape, dtype) of each of its results.

    ``traced`` says that it becomes a node of a graph, as opposed to running eagerly, and
    ``inferable`` that the library can work out the results' shapes from the operands.
    """
    shapes: Any = tuple(shape for shape, _ in results)
    # Given a bare dtype, a compiled graph would return a 0-d result as a Python number.
    dtypes: Any = tuple(mstype.TensorType(dtype) for _, dtype in results)
    if len(results) == 1:
        shapes, dtypes = shapes[0], dtypes[0]
    # Dynamic shapes and a loaded MindIR need inference in C++. An eager call is spared its dlopen.
    custom = ops.Custom(
        f"{library_path()}:MsOps{name}",
        out_shape=None if traced and inferable else shapes,
        out_dtype=None if traced and shapes != () else dtypes,
        func_type="aot",
        bprop=bprop,
    )
    custom.add_prim_attr("reg_op_name", name)
    custom.add_prim_attr("multi_output", len(results) > 1)
    # PyNative caches a kernel by its attributes and inputs, not by out_shape.
    custom.add_prim_attr("result_shapes", str(shapes))
    if _BPROP_NEEDS_CELL and not traced and len(results) == 1:
        return with_rule(custom, bprop, traced)
    is_long = not traced and math.prod(results[0][0]) >= _LONG_LAUNCH
    return _sleeping_through(custom) if is_long else custom


def _sleeping_through(custom: ops.Custom) -> Callable[..., Any]:
    """See csrc/launches.h."""

    def run(*operands: ms.Tensor) -> Any:
        ticket = library().MsOpsFinished()
        result = custom(*operands)
        library().MsOpsSleepThrough(ticket)
        return result

    return run
