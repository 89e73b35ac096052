"""The look that all figures share: sized for a paper, with a caption in place of a title.

A figure's label is its caption. Make and save figures under `printed()`.
"""

import io
import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import attrs
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from corlbench.report.analysis.labels import Label
from corlbench.report.figures.picture import Picture
from corlbench.results.rows import Row
from corlbench.results.table_files import ROW

MAX_CURVES, MAX_STREAMS = 20, 6
COLUMN, PAGE = 3.25, 6.75
"""The widths of a paper's column and of its text, in inches."""
IN_ONE_COLUMN = ContextVar("in_one_column", default=False)
"""While it is set, panels go below one another, as on a phone."""
_LETTERS_PER_INCH, _LINE_HEIGHT = 16, 0.135
_MARKERS, _DASHES = "osD^vPX*<>", ("-", "--", ":", "-.")
_TINTS = (0, 0.4, -0.45, 0.6, -0.7)
"""How far each further curve of one colour is mixed with white, or with black if negative."""
_STYLE = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 2.6,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "corlbench",
}


def printed() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


@attrs.frozen
class Pen:
    text: str
    colour: str
    marker: str
    dashes: str


def pens_for(labels: Iterable[Label]) -> dict[Label, Pen]:
    """For the first MAX_CURVES. Those that share a colour, as in a sweep, differ in tint, marker and dashes."""
    kept, pens, earlier = list(dict.fromkeys(labels))[:MAX_CURVES], {}, Counter[str]()
    for label in sorted(kept, key=lambda label: (len(label.text), label.text)):  # so that 3 comes before 10
        number = earlier[label.colour]
        earlier[label.colour] += 1
        colour, tint = np.array(to_rgb(label.colour)), _TINTS[number % len(_TINTS)]
        tinted = to_hex(tuple(colour + abs(tint) * ((tint > 0) - colour)))
        pens[label] = Pen(label.text, tinted, _MARKERS[number % len(_MARKERS)], _DASHES[number % len(_DASHES)])
    return {label: pens[label] for label in kept}


def pens_by_row(named: Mapping[Row, Label], shown: Iterable[Label] | None = None) -> dict[Row, Pen]:
    """Of the rows that get one. `shown` gives the figure's labels, if they are not just these."""
    pens = pens_for(named.values() if shown is None else shown)
    return {row: pens[label] for row, label in named.items() if label in pens}


def panels(caption: str, count: int = 1, most_columns: int = 1, height: float = 1.9) -> tuple[Figure, Sequence[Axes]]:
    """One column of panels fits a paper's column, and several fit its text. `height` is of a line of them."""
    lines = count if IN_ONE_COLUMN.get() else math.ceil(count / most_columns)
    columns = math.ceil(count / lines)
    figure = Figure(figsize=(COLUMN if columns == 1 else PAGE, 0.3 + height * lines), layout="constrained")
    figure.set_label(caption)
    all_axes = [figure.add_subplot(lines, columns, place + 1) for place in range(count)]
    for axes in all_axes:
        axes.grid()
    return figure, all_axes


def line(axes: Axes, pen: Pen, x: ArrayLike, y: ArrayLike, *band: ArrayLike) -> None:
    """A curve, and optionally its interval's two ends."""
    marker = pen.marker if np.size(x) <= 30 else ""
    axes.plot(x, y, linestyle=pen.dashes, color=pen.colour, marker=marker, label=pen.text)
    if band and np.size(x) == 1:  # a band would have no width
        axes.vlines(x, band[0], band[1], color=pen.colour)
    elif band:
        axes.fill_between(x, band[0], band[1], color=pen.colour, alpha=0.13, linewidth=0)


def over_seeds(cells: pd.DataFrame) -> str:
    """What a caption says of these cells' seeds."""
    counts = cells.groupby(ROW).size()
    if counts.max() < 2:
        return "One seed."
    return f"Means over {' to '.join(map(str, sorted({counts.min(), counts.max()})))} seeds, with 95% intervals."


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(_LETTERS_PER_INCH * inches), break_on_hyphens=False)


def add_legend(figure: Figure) -> Figure:
    """Below the panels, which keep their height."""
    width = figure.get_figwidth()
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, texts = axes.get_legend_handles_labels()
        entries |= {wrapped(text, width - 0.5): handle for text, handle in zip(texts, handles, strict=True)}
    if entries:
        columns = max(1, int(width / (0.4 + max(map(len, entries)) / _LETTERS_PER_INCH)))
        lines = math.ceil(sum(1 + text.count("\n") for text in entries) / columns)
        figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT * lines)
        spacing = {"columnspacing": 1, "labelspacing": 0.3, "handletextpad": 0.5, "borderpad": 0}
        legend = figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=columns, frameon=False, **spacing
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def as_png(figure: Figure, metadata: Mapping[str, str] | None = None) -> bytes:
    """It stands alone, so its caption is drawn above it."""
    caption = wrapped(str(figure.get_label()), figure.get_figwidth() * 1.1)
    figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT * (1 + caption.count("\n")))
    figure.suptitle(caption, x=0.01, ha="left", fontsize=7, parse_math=False)
    return _saved(figure, format="png", dpi=260 if figure.get_figwidth() < PAGE else 200, metadata=metadata)


def as_picture(figure: Figure) -> Picture:
    svg = _saved(figure, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # laying it out is most of the work, and once is enough
    return Picture(svg, str(figure.get_label()), is_wide=figure.get_figwidth() > COLUMN)


def as_pdf(figure: Figure) -> bytes:
    return _saved(figure, format="pdf", metadata={"CreationDate": None})


def _saved(figure: Figure, **options: Any) -> bytes:
    figure.savefig(content := io.BytesIO(), **options)
    return content.getvalue()
