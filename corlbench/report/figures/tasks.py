"""Figures of a stream of tasks: curves for each task, and a heat map for each row. They show the first board."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from corlbench.report.analysis.intervals import margin
from corlbench.report.analysis.standings import Standings, matrix
from corlbench.report.figures.drawing import MAX_CURVES, add_legend, line
from corlbench.results.rows import Row, short_labels

_MAX_TASKS, _MAX_MAPS, _MAX_NUMBERED = 20, 12, 12


def plot_task_curves(standings: Standings) -> Figure:
    """Means over seeds with 95% intervals. A task's own stages are shaded."""
    rows, labels = standings.boards[0][:MAX_CURVES], short_labels(standings.boards[0])
    stage_tasks, (column, quantity) = rows[0].facts.stage_tasks, _quantity(standings)
    tasks = list(dict.fromkeys(stage_tasks))
    if len(tasks) > _MAX_TASKS:
        return _plot_own_tasks(standings)
    figure, panels = _grid(len(tasks), 5 if len(tasks) > 6 else 3, height=2.2)
    scored = {row: matrix(standings.records_of(row)) for row in rows}
    for axes, task in zip(panels, tasks, strict=True):
        for number, (row, own) in enumerate(scored.items()):
            _curve(axes, number, labels[row], own[own["task"] == task], column)
        for stage in np.flatnonzero(np.array(stage_tasks) == task).tolist():
            axes.axvspan(stage, stage + 1, color="0.9", zorder=0)
        axes.set_title(task, loc="left", fontsize=10, parse_math=False)
        axes.set_xlim(-0.3, len(stage_tasks) + 0.3)
        if column == "success":
            axes.set_ylim(-0.05, 1.05)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(quantity)
    panels[-1].set_xlabel("Stages completed")
    figure.suptitle(f"{_title(standings)}, with 95% intervals. A task's own stages are grey", x=0.01, ha="left")
    return add_legend(figure)


def _plot_own_tasks(standings: Standings) -> Figure:
    """For more tasks than can have a panel each."""
    labels, (column, quantity) = short_labels(standings.boards[0]), _quantity(standings)
    figure, (axes,) = _grid(1, 1, height=4)
    for number, row in enumerate(standings.boards[0][:MAX_CURVES]):
        scored = matrix(standings.records_of(row))
        is_own = scored["task"] == np.array(["", *row.facts.stage_tasks])[scored["stage"]]
        _curve(axes, number, labels[row], scored[is_own], column)
    axes.set(xlabel="Stages completed", ylabel=f"{quantity} on the stage's own task")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{_title(standings)}, with 95% intervals", x=0.01, ha="left")
    return add_legend(figure)


def _curve(axes: Axes, number: int, label: str, scored: pd.DataFrame, column: str) -> None:
    points = scored.groupby("stage")[column].agg(["mean", "std", "count"])
    margins = margin(points["std"].to_numpy(), points["count"].to_numpy())
    line(axes, number, label, points.index, points["mean"], points["mean"] - margins, points["mean"] + margins)


def plot_matrix(standings: Standings) -> Figure | None:
    """Each task's mean after each stage. What was not scored is blank."""
    if not (standings.ranked and standings.ranked[0].facts.stage_tasks):
        return None
    rows, labels = standings.boards[0][:_MAX_MAPS], short_labels(standings.boards[0])
    column, quantity = _quantity(standings)
    tables = {row: _table(standings, row, column) for row in rows}
    every = np.concatenate([table.to_numpy().ravel() for table in tables.values()])
    low, high = (0, 1) if column == "success" or np.isnan(every).all() else (np.nanmin(every), np.nanmax(every))
    figure, panels = _grid(len(rows), 3, height=3.5, shared=True)
    for axes, (row, table) in zip(panels, tables.items(), strict=True):
        image = axes.imshow(table, vmin=low, vmax=high, cmap="viridis", aspect="auto")
        axes.set_title(labels[row], loc="left", fontsize=10, parse_math=False)
        axes.yaxis.set_major_locator(MaxNLocator(_MAX_NUMBERED, integer=True))
        if table.shape[1] <= _MAX_TASKS:
            axes.set_xticks(range(table.shape[1]), table.columns, rotation=60, ha="right", fontsize=8, parse_math=False)
        for (stage, task), value in np.ndenumerate(table if max(table.shape) <= _MAX_NUMBERED else ()):
            if not math.isnan(value):
                text, ink = f"{value:.{2 if high - low < 10 else 0}f}", "w" if value < (low + high) / 2 else "k"
                axes.text(task, stage, text.removeprefix("0") or "0", ha="center", va="center", fontsize=6.5, color=ink)
    panels[0].set_ylabel("Stages completed")
    figure.colorbar(image, ax=panels, label=quantity, shrink=0.6, aspect=30)
    figure.suptitle(_title(standings), x=0.01, ha="left")
    return figure


def _table(standings: Standings, row: Row, column: str) -> pd.DataFrame:
    means = matrix(standings.records_of(row)).pivot_table(column, "stage", "task")
    return means.reindex(index=range(row.facts.stages + 1), columns=list(dict.fromkeys(row.facts.stage_tasks)))


def _quantity(standings: Standings) -> tuple[str, str]:
    success = standings.run.records.get("success")
    return ("success", "Success rate") if success is not None and success.notna().all() else ("return", "Return")


def _title(standings: Standings) -> str:
    seeds = standings.run.records["seed"].nunique()
    return f"{standings.run.about.name}: {f'mean of {seeds} seeds' if seeds > 1 else 'one seed'}"


def _grid(count: int, most_columns: int, height: float, shared: bool = False) -> tuple[Figure, Sequence[Axes]]:
    columns = min(count, most_columns)
    lines = math.ceil(count / columns)
    figure = Figure(figsize=(11, 1.2 + height * lines), layout="constrained")
    panels = list(figure.subplots(lines, columns, sharey=shared, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]
