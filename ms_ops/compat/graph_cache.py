"""Makes MindSpore's two caches of compiled graphs depend on settings of ms_ops.

MindSpore finds a graph in memory by its arguments alone, and on disk by the hash of the user's
own source files. It has no public hook for either. Pinned by tests/dispatch/test_backends.py.
"""

from __future__ import annotations

import functools
import os
import tempfile
from pathlib import Path
from typing import Any, Callable

from .patches import for_good
from .private import COMPILERS


def _wrap(entry: str, method: str, replacement: Callable[..., Any]) -> None:
    """Routes a method of both compilers through ``replacement(compiler, original, *arguments)``."""
    replace = functools.partial(functools.partialmethod, replacement)
    for_good(entry, [(compiler, method, replace) for compiler in COMPILERS])


@functools.cache
def key_graphs_by(setting: Callable[[], str | None]) -> None:
    """From now on, MindSpore keeps one graph in memory for each value of ``setting()``."""

    def extended_key(compiler: Any, original: Callable[..., Any], *arguments: Any) -> Any:
        key, value = original(compiler, *arguments), setting()
        return key if value is None else f"{key}_ms_ops_{value}"

    _wrap("graph keys", "generate_arguments_key", extended_key)


def compile_cache_is_on() -> bool:
    return os.environ.get("MS_COMPILER_CACHE_ENABLE") == "1"


@functools.cache
def key_compile_cache_by(setting: Callable[[], str]) -> None:
    """From now on, a graph on disk is replayed only under the ``setting()`` that compiled it."""
    folder = tempfile.TemporaryDirectory(prefix="ms_ops_")

    def with_one_more_file(compiler: Any, original: Callable[..., Any], files: list[str]) -> Any:
        # MindSpore hashes the contents of files whose names end in ".py".
        stamp = Path(folder.name, "settings.py")
        stamp.write_text(f"# {setting()}\n", encoding="utf-8")
        return original(compiler, [*files, str(stamp)])

    _wrap("compile cache", "set_compile_cache_dep_files", with_one_more_file)
