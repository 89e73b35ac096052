"""returns.png: a curve by stage for each row of the leaderboard."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from corlbench.report.analysis.intervals import margin
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.drawing import MAX_CURVES, add_legend, line, panels
from corlbench.report.figures.tasks import plot_task_curves
from corlbench.results.rows import short_labels
from corlbench.util.settings import format_settings

_MAX_STREAMS, _MAX_POINTS, _MAX_BOUNDARIES = 6, 100, 40
_PROBES = {"probe_q": "Q on the probed data", "probe_v": "V on the probed data"}


def plot_returns(standings: Standings) -> Figure | None:
    """Means over seeds with 95% intervals: a panel for each stream of a sweep, or for each probe."""
    ranked, records = standings.ranked, standings.run.records
    if not ranked:
        return None
    if ranked[0].facts.stage_tasks:
        return plot_task_curves(standings)
    swept = [key for key in ranked[0].conditions if key.startswith("stream.")]
    by_stream = defaultdict(list)
    for row in ranked:
        by_stream[format_settings({key: row.settings[key] for key in swept})].append(row)
    probes = {column: text for column, text in _PROBES.items() if column in records and len(by_stream) == 1}
    shown = [(stream, "return") for stream in list(by_stream)[:_MAX_STREAMS]]
    shown += [(shown[0][0], column) for column in probes]
    figure, all_axes = panels(len(shown))
    labels, facts = short_labels(ranked, without=swept), ranked[0].facts
    numbers = {label: number for number, label in enumerate(list(dict.fromkeys(labels.values()))[:MAX_CURVES])}
    quantity = "Return" if facts.scored_by == "environment" else f"Return: {facts.scored_by}"
    for axes, (stream, column) in zip(all_axes, shown, strict=True):
        drawn = {row: _placed(standings.records_of(row)) for row in by_stream[stream] if labels[row] in numbers}
        for row, own in drawn.items():
            _curve(axes, own, column, numbers[labels[row]], labels[row])
        if drawn and column == "return":
            _references(axes, next(iter(drawn.values())))
        if facts.stages <= _MAX_BOUNDARIES:
            for boundary in range(1, facts.stages):
                axes.axvline(boundary, color="0.75", linewidth=0.6, zorder=0)
        axes.set_ylabel(probes.get(column, f"{quantity}\n{stream}".strip()), parse_math=False)
    seeds = records["seed"].nunique()
    summary = f"mean of {seeds} seeds, with 95% intervals over seeds" if seeds > 1 else "one seed"
    if len(set(labels.values())) > MAX_CURVES or len(by_stream) > _MAX_STREAMS:
        summary += ", first rows only"
    all_axes[0].set_title(f"{standings.run.about.name}: {summary}", loc="left")
    all_axes[-1].set_xlabel("Episodes played" if facts.on_policy else "Stages completed")
    all_axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return add_legend(figure)


def _placed(records: pd.DataFrame) -> pd.DataFrame:
    """Give each record its x. Long streams are averaged in bins, since a single episode's return is mostly noise."""
    steps = records.groupby("stage")["step"].transform("max").clip(lower=1)
    x = records["stage"].where(records["stage_end"], records["stage"] - 1 + records["step"] / steps)
    if len(records) and (width := records["stage"].max() // _MAX_POINTS) > 1:
        x = (x.clip(upper=records["stage"].max() - 1) // width + 0.5) * width
    return records.assign(x=x)


def _curve(axes: Axes, records: pd.DataFrame, column: str, number: int, label: str) -> None:
    per_seed = records.groupby(["x", "seed"])[column].mean().dropna()
    if not per_seed.empty:
        points = per_seed.groupby("x").agg(["mean", "std", "count"])
        margins = margin(points["std"].to_numpy(), points["count"].to_numpy())
        line(axes, number, label, points.index, points["mean"], points["mean"] - margins, points["mean"] + margins)


def _references(axes: Axes, records: pd.DataFrame) -> None:
    if "data_return" in records and records["data_return"].notna().any():
        quality = records[records["stage"] > 0].groupby("stage")["data_return"].first()
        edges = np.arange(len(quality) + 1)
        axes.stairs(quality, edges, baseline=None, color="0.35", linestyle=":", label="mean return of the stage's data")
    if "oracle" in records:
        axes.plot(records.groupby("x")["oracle"].mean(), ":", color="0.2", label="oracle")
    axes.autoscale_view()
