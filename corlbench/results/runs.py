"""A run as it stands on disk: run.json, cells.csv and the records. Reports need nothing else."""

import gzip
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

from corlbench.core.episodes import Array
from corlbench.results.rows import Row
from corlbench.results.store import Cell
from corlbench.results.table_files import ROW, as_csv, as_parquet, read_table, reading
from corlbench.util.errors import DamagedFile, InputError, require_known
from corlbench.util.files import checksum
from corlbench.util.names import require_name
from corlbench.util.settings import build, describe

RUN_FORMAT = 3
_CELL = {"seed": "int64", "status": "string", "seconds": "float64", "peak_bytes": "int64"}
_RECORD = {"seed": "int64", "stage": "int64", "step": "int64", "stage_end": "bool", "episode": "int64"}
_RECORD["return"] = "float64"


@attrs.frozen(kw_only=True)
class About:
    """run.json."""

    format: int = RUN_FORMAT
    scenario: dict[str, Any]
    """Its resolved table."""
    versions: dict[str, Any]
    hardware: dict[str, Any]
    checksums: dict[str, Any] = attrs.field(factory=dict)
    """Of cells.csv and the records, by file name. Format 2 has none."""
    rows: tuple[Row, ...]

    def __attrs_post_init__(self) -> None:
        # A stranger's run reaches CSV cells and folder names.
        require_name(self.name, "scenario: name:")
        for name in self.scenario["metrics"]:
            require_name(name, "the metric")
        for row in self.rows:
            for name in (row.algorithm, *row.strategy.split("+"), *(key.partition(".")[0] for key in row.settings)):
                require_name(name, "the name")
            if not (row.facts.key + row.facts.board).isalnum() or not row.facts.scored_by[:1].isalpha():
                raise InputError(f"{row.label}: its key, board or scored_by is not one that corlbench writes")

    @property
    def name(self) -> str:
        return self.scenario["name"]

    @property
    def seeds(self) -> list[int]:
        """Those that were planned."""
        seeds = self.scenario["seeds"]
        return list(range(seeds)) if isinstance(seeds, int) else seeds


@attrs.frozen(eq=False)
class Run:
    about: About
    cells: pd.DataFrame
    """A row per cell that has ended."""
    records: pd.DataFrame

    def missing(self) -> list[tuple[Row, int]]:
        present = set(self.cells[[*ROW[1:], "seed"]].itertuples(index=False, name=None))
        return [
            (row, seed) for row in self.about.rows for seed in self.about.seeds if (*row.names, seed) not in present
        ]


def from_cells(about: About, cells: Mapping[Row, Sequence[Cell]]) -> Run:
    owned = [(row, cell) for row in cells for cell in cells[row]]
    table = pd.DataFrame(
        [(about.name, *row.names, *_cell_line(cell)) for row, cell in owned],
        columns=[*ROW, *_CELL, "stack", "mode", "hardware", "versions", "error"],
    )
    counts = [len(cell.records.get("stage", ())) for _, cell in owned]
    records = table[[*ROW, "seed"]].take(np.repeat(np.arange(len(owned)), counts)).reset_index(drop=True)

    def column(name: str) -> Any:
        pieces = (cell.records.get(name) or [np.nan] * count for (_, cell), count in zip(owned, counts, strict=True))
        return np.array(list(itertools.chain.from_iterable(pieces)), _RECORD.get(name))

    columns = {name: column(name) for name in list(_RECORD)[1:]}
    if any(row.facts.reference for row in cells):
        references = [row.facts.reference or (np.nan, np.nan) for row, _ in owned]
        columns["score"] = _scores(columns["return"], np.repeat(references, counts, axis=0))
    extra = dict.fromkeys(name for _, cell in owned for name in cell.records if name not in columns)
    return Run(about, table, records.assign(**columns, **{name: column(name) for name in extra}))


def _scores(returns: Array, references: Array) -> Array:
    low, high = references.reshape(-1, 2).T
    return 100 * (returns - low) / (high - low)


def _scores_implied(about: About, records: pd.DataFrame) -> Array:
    """By each record's return and its row's reference returns."""
    references = np.full((len(records), 2), np.nan)
    places = records.groupby(ROW[1:], sort=False).indices
    for row in about.rows:
        if row.facts.reference and row.names in places:
            references[places[row.names]] = row.facts.reference
    return _scores(records["return"].to_numpy(), references)


def _without_implied_scores(run: Run) -> pd.DataFrame:
    """They would double the file's size. An empty column stands for them."""
    records = run.records
    if "score" in records and np.array_equal(records["score"], _scores_implied(run.about, records), equal_nan=True):
        return records.assign(score=np.nan)
    return records


def _cell_line(cell: Cell) -> tuple[object, ...]:
    outcome = cell.seed, cell.status, cell.seconds, cell.peak_bytes
    return *outcome, " ".join(map(str, cell.stack)), cell.mode, cell.hardware, cell.versions, cell.error


