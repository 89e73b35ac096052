"""sweep.png and weights.png, for the runs that they apply to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import SymmetricalLogLocator

from corlbench.report.analysis.labels import Label, labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.drawing import (
    MAX_STREAMS,
    Pen,
    add_legend,
    line,
    over_seeds,
    panels,
    pens_by_row,
    pens_for,
)
from corlbench.results.rows import Row
from corlbench.util.wording import as_title


def plot_sweep(standings: Standings) -> Figure | None:
    if not (key := swept_number(standings)):
        return None
    caption = f"{standings.run.about.name}: {standings.ranking} against {key}. {over_seeds(standings.run.cells)}"
    figure, (axes,) = panels(caption)
    rows = [row for row in standings.ranked if _has_number(row, key)]
    draw_sweep(axes, standings, pens_by_row(labels(rows, standings.looks, without=[key])), key)
    return add_legend(figure)


def swept_number(standings: Standings) -> str:
    """The swept setting that has the most numbers as values, if any has two."""
    values: dict[str, set[Any]] = defaultdict(set)
    for row in standings.ranked:
        for key in (*row.swept, *row.conditions):
            if _has_number(row, key):
                values[key].add(row.settings[key])
    return max((key for key in values if len(values[key]) > 1), key=lambda key: len(values[key]), default="")


def _has_number(row: Row, key: str) -> bool:
    return key in (*row.swept, *row.conditions) and type(row.settings.get(key)) in (int, float)


def draw_sweep(axes: Axes, standings: Standings, pens: Mapping[Row, Pen], key: str) -> None:
    """The ranking metric against that setting."""
    curves = defaultdict(list)
    for row, pen in pens.items():
        if _has_number(row, key):
            curves[pen].append([row.settings[key], *standings.interval(row, standings.ranking)])
    for pen, points in curves.items():
        line(axes, pen, *np.array(sorted(points)).T)
    ticks = np.unique([row.settings[key] for row in standings.ranked if _has_number(row, key)])
    if ticks[0] > 0 and ticks[-1] > 30 * ticks[0]:
        axes.set_xscale("log")
    elif len(ticks) <= 10 and np.diff(ticks).min() > np.ptp(ticks) / 15:
        axes.set_xticks(ticks)
    axes.set_xlabel(as_title(key.removeprefix("stream.").removeprefix("budget.")), parse_math=False)
    axes.set_ylabel(standings.ranking_title, parse_math=False)


def plot_weights(standings: Standings) -> Figure | None:
    """What each forecasting method or strategy makes of the past, at the stream's end."""
    rows = standings.run.about.rows
    points: dict[str, dict[Label, Sequence[float]]] = defaultdict(dict)
    for row, label in labels(rows, standings.looks, without=rows[0].conditions).items():
        if row.facts.stage_weights:
            points[row.stated_conditions][label] = row.facts.stage_weights
    if not points:
        return None
    first, *others = points.values()
    distinct = [("", first)] if all(own == first for own in others) else list(points.items())
    shown = distinct[:MAX_STREAMS]
    caption = f"{standings.run.about.name}: how much each part of the past counts."
    if len(shown) < len(distinct):
        caption += f" The first {len(shown)} of the sweep's {len(distinct)} points."
    figure, all_axes = panels(caption, len(shown), most_columns=3)
    pens = pens_for(label for _, curves in shown for label in curves)
    for axes, (point, curves) in zip(all_axes, shown, strict=True):
        _draw_weights(axes, {pens[label]: weights for label, weights in curves.items() if label in pens})
        axes.set(xlabel="Episode" if rows[0].facts.on_policy else "Stage", ylabel="Weight in the last forecast")
        axes.set_title(point, parse_math=False)
    return add_legend(figure)


def _draw_weights(axes: Axes, curves: Mapping[Pen, Sequence[float]]) -> None:
    for pen, weights in curves.items():
        line(axes, pen, np.arange(1, len(weights) + 1), weights)
    axes.axhline(0, color="0.35", linewidth=0.8)
    # A short window's weights tower over the lobes of the others, so small weights get a scale of their own.
    typical = 1 / max(map(len, curves.values()), default=1)
    if max(map(max, curves.values()), default=0) > 50 * typical:
        axes.set_yscale("asinh", linear_width=2 * typical)
        # Its own ticks go on towards 0, where they overlap.
        axes.yaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=10 ** np.ceil(np.log10(2 * typical))))
        axes.minorticks_off()
