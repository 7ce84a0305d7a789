"""Nested gradients: a physics-informed training step, and the cost of a first-order call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import ms_ops

from .timing import Row, finish, make_row, measure_in_turns

_POINTS, _WIDTH, VISCOSITY = 1024, 20, 0.01 / np.pi


def tanh_net() -> nn.Cell:
    ms.set_seed(0)
    widths = zip((2, _WIDTH, _WIDTH), (_WIDTH,) * 3)
    hidden = [nn.Dense(*pair, activation="tanh") for pair in widths]
    return nn.SequentialCell(*hidden, nn.Dense(_WIDTH, 1))


def _points() -> list[Tensor]:
    return list(map(Tensor, np.random.default_rng(0).random((2, _POINTS, 1), np.float32)))


class BurgersStep(nn.Cell):
    """One step of Adam on the residual of Burgers' equation, with the ``grad`` of ``module``."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.net = tanh_net()
        self.optimizer = nn.Adam(self.net.trainable_params(), 1e-3)
        self.slopes = module.value_and_grad(self.velocity, (0, 1))
        self.curvature = module.grad(module.grad(self.velocity))
        self.gradient = module.value_and_grad(self.residual, None, self.optimizer.parameters)

    def velocity(self, x: Tensor, t: Tensor) -> Tensor:
        return self.net(ops.cat([x, t], 1))

    def residual(self, x: Tensor, t: Tensor) -> Tensor:
        u, (u_x, u_t) = self.slopes(x, t)
        return ((u_t + u * u_x - VISCOSITY * self.curvature(x, t)) ** 2).mean()

    def construct(self, x: Tensor, t: Tensor) -> Tensor:
        loss, gradients = self.gradient(x, t)
        self.optimizer(gradients)
        return loss


def _burgers_step(module: Any) -> Callable[[], None]:
    step, points = BurgersStep(module), _points()
    return lambda: finish((step(*points), *step.optimizer.parameters))


def _first_order(module: Any) -> Callable[[], None]:
    net, x = tanh_net(), ops.cat(_points(), 1)
    gradient = module.grad(net, None, net.trainable_params())
    return lambda: finish(gradient(x))


def rows(_: Sequence[str]) -> Iterator[Row]:
    for case, make in (("Burgers PINN step", _burgers_step), ("first order", _first_order)):
        timings = measure_in_turns({"ours": make(ms_ops), "stock": make(ms)})
        labels = (f"grad, {case}", f"{_POINTS} points", "pynative", "primitives")
        yield make_row(labels, timings["ours"], ("mindspore.grad", timings["stock"]))
