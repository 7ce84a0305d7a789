"""Runs the C++ compiler, and keeps what it builds in the user's cache folder."""

from __future__ import annotations

import hashlib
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


def _libraries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.so") if not path.is_symlink())


def _digest(content: bytes, libraries: list[Path]) -> bytes:
    """It covers the other libraries' names too, so that a lost one shows."""
    return hashlib.sha256(content + " ".join(path.name for path in libraries).encode()).digest()


def _is_whole(folder: Path) -> bool:
    """Each library ends with its digest. Loading one that is cut short would end the process."""
    libraries = _libraries(folder)
    contents = (path.read_bytes() for path in libraries)
    return bool(libraries) and all(c[-32:] == _digest(c[:-32], libraries) for c in contents)


def cached_folder(name: str, build: Callable[[Path], None]) -> Path:
    """A folder of libraries that ``build`` made, now or earlier. Processes may ask at once."""
    folder = cache_root() / name
    if _is_whole(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, name)
        draft.mkdir()
        build(draft)
        libraries = _libraries(draft)
        for path in libraries:
            content = path.read_bytes()
            path.write_bytes(content + _digest(content, libraries))
        try:
            if folder.exists() and not _is_whole(folder):
                folder.rename(Path(scratch, "damaged"))
            draft.rename(folder)
        except OSError:
            if not _is_whole(folder):
                raise
    return folder
