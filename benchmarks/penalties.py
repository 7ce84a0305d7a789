"""A gradient-penalty step of a small ResNet and ViT, against torch and against first order."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import nn, ops

import ms_ops

from .processes import in_fresh_process
from .timing import Row, Timing, finish, make_row, measure, peak_growth

_BATCH, _SIDE, _CLASSES, _WIDTH, _PATCH, _HEADS = 32, 32, 10, 64, 4, 4


def _resnet(layers: Any, residual: Any) -> list[Any]:
    def unit(inputs: int, outputs: int) -> list[Any]:
        return [layers.conv(inputs, outputs, 3, 1), layers.BatchNorm2d(outputs), layers.ReLU()]

    half = _WIDTH // 2
    return [
        *unit(3, half),
        layers.MaxPool2d(2, 2),
        residual(*unit(half, half), *unit(half, half)),
        *unit(half, _WIDTH),
        layers.MaxPool2d(2, 2),
        residual(*unit(_WIDTH, _WIDTH), *unit(_WIDTH, _WIDTH)),
        layers.AvgPool2d(_SIDE // 4),
        layers.Flatten(),
        layers.dense(_WIDTH, _CLASSES),
    ]


def _vit(layers: Any, residual: Any) -> list[Any]:
    blocks = []
    for _ in range(2):
        wide = layers.dense(_WIDTH, 4 * _WIDTH), layers.gelu(), layers.dense(4 * _WIDTH, _WIDTH)
        blocks.append(residual(layers.LayerNorm((_WIDTH,)), layers.attention()))
        blocks.append(residual(layers.LayerNorm((_WIDTH,)), *wide))
    tokens = (_SIDE // _PATCH) ** 2
    embed = layers.conv(3, _WIDTH, _PATCH, _PATCH), layers.tokens()
    return [*embed, *blocks, layers.Flatten(), layers.dense(tokens * _WIDTH, _CLASSES)]


_NETS = {"ResNet": _resnet, "ViT": _vit}


def _tokens(x: Any) -> Any:
    return x.reshape(_BATCH, _WIDTH, -1).swapaxes(1, 2)


def _attend(projected: Any, softmax: Callable[..., Any]) -> Any:
    parts = projected.reshape(_BATCH, -1, 3 * _HEADS, _WIDTH // _HEADS).swapaxes(1, 2)
    query, key, value = parts[:, :_HEADS], parts[:, _HEADS:-_HEADS], parts[:, -_HEADS:]
    mixed = softmax(query @ key.swapaxes(2, 3) / 4, -1) @ value
    return mixed.swapaxes(1, 2).reshape(_BATCH, -1, _WIDTH)


class _Residual(nn.Cell):
    def __init__(self, *layers: nn.Cell) -> None:
        super().__init__()
        self.layers = nn.SequentialCell(*layers)

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return x + self.layers(x)


class _Tokens(nn.Cell):
    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return _tokens(x)


class _Attend(nn.Cell):
    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return _attend(x, ops.softmax)


class _Layers:
    """A framework's own layers, and those that the two spell differently."""

    def __init__(self, module: Any, **own: Any) -> None:
        vars(self).update({**vars(module), **own})


def _batch() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((_BATCH, 3, _SIDE, _SIDE), np.float32), rng.integers(0, _CLASSES, _BATCH)


def _mindspore_step(name: str, with_penalty: bool) -> Callable[[], None]:
    layers = _Layers(
        nn,
        conv=nn.Conv2d,
        dense=nn.Dense,
        gelu=nn.GELU,
        tokens=_Tokens,
        attention=lambda: nn.SequentialCell(nn.Dense(_WIDTH, 3 * _WIDTH), _Attend()),
    )
    net = nn.SequentialCell(_NETS[name](layers, _Residual)).set_train()
    images, labels = (ms.Tensor(x, dtype) for x, dtype in zip(_batch(), (ms.float32, ms.int32)))

    def loss(images: ms.Tensor, labels: ms.Tensor) -> ms.Tensor:
        return ops.cross_entropy(net(images), labels)

    def penalised(images: ms.Tensor, labels: ms.Tensor) -> ms.Tensor:
        value, slope = ms_ops.value_and_grad(loss)(images, labels)
        return value + (slope * slope).sum()

    step = ms_ops.value_and_grad(penalised if with_penalty else loss, None, net.trainable_params())
    return lambda: finish(step(images, labels))


def _torch_step(name: str) -> Callable[[], Any]:
    import torch

    def module(function: Callable[..., Any], *parts: Any) -> Any:
        made = torch.nn.Sequential(*parts)
        made.forward = lambda x: function(x, lambda: torch.nn.Sequential.forward(made, x))
        return made

    layers = _Layers(
        torch.nn,
        conv=lambda a, b, size, stride: torch.nn.Conv2d(
            a, b, size, stride, int(size == 3), bias=False
        ),
        dense=torch.nn.Linear,
        gelu=lambda: torch.nn.GELU("tanh"),
        tokens=lambda: module(lambda x, _: _tokens(x)),
        attention=lambda: module(
            lambda _, inner: _attend(inner(), torch.softmax), torch.nn.Linear(_WIDTH, 3 * _WIDTH)
        ),
    )
    net = torch.nn.Sequential(
        *_NETS[name](layers, lambda *p: module(lambda x, inner: x + inner(), *p))
    )
    images, labels = map(torch.from_numpy, _batch())

    def step() -> Any:
        value = torch.nn.functional.cross_entropy(net(images.requires_grad_()), labels)
        (slope,) = torch.autograd.grad(value, images, create_graph=True)
        return torch.autograd.grad(value + (slope * slope).sum(), list(net.parameters()))

    return step


def _time_and_memory(name: str, with_penalty: bool) -> tuple[Timing, float]:
    """In a process of its own, as MindSpore's pool never shrinks. The compile's memory counts."""
    ms.set_context(mode=ms.GRAPH_MODE)
    step, timings = _mindspore_step(name, with_penalty), []
    growth = peak_growth(lambda: timings.append(measure(step)))
    return timings[0], growth / 1e6


def rows(_: Sequence[str]) -> Iterator[Row]:
    for name in _NETS:
        (plain, plain_mb), (ours, mb) = (
            in_fresh_process(_time_and_memory, name, flag) for flag in (False, True)
        )
        peers = {f"first order, {plain_mb:.0f} MB": plain}
        if importlib.util.find_spec("torch"):
            peers["torch"] = measure(_torch_step(name))
        for peer in peers.items():
            group = f"penalty against {peer[0].split(',')[0]}"
            row = make_row((group, name, "graph", "primitives"), ours, peer)
            row.peak_mb = mb
            yield row
