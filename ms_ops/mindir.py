"""Points a MindIR that was exported on ``native`` at the libraries of this install."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from mindspore.train.mind_ir_pb2 import ModelProto

from . import toolchain
from .backends.cpp import library_refusal
from .backends.library import library_path, unusable_reason
from .dispatch import Checks
from .spec import BackendError

_KERNEL = re.compile(rb"(.*):(MsOps(User\d)?\w+)", re.DOTALL)
# A model of more than 1 GB is NAME_graph.mindir, beside a folder NAME_variables.
_SPLIT = "_graph.mindir"


def _variables_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(_SPLIT) + "_variables")


def _our_library() -> Path:
    if unusable_reason():
        raise BackendError(
            f"For 'rebind_mindir', the native library must be usable, but {unusable_reason()}."
        )
    return Path(str(library_path()))


def _places_of(old: Path) -> Iterator[Path]:
    """Where a user's library may be now: in its package, in the cache, or where it was."""
    for start in range(1, len(old.parts) - 1):
        for root in (*sys.path, str(toolchain.cache_root())):
            yield Path(root, *old.parts[start:])
    yield old


def _users_library(old: Path, symbol: str, given: Sequence[Path]) -> Path | None:
    for path in map(Path.resolve, (*given, *_places_of(old))):
        loads = path.is_file() and not library_refusal(path)
        if loads and hasattr(ctypes.CDLL(str(path)), symbol):
            return path
    return None


def rebind_mindir(
    source: str | os.PathLike,
    target: str | os.PathLike,
    *,
    libraries: Sequence[str | os.PathLike] = (),
) -> None:
    """Writes a copy of a MindIR that names each kernel's library where it is now.

    Args:
        source: The exported file, which is left as it is.
        target: The new file. It must not exist.
        libraries: Libraries from :func:`build_kernel` that hold your kernels. One that is in an
            installed package, or in the cache, is found without this.

    Raises:
        ValueError: ``source`` is not a plain MindIR, or names no kernel that is found.
        BackendError: The model needs the native library, and this install has none.
        OSError: ``source`` cannot be read, or ``target`` exists.
    """
    check, source, target = Checks("rebind_mindir"), Path(source), Path(target)
    given = list(map(Path, [libraries] if isinstance(libraries, (str, Path)) else libraries))
    for reason in filter(None, (library_refusal(path.resolve()) for path in given)):
        raise ValueError(check.message("libraries", "be usable", f"one that is not: {reason}"))
    try:
        model = ModelProto.FromString(source.read_bytes())
    except DecodeError:
        raise ValueError(
            check.message("source", "be a MindIR that is not encrypted", source)
        ) from None
    nodes = [node for graph in (model.graph, *model.functions) for node in graph.node]
    bound, lost = 0, set()
    for attribute in (a for owner in (*model.primitives, *nodes) for a in owner.attribute):
        if match := _KERNEL.fullmatch(attribute.s):
            old, symbol = Path(os.fsdecode(match[1])), match[2].decode()
            new = _users_library(old, symbol, given) if match[3] else _our_library()
            if new:
                attribute.s, bound = os.fsencode(f"{new}:{symbol}"), bound + 1
            else:
                lost.add(str(old))
    if lost:
        message = check.message("libraries", f"stand in for {', '.join(sorted(lost))}", given)
        if not bound:
            raise ValueError(message)
        warnings.warn(f"{message} The new model still names that path.", RuntimeWarning, 2)
    check.require(
        bound > 0, "source", "name a native kernel of ms_ops", f"{source}, which has none"
    )
    is_split = source.name.endswith(_SPLIT) and _variables_of(source).is_dir()
    if is_split:
        check.require(target.name.endswith(_SPLIT), "target", f"end in {_SPLIT} too", target)
        for stored in (p.external_data for p in model.graph.parameter if p.external_data.location):
            stored.location = f"{_variables_of(target).name}/{Path(stored.location).name}"
        if _variables_of(target).exists():
            raise FileExistsError(check.message("target", "be new", _variables_of(target)))
    with open(target, "xb") as file:
        file.write(model.SerializeToString())
    if is_split:
        shutil.copytree(_variables_of(source), _variables_of(target))
