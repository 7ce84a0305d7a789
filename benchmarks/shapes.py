"""Training steps with second derivatives, at shapes that repeat and at shapes never seen."""

from __future__ import annotations

import importlib.util
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
import psutil
from mindspore import Tensor, nn, ops

import ms_ops
from examples import force_field

from .gradients import VISCOSITY, BurgersStep, tanh_net
from .processes import in_fresh_process
from .timing import MODES, Row, Timing, finish, make_row, measure

# The first size keeps its static graph. The new sizes lie round it.
_SIZES = {"force field": (40, range(28, 53)), "PINN": (1024, range(1012, 1037))}
_WARMING = 6


def _batch(model: str, size: int) -> Sequence[np.ndarray]:
    rng = np.random.default_rng(size)
    if model == "PINN":
        return list(rng.random((2, size, 1), np.float32))
    return force_field.cluster(size, rng)


def _first_order(model: str) -> Callable[..., Any]:
    """MindSpore's own gradient of the network's result."""
    if model == "PINN":
        net = tanh_net()
        gradient = ms.grad(net, None, net.trainable_params())
        return lambda x, t: gradient(ops.cat([x, t], 1))
    field = force_field.ForceField()
    gradient = ms.grad(field.energy, None, field.trainable_params())
    search = ms_ops.QueryBallPoint(force_field.CUTOFF, force_field.SLOTS)
    return lambda xyz, *_: gradient(xyz, *search(xyz, xyz))


def _step(model: str, is_dynamic: bool) -> Callable[..., Any]:
    if model == "PINN":
        cell: nn.Cell = BurgersStep(ms_ops)
        if is_dynamic and ms.get_context("mode") == ms.GRAPH_MODE:
            cell.set_inputs(*[Tensor(shape=[None, 1], dtype=ms.float32)] * 2)
    else:
        cell = force_field.Step(force_field.ForceField(), 1e-3)
        cell = force_field.for_any_size(cell, 3) if is_dynamic else cell
    return lambda *batch: (cell(*batch), *cell.optimizer.parameters)


def _call(step: Callable[..., Any], model: str, size: int) -> Callable[[], None]:
    batch = list(map(Tensor, _batch(model, size)))
    return lambda: finish(step(*batch))


def _at_new_sizes(step: Callable[..., Any], model: str) -> tuple[Timing, float]:
    """The time of a step, and the megabytes that it keeps. The largest size is in the warm-up."""
    usual, sizes = _SIZES[model]
    calls = [_call(step, model, size) for size in reversed(sizes) if size != usual]
    for call in calls[:_WARMING]:
        call()
    seconds, before = [], psutil.Process().memory_info().rss
    for call in calls[_WARMING:]:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    kept = (psutil.Process().memory_info().rss - before) / len(seconds) / 1e6
    return Timing(statistics.median(seconds), float("nan"), 0), kept


def _ours(model: str, mode: str) -> tuple[Timing, Timing, Timing, float]:
    ms.set_context(mode=MODES[mode])
    usual = _SIZES[model][0]
    static = _call(_step(model, False), model, usual)
    static()
    step = _step(model, True)
    new, kept = _at_new_sizes(step, model)
    return measure(static), measure(_call(step, model, usual + 1)), new, kept


def _kept_at_first_order(model: str) -> float:
    return _at_new_sizes(_first_order(model), model)[1]


def _torch_pinn() -> tuple[Any, Callable[..., Any]]:
    import torch

    widths = (2, 20, 20, 20)
    hidden = [
        m for pair in zip(widths, widths[1:]) for m in (torch.nn.Linear(*pair), torch.nn.Tanh())
    ]
    net = torch.nn.Sequential(*hidden, torch.nn.Linear(20, 1))

    def loss(x: Any, t: Any) -> Any:
        u = net(torch.cat([x.requires_grad_(), t.requires_grad_()], 1))
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        return ((u_t + u * u_x - VISCOSITY * u_xx) ** 2).mean()

    return net, loss


def _torch_force_field() -> tuple[Any, Callable[..., Any]]:
    import torch

    cutoff, width, linear = force_field.CUTOFF, force_field.WIDTH, torch.nn.Linear
    rounds = range(force_field.ROUNDS)
    filters = [linear(force_field.BASIS, width, bias=False) for _ in rounds]
    updates = [
        torch.nn.Sequential(linear(width, width), torch.nn.Tanh(), linear(width, width))
        for _ in rounds
    ]
    readout, centres = linear(width, 1), torch.linspace(0.85, cutoff, force_field.BASIS)

    def loss(xyz: Any, energy: Any, forces: Any) -> Any:
        xyz = xyz[0].requires_grad_()
        # As many slots as ours, so that both do the same work.
        order = torch.cdist(xyz.detach(), xyz.detach()).argsort(1)
        neighbours = order[:, torch.arange(force_field.SLOTS) % len(xyz)]
        squares = ((xyz[neighbours] - xyz[:, None]) ** 2).sum(2, keepdim=True)
        distances = (squares + 1e-12).sqrt()
        fading = (1 - distances / cutoff) * ((squares > 0) & (squares < cutoff**2))
        basis, features = (
            (-100 * (distances - centres) ** 2).exp() * fading,
            xyz[:, :1] * 0 + torch.ones(width),
        )
        for weigh, update in zip(filters, updates):
            features = features + update((features[neighbours] * weigh(basis)).sum(1) * 0.2)
        predicted = readout(features).sum() * 4
        (slope,) = torch.autograd.grad(predicted, xyz, create_graph=True)
        return ((predicted - energy) / len(xyz)) ** 2 + ((slope + forces) ** 2).mean()

    return torch.nn.ModuleList([*filters, *updates, readout]), loss


def _torch(model: str) -> Timing:
    import torch

    net, loss = _torch_pinn() if model == "PINN" else _torch_force_field()
    optimizer = torch.optim.Adam(net.parameters(), 1e-3)
    batch = [torch.tensor(array) for array in _batch(model, _SIZES[model][0])]

    def step() -> None:
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()

    return measure(step)


def rows(_: Sequence[str]) -> Iterator[Row]:
    for model in _SIZES:
        peer = _torch(model) if importlib.util.find_spec("torch") else None
        stock_mb = in_fresh_process(_kept_at_first_order, model)
        for mode in MODES:
            static, dynamic, new, kept = in_fresh_process(_ours, model, mode)
            labels = model, mode, "native"
            yield make_row(("a static shape", *labels), static, ("torch", peer))
            yield make_row(("a dynamic shape", *labels), dynamic, ("static", static))
            row = make_row(("a new shape", *labels), new, (f"repeated; {stock_mb:.1f} MB", dynamic))
            row.peak_mb = kept
            yield row
