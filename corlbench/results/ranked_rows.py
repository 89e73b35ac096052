"""Every row of a folder's boards, best first, including those that its latest command left out."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import attrs

from corlbench.core.episodes import Array
from corlbench.results.rows import Row
from corlbench.util.errors import DamagedFile, InputError, summary
from corlbench.util.files import read_checked_json, write_checked_json
from corlbench.util.settings import build, describe

_FILE, _FORMAT = ".corlbench-rows.json", 1


@attrs.frozen(kw_only=True)
class RankedRow:
    row: Row
    lost_seeds: bool
    merit: float | None
    """The mean of its ranking metric, turned so that more is better."""
    doubt: str = ""
    """Why its board is not ranked."""

    @classmethod
    def of(cls, row: Row, failed: int, merits: Array, doubt: str) -> Self:
        mean = float(merits.mean()) if len(merits) else math.nan
        bare = attrs.evolve(row, facts=attrs.evolve(row.facts, stage_weights=None))
        return cls(row=bare, lost_seeds=failed > 0, merit=mean if math.isfinite(mean) else None, doubt=doubt)


def read_rows(folder: Path) -> tuple[list[RankedRow], list[RankedRow]] | None:
    """The latest command's rows and the earlier ones, each best first. None in a folder from release 0.1.0."""
    path = folder / _FILE
    if not path.exists():
        return None
    try:
        content = read_checked_json(path, _FORMAT)
        latest, earlier = ([build(RankedRow, entry) for entry in content[key]] for key in ("latest", "earlier"))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged ({summary(error)}). Repeat the `corlbench run` that wrote it") from None
    return latest, earlier


def remember_rows(folder: Path, latest: Sequence[RankedRow]) -> None:
    """Earlier rows stay only if they share a board with these. Others learned from other data or another budget."""
    try:
        known = [entry for entries in read_rows(folder) or () for entry in entries]
    except DamagedFile:
        known = []
    boards, names = {entry.row.facts.board for entry in latest}, {entry.row.names for entry in latest}
    earlier = [entry for entry in known if entry.row.facts.board in boards and entry.row.names not in names]
    earlier.sort(key=lambda entry: (entry.lost_seeds, math.inf if entry.merit is None else -entry.merit))
    content = {"format": _FORMAT, "latest": list(map(describe, latest)), "earlier": list(map(describe, earlier))}
    write_checked_json(folder / _FILE, content)
