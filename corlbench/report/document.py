"""A report: one HTML page, LaTeX and Markdown tables, and PDF figures."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from corlbench.report.analysis.comparison import across
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures import curves, overview, sweeps, tasks
from corlbench.report.figures.drawing import Figures, as_svg
from corlbench.report.markup import LATEX_START, Section, latex_document, to_html, to_latex, to_markdown
from corlbench.report.sheets import across_sheet, board_sheets
from corlbench.results.table_files import CSV_START, as_csv
from corlbench.util.ownership import OwnedFolder, starts_with


def figures_of(standings: Standings) -> Figures:
    plots: dict[str, Callable[[Standings], Figure | None]] = {
        "returns": curves.plot_returns,
        "matrix": tasks.plot_matrix,
        "sweep": sweeps.plot_sweep,
        "cost": overview.plot_cost,
        "weights": sweeps.plot_weights,
    }
    return {name: plot(standings) for name, plot in plots.items()}


def write_report(all_standings: Sequence[Standings], folder: Path) -> None:
    owned = OwnedFolder(folder, _of_first_release)
    owned.require(["report.html", "tables.md", "tables.tex", "report.tex", "report.csv"])
    sections, figures, seen = [], dict[str, Figure | None](), Counter[str]()
    for standings in all_standings:
        name = standings.run.about.name
        seen[name] += 1
        stem = name if seen[name] == 1 else f"{name}-{seen[name]}"
        own = {f"{stem}-{kind}": figure for kind, figure in figures_of(standings).items()}
        sections.append(Section(board_sheets(standings), as_svg(own)))
        figures |= own
    if (compared := across(all_standings)) is not None:
        plots = {"iqm": overview.plot_iqm, "profiles": overview.plot_profiles, "improvement": overview.plot_improvement}
        own = {kind: plot(compared) for kind, plot in plots.items()}
        sections.append(Section([across_sheet(compared)], as_svg(own)))
        figures |= own
    sheets = [sheet for section in sections for sheet in section.sheets]
    drawn = {f"{name}.pdf": _as_pdf(figure) for name, figure in figures.items() if figure is not None}
    texts = {
        "report.html": to_html(", ".join(seen), sections),
        "tables.md": "\n".join(map(to_markdown, sheets)),
        "tables.tex": "\n".join(map(to_latex, sheets)),
        "report.tex": latex_document(sheets, list(drawn)),
    }
    table = as_csv(pd.concat([standings.leaderboard for standings in all_standings]))
    with owned.lock():
        owned.replace(drawn | {name: text.encode() for name, text in texts.items()} | {"report.csv": table})


def _as_pdf(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def _of_first_release(folder: Path) -> Iterator[Path]:
    """Its report.tex names the figures and repeats the tables, which shows whether those were edited."""
    document, tables = folder / "report.tex", folder / "tables.tex"
    if not (starts_with(folder / "report.csv", CSV_START) and starts_with(document, LATEX_START)):
        return
    text = document.read_bytes()
    yield from (folder / name for name in ("report.html", "tables.md", "report.tex", "report.csv"))
    yield from (figure for figure in folder.glob("*.pdf") if f"{{{figure.name}}}".encode() in text)
    if starts_with(tables, r"\begin{table}") and tables.read_bytes() in text.replace(rb"\clearpage", b""):
        yield tables
