"""The suites, each of which runs in a process of its own."""

from __future__ import annotations

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from ms_ops.backends import native

from . import (
    checker,
    gradients,
    growth,
    modes,
    peers,
    penalties,
    points,
    relu,
    report,
    spectra,
    training,
    windows,
)
from .timing import Row

SUITES = {
    "windows": windows.rows,
    "relu": relu.rows,
    "halves": windows.halves,
    "calls": relu.small_calls,
    "dynamic": windows.dynamic,
    "spectra": spectra.rows,
    "points": points.rows,
    "features": points.in_feature_space,
    "perplexity": growth.perplexity,
    "growth": growth.rows,
    "training": training.rows,
    "gradients": gradients.rows,
    "penalties": penalties.rows,
    "modes": modes.rows,
    "checker": checker.rows,
}


def _rows(suite: str, backends: Sequence[str], instructions: str) -> list[Row]:
    native.library().MsOpsUseInstructionSet(instructions.encode())
    rows = []
    for row in SUITES[suite](backends):
        if row.gb_per_s and row.backend == "native":
            # On a shared machine the rate drifts, so each row gets its own.
            rate = peers.streaming_rate()
            row.share_of_stream = row.gb_per_s / rate if rate else None
        rows.append(row)
        print(report.line(row), flush=True)
    return rows


def run_suite(suite: str, backends: Sequence[str], instructions: str) -> list[Row]:
    """MindSpore keeps its memory pool and its graphs, which would burden each later suite."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_rows, suite, backends, instructions).result()
