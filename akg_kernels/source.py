"""Lays out the source of a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

Shape = tuple[int, ...]


def axes(prefix: str, extents: Shape) -> dict[str, int]:
    """A loop variable for each extent."""
    return {f"{prefix}{number}": extent for number, extent in enumerate(extents)}


def at(tensor: str, *indices: str) -> str:
    return f"{tensor}[{', '.join(indices)}]"


def loops(extents: Mapping[str, int], *body: str) -> str:
    """``body`` inside one loop for each variable, the first outermost."""
    text = "\n".join(body)
    for name, extent in reversed(list(extents.items())):
        text = f"for {name} in range({extent}):\n{_indented(text)}"
    return text


def function(parameters: Iterable[str], shape: Shape, *body: str) -> str:
    """A kernel that fills ``out``, which has the dtype of its first parameter."""
    names = list(parameters)
    lines = [f"out = output_tensor({shape}, {names[0]}.dtype)", *body, "return out"]
    return f"def kernel({', '.join(names)}):\n" + _indented("\n".join(lines)) + "\n"


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
