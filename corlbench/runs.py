"""A run as it stands on disk: run.json, cells.csv and the records. Reports need nothing else."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from corlbench.errors import InputError, at, require_known, summary
from corlbench.files import atomic, write_text
from corlbench.names import require_name
from corlbench.rows import Row
from corlbench.settings import build, describe
from corlbench.store import Cell

RUN_FORMAT = 2
ROW = ["scenario", "algorithm", "strategy", "params"]
_TEXT = dict.fromkeys([*ROW, "status", "error", "stack", "mode", "hardware", "versions"], "string")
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
        [
            (
                about.name,
                *row.names,
                c.seed,
                c.status,
                c.seconds,
                c.peak_bytes,
                " ".join(map(str, c.stack)),
                c.mode,
                c.hardware,
                c.versions,
                c.error,
            )
            for row, c in owned
        ],
        columns=[*ROW, *_CELL, "stack", "mode", "hardware", "versions", "error"],
    )
    counts = [len(cell.records.get("stage", ())) for _, cell in owned]
    records = table[[*ROW, "seed"]].take(np.repeat(np.arange(len(owned)), counts)).reset_index(drop=True)

    def column(name: str) -> Any:
        pieces = (cell.records.get(name) or [np.nan] * count for (_, cell), count in zip(owned, counts, strict=True))
        return np.array(list(itertools.chain.from_iterable(pieces)), _RECORD.get(name))

    columns = {name: column(name) for name in list(_RECORD)[1:]}
    if any(row.facts.reference for row in cells):
        low, high = (
            np.repeat([row.facts.reference or (np.nan, np.nan) for row, _ in owned], counts, axis=0).reshape(-1, 2).T
        )
        columns["score"] = 100 * (columns["return"] - low) / (high - low)
    extra = dict.fromkeys(name for _, cell in owned for name in cell.records if name not in columns)
    return Run(about, table, records.assign(**columns, **{name: column(name) for name in extra}))


def write_run(run: Run, folder: Path, records_name: str = "records.csv") -> None:
    """The caller holds a lock on the folder."""
    write_table(run.cells, folder / "cells.csv")
    write_table(run.records, folder / records_name)
    write_text(folder / "run.json", json.dumps(describe(run.about), indent=1, default=str) + "\n")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    with atomic(path) as draft:
        frame.to_csv(draft, index=False, compression={"method": "gzip", "mtime": 0} if path.suffix == ".gz" else None)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    content = json.loads(path.read_text(encoding="utf-8-sig"))
    require_known("it", content["format"], newest)
    return content


def read_about(folder: Path) -> About:
    path = folder / "run.json"
    if not path.is_file():
        raise InputError(f"{folder} is not the folder of a run: it has no run.json")
    with reading(path):
        content = read_versioned(path, RUN_FORMAT)
        if content["format"] < RUN_FORMAT:
            raise InputError("it lacks what reports need. Repeat the `corlbench run` that wrote it")
        return build(About, content)


def read_cells(folder: Path) -> pd.DataFrame:
    return read_table(folder / "cells.csv", _CELL)


def read_run(folder: Path) -> Run:
    about, packed = read_about(folder), folder / "records.csv.gz"
    run = Run(about, read_cells(folder), read_table(packed if packed.exists() else folder / "records.csv", _RECORD))
    known = {(about.name, *row.names) for row in about.rows}
    for file, table in {"cells.csv": run.cells, "the records": run.records}.items():
        for names in set(table[ROW].drop_duplicates().itertuples(index=False, name=None)) - known:
            raise InputError(f"{folder}: {file} has the row {' '.join(names).strip()!r}, and run.json does not")
    for cell in run.cells[run.cells.duplicated([*ROW, "seed"])].itertuples():
        raise InputError(f"{folder}: cells.csv lists seed {cell.seed} of {cell.algorithm} + {cell.strategy} twice")
    return run


def read_table(path: Path, required: Mapping[str, str]) -> pd.DataFrame:
    """Text stays text, even "NA", and numbers come back to the last bit."""
    with reading(path):
        options = csv.ConvertOptions(column_types=_TEXT | dict(required), null_values=[""])
        table = csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options)
        for name in [*ROW, *required]:
            if name not in table.column_names:
                raise InputError(f"the column {name!r} is missing")
            if table[name].null_count:
                raise InputError(f"line {table[name].is_null().index(True).as_py() + 2}: {name} is empty")
        fields = [field.with_type(pa.float64()) if field.type == pa.null() else field for field in table.schema]
        return table.cast(pa.schema(fields)).to_pandas()


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    with at(path):
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"cannot be read ({summary(error)})") from None
