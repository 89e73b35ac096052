"""A submission is a run's raw records, settings, versions and hardware, under ROOT/submissions/NAME."""

import datetime
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from corlbench.results.runs import Run, read_run_unchecked, read_versioned, run_files
from corlbench.results.table_files import ROW, as_csv, reading
from corlbench.util.errors import InputError
from corlbench.util.names import require_name
from corlbench.util.ownership import OwnedFolder, starts_with
from corlbench.util.settings import build, describe

SUBMISSION_FORMAT = 2
"""Format 1 has records.csv.gz in place of records.parquet."""
_FILES = ("cells.csv", "records.parquet", "records.csv.gz", "leaderboard.csv", "run.json", "submission.json")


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

    @property
    def added(self) -> str:
        return self.manifest.added if self.manifest else ""


def cell_name(algorithm: str, strategy: str, params: str, seed: int) -> str:
    row = f"{algorithm} + {strategy} ({params})" if params else f"{algorithm} + {strategy}"
    return f"{row}, seed {seed}"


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
    return Submission(folder, read_run_unchecked(folder), manifest)


def existing_folders(root: Path) -> list[Path]:
    """An `add` that was stopped leaves a folder with only hidden files, which does not count."""
    return sorted(path for path in (root / "submissions").glob("[!.]*") if path.is_dir() and any(path.glob("[!.]*")))


def submission_folders(root: Path) -> list[Path]:
    if not (folders := existing_folders(root)):
        raise InputError(f"{root} holds no submissions. `corlbench leaderboard add` makes one from a run's folder")
    return folders


def submission_folder(folder: Path) -> OwnedFolder:
    return OwnedFolder(folder, _of_first_release)


def _of_first_release(folder: Path) -> Iterator[Path]:
    if starts_with(folder / "submission.json", '{\n "format": 1,'):
        yield from (folder / name for name in _FILES if name != "records.parquet")


def new_submission(run: Run, folder: Path) -> Submission:
    added = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Submission(folder, run, Manifest(added=added, checksums=checksums(run)))


def write_submission(submission: Submission, leaderboard: pd.DataFrame) -> None:
    """Whole or not at all. The caller holds the root's lock."""
    manifest = json.dumps(describe(submission.manifest), indent=1) + "\n"
    files = run_files(submission.run, compact=True)
    files |= {"leaderboard.csv": as_csv(leaderboard), "submission.json": manifest.encode()}
    submission_folder(submission.folder).replace(files, outdated=_FILES)
