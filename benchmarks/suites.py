"""Runs a suite by its name, and prints each row as it comes."""

from __future__ import annotations

from collections.abc import Sequence

from . import (
    checker,
    gradients,
    growth,
    modes,
    patches,
    peers,
    penalties,
    points,
    relu,
    report,
    shapes,
    spectra,
    training,
    windows,
)
from .timing import Row

SUITES = {
    "windows": windows.rows,
    "patches": patches.rows,
    "chains": patches.chains,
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
    "shapes": shapes.rows,
    "penalties": penalties.rows,
    "modes": modes.rows,
    "checker": checker.rows,
}


def run_suite(suite: str, backends: Sequence[str]) -> list[Row]:
    rows = []
    for row in SUITES[suite](backends):
        if row.gb_per_s and row.backend == "native":
            # On a shared machine the rate drifts, so each row gets its own.
            rate = peers.streaming_rate()
            row.share_of_stream = row.gb_per_s / rate if rate else None
        rows.append(row)
        print(report.line(row), flush=True)
    return rows