def run_files(run: Run, compact: bool = False) -> dict[str, bytes]:
    """The content of its files, by name. `compact` is for a run that is published."""
    records = (
        {"records.parquet": as_parquet(_without_implied_scores(run))}
        if compact
        else {"records.csv": as_csv(run.records)}
    )
    tables = {"cells.csv": as_csv(run.cells), **records}
    checksums = {name: checksum(content) for name, content in tables.items()}
    about = describe(attrs.evolve(run.about, format=RUN_FORMAT, checksums=checksums))
    if not compact:
        return tables | {"run.json": json.dumps(about, indent=1, default=str).encode() + b"\n"}
    for facts in (row["facts"] for row in about["rows"] if row["facts"]["stage_weights"]):  # they are only drawn
        facts["stage_weights"] = [float(f"{weight:.3g}") for weight in facts["stage_weights"]]
    return tables | {"run.json": json.dumps(about, separators=(",", ":"), default=str).encode() + b"\n"}


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    content = json.loads(path.read_text(encoding="utf-8-sig"))
    require_known("it", content["format"], newest)
    return content


def read_about(folder: Path) -> About:
    path = folder / "run.json"
    if not path.is_file():
        raise InputError(f"{folder} is not the folder of a run: it has no run.json")
    with reading(path):
        return build(About, read_versioned(path, RUN_FORMAT))


def read_run(folder: Path) -> Run:
    """A run whose tables are as they were written."""
    about = read_about(folder)
    _refuse_any(changed_files(folder, about), folder)
    run = read_run_unchecked(folder)
    if not about.checksums:
        _refuse_any(_signs_of_loss(run, folder), folder)
    return run


def _refuse_any(faults: Iterator[str], folder: Path) -> None:
    if fault := next(faults, None):
        advice = "The `corlbench run` that wrote it makes it again from cells/, once it is deleted"
        raise DamagedFile(f"{folder}: {fault}. {advice}")


def read_run_unchecked(folder: Path) -> Run:
    """For `verify`, which traces a change to its cell."""
    about = read_about(folder)
    run = Run(about, read_table(folder / "cells.csv", _CELL), read_table(_records_path(folder, about), _RECORD))
    if "score" in run.records and run.records["score"].isna().all():
        run.records["score"] = _scores_implied(about, run.records)
    known = {(about.name, *row.names) for row in about.rows}
    for file, table in {"cells.csv": run.cells, "the records": run.records}.items():
        if strays := set(table[ROW].drop_duplicates().itertuples(index=False, name=None)) - known:
            names = min(strays)
            raise InputError(f"{folder}: {file} has the row {' '.join(names).strip()!r}, and run.json does not")
    if len(repeated := run.cells[run.cells.duplicated([*ROW, "seed"])]):
        cell = repeated.iloc[0]
        raise InputError(f"{folder}: cells.csv lists seed {cell.seed} of {cell.algorithm} + {cell.strategy} twice")
    return run


def _records_path(folder: Path, about: About) -> Path:
    if "records.parquet" in about.checksums:
        return folder / "records.parquet"
    plain, packed = folder / "records.csv", folder / "records.csv.gz"
    return packed if packed.exists() and not plain.exists() else plain


def changed_files(folder: Path, about: About) -> Iterator[str]:
    if not about.checksums:
        return
    for path in (folder / "cells.csv", _records_path(folder, about)):
        with reading(path):
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        # Git on Windows changes line ends.
        found = {checksum(content), checksum(content.replace(b"\r\n", b"\n"))}
        if about.checksums.get(path.name.removesuffix(".gz")) not in found:
            yield f"{path.name} is damaged or was edited: it does not match its checksum in run.json"


def _signs_of_loss(run: Run, folder: Path) -> Iterator[str]:
    """What can be told of tables that have no checksums."""
    records, cell = _records_path(folder, run.about), [*ROW[1:], "seed"]
    for path in (folder / "cells.csv", records):
        if path.suffix == ".csv" and not path.read_bytes().endswith(b"\n"):
            yield f"{path.name} is cut off in its last line"
    listed = set(run.cells[cell].itertuples(index=False, name=None))
    if set(run.records[cell].drop_duplicates().itertuples(index=False, name=None)) - listed:
        yield "cells.csv lacks cells that the records have"
    episodes = run.records[run.records["stage_end"]].groupby([*cell, "stage"]).size().to_dict()
    stages = {row.names: row.facts.stages for row in run.about.rows}
    for *names, seed in run.cells.loc[run.cells["status"] == "finished", cell].itertuples(index=False):
        counts = [episodes.get((*names, seed, stage), 0) for stage in range(stages[tuple(names)] + 1)]
        if min(counts) == 0 or counts[-1] < min(counts[:-1]):
            yield f"{records.name} lacks lines of {names[0]} + {names[1]}, seed {seed}"
