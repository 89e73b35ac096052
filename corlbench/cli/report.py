"""`corlbench report` and `corlbench merge`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.cli.options import Plugins
from corlbench.util.console import stdout

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of runs or submissions.")]


def report(
    folders: Folders,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: DIR/report, or report for several]")
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", "-m", metavar="NAME", help="Put this one first. Repeatable.")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """From stored records, write an HTML page, LaTeX and Markdown tables, and PDF figures."""
    from corlbench.cli.display import show_leaderboard
    from corlbench.report.reporting import report_on

    all_standings, folder = report_on(folders, out, metrics or (), plugins or ())
    for standings in all_standings:
        show_leaderboard(standings)
    stdout.print(f"Wrote report.html, tables.tex, tables.md, report.csv and the figures to {folder}")


def merge(
    folders: Folders,
    out: Annotated[Path, typer.Option(metavar="DIR", help="It may hold some of the cells already.")],
    plugins: Plugins = None,
) -> None:
    """Join the folders of one scenario, such as its shards."""
    from corlbench.cli.display import show_results
    from corlbench.report import merging

    results = merging.merge(folders, out, plugins or ())
    show_results(results)
    if len(results.failures):
        raise typer.Exit(1)
