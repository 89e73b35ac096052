"""returns.png: a curve by stage for each row of the leaderboard."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from corlbench.report.drawing import MAX_CURVES, add_legend, line, panels
from corlbench.report.intervals import mean_interval
from corlbench.report.tables import ROW
from corlbench.scenario.combinations import Combination, short_labels
from corlbench.settings import format_settings

_MAX_STREAMS, _MAX_POINTS = 6, 100
_PROBES = {"probe_q": "Q on the probed data", "probe_v": "V on the probed data"}


def plot_returns(name: str, records: pd.DataFrame, ranked: Sequence[Combination]) -> Figure:
    """Means over seeds with 95% intervals: a panel for each stream of a sweep, or for each probe."""
    by_stream = defaultdict(list)
    for combination in ranked:
        swept = {key: value for key, value in combination.conditions.params.items() if key.startswith("stream.")}
        by_stream[format_settings(swept)].append(combination)
    probes = {column: text for column, text in _PROBES.items() if column in records and len(by_stream) == 1}
    shown = [(stream, "return") for stream in list(by_stream)[:_MAX_STREAMS]] + [("", column) for column in probes]
    figure, all_axes = panels(len(shown))
    by_row = dict(iter(_placed(records).groupby(ROW[1:])))
    labels = short_labels(ranked, without=[key for key in ranked[0].settings if key.startswith("stream.")])
    numbers = {label: number for number, label in enumerate(list(dict.fromkeys(labels.values()))[:MAX_CURVES])}
    for axes, (stream, column) in zip(all_axes, shown, strict=True):
        drawn = [c for c in by_stream.get(stream, ranked) if c.row in by_row and labels[c] in numbers]
        for combination in drawn:
            _curve(axes, by_row[combination.row], column, numbers[labels[combination]], labels[combination])
        if drawn and column == "return":
            _references(axes, by_row[drawn[0].row])
        axes.set_ylabel(probes.get(column, f"Return\n{stream}".strip()), parse_math=False)
    seeds = records["seed"].nunique()
    summary = f"mean of {seeds} seeds with 95% intervals" if seeds > 1 else "one seed"
    cut = len(set(labels.values())) > MAX_CURVES or len(by_stream) > _MAX_STREAMS
    all_axes[0].set_title(f"{name}: {summary}{', first rows only' * cut}", loc="left")
    all_axes[-1].set_xlabel("Episodes played" if ranked[0].stream.spec.on_policy else "Stages completed")
    all_axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return add_legend(figure)


def _placed(records: pd.DataFrame) -> pd.DataFrame:
    """Give each record its x. Long streams are averaged in bins, since a single episode's return is mostly noise."""
    steps = records.groupby([*ROW, "stage"])["step"].transform("max").clip(lower=1)
    x = records["stage"].where(records["stage_end"], records["stage"] - 1 + records["step"] / steps)
    if len(records) and (width := records["stage"].max() // _MAX_POINTS) > 1:
        x = (x.clip(upper=records["stage"].max() - 1) // width + 0.5) * width
    return records.assign(x=x)


def _curve(axes: Axes, records: pd.DataFrame, column: str, number: int, label: str) -> None:
    per_seed = records.groupby(["x", "seed"])[column].mean().dropna()
    if not per_seed.empty:
        points = {x: mean_interval(values.tolist()) for x, values in per_seed.groupby("x")}
        line(axes, number, label, np.array(list(points)), *np.array(list(points.values())).T)


def _references(axes: Axes, records: pd.DataFrame) -> None:
    if "data_return" in records and records["data_return"].notna().any():
        quality = records[records["stage"] > 0].groupby("stage")["data_return"].first()
        edges = np.arange(len(quality) + 1)
        axes.stairs(quality, edges, baseline=None, color="0.35", linestyle=":", label="mean return of the stage's data")
    if "oracle" in records:
        axes.plot(records.groupby("x")["oracle"].mean(), ":", color="0.2", label="oracle")
    axes.autoscale_view()
