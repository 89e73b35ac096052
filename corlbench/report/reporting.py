"""`corlbench report`: tables and figures from stored runs."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from corlbench.plugin.registry import FOR_REPORTS, Registry
from corlbench.report.analysis.metrics import find_metrics, has_inputs
from corlbench.report.analysis.standings import Standings
from corlbench.results.joining import Folder, comparable, join, read_runs
from corlbench.util.errors import InputError


def make_report(
    folders: Folder | Sequence[Folder],
    out: Folder | None = None,
    *,
    metrics: Sequence[str] = (),
    plugins: Iterable[object] = (),
) -> pd.DataFrame:
    """Write a report from stored records, and return its leaderboard. `metrics` come before the runs' own."""
    all_standings, _ = report_on(
        [folders] if isinstance(folders, str | os.PathLike) else folders, out, metrics, plugins
    )
    return pd.concat([standings.leaderboard for standings in all_standings], ignore_index=True)


def report_on(
    folders: Sequence[Folder], out: Folder | None, metrics: Sequence[str], plugins: Iterable[object]
) -> tuple[list[Standings], Path]:
    from corlbench.report.document import write_report

    registry, all_standings = Registry(plugins, only=FOR_REPORTS), []
    wanted = find_metrics(metrics, registry)
    for group in comparable(read_runs(folders)):
        run = join(group)
        own = find_metrics(run.about.scenario["metrics"], registry, optional=True)
        suited = {name: metric for name, metric in wanted.items() if has_inputs(metric, run)}
        all_standings.append(Standings(run, suited | own, registry.all("look")))
        if missing := len(run.missing()):
            logging.getLogger("corlbench").warning("%s lacks %d of its cells.", run.about.name, missing)
    if unused := wanted.keys() - {name for standings in all_standings for name in standings.metrics}:
        raise InputError(f"the metric {min(unused)} needs a column or a reference row that these records lack")
    folder = Path(out or (Path(folders[0], "report") if len(folders) == 1 else "report")).expanduser()
    write_report(all_standings, folder)
    return all_standings, folder
