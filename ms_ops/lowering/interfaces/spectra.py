"""What the STFT needs of a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import dft
from .basics import Basics


class Spectra(Basics):
    def real_transform(self, size: int, scales: np.ndarray, dtype: Any) -> dft.Transform:
        """The one-sided DFT of frames of ``size``, with each bin times its scale."""
        return dft.by_matrix(size, scales, dtype)
