"""relu_grad_v3 against MindSpore's ReluGrad, and the cost of a call on a tiny tensor."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Iterator, Sequence

import mindspore as ms
import numpy as np
from mindspore import ops

import ms_ops
from ms_ops.backends import native

from . import peers
from .timing import MODES, Row, Timing, in_mode, make_row, measure_in, measure_in_turns, whole_call


def rows(backends: Sequence[str]) -> Iterator[Row]:
    x, y = (ms.Tensor(a) for a in np.random.default_rng(0).standard_normal((2, 2**24), np.float32))
    moved = 3 * x.nbytes
    for mode in MODES:
        stock = ("ReluGrad", measure_in(mode, ops.auto_generate.ReluGrad(), y, x))
        for backend in backends:
            timing = measure_in(mode, ms_ops.ReluGradV3(backend=backend), x, y)
            yield make_row(("relu_grad_v3", "2**24", mode, backend), timing, stock, moved)
        if "primitives" in backends:
            stock_relu = ("ReLU", measure_in(mode, ops.ReLU(), x))
            with ms_ops.use_backend("primitives", flush_subnormals=True):
                timing = measure_in(mode, ms_ops.ReluGradV3(), x, y)
                yield make_row(
                    ("relu_grad_v3, flushing", "2**24", mode, "primitives"), timing, stock, moved
                )
                timing = measure_in(mode, ms_ops.ReLU(), x)
                yield make_row(("relu, flushing", "2**24", mode, "primitives"), timing, stock_relu)


def _with_cold_caches(x: ms.Tensor) -> Row:
    """What MindSpore adds to each call of a large kernel, which evicts MindSpore's own data."""
    large = np.ones(2**24, np.float32)

    def timed(cell: ms.nn.Cell) -> Timing:
        call, seconds = whole_call(cell, x), []
        for _ in range(101):
            np.negative(large, out=large)
            seconds.append(timeit.timeit(call, number=1))
        return Timing(statistics.median(seconds), float("nan"), seconds[0])

    with in_mode("graph"):
        labels = ("16 elements, cold caches", "unfold", "graph", "native")
        return make_row(
            labels, timed(ms_ops.Unfold(0, 2, 2)), ("MindSpore's ReLU", timed(ms.nn.ReLU()))
        )


def small_calls(_: Sequence[str]) -> Iterator[Row]:
    x, pairs = ops.ones(16), ops.ones((8, 2))
    bare = ops.Custom(
        f"{native.library_path()}:MsOpsReluGradV3", lambda a, _: a, lambda a, _: a, "aot"
    )
    calls = {
        "bare": lambda: bare(x, x).asnumpy(),
        "relu_grad_v3": lambda: ms_ops.relu_grad_v3(x, x, backend="native").asnumpy(),
        "unfold": lambda: ms_ops.unfold(x, 0, 2, 2, backend="native").asnumpy(),
        "unfold_grad": lambda: ms_ops.unfold_grad(
            pairs, (16,), 0, 2, 2, backend="native"
        ).asnumpy(),
    }
    timings = measure_in_turns(calls)
    peer = ("bare ops.Custom", timings.pop("bare"))
    for case, timing in timings.items():
        yield make_row(("16 elements", case, "pynative", "native"), timing, peer)
    ours, stock = ms.grad(ms_ops.ReLU(backend="primitives")), ms.grad(ms.nn.ReLU())
    both = measure_in_turns(
        {"ours": lambda: ours(x).asnumpy(), "stock": lambda: stock(x).asnumpy()}
    )
    labels = ("16 elements, and backward", "relu", "pynative", "primitives")
    yield make_row(labels, both["ours"], ("MindSpore's relu", both["stock"]))
    yield _with_cold_caches(x)
    tiny = peers.timed("torch", lambda torch: torch.ones(16).relu)
    labels = ("16 elements, against torch", "relu_grad_v3", "pynative", "native")
    yield make_row(labels, timings["relu_grad_v3"], ("torch relu", tiny))
