"""A smooth loss over a case, its directional derivatives in MindSpore, and the same in NumPy."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from .helpers import as_tuple


class Quartic(nn.Cell):
    """Not summed: GradOperation does that, and sum() has a wrong second derivative in PyNative."""

    def __init__(self, cell, power=4):
        super().__init__()
        self.cell, self.power = cell, power

    def construct(self, *inputs):
        return self.cell(*inputs) ** self.power


class Along(nn.Cell):
    def __init__(self, network, position, direction):
        super().__init__()
        self.network, self.position, self.direction = network, position, ms.Tensor(direction)
        self.grad = ops.GradOperation(get_all=True)

    def construct(self, *inputs):
        return self.grad(self.network)(*inputs)[self.position] * self.direction


def numeric(case, inputs, steps, h=1e-3, power=4):
    """The derivative of the quartic loss along each (position, direction) of `steps` in turn."""
    inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    if not steps:
        return (as_tuple(case.reference(*inputs))[0] ** power).sum()
    (position, direction), *rest = steps

    def moved(by):
        shifted = list(inputs)
        shifted[position] = inputs[position] + by * direction.astype(np.float64)
        return numeric(case, shifted, rest, h, power)

    return (8 * (moved(h) - moved(-h)) - moved(2 * h) + moved(-2 * h)) / (12 * h)


def assert_gradients(case, inputs, gradients, rtol=1e-4, power=4, h=1e-3):
    """Checks first derivatives of the quartic loss, in a random direction for each input."""
    rng = np.random.default_rng(1)
    for position in case.differentiable:
        direction = rng.uniform(0.5, 1, inputs[position].shape)
        terms = np.asarray(gradients[position]) * direction
        assert terms.shape == direction.shape
        error = abs(terms.sum() - numeric(case, inputs, [(position, direction)], h, power))
        assert error < rtol * np.abs(terms).sum()
