"""y where x is positive."""

from __future__ import annotations

from .source import Shape, at, axes, function, loops


def mask(x_shape: Shape, y_shape: Shape | None, shape: Shape, dtype: str) -> str:
    """``relu_grad_v3(x, y)`` broadcast to ``shape``; with no ``y``, ``relu(x)``."""
    index = axes("i", shape)

    def element(name: str, extents: Shape) -> str:
        aligned = (["0"] * len(extents) + list(index))[-len(extents) :]
        return at(name, *("0" if extent == 1 else i for i, extent in zip(aligned, extents)))

    x = element("x", x_shape)
    y = x if y_shape is None else element("y", y_shape)
    # Both arms of a conditional must have one dtype, so the zeros are typed.
    select = f"{at('out', *index)} = {y} if {x} > {dtype}(0) else {dtype}(0)"
    return function(["x"] if y_shape is None else ["x", "y"], shape, loops(index, select))
