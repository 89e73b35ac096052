"""A submission is a run's raw records, settings, versions and hardware, under ROOT/submissions/NAME."""

import datetime
import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from corlbench.errors import InputError
from corlbench.files import write_text
from corlbench.names import require_name
from corlbench.runs import ROW, Run, read_run, read_versioned, reading, write_run, write_table
from corlbench.settings import build, describe

SUBMISSION_FORMAT = 1


@attrs.frozen(kw_only=True)
class Manifest:
    format: int = SUBMISSION_FORMAT
    added: str
    checksums: dict[str, str]
    """Of each cell's records, so that an edit is traced to its cell. They do not prove who made the records."""


@attrs.frozen(eq=False)
class Submission:
    folder: Path
    run: Run
    manifest: Manifest | None
    """None for a run's own folder."""

    @property
    def name(self) -> str:
        return self.folder.name


def cell_name(algorithm: str, strategy: str, params: str, seed: int) -> str:
    return f"{algorithm} + {strategy}{f' ({params})' * bool(params)}, seed {seed}"


def checksums(run: Run) -> dict[str, str]:
    numbers = run.records.drop(columns=ROW).select_dtypes(["number", "bool"]).to_numpy(np.float64)
    numbers = np.where(np.isnan(numbers), np.nan, numbers + 0.0)  # one bit pattern for each value
    cells: Mapping = run.records.groupby([*ROW[1:], "seed"], sort=False).indices  # type: ignore[type-arg]
    return {cell_name(*cell): hashlib.sha256(numbers[rows].tobytes()).hexdigest()[:16] for cell, rows in cells.items()}


def read_submission(folder: Path) -> Submission:
    path, manifest = folder / "submission.json", None
    if path.exists() or folder.parent.name == "submissions":
        require_name(folder.resolve().name, "the submission's name")
        with reading(path):
            manifest = build(Manifest, read_versioned(path, SUBMISSION_FORMAT))
    return Submission(folder, read_run(folder), manifest)


def submission_folders(root: Path) -> list[Path]:
    folders = sorted(path for path in (root / "submissions").glob("[!.]*") if path.is_dir())
    if not folders:
        raise InputError(f"{root} holds no submissions. `corlbench leaderboard add` makes one from a run's folder")
    return folders


def write_submission(run: Run, leaderboard: pd.DataFrame, folder: Path) -> None:
    """Whole or not at all. The caller holds the root's lock."""
    draft = folder.with_name(f".draft-{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    write_run(run, draft, "records.csv.gz")
    write_table(leaderboard, draft / "leaderboard.csv")
    added = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    manifest = Manifest(added=added, checksums=checksums(run))
    write_text(draft / "submission.json", json.dumps(describe(manifest), indent=1) + "\n")
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
