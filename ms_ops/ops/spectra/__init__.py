"""The short-time Fourier transform, its inverse and the spectrogram."""

from .cells import ISTFT, STFT, Spectrogram
from .functions import istft, spectrogram, stft

__all__ = ["ISTFT", "STFT", "Spectrogram", "istft", "spectrogram", "stft"]
