"""Curves by stage, one for each row of the leaderboard."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from corlbench.report.intervals import mean_interval
from corlbench.report.tables import ROW

MAX_CURVES = 20
_PROBES = {"probe_q": "Mean Q on the probed stage's data", "probe_v": "Mean V on the probed stage's data"}


def plot_returns(records: pd.DataFrame, leaderboard: pd.DataFrame, path: Path) -> None:
    """Draw the best rows' means over seeds with 95% intervals, and below them any probes."""
    panels = {"return": "Return"} | {column: text for column, text in _PROBES.items() if column in records}
    figure = Figure(figsize=(9, 1.2 + 3.4 * len(panels)), layout="constrained")
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    steps = records.groupby([*ROW, "stage"])["step"].transform("max").clip(lower=1)
    placed = records.assign(
        x=records["stage"].where(records["stage_end"], records["stage"] - 1 + records["step"] / steps)
    )
    by_row = dict(iter(placed.groupby(ROW)))
    rows = [row for row in leaderboard[ROW].itertuples(index=False, name=None) if row in by_row][:MAX_CURVES]
    for axes, (column, text) in zip(all_axes, panels.items(), strict=True):
        for number, row in enumerate(rows):
            _curve(axes, by_row[row], column, number, f"{row[1]} + {row[2]}" + (f"  {row[3]}" if row[3] else ""))
        axes.set_ylabel(text)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    _data_quality(all_axes[0], records)
    shown = "" if len(leaderboard) <= MAX_CURVES else f", best {len(rows)} of {len(leaderboard)} rows"
    seeds = leaderboard["seeds"].iloc[0]
    summary = f"mean of {seeds} seeds with 95% intervals" if seeds > 1 else "one seed"
    all_axes[0].set_title(f"{leaderboard['scenario'].iloc[0]}: {summary}{shown}", loc="left")
    all_axes[-1].set_xlabel("Stages completed")
    all_axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    if rows:
        legend = figure.legend(
            *all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
    figure.savefig(path, dpi=130, format="png")


def _curve(axes: Axes, records: pd.DataFrame, column: str, number: int, label: str) -> None:
    per_seed = records.groupby(["x", "seed"])[column].mean().dropna()
    if per_seed.empty:
        return
    points = {x: mean_interval(values.tolist()) for x, values in per_seed.groupby("x")}
    x, (mean, low, high) = np.array(list(points)), np.array(list(points.values())).T
    colour = colormaps["tab10"](number % 10)
    axes.plot(
        x, mean, "-" if number < 10 else "--", color=colour, marker="o" if len(x) <= 30 else "", ms=3.5, label=label
    )
    # The lines set the scale: with few seeds one wide interval would flatten them all.
    limits = axes.dataLim.frozen()
    axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.dataLim.set(limits)


def _data_quality(axes: Axes, records: pd.DataFrame) -> None:
    if "data_return" in records:
        quality = records[records["stage"] > 0].groupby("stage")["data_return"].first()
        edges = np.arange(len(quality) + 1)
        axes.stairs(quality, edges, baseline=None, color="0.35", linestyle=":", label="mean return of the stage's data")
    axes.autoscale_view()
