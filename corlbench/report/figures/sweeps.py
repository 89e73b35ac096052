"""sweep.png and weights.png, for the runs that they apply to."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from corlbench.report.analysis.labels import labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.drawing import Pen, add_legend, line, over_seeds, panels, pens_by_row, pens_for
from corlbench.results.rows import Row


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
    axes.set(xlabel=key, ylabel=standings.ranking)


def plot_weights(standings: Standings) -> Figure | None:
    """What each forecasting method or strategy makes of the past, at the stream's end."""
    rows = standings.run.about.rows
    named = labels(rows, standings.looks, without=rows[0].conditions)
    curves = {label: np.array(row.facts.stage_weights) for row, label in named.items() if row.facts.stage_weights}
    if not curves:
        return None
    figure, (axes,) = panels(f"{standings.run.about.name}: how much each part of the past counts.")
    for label, pen in pens_for(curves).items():
        line(axes, pen, np.arange(1, len(curves[label]) + 1), curves[label])
    axes.axhline(0, color="0.35", linewidth=0.8)
    # A short window's weights tower over the lobes of the others, so small weights get a scale of their own.
    typical = 1 / max(map(len, curves.values()))
    if max(weights.max() for weights in curves.values()) > 50 * typical:
        axes.set_yscale("asinh", linear_width=2 * typical)
    axes.set(xlabel="Episode" if rows[0].facts.on_policy else "Stage", ylabel="Weight in the last forecast")
    return add_legend(figure)
