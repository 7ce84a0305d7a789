"""Prints rows, and saves them as JSON and as a chart."""

from __future__ import annotations

import dataclasses
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .timing import Row

HEADER = (
    f"{'operator':<32}{'case':<27}{'mode':<9}{'back end':<11}{'ms':>9}{'spread':>7}{'GB/s':>6}"
    f"{'stream':>7}{'compile s':>10}{'peak MB':>8}{'peer ms':>9}{'ratio':>7}  peer"
)
_CHARTED = (
    "unfold_grad",
    "unfold",
    "relu_grad_v3",
    "stft",
    "istft",
    "farthest_point_sample",
    "three_nn",
    "knn_point",
    "chamfer_distance",
    "query_ball_point",
    "group_point",
    "three_interpolate",
)


def _cell(value: float | None, form: str, width: int) -> str:
    return ("" if value is None or math.isnan(value) else format(value, form)).rjust(width)


def line(row: Row) -> str:
    cells = [
        (row.ms, ".3f", 9),
        (row.spread, ".0%", 7),
        (row.gb_per_s, ".1f", 6),
        (row.share_of_stream, ".0%", 7),
        (row.compile_s, ".1f", 10),
        (row.peak_mb, ".0f", 8),
        (row.peer_ms, ".3f", 9),
        (row.ratio, ".2f", 7),
    ]
    labels = f"{row.group:<32}{row.case:<27}{row.mode:<9}{row.backend:<11}"
    return f"{labels}{''.join(_cell(*cell) for cell in cells)}  {row.peer}"


def _over_runs(runs: Sequence[Sequence[float]], form: str) -> str:
    """The median over the runs of the geometric mean, its range, and the worst case's median."""
    if not all(runs):
        return ""
    means = [statistics.geometric_mean(run) for run in runs]
    worst = min(map(statistics.median, zip(*runs)))
    middle, low, high = (format(pick(means), form) for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high}), worst {worst:{form}}"


def summary(rows: Sequence[Row]) -> str:
    groups: dict[tuple[str, str, str], dict[int, list[Row]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for row in rows:
        if not math.isnan(row.ratio):
            groups[row.group, row.mode, row.backend][row.run].append(row)
    lines = [f"{'operator':<32}{'mode':<9}{'back end':<11}{'times faster':<38}share of the stream"]
    for (group, mode, backend), runs in sorted(groups.items()):
        ratios = _over_runs([[row.ratio for row in run] for run in runs.values()], ".2f")
        shares = _over_runs(
            [[row.share_of_stream for row in run if row.share_of_stream] for run in runs.values()],
            ".0%",
        )
        lines.append(f"{group:<32}{mode:<9}{backend:<11}{ratios:<38}{shares}")
    return "\n".join(lines)


def save_json(path: Path, machine: dict[str, Any], rows: Sequence[Row]) -> None:
    records = [{**dataclasses.asdict(row), "ratio": row.ratio} for row in rows]
    # JSON has no NaN.
    records = [
        {key: None if value != value else value for key, value in r.items()} for r in records
    ]
    path.write_text(json.dumps({"machine": machine, "rows": records}, indent=1) + "\n")


def save_chart(path: Path, title: str, rows: Sequence[Row]) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    timed = [row for row in rows if not math.isnan(row.ratio)]
    headline = [
        r for r in timed if (r.mode, r.backend) == ("graph", "native") and r.group in _CHARTED
    ]
    cases = defaultdict(list)
    for row in sorted(headline, key=lambda row: _CHARTED.index(row.group)) or timed:
        cases[row.group, row.case, row.mode, row.backend].append(row)
    shown = [sorted(runs, key=lambda row: row.ratio)[len(runs) // 2] for runs in cases.values()]
    figure = Figure(figsize=(9, 1.3 + 0.17 * len(shown)), layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=colormaps["tab20"](range(20)))
    for group in dict.fromkeys(row.group for row in shown):
        places = [place for place, row in enumerate(shown) if row.group == group]
        label = f"{group} against {shown[places[0]].peer}"
        bars = axes.barh(places, [shown[place].ratio for place in places], label=label)
        axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
    axes.set_yticks(range(len(shown)), [row.case for row in shown], fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times faster than the peer (whole calls)", ylim=(len(shown), -1))
    axes.set_title(title, fontsize=10)
    if shown:
        figure.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)
