"""Derivatives of the everyday calls in a graph whose inputs have dynamic axes."""

import mindspore as ms
import numpy as np
from mindspore import Tensor

import ms_ops

from . import layers

_BATCH = dict.fromkeys(("x", "y", "p", "q", "signal", "image", "volume", "grid", "grid3"), (0,))
AXES = {
    "batch": _BATCH,
    "size": {
        **dict.fromkeys("xypq", (1,)),
        **{"signal": (2,), "image": (2, 3), "volume": (2, 3, 4), "grid": (1, 2)},
    },
}


def has_axes(call, kind):
    return any(name in AXES[kind] for name in layers.variables_of(call))


def derivative(call, kind, order, forwards=layers.FORWARDS):
    """Along the line of ``layers.expected``, from two runs of one graph."""
    names, (_, shape) = layers.variables_of(call), layers.expected(call, forwards)
    given = ", ".join([*names, "shares", *(f"along_{name}" for name in names)])
    function = layers.define(
        f"def run({given}):\n    return ops.sin(f({', '.join(names)}) * 0.7 + 0.3) * shares",
        f=layers.as_function(call),
    )
    slope = " + ".join(f"(found[{n}] * along_{name}).sum()" for n, name in enumerate(names))
    for _ in range(order):
        lines = f"def run({given}):\n    found = gradients(f)({given})\n    return {slope}"
        function = layers.define(lines, f=function, gradients=ms_ops.GradOperation(get_all=True))
    source = f"class run(nn.Cell):\n    def construct(self, {given}):\n        return f({given})"
    cell = layers.define(source, f=function)()

    def unknown(name):
        extents = enumerate(layers.VARIABLES[name].shape)
        axes = AXES[kind].get(name, ())
        return [None if axis in axes else extent for axis, extent in extents]

    shares = np.random.default_rng(1).uniform(0.5, 1.5, shape)
    arrays = [*map(layers.VARIABLES.get, names), shares, *map(layers.DIRECTIONS.get, names)]
    shapes = [*map(unknown, names), [None] * len(shape), *map(unknown, names)]
    inputs = [Tensor(array, ms.float32) for array in arrays]
    cell.set_inputs(
        *(Tensor(shape=s, dtype=ms.float32) if None in s else x for s, x in zip(shapes, inputs))
    )
    return [cell(*inputs).item() for _ in range(2)]
