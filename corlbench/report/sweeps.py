"""sweep.png and weights.png, for the runs that they apply to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from corlbench.report.drawing import MAX_CURVES, add_legend, line, panels
from corlbench.scenario.combinations import Combination, short_labels


def plot_sweep(name: str, leaderboard: pd.DataFrame, ranked: Sequence[Combination], metric: str) -> Figure | None:
    """The metric against the swept number that has the most values."""
    values: dict[str, set[Any]] = defaultdict(set)
    for combination in ranked:
        for key in combination.swept:
            if type(value := combination.settings.get(key)) in (int, float):
                values[key].add(value)
    key = max(values, key=lambda key: len(values[key]), default="")
    if len(values[key]) < 2:
        return None
    curves, labels = defaultdict(list), short_labels(ranked, without=[key])
    for combination, figures in zip(
        ranked, leaderboard[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy(), strict=True
    ):
        if key in combination.swept:
            curves[labels[combination]].append([combination.settings[key], *figures])
    figure, (axes,) = panels(1)
    for number, label in enumerate(list(curves)[:MAX_CURVES]):
        line(axes, number, label, *np.array(sorted(curves[label])).T)
    ticks = np.array(sorted(values[key]))
    if ticks[0] > 0 and ticks[-1] > 30 * ticks[0]:
        axes.set_xscale("log")
    elif len(ticks) <= 10 and np.diff(ticks).min() > np.ptp(ticks) / 25:
        axes.set_xticks(ticks)
    axes.set(xlabel=key, ylabel=metric)
    axes.set_title(f"{name}: mean over seeds with 95% intervals", loc="left")
    return add_legend(figure)


def plot_weights(name: str, combinations: Sequence[Combination]) -> Figure | None:
    """What each forecasting method or strategy makes of the past, at the stream's end."""
    curves = {}
    for combination, label in short_labels(combinations, without=list(combinations[0].conditions.params)).items():
        for weigh in [combination.method.stage_weights, *(s.stage_weights for s in combination.strategies)]:
            if label not in curves and (weights := weigh(len(combination.stream))) is not None:
                curves[label] = weights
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
    axes.set(
        xlabel="Episode" if combinations[0].stream.spec.on_policy else "Stage", ylabel="Weight in the last forecast"
    )
    axes.set_title(f"{name}: how much the past counts", loc="left")
    return add_legend(figure)
