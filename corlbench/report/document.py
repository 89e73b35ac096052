"""A report: one HTML page, LaTeX and Markdown tables, and PDF figures."""

import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from corlbench.files import atomic, lock, require_writable, write_text
from corlbench.report import curves, overview, sweeps
from corlbench.report.comparison import across
from corlbench.report.markup import Section, latex_document, to_html, to_latex, to_markdown
from corlbench.report.sheets import across_sheet, board_sheets
from corlbench.report.tables import Tables
from corlbench.runs import write_table

Figures = Mapping[str, Figure | None]


def figures_of(tables: Tables) -> Figures:
    plots: dict[str, Callable[[Tables], Figure | None]] = {
        "returns": curves.plot_returns,
        "sweep": sweeps.plot_sweep,
        "cost": overview.plot_cost,
        "weights": sweeps.plot_weights,
    }
    return {name: plot(tables) for name, plot in plots.items()}


def as_svg(figures: Figures) -> dict[str, bytes]:
    pictures = {}
    for name, figure in figures.items():
        if figure is not None:
            figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
            figure.set_layout_engine("none")  # laying it out is most of the work, and once is enough
            pictures[name] = content.getvalue()
    return pictures


def write_report(all_tables: Sequence[Tables], folder: Path) -> None:
    require_writable(folder)
    sections, figures, seen = [], dict[str, Figure | None](), Counter[str]()
    for tables in all_tables:
        name = tables.run.about.name
        seen[name] += 1
        own = {f"{name}{f'-{seen[name]}' * (seen[name] > 1)}-{kind}": f for kind, f in figures_of(tables).items()}
        sections.append(Section(board_sheets(tables), as_svg(own)))
        figures |= own
    if (compared := across(all_tables)) is not None:
        plots = {"iqm": overview.plot_iqm, "profiles": overview.plot_profiles, "improvement": overview.plot_improvement}
        own = {kind: plot(compared) for kind, plot in plots.items()}
        sections.append(Section([across_sheet(compared)], as_svg(own)))
        figures |= own
    sheets = [sheet for section in sections for sheet in section.sheets]
    drawn = {f"{name}.pdf": figure for name, figure in figures.items() if figure is not None}
    with lock(folder / "outputs"):
        for name, figure in drawn.items():
            with atomic(folder / name) as draft:
                figure.savefig(draft, format="pdf", metadata={"CreationDate": None})
        write_text(folder / "report.html", to_html(", ".join(seen), sections))
        write_text(folder / "tables.md", "\n".join(map(to_markdown, sheets)))
        write_text(folder / "tables.tex", "\n".join(map(to_latex, sheets)))
        write_text(folder / "report.tex", latex_document(sheets, list(drawn)))
        write_table(pd.concat([tables.leaderboard for tables in all_tables]), folder / "report.csv")
