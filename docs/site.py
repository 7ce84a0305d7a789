"""MkDocs hooks: the README as the home page, and a reference made from the docstrings."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent


def on_files(files: Files, config: Any) -> None:
    home = (ROOT / "README.md").read_text(encoding="utf-8")
    home = re.sub(r"\]\((?!docs/|http)", "](../", home).replace("](docs/", "](")
    names = griffe.load("ms_ops", search_paths=[ROOT]).exports or []
    entries = (f"::: ms_ops.{name}" for name in names if not str(name).startswith("_"))
    reference = "\n\n".join(["# Reference", *entries])
    for path, content in (("index.md", home), ("reference.md", reference)):
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The site holds no source files, so a link to one becomes its text."""
    return re.sub(r"\[([^\]]+)\]\(\.\./[^)]*\)", r"\1", markdown)


def on_page_content(html: str, **_: Any) -> str:
    return re.sub(r":(?:func|class):(?=<code>)", "", html)
