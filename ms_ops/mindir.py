"""Points a MindIR that was exported on ``native`` at this install's library."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from google.protobuf.message import DecodeError
from mindspore.train.mind_ir_pb2 import ModelProto

from .backends.library import library_path, unusable_reason
from .dispatch import Checks
from .spec import BackendError

# A user's own kernel is in a library of another name, and is left alone.
_OUR_LIBRARY = re.compile(rb"^.*libms_ops_kernels\.so(?=:MsOps\w+$)", re.DOTALL)
# A model of more than 1 GB is NAME_graph.mindir, beside a folder NAME_variables.
_SPLIT = "_graph.mindir"


def _variables_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(_SPLIT) + "_variables")


def rebind_mindir(source: str | os.PathLike, target: str | os.PathLike) -> None:
    """Writes a copy of a MindIR that names the native library where it is now.

    Args:
        source: The exported file, which is left as it is.
        target: The new file. It must not exist.

    Raises:
        ValueError: ``source`` is not a plain MindIR, or names no kernel of ms_ops.
        BackendError: This install has no native library.
        OSError: ``source`` cannot be read, or ``target`` exists.
    """
    check, source, target = Checks("rebind_mindir"), Path(source), Path(target)
    if unusable_reason():
        raise BackendError(
            f"For 'rebind_mindir', the native library must be usable, but {unusable_reason()}."
        )
    try:
        model = ModelProto.FromString(source.read_bytes())
    except DecodeError:
        raise ValueError(
            check.message("source", "be a MindIR that is not encrypted", source)
        ) from None
    nodes = [node for graph in (model.graph, *model.functions) for node in graph.node]
    named = [
        a
        for owner in (*model.primitives, *nodes)
        for a in owner.attribute
        if _OUR_LIBRARY.match(a.s)
    ]
    check.require(
        bool(named), "source", "name a native kernel of ms_ops", f"{source}, which has none"
    )
    for attribute in named:
        attribute.s = _OUR_LIBRARY.sub(lambda _: os.fsencode(str(library_path())), attribute.s)
    is_split = source.name.endswith(_SPLIT) and _variables_of(source).is_dir()
    check.require(
        not is_split or target.name.endswith(_SPLIT), "target", f"end in {_SPLIT} too", target
    )
    with open(target, "xb") as file:
        file.write(model.SerializeToString())
    if is_split:
        shutil.copytree(_variables_of(source), _variables_of(target))
