"""Wraps hybrid-DSL source in ``ops.Custom``, for the AKG compiler inside MindSpore."""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib.util
import linecache
import math
import os
import shutil
import sys
import tempfile
from typing import Any, Callable

import mindspore
from mindspore import ops


@functools.cache
def obstacle() -> str | None:
    """Why AKG cannot compile, or None. MindSpore itself would only say "Response is empty"."""
    root = os.path.dirname(mindspore.__file__)
    parts = (os.path.join(root, "_akg"), os.path.join(root, "lib", "plugin", "cpu", "libakg.so"))
    if sys.platform != "linux" or not all(map(os.path.exists, parts)):
        return "this install of MindSpore has no AKG compiler for CPU"
    if importlib.util.find_spec("decorator") is None:
        return "AKG needs the package 'decorator' (pip install decorator)"
    return None


def shape_obstacle(*shapes: tuple[int, ...]) -> str | None:
    """Why AKG cannot compile for these shapes, or None."""
    if any(extent < 0 for shape in shapes for extent in shape):
        return "AKG compiles for static shapes, and these are dynamic"
    if any(math.prod(shape) >= 2**31 for shape in shapes):
        return "AKG indexes with 32 bits, and a tensor here has 2**31 elements or more"
    return None


def _remove(folder: str, owner: int) -> None:
    # A forked child runs its parent's exit handlers.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _choose_build_folder() -> None:
    """Gives AKG an absolute folder for its files, for as long as the process lives.

    Its default is the working directory, and a compile after a change of directory crashes.
    """
    folder = os.environ.get("MS_COMPILER_CACHE_PATH")
    if not folder and os.environ.get("MS_COMPILER_CACHE_ENABLE") != "1":
        folder, owner = tempfile.mkdtemp(prefix="ms_ops_akg_"), os.getpid()
        atexit.register(_remove, folder, owner)
    os.environ["MS_COMPILER_CACHE_PATH"] = os.path.abspath(folder or os.curdir)


@functools.lru_cache(256)
def _function(source: str) -> Any:
    # MindSpore tells kernels apart by name and source, and reads the source through inspect.
    name = f"ms_ops_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    source, file = source.replace("def kernel", f"def {name}", 1), f"<{name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    return ops.kernel(scope[name])


def kernel(
    source: str, shape: tuple[int, ...], dtype: Any, bprop: Callable[..., Any]
) -> ops.Custom:
    """The kernel that ``source`` defines, with the shape and dtype of its result."""
    _choose_build_folder()
    return ops.Custom(_function(source), shape, dtype, func_type="hybrid", bprop=bprop)
