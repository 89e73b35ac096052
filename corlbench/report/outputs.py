"""The files that a run writes beside its store."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import attrs
import pandas as pd
from PIL import Image

from corlbench.report.analysis.standings import Standings, matrix, scores
from corlbench.results.ranked_rows import RankedRow, remember_rows
from corlbench.results.rows import Row
from corlbench.results.runs import run_files
from corlbench.results.table_files import CSV_START, ROW, as_csv
from corlbench.util.files import checksum
from corlbench.util.ownership import OwnedFolder, starts_with

_TABLES = ("leaderboard.csv", "scores.csv", "failures.csv", "cells.csv", "records.csv")
FIGURES = ("returns.png", "sweep.png", "weights.png", "matrix.png")


@attrs.frozen(eq=False)
class Results:
    """What `corlbench.run` returns. Each frame is also a CSV file in `folder`."""

    leaderboard: pd.DataFrame
    """A row per combination, best first."""
    scores: pd.DataFrame
    """A row per seed and stage."""
    records: pd.DataFrame
    """A row per evaluation episode."""
    failures: pd.DataFrame
    """A row per cell that raised or diverged."""
    folder: Path
    standings: Standings = attrs.field(repr=False)

    @property
    def matrix(self) -> pd.DataFrame:
        """For a stream of tasks, a row per seed, stage and task."""
        return matrix(self.records)


def results_folder(folder: Path, inputs: Collection[Path] = ()) -> OwnedFolder:
    return OwnedFolder(folder, _of_first_release, inputs)


def _of_first_release(folder: Path) -> Iterator[Path]:
    if starts_with(folder / "run.json", json.dumps({"format": 2, "scenario": {}}, indent=1).removesuffix("}\n}")):
        yield folder / "run.json"
        yield from (folder / name for name in _TABLES if starts_with(folder / name, CSV_START))
        yield from (folder / name for name in FIGURES if _stamp_of(folder / name))
        if starts_with(folder / "policy.onnx", "\x08\n\x12\x07pytorch"):
            yield folder / "policy.onnx"


def output_names(rows: Sequence[Row]) -> list[str]:
    """The files that a run of these rows writes."""
    names = [*_TABLES, "run.json", "returns.png"]
    if any(row.swept or row.conditions for row in rows):
        names.append("sweep.png")
    if any(row.facts.stage_weights for row in rows):
        names.append("weights.png")
    if any(row.facts.stage_tasks for row in rows):
        names += ["matrix.csv", "matrix.png"]
    return names


def write_outputs(standings: Standings, folder: OwnedFolder) -> Results:
    """The caller holds the folder's lock."""
    run = standings.run
    failures = run.cells.loc[run.cells["status"] != "finished", [*ROW, "seed", "status", "error"]]
    results = Results(
        standings.leaderboard, scores(run.records), run.records, failures.reset_index(drop=True), folder.path, standings
    )
    files = {f"{name}.csv": as_csv(getattr(results, name)) for name in ("leaderboard", "scores", "failures")}
    if any(row.facts.stage_tasks for row in run.about.rows):
        files["matrix.csv"] = as_csv(results.matrix)
    files |= run_files(run)
    stamp = checksum(files["run.json"] + files["leaderboard.csv"] + repr(standings.looks).encode())
    drawn = [name for name in folder.written() if name in FIGURES]
    if drawn and all(folder.holds(name) and _stamp_of(folder.path / name) == stamp for name in drawn):
        folder.replace(files)  # importing matplotlib and drawing would be most of a rerun
    else:
        folder.replace(
            files | _figures(standings, stamp), outdated=(*FIGURES, "matrix.csv")
        )  # an earlier run's would pass for this one's
    remember_rows(
        folder.path,
        [
            RankedRow.of(row, standings.failed(row), standings.merit(row), standings.doubt(row))
            for row in standings.ranked
        ],
    )
    return results


def _stamp_of(path: Path) -> str | None:
    try:
        with Image.open(path) as picture:
            return picture.info.get("Shows")
    except OSError:
        return None


def _figures(standings: Standings, stamp: str) -> dict[str, bytes]:
    from corlbench.report.figures import curves, sweeps, tasks
    from corlbench.report.figures.drawing import as_png, printed

    plots = (curves.plot_returns, sweeps.plot_sweep, sweeps.plot_weights, tasks.plot_matrix)
    with printed():
        figures = {name: plot(standings) for name, plot in zip(FIGURES, plots, strict=True)}
        return {name: as_png(figure, {"Shows": stamp}) for name, figure in figures.items() if figure is not None}
