"""Imports point down the table of docs/architecture.md."""

import ast
import re
from pathlib import Path

import ms_ops

from .helpers import ROOT

PACKAGE = Path(ms_ops.__file__).parent


def layers():
    """For each folder or module of the package: its row in the table."""
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", text, re.M)
    return {name: n for n, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def imported_by(path):
    parts = path.relative_to(PACKAGE).parts
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == len(parts):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from (name.split(".")[0] for name in names if name != "__version__")


def test_imports_point_down():
    row, upward = layers(), set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        upward |= {(own, name) for name in imported_by(path) if row.get(name, -1) <= row[own]}
    assert upward == set()
