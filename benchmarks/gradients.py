"""Nested gradients: a physics-informed training step, and the cost of a first-order call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import ms_ops

from .timing import Row, finish, make_row, measure_in_turns

_POINTS, _WIDTH, _VISCOSITY = 1024, 20, 0.01 / np.pi


def _tanh_net() -> nn.Cell:
    ms.set_seed(0)
    widths = zip((2, _WIDTH, _WIDTH), (_WIDTH,) * 3)
    hidden = [nn.Dense(*pair, activation="tanh") for pair in widths]
    return nn.SequentialCell(*hidden, nn.Dense(_WIDTH, 1))


def _points() -> list[Tensor]:
    return list(map(Tensor, np.random.default_rng(0).random((2, _POINTS, 1), np.float32)))


def _burgers_step(module: Any) -> Callable[[], None]:
    """One step of Adam on the residual of Burgers' equation, with the ``grad`` of ``module``."""
    net, points = _tanh_net(), _points()
    optimizer = nn.Adam(net.trainable_params(), 1e-3)

    def velocity(x: Tensor, t: Tensor) -> Tensor:
        return net(ops.cat([x, t], 1))

    def residual(x: Tensor, t: Tensor) -> Tensor:
        u, (u_x, u_t) = module.value_and_grad(velocity, (0, 1))(x, t)
        u_xx = module.grad(module.grad(velocity))(x, t)
        return ((u_t + u * u_x - _VISCOSITY * u_xx) ** 2).mean()

    gradient = module.value_and_grad(residual, None, optimizer.parameters)

    def step() -> None:
        loss, gradients = gradient(*points)
        optimizer(gradients)
        finish((loss, *optimizer.parameters))

    return step


def _first_order(module: Any) -> Callable[[], None]:
    net, x = _tanh_net(), ops.cat(_points(), 1)
    gradient = module.grad(net, None, net.trainable_params())
    return lambda: finish(gradient(x))


def rows(_: Sequence[str]) -> Iterator[Row]:
    for case, make in (("Burgers PINN step", _burgers_step), ("first order", _first_order)):
        timings = measure_in_turns({"ours": make(ms_ops), "stock": make(ms)})
        labels = (f"grad, {case}", f"{_POINTS} points", "pynative", "primitives")
        yield make_row(labels, timings["ours"], ("mindspore.grad", timings["stock"]))
