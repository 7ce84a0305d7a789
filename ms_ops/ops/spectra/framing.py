"""How a signal is cut into frames, and the checks of the arguments that say so."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np

from ...dispatch.checks import MAX_RANK, Checks, is_integer
from ...lowering.dft import mirror_counts
from ...spec import COMPLEX, FLOATS, UNKNOWN, RangeError, Shape, Spec, agree

PAD_MODES = ("constant", "reflect", "replicate", "circular")
# A sum of squared windows below this leaves its sample uncovered, as in torch.istft.
MIN_ENVELOPE = 1e-11
COVERING = "overlap so as to cover every sample"
ALLOW_GAPS = 'With uncovered="zero", such a sample is 0.'
_LARGEST_SIZE, _LARGEST_HOP = 2**28, 2**31 - 1


class Framing(NamedTuple):
    """All ints, so that a plain tuple of them is a constant of a graph."""

    n_fft: int
    hop: int
    win_length: int
    pad: int  # samples on each side
    padding: int  # a position in PAD_MODES
    normalized: int
    # The bins are weighed as an inverse DFT weighs them.
    inverse: int = 0
    # Each frame is all ones, and a spectrum gives only the number of frames.
    flat: int = 0
    # A sample that no window covers is 0, and no error.
    allows_gaps: int = 0

    @property
    def bins(self) -> int:
        return self.n_fft // 2 + 1

    @property
    def pad_mode(self) -> str:
        return PAD_MODES[self.padding]

    @property
    def shortest_signal(self) -> int:
        copied = {"reflect": self.pad + 1, "circular": self.pad}.get(self.pad_mode, 0)
        return max(1, copied, self.n_fft - 2 * self.pad)

    def spectrum_shape(self, signal: Shape) -> Shape:
        frames = (signal[-1] + 2 * self.pad - self.n_fft) // self.hop + 1
        return (*signal[:-1], self.bins, frames, 2)

    def covered(self, frames: int) -> int:
        """The length of the padded signal under this many frames."""
        return (frames - 1) * self.hop + self.n_fft

    def bin_scales(self) -> np.ndarray:
        scale = self.n_fft ** (-0.5 if self.normalized else -1.0 if self.inverse else 0.0)
        return scale * (mirror_counts(self.n_fft) if self.inverse else np.ones(self.bins))


def checked_framing(
    check: Checks,
    window: Any,
    n_fft: Any,
    hop_length: Any,
    win_length: Any,
    center: Any,
    pad_mode: Any,
    normalized: Any,
) -> Framing:
    """``window`` is a Spec or None."""
    size = check.integer("n_fft", n_fft, 2)
    check.require(size <= _LARGEST_SIZE, "n_fft", "be at most 2**28", size)
    hop = max(1, size // 4) if hop_length is None else check.integer("hop_length", hop_length, 1)
    check.require(hop <= _LARGEST_HOP, "hop_length", "be below 2**31", hop)
    width = size if win_length is None else check.integer("win_length", win_length, 1)
    check.require(width <= size, "win_length", f"be at most 'n_fft', {size}", width)
    if window is not None:
        reason = "for this 'win_length', which is 'n_fft' by default"
        check.shape("window", check.tensor("window", window, FLOATS), (width,), reason)
    check.require(pad_mode in PAD_MODES, "pad_mode", f"be one of {PAD_MODES}", repr(pad_mode))
    pad = size // 2 * check.flag("center", center)
    padding = PAD_MODES.index(pad_mode) if pad else 0
    by_size = checked_normalized(check, normalized) is True
    return Framing(size, hop, width, pad, padding, int(by_size))


def checked_normalized(check: Checks, normalized: Any) -> bool | str:
    if not isinstance(normalized, str):
        return check.flag("normalized", normalized)
    check.require(normalized == "window", "normalized", "be a bool or 'window'", repr(normalized))
    return normalized


def checked_uncovered(check: Checks, uncovered: Any) -> str:
    is_known = isinstance(uncovered, str) and uncovered in ("raise", "zero")
    check.require(is_known, "uncovered", "be 'raise' or 'zero'", repr(uncovered))
    return uncovered


def checked_power(check: Checks, power: Any) -> float:
    if not (is_integer(power) or isinstance(power, (float, np.floating))):
        raise TypeError(check.message("power", "be a constant number", repr(power)))
    check.require(0 < power < math.inf, "power", "be positive and finite", power)
    return float(power)


def check_signal(check: Checks, x: Any, framing: Framing) -> None:
    shape = check.tensor("x", x, FLOATS).shape
    rule = f"have the shape (..., length), with at most {MAX_RANK - 2} axes"
    check.require(1 <= len(shape) <= MAX_RANK - 2, "x", rule, shape)
    least = framing.shortest_signal
    padding = f"{framing.pad_mode} padding of {framing.pad}" if framing.pad else "no padding"
    rule = f"have at least {least} samples for 'n_fft' {framing.n_fft} with {padding}"
    check.require(
        shape[-1] == UNKNOWN or shape[-1] >= least, "x", rule, f"a signal too short: {shape}"
    )


def checked_frames(check: Checks, spectrum: Any, framing: Framing) -> int:
    """Checks a spectrum, real or complex, and returns its number of frames."""
    given = check.tensor("spectrum", spectrum, (*FLOATS, *COMPLEX)).shape
    shape, pairs = ((*given, 2), "") if spectrum.dtype in COMPLEX else (given, ", 2")
    fits = agree(shape[-3:], (framing.bins, UNKNOWN, 2)) and shape[-2] != 0
    rule = f"have the shape (..., {framing.bins}, frames{pairs}) for 'n_fft' {framing.n_fft}"
    check.require(fits, "spectrum", f"{rule}, with at least one frame", given)
    return shape[-2]


def check_coverage(
    check: Checks, window: np.ndarray, framing: Framing, frames: int, length: int
) -> None:
    """Raises if the windows leave one of the first ``length`` samples uncovered."""
    # More frames than these only repeat the middle of the envelope.
    few = min(frames, 2 * (framing.n_fft // framing.hop) + 4)
    # A longer hop leaves no other first gap.
    hop = min(framing.hop, framing.n_fft + 1)
    starts = np.arange(few) * hop + (framing.n_fft - framing.win_length) // 2
    envelope = np.zeros((few - 1) * hop + framing.n_fft)
    for start in starts:
        envelope[start : start + framing.win_length] += window.astype(np.float64) ** 2
    gaps = np.flatnonzero(envelope < MIN_ENVELOPE)
    samples = gaps + (gaps >= few * hop) * (frames - few) * hop - framing.pad
    samples = samples[(samples >= 0) & (samples < length)]
    if samples.size:
        got = f"one that leaves sample {samples[0]} uncovered"
        raise RangeError(f"{check.message('window', COVERING, got)} {ALLOW_GAPS}")


def spec_of(value: Any) -> Any:
    """Lets a Cell check its window as a call would."""
    return Spec(value.shape, value.dtype) if isinstance(value, ms.Tensor) else value
