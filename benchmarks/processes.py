"""Fresh processes. MindSpore keeps its memory pool and its graphs, which burden later rows."""

from __future__ import annotations

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Callable, TypeVar

from ms_ops.backends import native

Result = TypeVar("Result")


def _like_the_parent(instructions: bytes, threads: int) -> None:
    library = native.library()
    library.MsOpsUseInstructionSet(instructions)
    if library.MsOpsThreads() != threads:
        raise RuntimeError(f"a fresh process has {library.MsOpsThreads()} threads, not {threads}")


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    # Importing MindSpore sets this behind the back of os.environ, and a child would inherit it.
    if "OMP_NUM_THREADS" not in os.environ:
        os.unsetenv("OMP_NUM_THREADS")
    settings = native.library().MsOpsInstructionSet(), native.library().MsOpsThreads()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _like_the_parent, settings) as process:
        return process.submit(function, *arguments).result()
