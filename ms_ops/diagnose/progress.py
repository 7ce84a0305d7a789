"""Shows, on a terminal only, which stage a check is in."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any


class Progress:
    def __init__(self) -> None:
        self.stream = sys.stderr if sys.stderr and sys.stderr.isatty() else None

    def show(self, stage: str) -> None:
        """Rewrites the line. An empty ``stage`` erases it."""
        if self.stream:
            print(
                f"\r\x1b[K{stage and f'ms_ops.check: {stage}'}",
                end="",
                file=self.stream,
                flush=True,
            )

    def over(self, items: Sequence[Any], stage: str) -> Iterator[Any]:
        for number, item in enumerate(items, 1):
            self.show(f"{stage}, {number} of {len(items)}")
            yield item
