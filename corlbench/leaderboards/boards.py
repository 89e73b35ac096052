"""Joining the submissions into boards, and their CSV files."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import pandas as pd

from corlbench.leaderboards.submissions import Submission
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.metrics import find_metrics
from corlbench.report.analysis.standings import Standings
from corlbench.results.joining import join
from corlbench.results.rows import Row
from corlbench.results.runs import Run
from corlbench.results.table_files import CSV_START, ROW, as_csv, read_table
from corlbench.util.errors import InputError
from corlbench.util.files import digest
from corlbench.util.ownership import OwnedFolder, starts_with

Origin = tuple[Submission, Row]
_HASH = re.compile(r"-[0-9a-f]{8}$")
_SUFFIX = re.compile(r"-([0-9a-f]{8}|protocol-\d+)$")
_RESERVED = "index"
"""The site's first page."""


@attrs.frozen(eq=False)
class Board:
    """The rows of all the submissions that share a scenario, a stream and a budget, or a sweep of those."""

    name: str
    standings: Standings
    origins: dict[Row, Origin]

    @property
    def leaderboard(self) -> pd.DataFrame:
        params, names = [], []
        for row in self.standings.lines:  # the logging policy's is from no submission
            submission, original = self.origins.get(row, (None, row))
            params.append(original.params)
            names.append("" if submission is None else submission.name)
        table = self.standings.leaderboard.assign(params=params, submission=names)
        trials = [row.trials for row in self.standings.lines]
        return table.assign(trials=trials) if any(trials) else table


def boards_of(submissions: Sequence[Submission], registry: Registry) -> list[Board]:
    entries: dict[str, dict[str, Origin]] = defaultdict(dict)
    # Everyone runs the baselines. Of the copies of a row, the one with the most seeds stands, and then the earliest.
    for submission in sorted(submissions, key=lambda own: (-len(own.run.about.seeds), own.added)):
        for row in submission.run.about.rows:
            entries[row.facts.board].setdefault(_method_of(row), (submission, row))
    families: dict[str, str] = {}
    sweeps: dict[str, list[Origin]] = defaultdict(list)
    for submission in sorted(submissions, key=lambda own: own.added):
        for row in submission.run.about.rows:
            families.setdefault(row.facts.board, _family_of(submission, row))
    for board, family in families.items():
        sweeps[family] += entries[board].values()
    boards = (_board(name, sweeps[family], registry) for family, name in _names(sweeps).items())
    return sorted(boards, key=lambda board: board.name)


def _names(families: Mapping[str, Sequence[Origin]]) -> dict[str, str]:
    """The plain name is for the latest protocol, which a run of the scenario joins. Within one, the oldest keeps it."""
    protocols = {family: entries[0][1].facts.protocol for family, entries in families.items()}
    names: dict[str, str] = {}
    holders = {_RESERVED: 0}
    for family in sorted(families, key=lambda own: -protocols[own]):
        scenario, protocol = families[family][0][0].run.about.name, protocols[family]
        is_outdated = holders.get(scenario.lower(), protocol) > protocol
        name = f"{scenario}-protocol-{protocol}" if is_outdated else scenario
        names[family] = f"{scenario}-{family}" if name.lower() in holders else name
        holders[names[family].lower()] = protocol
    return names


def _family_of(submission: Submission, row: Row) -> str:
    """What the points of a sweep of the stream or the budget share."""
    if not row.conditions:
        return row.facts.board
    scenario = submission.run.about.scenario
    unswept = [{key: value for key, value in scenario[name].items() if key != "sweep"} for name in ("stream", "budget")]
    shared = [scenario["name"], scenario["training"], scenario["scaling"], scenario["evaluation"]["episodes"]]
    return digest([*shared, unswept, row.conditions, row.facts.protocol, row.facts.simulators])[:8]


def _method_of(row: Row) -> str:
    """What two submissions' rows share if they are copies of one."""
    own_settings = {key: value for key, value in row.settings.items() if key not in row.conditions}
    identity = row.facts.identity
    return repr([row.algorithm, row.strategy, own_settings, row.trials, identity["algorithm"], identity["strategies"]])


def _renamed(run: Run, new_rows: dict[Row, Row]) -> Run:
    """The run with only these rows, each under its new params."""
    names = pd.DataFrame([(*row.names, new.params) for row, new in new_rows.items()], columns=[*ROW[1:], "new"])

    def rename(table: pd.DataFrame) -> pd.DataFrame:
        kept = table.merge(names, on=ROW[1:])
        kept["params"] = kept.pop("new")
        return kept

    return Run(attrs.evolve(run.about, rows=tuple(new_rows.values())), rename(run.cells), rename(run.records))


def _board(name: str, entries: list[Origin], registry: Registry) -> Board:
    points = {
        row.facts.board: {key: row.settings[key] for key in row.conditions} for _, row in entries if row.conditions
    }
    origins: dict[Row, Origin] = {}
    renamed: dict[Submission, dict[Row, Row]] = defaultdict(dict)
    taken = set()
    for submission, row in sorted(entries, key=lambda entry: entry[1].trials):
        point = points.get(row.facts.board, {})  # a row that was run at one point alone does not state it
        new = attrs.evolve(row, settings=row.settings | point, conditions=tuple(point))
        if new.names in taken:  # two submissions may give one name to different code
            new = attrs.evolve(new, settings=new.settings | {"submission": submission.name})
        taken.add(new.names)
        renamed[submission][row], origins[new] = new, (submission, row)
    joined = join({submission.folder: _renamed(submission.run, rows) for submission, rows in renamed.items()})
    in_order = sorted(joined.about.rows, key=lambda row: [_rising(row.settings[key]) for key in row.conditions])
    joined = attrs.evolve(joined, about=attrs.evolve(joined.about, rows=tuple(in_order)))
    # A newcomer cannot change what a board is ranked by.
    oldest = min(renamed, key=lambda submission: submission.added)
    metrics = dict.fromkeys([*oldest.run.about.scenario["metrics"], *joined.about.scenario["metrics"]])
    return Board(name, Standings(joined, find_metrics(metrics, registry), registry.all("look")), origins)


def _rising(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))


def board_files(folder: Path) -> Iterator[Path]:
    """Those that hold a board and are named after its scenario, as opposed to a user's own files and copies."""
    for path in sorted(folder.glob("*.csv")):
        with contextlib.suppress(InputError):
            table = read_table(path, {}) if starts_with(path, CSV_START) else pd.DataFrame()
            if "submission" in table and set(table["scenario"]) in ({path.stem}, {_SUFFIX.sub("", path.stem)}):
                yield path


def boards_folder(root: Path) -> OwnedFolder:
    return OwnedFolder(root / "boards", _of_first_release)


def _of_first_release(folder: Path) -> Iterator[Path]:
    return (path for path in board_files(folder) if _HASH.search(path.stem))


def require_free(boards: Sequence[Board], root: Path) -> None:
    """Refuse before anything is written."""
    boards_folder(root).require(f"{board.name}.csv" for board in boards)


def write_boards(boards: Sequence[Board], root: Path) -> None:
    """Boards that have no submission any more are removed. The caller holds the root's lock."""
    folder = boards_folder(root)
    folder.replace({f"{board.name}.csv": as_csv(board.leaderboard) for board in boards}, outdated=folder.written())
