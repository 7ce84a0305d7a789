"""Tells the user's source lines from those of the libraries."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import re
import sysconfig
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Optional

import mindspore
import numpy

Place = tuple[Optional[str], Optional[int]]
NOWHERE: Place = (None, None)

MINDSPORE = os.path.dirname(mindspore.__file__) + os.sep
NUMPY = os.path.dirname(numpy.__file__) + os.sep
OURS = os.path.dirname(__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


@functools.lru_cache(4096)
def is_users(file: str) -> bool:
    standard = file.startswith(_STANDARD) and "site-packages" not in file
    return not (standard or file.startswith((MINDSPORE, NUMPY, OURS, "<frozen", "<__array")))


def innermost(places: Iterable[tuple[str, int | None]]) -> Place:
    """The last of the user's places in a call stack that is listed outermost first."""
    return next((place for place in reversed(list(places)) if is_users(place[0])), NOWHERE)


def users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def of_frame(frame: FrameType) -> Place:
    """The user's line that led to a frame."""
    return next(((f.f_code.co_filename, f.f_lineno) for f in users_frames(frame)), NOWHERE)


def shorten_traceback(error: BaseException) -> None:
    """Drops the libraries' frames between the one that caught an error and the user's next line."""
    own = error.__traceback__
    entry = own and own.tb_next
    while entry and not is_users(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    if own and entry:
        own.tb_next = entry


def in_trace(text: str) -> Place:
    """The user's line in a call stack that the graph compiler printed."""
    # A range of lines, "7~11", is a whole function and blames nothing.
    found = re.findall(r"In file (.+?):(\d+)(?![\d~])", text)
    return innermost((file, int(line)) for file, line in found)


def of_error(error: BaseException) -> Place:
    """The user's line at which an error arose, eagerly or in the compiler."""
    raised = innermost(
        (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
    )
    compiled = in_trace(str(error))
    return compiled if compiled != NOWHERE else raised


def of_unsupported_syntax(error: BaseException, codes: Iterable[CodeType]) -> Place:
    """Where one of these functions has the syntax that the compiler refused without a line."""
    match = re.search(r"Unsupported (?:statement|expression) '(\w+)'", str(error))
    for code in codes if match else ():
        try:
            lines, first = inspect.getsourcelines(code)
            tree = ast.parse(textwrap.dedent("".join(lines)))
        except (OSError, SyntaxError):
            continue
        for node in ast.walk(tree):
            if match and type(node).__name__ == match[1] and isinstance(node, (ast.stmt, ast.expr)):
                return code.co_filename, max(first, 1) + node.lineno - 1
    return NOWHERE
