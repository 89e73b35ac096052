"""sweep.png and weights.png, for the runs that they apply to."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.drawing import MAX_CURVES, add_legend, line, panels
from corlbench.results.rows import short_labels


def plot_sweep(standings: Standings) -> Figure | None:
    """The ranking metric against the swept number that has the most values."""
    values: dict[str, set[Any]] = defaultdict(set)
    for row in standings.ranked:
        for key in (*row.swept, *row.conditions):
            if type(value := row.settings.get(key)) in (int, float):
                values[key].add(value)
    key = max(values, key=lambda key: len(values[key]), default="")
    if len(values[key]) < 2:
        return None
    curves, labels = defaultdict(list), short_labels(standings.ranked, without=[key])
    for row in standings.ranked:
        if key in (*row.swept, *row.conditions) and type(row.settings[key]) in (int, float):
            curves[labels[row]].append([row.settings[key], *standings.interval(row, standings.ranking)])
    figure, (axes,) = panels(1)
    for number, label in enumerate(list(curves)[:MAX_CURVES]):
        line(axes, number, label, *np.array(sorted(curves[label])).T)
    ticks = np.array(sorted(values[key]))
    if ticks[0] > 0 and ticks[-1] > 30 * ticks[0]:
        axes.set_xscale("log")
    elif len(ticks) <= 10 and np.diff(ticks).min() > np.ptp(ticks) / 25:
        axes.set_xticks(ticks)
    axes.set(xlabel=key, ylabel=standings.ranking)
    axes.set_title(f"{standings.run.about.name}: mean over seeds with 95% intervals", loc="left")
    return add_legend(figure)


def plot_weights(standings: Standings) -> Figure | None:
    """What each forecasting method or strategy makes of the past, at the stream's end."""
    rows = standings.run.about.rows
    labels = short_labels(rows, without=rows[0].conditions)
    curves = {label: np.array(row.facts.stage_weights) for row, label in labels.items() if row.facts.stage_weights}
    if not curves:
        return None
    figure, (axes,) = panels(1)
    for number, label in enumerate(list(curves)[:MAX_CURVES]):
        line(axes, number, label, np.arange(1, len(curves[label]) + 1), curves[label])
    axes.axhline(0, color="0.35", linewidth=0.8)
    # A short window's weights tower over the lobes of the others, so small weights get a scale of their own.
    typical = 1 / max(map(len, curves.values()))
    if max(weights.max() for weights in curves.values()) > 50 * typical:
        axes.set_yscale("asinh", linear_width=2 * typical)
    axes.set(xlabel="Episode" if rows[0].facts.on_policy else "Stage", ylabel="Weight in the last forecast")
    axes.set_title(f"{standings.run.about.name}: how much the past counts", loc="left")
    return add_legend(figure)
