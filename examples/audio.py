"""Whisper's log-mel front end in a graph, and a waveform recovered from its spectrograms alone."""

from __future__ import annotations

import argparse
from pathlib import Path

import mindspore as ms
import numpy as np
import soundfile
from matplotlib.figure import Figure
from mindspore import Tensor, nn, ops
from mindspore.dataset import audio
from scipy.signal import get_window, resample_poly
from tqdm import trange

import ms_ops

MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
RATE, MELS = 16000, 80
RESOLUTIONS = (256, 512, 1024)


def hann(length: int) -> Tensor:
    return Tensor(get_window("hann", length), ms.float32)


class LogMel(nn.Cell):
    """(..., samples) at 16 kHz -> (..., 80, frames), as in Whisper (Radford and others, 2022)."""

    def __init__(self) -> None:
        super().__init__()
        self.power = ms_ops.Spectrogram(400, 160, window=hann(400))
        bank = audio.melscale_fbanks(
            201, 0.0, RATE / 2, MELS, RATE, audio.NormType.SLANEY, audio.MelType.SLANEY
        )
        self.bank = Tensor(bank.T.copy(), ms.float32)

    def construct(self, x: Tensor) -> Tensor:
        mels = ops.matmul(self.bank, self.power(x)[..., :-1])
        logs = ops.log10(ops.maximum(mels, 1e-10))
        return (ops.maximum(logs, ops.amax(logs, (-2, -1), True) - 8) + 4) / 4


class SpectralLoss(nn.Cell):
    """How far its waveform is from the target, in compressed magnitudes at several resolutions."""

    def __init__(self, length: int) -> None:
        super().__init__()
        noise = np.random.default_rng(0).normal(0, 0.01, length)
        self.waveform = ms.Parameter(Tensor(noise, ms.float32), name="waveform")
        self.views = nn.CellList(
            [ms_ops.Spectrogram(size, window=hann(size), power=0.5) for size in RESOLUTIONS]
        )

    def construct(self, target: Tensor) -> Tensor:
        loss = 0
        for view in self.views:
            loss = loss + ((view(self.waveform) - view(target)) ** 2).mean()
        return loss


def generated_sound() -> np.ndarray:
    """Two seconds of a rising note with overtones."""
    seconds = np.arange(2 * RATE) / RATE
    phase = 2 * np.pi * (220 * seconds + 55 * seconds**2 + np.sin(2 * np.pi * 5 * seconds))
    note = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 6))
    return (0.3 * np.sin(np.pi * seconds / 2) * note).astype(np.float32)


def read_sound(path: Path) -> np.ndarray:
    """A sound file as mono samples at 16 kHz."""
    try:
        channels, rate = soundfile.read(path, always_2d=True)
    except (soundfile.LibsndfileError, TypeError) as error:
        # A name that ends in .raw gives the TypeError.
        cause = getattr(error, "error_string", "It has no header that gives its sample rate.")
        cause = cause if path.is_file() else "There is no such file."
        raise ValueError(f"{path} cannot be read as a WAV file. {cause}") from None
    if not np.isfinite(channels).all():
        raise ValueError(f"{path} holds samples that are not finite.")
    if len(channels) * RATE < max(RESOLUTIONS) * rate:
        raise ValueError(f"{path} is too short: it needs {max(RESOLUTIONS) / RATE} seconds.")
    return resample_poly(channels.mean(1), RATE, rate).astype(np.float32)


def recover(target: np.ndarray, steps: int) -> tuple[np.ndarray, list[float]]:
    loss, given = SpectralLoss(len(target)), Tensor(target)
    # Steps are in proportion to the sound, and shrink to nothing.
    rates = np.linspace(0.3, 0.001, steps) * max(float(target.std()), 1e-3)
    step = nn.TrainOneStepCell(loss, nn.Adam(loss.trainable_params(), rates.tolist()))
    losses = [step(given).item() for _ in trange(steps, desc="recovering")]
    return loss.waveform.asnumpy(), losses


def save_picture(path: Path, sounds: dict[str, np.ndarray]) -> None:
    figure, front_end = Figure(figsize=(8, 5), layout="constrained"), LogMel()
    for axes, (title, sound) in zip(figure.subplots(len(sounds), sharex=True), sounds.items()):
        extent = (0, len(sound) / RATE, 0, MELS)
        axes.imshow(
            front_end(Tensor(sound)).asnumpy(), origin="lower", aspect="auto", extent=extent
        )
        axes.set(title=title, ylabel="mel band")
    figure.supxlabel("seconds")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wav", type=Path, help="your own sound; by default one is generated")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--mode", choices=MODES, default="graph")
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the files")
    options = parser.parse_args()
    sound_path = options.output / "recovered.wav"
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, but got {options.steps}")
    if options.wav and options.wav.resolve() == sound_path.resolve():
        parser.error(f"{options.wav} would be overwritten: choose another --output")
    try:
        target = read_sound(options.wav) if options.wav else generated_sound()
    except ValueError as error:
        parser.error(str(error))
    ms.set_context(mode=MODES[options.mode])

    recovered, losses = recover(target, options.steps)
    options.output.mkdir(parents=True, exist_ok=True)
    soundfile.write(sound_path, recovered, RATE, "FLOAT")
    save_picture(options.output / "spectrograms.png", {"target": target, "recovered": recovered})
    print(f"spectral loss: {losses[0]:.5f} before, {losses[-1]:.5f} after")
    print(f"Saved recovered.wav and spectrograms.png in {options.output}")


if __name__ == "__main__":
    main()
