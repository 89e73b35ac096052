"""A report: one HTML page, LaTeX and Markdown tables, and PDF figures."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from corlbench.report.analysis.comparison import across, columns_of
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures import curves, overview, sweeps, tasks
from corlbench.report.figures.drawing import as_pdf, as_picture, printed
from corlbench.report.markup import LATEX_START, Section, latex_document, to_html, to_latex, to_markdown
from corlbench.report.sheets import Sheet, board_sheets
from corlbench.report.sheets_across import across_sheet, environments_sheet
from corlbench.results.table_files import CSV_START, as_csv
from corlbench.util.ownership import OwnedFolder, starts_with

PLOTS: Mapping[str, Callable[[Standings], Figure | None]] = {
    "sweep": sweeps.plot_sweep,
    "returns": curves.plot_returns,
    "matrix": tasks.plot_matrix,
    "cost": overview.plot_cost,
    "weights": sweeps.plot_weights,
}
"""Of one run."""
_Part = tuple[list[Sheet], dict[str, Figure | None]]


def write_report(all_standings: Sequence[Standings], folder: Path) -> None:
    owned = OwnedFolder(folder, _of_first_release)
    owned.require(["report.html", "tables.md", "tables.tex", "report.tex", "report.csv"])
    sections, files, captions = [], dict[str, bytes](), dict[str, str]()
    with printed():
        for own_sheets, own in [*_of_each(all_standings), *_over_all(all_standings)]:
            figures = {f"{name}.pdf": figure for name, figure in own.items() if figure is not None}
            sections.append(Section(sheets=own_sheets, pictures=list(map(as_picture, figures.values()))))
            files |= {name: as_pdf(figure) for name, figure in figures.items()}
            captions |= {name: str(figure.get_label()) for name, figure in figures.items()}
    sheets = [sheet for section in sections for sheet in section.sheets]
    texts = {
        "report.html": to_html(", ".join(dict.fromkeys(own.run.about.name for own in all_standings)), sections),
        "tables.md": "\n".join(map(to_markdown, sheets)),
        "tables.tex": "\n".join(map(to_latex, sheets)),
        "report.tex": latex_document(sheets, captions),
    }
    table = as_csv(pd.concat([standings.leaderboard for standings in all_standings]))
    with owned.lock():
        owned.replace(files | {name: text.encode() for name, text in texts.items()} | {"report.csv": table})


def _of_each(all_standings: Sequence[Standings]) -> Iterator[_Part]:
    seen = Counter[str]()
    for standings in all_standings:
        name = standings.run.about.name
        seen[name] += 1
        stem = name if seen[name] == 1 else f"{name}-{seen[name]}"
        yield board_sheets(standings), {f"{stem}-{kind}": plot(standings) for kind, plot in PLOTS.items()}


def _over_all(all_standings: Sequence[Standings]) -> Iterator[_Part]:
    compared = across(all_standings)
    if len(columns := columns_of(all_standings)) > 1:
        figure = overview.plot_environments(all_standings) if len(all_standings) > 1 else None
        yield [environments_sheet(columns, list(compared.scores) if compared else ())], {"environments": figure}
    if compared is not None:
        plots = {
            "scores": overview.plot_scores,
            "iqm": overview.plot_iqm,
            "profiles": overview.plot_profiles,
            "improvement": overview.plot_improvement,
        }
        yield [across_sheet(compared)], {kind: plot(compared) for kind, plot in plots.items()}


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
