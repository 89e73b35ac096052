"""The look that all figures share."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

MAX_CURVES = 20
Figures = Mapping[str, Figure | None]


def panels(count: int) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(9, 1.4 + (3.4 if count < 3 else 2.3) * count), layout="constrained")
    all_axes = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    for axes in all_axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def colour(number: int) -> tuple[float, float, float, float]:
    return colormaps["tab10"](number % 10)


def line(axes: Axes, number: int, label: str, x: ArrayLike, y: ArrayLike, *band: ArrayLike) -> None:
    """The figure's `number`th curve, and optionally its interval's two ends."""
    marker = "o" if np.size(x) <= 30 else ""
    axes.plot(x, y, "-" if number < 10 else "--", color=colour(number), marker=marker, ms=3.5, label=label)
    if band:
        # The lines set the scale: with few seeds one wide interval would flatten them all.
        limits = axes.dataLim.frozen()
        axes.fill_between(x, band[0], band[1], color=colour(number), alpha=0.12, linewidth=0)
        axes.dataLim.set(limits)
        axes.autoscale_view()


def add_legend(figure: Figure) -> Figure:
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = 1 if max(map(len, entries)) > 55 else 2
        figure.set_figheight(figure.get_figheight() + 0.2 * max(0, len(entries) / columns - 3))
        legend = figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=columns, frameon=False
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
    return figure


def as_svg(figures: Figures) -> dict[str, bytes]:
    pictures = {}
    for name, figure in figures.items():
        if figure is not None:
            figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
            figure.set_layout_engine("none")  # laying it out is most of the work, and once is enough
            pictures[name] = content.getvalue()
    return pictures
