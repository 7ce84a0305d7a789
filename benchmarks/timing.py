"""Times whole calls, and holds a row of results."""

from __future__ import annotations

import contextlib
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

import mindspore as ms
import psutil
from mindspore import nn, ops
from mindspore.ops.primitive import _pynative_executor

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}

_ROUNDS, _ROUND_SECONDS = 5, 0.04
_TURNS, _TURN_SECONDS = 21, 0.01
# A longer call is timed once.
_LONG_SECONDS = 0.7
# The idle workers of MindSpore, torch and OpenMP spin for a while, and would slow the next in line.
_PAUSE_SECONDS = 0.2


class Timing(NamedTuple):
    seconds: float  # the median of the rounds' medians
    spread: float  # the range of the rounds' medians, as a share of `seconds`
    first: float  # the first call, which compiles


@dataclass
class Row:
    group: str  # rows of one group share a geometric mean
    case: str
    mode: str
    backend: str
    ms: float
    spread: float
    compile_s: float
    peer: str
    peer_ms: float
    gb_per_s: float | None = None
    share_of_stream: float | None = None
    peak_mb: float | None = None
    run: int = 0

    @property
    def ratio(self) -> float:
        """How many times faster than the peer."""
        return self.peer_ms / self.ms


def make_row(
    labels: tuple[str, str, str, str], ours: Timing, peer: tuple[str, Timing | None], moved: int = 0
) -> Row:
    """``labels`` are group, case, mode and back end; ``moved`` is the bytes read and written."""
    name, theirs = peer
    return Row(
        *labels,
        ms=ours.seconds * 1e3,
        spread=ours.spread,
        compile_s=max(ours.first - ours.seconds, 0),
        peer=name,
        peer_ms=theirs.seconds * 1e3 if theirs else float("nan"),
        gb_per_s=moved / ours.seconds / 1e9 if moved else None,
    )


def _once(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _summary(rounds: list[float], first: float) -> Timing:
    seconds = statistics.median(rounds)
    return Timing(seconds, (max(rounds) - min(rounds)) / seconds, first)


def measure(call: Callable[[], Any]) -> Timing:
    time.sleep(_PAUSE_SECONDS)
    first = _once(call)
    warm = _once(call)
    # The second call may still be touching fresh memory.
    warm = _once(call) if warm > _LONG_SECONDS else warm
    if warm > _LONG_SECONDS:
        return Timing(warm, float("nan"), first)
    calls = max(1, min(500, int(_ROUND_SECONDS / warm)))
    rounds = [statistics.median(_once(call) for _ in range(calls)) for _ in range(_ROUNDS)]
    return _summary(rounds, first)


def measure_in_turns(calls: dict[str, Callable[[], Any]]) -> dict[str, Timing]:
    """For small differences between calls of MindSpore's, which the machine's drift would swamp."""
    time.sleep(_PAUSE_SECONDS)
    firsts = {name: _once(call) for name, call in calls.items()}
    repeats = max(1, int(_TURN_SECONDS / max(map(_once, calls.values()))))
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            # The first call of a turn finds the caches full of the other's data.
            call()
            rounds[name].append(statistics.median(_once(call) for _ in range(repeats)))
    return {name: _summary(rounds[name], firsts[name]) for name in calls}


class Call(nn.Cell):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self.function = function

    def construct(self, *inputs: ms.Tensor) -> Any:
        return self.function(*inputs)


class ForwardAndBackward(nn.Cell):
    def __init__(self, cell: nn.Cell) -> None:
        super().__init__()
        self.cell, self.grad = cell, ops.GradOperation(get_all=True, sens_param=True)

    def construct(self, *inputs_and_sens: ms.Tensor) -> Any:
        return self.cell(*inputs_and_sens[:-1]), self.grad(self.cell)(*inputs_and_sens)


def finish(result: Any) -> None:
    """Calls are asynchronous. On CPU asnumpy waits and does not copy."""
    for tensor in result if isinstance(result, tuple) else (result,):
        if isinstance(tensor, tuple):
            finish(tensor)
        elif tensor.dtype == ms.bfloat16:
            _pynative_executor.sync()
        else:
            tensor.asnumpy()


@contextlib.contextmanager
def in_mode(mode: str) -> Iterator[None]:
    ms.set_context(mode=MODES[mode])
    try:
        yield
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)


def whole_call(function: Callable[..., Any], *inputs: ms.Tensor) -> Callable[[], None]:
    """A call of a Cell, or of a function inside one, up to its finished result."""
    cell = function if isinstance(function, nn.Cell) else Call(function)
    return lambda: finish(cell(*inputs))


def measure_in(mode: str, function: Callable[..., Any], *inputs: ms.Tensor) -> Timing:
    with in_mode(mode):
        return measure(whole_call(function, *inputs))


def half_rows(
    op: str, case: str, mode: str, cell: nn.Cell, inputs: Sequence[ms.Tensor]
) -> Iterator[Row]:
    """A native Cell in each half type against itself in float32."""
    calls = {
        str(dtype).lower(): whole_call(cell, *(x.astype(dtype) for x in inputs))
        for dtype in (ms.float32, ms.float16, ms.bfloat16)
    }
    with in_mode(mode):
        timings = measure_in_turns(calls)
    peer = ("float32", timings.pop("float32"))
    for name, timing in timings.items():
        yield make_row((f"{op}, {name}", case, mode, "native"), timing, peer)


def peak_growth(call: Callable[[], Any]) -> int:
    """The most bytes by which the process's resident memory grows during a call."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        call()
    finally:
        done.set()
        sampler.join()
    return max(*sizes, process.memory_info().rss) - sizes[0]
