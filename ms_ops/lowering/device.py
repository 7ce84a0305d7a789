"""The vocabulary in which forms are written."""

from __future__ import annotations

from .interfaces.gathers import Gathers
from .interfaces.masks import Masks
from .interfaces.searches import Searches
from .interfaces.spectra import Spectra
from .interfaces.tokens import Tokens
from .interfaces.windows import Windows


class Device(Gathers, Masks, Searches, Spectra, Tokens, Windows):
    """One device in one mode. A subclass replaces what its device does differently.

    Methods that take tensors run in a form. The others run in a plan, and return a function.
    """
