"""The short-time Fourier transform, its inverse and the spectrogram."""

from .arithmetic import complex_abs, complex_angle, complex_multiply, complex_polar
from .cells import ISTFT, STFT, Spectrogram
from .functions import istft, spectrogram, stft

__all__ = [
    "ISTFT",
    "STFT",
    "Spectrogram",
    "complex_abs",
    "complex_angle",
    "complex_multiply",
    "complex_polar",
    "istft",
    "spectrogram",
    "stft",
]
