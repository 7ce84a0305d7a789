"""The STFT and its inverse against torch, with a Hann window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np

import ms_ops

from . import peers
from .timing import ForwardAndBackward, Row, make_row, measure_in

USES = {
    "16 x 10 s, 400, 160": ((16, 160000), 400, 160),
    "16 x 10 s, 1024, 256": ((16, 160000), 1024, 256),
    "16 x 10 s, 2048, 512": ((16, 160000), 2048, 512),
    "one minute, 2048, 512": ((1, 60 * 44100), 2048, 512),
}
OTHER_SIZES = {
    f"16 x 10 s, {n}, {n // 4}": ((16, 160000), n, n // 4) for n in (96, 441, 1200, 1009)
}


def _torch_call(work: str, x: np.ndarray, window: np.ndarray, hop: int) -> Any:
    def prepare(torch: Any) -> Callable[[], Any]:
        signal, options = torch.from_numpy(x), (len(window), hop, None, torch.from_numpy(window))
        spectrum, leaf = (
            torch.stft(signal, *options, return_complex=True),
            signal.clone().requires_grad_(),
        )
        return {
            "stft": lambda: torch.stft(signal, *options, return_complex=True),
            "istft": lambda: torch.istft(spectrum, *options),
        }.get(
            work,
            lambda: torch.autograd.grad(
                torch.stft(leaf, *options, return_complex=True), leaf, spectrum
            ),
        )

    return "torch", peers.timed("torch", prepare)


def _rows(suffix: str, case: str, geometry: Any, backends: Sequence[str]) -> Iterator[Row]:
    shape, n_fft, hop = geometry
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    window = np.hanning(n_fft + 1)[:-1].astype(np.float32)
    options, signal = (n_fft, hop, None, ms.Tensor(window)), ms.Tensor(x)
    spectrum = ms.Tensor(ms_ops.stft(signal, *options).asnumpy())
    table: dict[str, tuple[Callable[..., Any], list[ms.Tensor]]] = {
        "stft": (lambda b: ms_ops.STFT(*options, backend=b), [signal]),
        "stft and backward": (
            lambda b: ForwardAndBackward(ms_ops.STFT(*options, backend=b)),
            [signal, spectrum],
        ),
        "istft": (lambda b: ms_ops.ISTFT(*options, backend=b), [spectrum]),
    }
    for work, (build, inputs) in table.items():
        peer = _torch_call(work, x, window, hop)
        for backend in (name for name in backends if name != "akg"):
            timing = measure_in("graph", build(backend), *inputs)
            yield make_row((work + suffix, case, "graph", backend), timing, peer)


def rows(backends: Sequence[str]) -> Iterator[Row]:
    for case, geometry in USES.items():
        yield from _rows("", case, geometry, backends)
    for case, geometry in OTHER_SIZES.items():
        yield from _rows(", other sizes", case, geometry, [b for b in backends if b == "native"])
