"""Figures of a stream of tasks: curves for each task, and a heat map for each row. They show the first board."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from corlbench.report.analysis.intervals import margin
from corlbench.report.analysis.labels import labels
from corlbench.report.analysis.standings import Standings, matrix
from corlbench.report.figures.drawing import (
    IN_ONE_COLUMN,
    PAGE,
    Pen,
    add_legend,
    line,
    over_seeds,
    panels,
    pens_by_row,
    wrapped,
)
from corlbench.results.rows import Row

_MAX_TASKS, _MAX_MAPS, _MAX_NUMBERED = 20, 12, 10


def plot_task_curves(standings: Standings) -> Figure:
    pens, (column, quantity) = _pens(standings), _quantity(standings)
    stage_tasks = standings.ranked[0].facts.stage_tasks
    tasks = list(dict.fromkeys(stage_tasks))
    if len(tasks) > _MAX_TASKS:
        return _plot_own_tasks(standings)
    caption = f"{standings.run.about.name}: each task, whose own stages are grey. {over_seeds(standings.run.cells)}"
    figure, all_axes = panels(caption, len(tasks), 5 if len(tasks) > 6 else 3, height=1.4)
    scored = {row: matrix(standings.records_of(row)) for row in pens}
    for axes, task in zip(all_axes, tasks, strict=True):
        for row, own in scored.items():
            _curve(axes, pens[row], own[own["task"] == task], column)
        for stage in np.flatnonzero(np.array(stage_tasks) == task).tolist():
            axes.axvspan(stage, stage + 1, color="0.9", zorder=0)
        axes.set_title(task, parse_math=False)
        axes.set_xlim(-0.3, len(stage_tasks) + 0.3)
        if column == "success":
            axes.set_ylim(-0.05, 1.05)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    all_axes[0].set_ylabel(quantity)
    all_axes[-1].set_xlabel("Stages completed")
    return add_legend(figure)


def draw_tasks(axes: Axes, standings: Standings, pens: Mapping[Row, Pen]) -> None:
    """In one panel. So many tasks that they get no panel each are there to test learning, not remembering."""
    is_many = len(set(standings.ranked[0].facts.stage_tasks)) > _MAX_TASKS
    (_draw_own_tasks if is_many else _draw_final_tasks)(axes, standings, pens)


def _plot_own_tasks(standings: Standings) -> Figure:
    """For more tasks than can have a panel each."""
    figure, (axes,) = panels(f"{standings.run.about.name}: each stage's own task. {over_seeds(standings.run.cells)}")
    _draw_own_tasks(axes, standings, _pens(standings))
    return add_legend(figure)


def _draw_own_tasks(axes: Axes, standings: Standings, pens: Mapping[Row, Pen]) -> None:
    column, quantity = _quantity(standings)
    for row, pen in pens.items():
        scored = matrix(standings.records_of(row))
        _curve(axes, pen, scored[scored["task"] == np.array(["", *row.facts.stage_tasks])[scored["stage"]]], column)
    axes.set(xlabel="Stages completed", ylabel=f"{quantity} on the latest task")


def _draw_final_tasks(axes: Axes, standings: Standings, pens: Mapping[Row, Pen]) -> None:
    """Each task after the last stage."""
    column, quantity = _quantity(standings)
    for row, pen in pens.items():
        numbers = {task: number for number, task in enumerate(dict.fromkeys(row.facts.stage_tasks), 1)}
        scored = matrix(standings.records_of(row))
        last = scored[scored["stage"] == row.facts.stages]
        _curve(axes, pen, last.assign(number=last["task"].map(numbers)), column, x="number")
    axes.set(xlabel="Task, in order of arrival", ylabel=f"{quantity} at the end")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _pens(standings: Standings) -> dict[Row, Pen]:
    return pens_by_row(labels(standings.boards[0], standings.looks))


def _curve(axes: Axes, pen: Pen, scored: pd.DataFrame, column: str, x: str = "stage") -> None:
    points = scored.groupby(x)[column].agg(["mean", "std", "count"])
    margins = margin(points["std"].to_numpy(), points["count"].to_numpy())
    band = np.array([points["mean"] - margins, points["mean"] + margins])
    line(axes, pen, points.index, points["mean"], *(band.clip(0, 1) if column == "success" else band))


def plot_matrix(standings: Standings) -> Figure | None:
    if not (standings.ranked and standings.ranked[0].facts.stage_tasks):
        return None
    named, (column, quantity) = labels(standings.boards[0], standings.looks), _quantity(standings)
    tables = {row: _table(standings, row, column) for row in standings.boards[0][:_MAX_MAPS]}
    every = np.concatenate([table.to_numpy().ravel() for table in tables.values()])
    low, high = (0, 1) if column == "success" or np.isnan(every).all() else (np.nanmin(every), np.nanmax(every))
    caption = f"{standings.run.about.name}: each task after each stage, as a mean over seeds. Blanks were not scored."
    figure, all_axes = panels(caption, len(tables), 3, height=2.1)
    for axes, (row, table) in zip(all_axes, tables.items(), strict=True):
        image = axes.imshow(table, vmin=low, vmax=high, cmap="viridis", aspect="auto")
        axes.grid(False)
        axes.set_title(wrapped(named[row].text, PAGE / 4), parse_math=False)
        axes.yaxis.set_major_locator(MaxNLocator(_MAX_NUMBERED, integer=True))
        if table.shape[1] <= _MAX_TASKS:
            axes.set_xticks(range(table.shape[1]), table.columns, rotation=60, ha="right", size=6, parse_math=False)
        is_numbered = max(row.facts.stages, table.shape[1]) <= _MAX_NUMBERED
        for (stage, task), value in np.ndenumerate(table if is_numbered else ()):
            if not math.isnan(value):
                text, ink = f"{value:.{1 if high - low < 10 else 0}f}", "w" if value < (low + high) / 2 else "k"
                axes.text(task, stage, text.removeprefix("0") or "0", ha="center", va="center", size=5, color=ink)
    all_axes[0].set_ylabel("Stages completed")
    beside = all_axes[:1] if IN_ONE_COLUMN.get() else all_axes
    figure.colorbar(image, ax=beside, label=quantity, shrink=0.6, aspect=30)
    return figure


def _table(standings: Standings, row: Row, column: str) -> pd.DataFrame:
    means = matrix(standings.records_of(row)).pivot_table(column, "stage", "task")
    return means.reindex(index=range(row.facts.stages + 1), columns=list(dict.fromkeys(row.facts.stage_tasks)))


def _quantity(standings: Standings) -> tuple[str, str]:
    success = standings.run.records.get("success")
    return ("success", "Success rate") if success is not None and success.notna().all() else ("return", "Return")
