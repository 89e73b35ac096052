"""Figures that set rows side by side: score against cost, and methods across boards."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from corlbench.report.analysis.comparison import Across
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.drawing import MAX_CURVES, add_legend, colour, line, panels
from corlbench.results.rows import short_labels


def plot_cost(standings: Standings) -> Figure | None:
    if not standings.ranked:
        return None
    rows = standings.boards[0][:MAX_CURVES]
    figure, (axes,) = panels(1)
    for number, (row, label) in enumerate(short_labels(rows).items()):
        mean, low, _ = standings.interval(row, standings.ranking)
        marker = "o" if number < 10 else "s"
        axes.errorbar(standings.seconds(row).mean(), mean, mean - low, fmt=marker, color=colour(number), label=label)
    axes.set(xlabel="Seconds per seed, with evaluation", ylabel=standings.ranking, xlim=0)
    where = f" ({rows[0].stated_conditions})" if rows[0].conditions else ""
    axes.set_title(f"{standings.run.about.name}{where}: score against cost", loc="left", parse_math=False)
    return add_legend(figure)


def plot_iqm(across: Across) -> Figure:
    figure, axes = _intervals(list(across.scores), [across.iqm(method) for method in across.scores])
    axes.set_xlabel(f"Interquartile mean of the {across.scale}")
    return figure


def plot_improvement(across: Across) -> Figure | None:
    best, *rivals = across.scores
    if not rivals:
        return None
    figure, axes = _intervals(rivals, [across.improvement(best, rival) for rival in rivals], first_colour=1)
    axes.axvline(0.5, color="0.35", linewidth=0.8)
    axes.set_xlim(-0.02, 1.02)
    axes.set_xlabel(f"Probability that {best} does better", parse_math=False)
    return figure


def plot_profiles(across: Across) -> Figure:
    every = np.concatenate([scores.ravel() for scores in across.scores.values()])
    thresholds = np.linspace(every.min() - 1, every.max() + 1, 100)
    figure, (axes,) = panels(1)
    for number, method in enumerate(across.scores):
        line(axes, number, method, thresholds, *across.profile(method, thresholds))
    axes.set(xlabel=across.scale.capitalize(), ylabel="Share of runs that score more")
    axes.set_title(f"Performance profiles over {across.boards} boards, with 95% bands", loc="left")
    return add_legend(figure)


def _intervals(labels: Sequence[str], figures: Sequence[Sequence[float]], first_colour: int = 0) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(1)
    figure.set_figheight(1 + 0.3 * len(labels))
    for place, (value, low, high) in enumerate(figures):
        axes.plot([low, high], [place, place], color=colour(place + first_colour), linewidth=6, alpha=0.4)
        axes.plot(value, place, "o", color=colour(place + first_colour))
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure, axes
