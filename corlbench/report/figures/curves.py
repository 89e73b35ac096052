"""returns.png: a curve by stage for each row of the leaderboard."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from corlbench.report.analysis.intervals import margin
from corlbench.report.analysis.labels import labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.drawing import (
    IN_ONE_COLUMN,
    MAX_CURVES,
    MAX_STREAMS,
    PAGE,
    Pen,
    add_legend,
    line,
    over_seeds,
    panels,
    pens_by_row,
)
from corlbench.report.figures.tasks import plot_task_curves
from corlbench.results.rows import Row
from corlbench.util.settings import format_settings

_MAX_POINTS, _MOST_IN_A_COLUMN = 100, 8
_PROBES = {"probe_q": "Q on the probed data", "probe_v": "V on the probed data"}


def plot_returns(standings: Standings) -> Figure | None:
    """A panel for each stream of a sweep, or for each probe."""
    ranked, records = standings.ranked, standings.run.records
    if not ranked:
        return None
    if ranked[0].facts.stage_tasks:
        return plot_task_curves(standings)
    swept = [key for key in ranked[0].conditions if key.startswith("stream.")]
    by_stream = defaultdict(list)
    for row in ranked:
        by_stream[format_settings({key: row.settings[key] for key in swept})].append(row)
    probes = [column for column in _PROBES if column in records and len(by_stream) == 1]
    shown = [(stream, "return") for stream in list(by_stream)[:MAX_STREAMS]]
    shown += [(shown[0][0], column) for column in probes]
    named = labels(ranked, standings.looks, without=swept)
    caption = f"{standings.run.about.name}: the return as training goes on. {over_seeds(standings.run.cells)}"
    if len(set(named.values())) > MAX_CURVES or len(by_stream) > MAX_STREAMS:
        caption += " The first rows only."
    figure, all_axes = panels(caption, len(shown), most_columns=3)
    if len(set(named.values())) > _MOST_IN_A_COLUMN and len(shown) == 1 and not IN_ONE_COLUMN.get():
        figure.set_size_inches(PAGE, 2.8)
    for axes, (stream, column) in zip(all_axes, shown, strict=True):
        draw_curves(
            axes, standings, pens_by_row({row: named[row] for row in by_stream[stream]}, named.values()), column
        )
        axes.set_title(stream, parse_math=False)
    return add_legend(figure)


def draw_curves(axes: Axes, standings: Standings, pens: Mapping[Row, Pen], column: str = "return") -> None:
    for number, (row, pen) in enumerate(pens.items(), 1):
        records = _placed(standings.records_of(row))
        _curve(axes, records, column, pen)
        if number == len(pens) and column == "return":
            _references(axes, records)
    facts = standings.ranked[0].facts
    quantity = "Return" if facts.scored_by == "environment" else f"Return: {facts.scored_by}"
    axes.set_ylabel(_PROBES.get(column, quantity), parse_math=False)
    axes.set_xlabel("Episodes played" if facts.on_policy else "Stages completed")
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _placed(records: pd.DataFrame) -> pd.DataFrame:
    """Give each record its x. Long streams are averaged in bins, since a single episode's return is mostly noise."""
    steps = records.groupby("stage")["step"].transform("max").clip(lower=1)
    x = records["stage"].where(records["stage_end"], records["stage"] - 1 + records["step"] / steps)
    if len(records) and (width := records["stage"].max() // _MAX_POINTS) > 1:
        x = (x.clip(upper=records["stage"].max() - 1) // width + 0.5) * width
    return records.assign(x=x)


def _curve(axes: Axes, records: pd.DataFrame, column: str, pen: Pen) -> None:
    per_seed = records.groupby(["x", "seed"])[column].mean().dropna()
    if not per_seed.empty:
        points = per_seed.groupby("x").agg(["mean", "std", "count"])
        margins = margin(points["std"].to_numpy(), points["count"].to_numpy())
        line(axes, pen, points.index, points["mean"], points["mean"] - margins, points["mean"] + margins)


def _references(axes: Axes, records: pd.DataFrame) -> None:
    if "data_return" in records and records["data_return"].notna().any():
        quality = records[records["stage"] > 0].groupby("stage")["data_return"].first()
        edges = np.arange(len(quality) + 1)
        axes.stairs(quality, edges, baseline=None, color="0.35", linestyle=":", label="the stage's data")
    if "oracle" in records:
        axes.plot(records.groupby("x")["oracle"].mean(), ":", color="0.2", label="oracle")
    axes.autoscale_view()
