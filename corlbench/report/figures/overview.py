"""Figures that set rows side by side: score against cost, and methods across boards."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from corlbench.report.analysis.comparison import Across, brief_names
from corlbench.report.analysis.intervals import mean_interval
from corlbench.report.analysis.labels import Label, by_mean_place, labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.curves import draw_curves
from corlbench.report.figures.drawing import (
    COLUMN,
    MAX_CURVES,
    PAGE,
    add_legend,
    line,
    over_seeds,
    panels,
    pens_by_row,
    pens_for,
    wrapped,
)
from corlbench.report.figures.sweeps import draw_sweep, swept_number
from corlbench.report.figures.tasks import draw_tasks

_MAX_PANELS, _MAX_METHODS = 16, 7


def plot_cost(standings: Standings) -> Figure | None:
    if not standings.ranked:
        return None
    name = f"{standings.run.about.name} {standings.ranked[0].stated_conditions}".strip()
    figure, (axes,) = panels(f"{name}: {standings.ranking} against time. {over_seeds(standings.run.cells)}")
    for row, pen in pens_by_row(labels(standings.boards[0], standings.looks)).items():
        (mean, low, _), seconds = standings.interval(row, standings.ranking), standings.seconds(row).mean()
        axes.errorbar(seconds, mean, mean - low, fmt=pen.marker, ms=3.5, color=pen.colour, label=pen.text)
    axes.update_datalim([(0, 0)], updatey=False)  # or rows of much the same time get no margin on the right
    axes.set(xlabel="Seconds per seed, with evaluation", xlim=0)
    axes.set_ylabel(standings.ranking_title, parse_math=False)
    return add_legend(figure)


def plot_environments(all_standings: Sequence[Standings]) -> Figure | None:
    """A panel for each scenario, with its sweep, its tasks or its returns."""
    if not (shown := [standings for standings in all_standings if standings.ranked][:_MAX_PANELS]):
        return None
    keys, every = list(map(swept_number, shown)), [row for standings in shown for row in standings.ranked]
    named = [
        labels(own.ranked if key else own.boards[0], own.looks, [key], every)
        for own, key in zip(shown, keys, strict=True)
    ]
    methods = by_mean_place([list(own.values()) for own in named])
    caption = f"A panel for each scenario. {over_seeds(pd.concat([own.run.cells for own in shown]))}"
    is_crowded = any(len(set(own.values())) > _MAX_METHODS for own in named)
    most = _MAX_METHODS if is_crowded else MAX_CURVES
    if len(methods) > most:
        caption += f" The {most} methods that rank best."
    figure, all_axes = panels(caption, len(shown), most_columns=4, height=1.5)
    names = brief_names([standings.run.about.name for standings in shown])
    for axes, standings, key, own, name in zip(all_axes, shown, keys, named, names, strict=True):
        own_pens = pens_by_row(own, methods[:most])
        if key:
            draw_sweep(axes, standings, own_pens, key)
        else:
            (draw_tasks if standings.ranked[0].facts.stage_tasks else draw_curves)(axes, standings, own_pens)
        axes.set_title(name)
    return add_legend(figure)


def plot_scores(across: Across) -> Figure:
    """The best methods on each board, after their scores over all."""
    caption = f"The {across.scale}: its interquartile mean (IQM), and its mean on each board. Lines are 95% intervals."
    figure, (axes,) = panels(caption)
    figure.set_figwidth(PAGE)
    pens, places = pens_for(list(across.scores)[:_MAX_METHODS]), np.array([-0.4, *range(1, across.boards + 1)])
    width = 0.84 / len(pens)
    for number, (method, pen) in enumerate(pens.items()):
        means, lows, highs = np.transpose([across.iqm(method), *map(mean_interval, across.scores[method].T)])
        x = places + (number - (len(pens) - 1) / 2) * width
        axes.bar(x, means, width, color=pen.colour, label=pen.text)
        axes.vlines(x, lows, highs, color="0.15", linewidth=0.5)
    headings = ["IQM", *(column.heading for column in across.columns)]
    if max(len(word) for text in headings for word in text.replace("-", " ").split()) * len(headings) < 130:
        axes.set_xticks(places, [text.replace("-", "-\n").replace(" ", "\n") for text in headings], parse_math=False)
    else:
        axes.set_xticks(places, headings, rotation=40, ha="right", parse_math=False)
    axes.get_xticklabels()[0].set_fontweight("bold")
    axes.axvline(0.3, color="0.6", linewidth=0.6)
    axes.axhline(0, color="0.15", linewidth=0.6)
    axes.grid(False, axis="x")
    axes.set(ylabel="Score", xlim=(-1, across.boards + 0.6))
    return add_legend(figure)


def plot_iqm(across: Across) -> Figure:
    caption = f"The interquartile mean of the {across.scale}, over {across.boards} boards, with 95% intervals."
    figure, axes = _intervals(caption, across, {method: across.iqm(method) for method in across.scores})
    axes.set_xlabel("IQM")
    return figure


def plot_improvement(across: Across) -> Figure | None:
    best, *rivals = across.scores
    if not rivals:
        return None
    caption = f"The chance that a run of {best.text} does better than one of each other method, with 95% intervals."
    figure, axes = _intervals(caption, across, {rival: across.improvement(best, rival) for rival in rivals})
    axes.axvline(0.5, color="0.35", linewidth=0.8)
    axes.set(xlim=(-0.02, 1.02), xlabel="Probability of improvement")
    return figure


def plot_profiles(across: Across) -> Figure:
    every = np.concatenate([scores.ravel() for scores in across.scores.values()])
    thresholds = np.linspace(every.min() - 1, every.max() + 1, 100)
    figure, (axes,) = panels(f"Profiles of the {across.scale}, over {across.boards} boards, with 95% bands.")
    for method, pen in pens_for(across.scores).items():
        line(axes, pen, thresholds, *across.profile(method, thresholds))
    axes.set(xlabel="Score", ylabel="Share of runs that score more")
    return add_legend(figure)


def _intervals(caption: str, across: Across, figures: Mapping[Label, Sequence[float]]) -> tuple[Figure, Axes]:
    texts, pens = [wrapped(method.text, COLUMN / 2) for method in figures], pens_for(across.scores)
    lines = 1 + max(text.count("\n") for text in texts)
    figure, (axes,) = panels(caption, height=0.2 + (0.07 + 0.115 * lines) * len(texts))
    for place, (method, (value, low, high)) in enumerate(figures.items()):
        axes.plot([low, high], [place, place], color=pens[method].colour, linewidth=5, alpha=0.4, solid_capstyle="butt")
        axes.plot(value, place, "o", ms=4, color=pens[method].colour)
    axes.set_yticks(range(len(texts)), texts, parse_math=False)
    axes.set_ylim(len(texts) - 0.5, -0.5)
    return figure, axes
