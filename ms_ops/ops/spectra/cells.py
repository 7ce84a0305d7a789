"""The Cells of the short-time Fourier transform. A window that is a Parameter is trained."""

from __future__ import annotations

from mindspore import Tensor, nn

from ...dispatch import Checks, OperatorCell
from .framing import checked_framing, checked_normalized, checked_power, checked_uncovered, spec_of
from .functions import istft, spectrogram, stft


class _Framed(OperatorCell):
    def __init__(
        self,
        n_fft: int,
        hop_length: int | None,
        win_length: int | None,
        window: Tensor | None,
        center: bool,
        pad_mode: str,
        normalized: bool | str,
        backend: str | None,
    ) -> None:
        super().__init__(backend=backend)
        check = Checks(type(self).__name__)
        self.n_fft, self.hop_length, self.win_length, *_ = checked_framing(
            check, spec_of(window), n_fft, hop_length, win_length, center, pad_mode, normalized
        )
        self.window, self.pad_mode = window, pad_mode
        self.center, self.normalized = bool(center), checked_normalized(check, normalized)

    def add_flags(self, **flags: bool) -> nn.Cell:
        """Mixed precision leaves this Cell out, because a spectrum overflows float16."""
        return self if flags.get("fp16") else super().add_flags(**flags)


class STFT(_Framed):
    """:func:`stft` as a Cell: ``STFT(n_fft, ...)(x)``."""

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Tensor | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        normalized: bool | str = False,
        *,
        return_complex: bool = False,
        backend: str | None = None,
    ) -> None:
        super().__init__(
            n_fft, hop_length, win_length, window, center, pad_mode, normalized, backend
        )
        self.return_complex = Checks("STFT").flag("return_complex", return_complex)

    def construct(self, x: Tensor) -> Tensor:
        return stft(
            x,
            self.n_fft,
            self.hop_length,
            self.win_length,
            self.window,
            self.center,
            self.pad_mode,
            self.normalized,
            return_complex=self.return_complex,
            backend=self.backend,
        )


class Spectrogram(_Framed):
    """:func:`spectrogram` as a Cell: ``Spectrogram(n_fft, ...)(x)``."""

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Tensor | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        normalized: bool | str = False,
        *,
        power: float = 2.0,
        backend: str | None = None,
    ) -> None:
        super().__init__(
            n_fft, hop_length, win_length, window, center, pad_mode, normalized, backend
        )
        self.power = checked_power(Checks("Spectrogram"), power)

    def construct(self, x: Tensor) -> Tensor:
        return spectrogram(
            x,
            self.n_fft,
            self.hop_length,
            self.win_length,
            self.window,
            self.center,
            self.pad_mode,
            self.normalized,
            power=self.power,
            backend=self.backend,
        )


class ISTFT(_Framed):
    """:func:`istft` as a Cell: ``ISTFT(n_fft, ...)(spectrum)``."""

    # An older pickle has no value of its own.
    uncovered = "raise"

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Tensor | None = None,
        center: bool = True,
        normalized: bool | str = False,
        *,
        length: int | None = None,
        uncovered: str = "raise",
        backend: str | None = None,
    ) -> None:
        super().__init__(
            n_fft, hop_length, win_length, window, center, "constant", normalized, backend
        )
        self.length = None if length is None else Checks("ISTFT").integer("length", length, 1)
        self.uncovered = checked_uncovered(Checks("ISTFT"), uncovered)

    def construct(self, spectrum: Tensor) -> Tensor:
        return istft(
            spectrum,
            self.n_fft,
            self.hop_length,
            self.win_length,
            self.window,
            self.center,
            self.normalized,
            length=self.length,
            uncovered=self.uncovered,
            backend=self.backend,
        )
