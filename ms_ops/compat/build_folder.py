"""Keeps the files that MindSpore's kernel compilers write out of the working directory.

Pinned by test_akg_compiles_once_and_keeps_its_files_elsewhere in tests/dispatch/test_backends.py.
"""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile


def _remove(folder: str, owner: int) -> None:
    # A forked child runs its parent's exit handlers.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def choose_build_folder() -> None:
    """Gives them an absolute folder, for as long as the process lives.

    Their default is the working directory, and an AKG compile after a change of directory crashes.
    """
    folder = os.environ.get("MS_COMPILER_CACHE_PATH")
    if not folder and os.environ.get("MS_COMPILER_CACHE_ENABLE") != "1":
        folder, owner = tempfile.mkdtemp(prefix="ms_ops_kernels_"), os.getpid()
        atexit.register(_remove, folder, owner)
    os.environ["MS_COMPILER_CACHE_PATH"] = os.path.abspath(folder or os.curdir)
