"""Runs the C++ compiler, and keeps what it builds in the user's cache folder."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Callable


class CompileError(RuntimeError):
    """The compiler failed. The text is its own output."""


def compiler() -> list[str]:
    """The command in CXX, else the first usual C++ compiler; empty if there is none."""
    commands = [shlex.split(os.environ.get("CXX", ""))]
    commands = commands if commands[0] else [["g++"], ["c++"], ["clang++"]]
    return next((command for command in commands if shutil.which(command[0])), [])


def compile_cpp(*arguments: object, folder: Path | None = None) -> str:
    """Runs the compiler, and returns its standard output."""
    command = [*compiler(), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CompileError(done.stderr or f"{command[0]} exited with status {done.returncode}")
    return done.stdout


def cache_root() -> Path:
    """MS_OPS_CACHE, else ms_ops in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("MS_OPS_CACHE") or Path(home, "ms_ops")).resolve()


def cached_folder(name: str, build: Callable[[Path], None]) -> Path:
    """A folder that ``build`` filled, now or earlier. Several processes may ask at once."""
    folder = cache_root() / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            build(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder
