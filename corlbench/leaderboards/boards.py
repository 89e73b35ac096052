"""Building the boards' CSV files and the site from the submissions."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import pandas as pd

from corlbench.leaderboards.submissions import Submission
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.metrics import find_metrics
from corlbench.report.analysis.standings import Standings
from corlbench.report.sheets import Entry, Sheet, board_sheets, conditions
from corlbench.results.joining import join
from corlbench.results.rows import Row
from corlbench.results.runs import Run
from corlbench.results.table_files import CSV_START, ROW, as_csv, read_table
from corlbench.util.errors import InputError
from corlbench.util.ownership import OwnedFolder, starts_with

_SITE_TITLE = "corlbench leaderboards"
_BOARDS_PER_WORKER = 6


@attrs.frozen(eq=False)
class Board:
    """The rows of all the submissions that share a scenario, a stream and a budget."""

    name: str
    standings: Standings
    origins: dict[Row, tuple[Submission, Row]]

    @property
    def leaderboard(self) -> pd.DataFrame:
        params, names = [], []
        for row in self.standings.lines:  # the logging policy's is from no submission
            submission, original = self.origins.get(row, (None, row))
            params.append(original.params)
            names.append("" if submission is None else submission.name)
        return self.standings.leaderboard.assign(params=params, submission=names)


def boards_of(submissions: Sequence[Submission], registry: Registry) -> list[Board]:
    entries: dict[str, dict[str, tuple[Submission, Row]]] = defaultdict(dict)
    # Everyone runs the baselines. Of the copies of a row, the one with the most seeds stands, and then the earliest.
    for submission in sorted(submissions, key=lambda s: (-len(s.run.about.seeds), s.manifest and s.manifest.added)):
        for row in submission.run.about.rows:
            entries[row.facts.board].setdefault(_method_of(row), (submission, row))
    return sorted((_board(list(own.values()), registry) for own in entries.values()), key=lambda board: board.name)


def _method_of(row: Row) -> str:
    """What two submissions' rows share if they are copies of one."""
    own_settings = {key: value for key, value in row.settings.items() if key not in row.conditions}
    identity = row.facts.identity
    return repr([row.algorithm, row.strategy, own_settings, identity["algorithm"], identity["strategies"]])


def _renamed(run: Run, new_rows: dict[Row, Row]) -> Run:
    """The run with only these rows, each under its new params."""
    names = pd.DataFrame([(*row.names, new.params) for row, new in new_rows.items()], columns=[*ROW[1:], "new"])

    def rename(table: pd.DataFrame) -> pd.DataFrame:
        kept = table.merge(names, on=ROW[1:])
        kept["params"] = kept.pop("new")
        return kept

    return Run(attrs.evolve(run.about, rows=tuple(new_rows.values())), rename(run.cells), rename(run.records))


def _board(entries: list[tuple[Submission, Row]], registry: Registry) -> Board:
    origins: dict[Row, tuple[Submission, Row]] = {}
    tagged: dict[Submission, dict[Row, Row]] = defaultdict(dict)
    for submission, row in entries:  # two submissions may give one name to different code
        new = attrs.evolve(row, settings=row.settings | {"submission": submission.name})
        tagged[submission][row], origins[new] = new, (submission, row)
    pieces = {submission.folder: _renamed(submission.run, rows) for submission, rows in tagged.items()}
    joined = join(pieces)
    # A newcomer cannot change what a board is ranked by.
    oldest = min((submission for submission, _ in entries), key=lambda s: s.manifest.added if s.manifest else "")
    names = dict.fromkeys([*oldest.run.about.scenario["metrics"], *joined.about.scenario["metrics"]])
    standings = Standings(joined, find_metrics(names, registry))
    return Board(f"{joined.about.name}-{entries[0][1].facts.board}", standings, origins)


def board_files(folder: Path) -> Iterator[Path]:
    """Those that hold a board and are named after its scenario, as opposed to a user's own files and copies."""
    for path in sorted(folder.glob("*.csv")):
        with contextlib.suppress(InputError):
            if (name := re.fullmatch(r"(.+)-[0-9a-f]{8}", path.stem)) and starts_with(path, CSV_START):
                table = read_table(path, {})
                if "submission" in table and set(table["scenario"]) == {name[1]}:
                    yield path


def boards_folder(root: Path) -> OwnedFolder:
    return OwnedFolder(root / "boards", board_files)


def site_folder(root: Path) -> OwnedFolder:
    return OwnedFolder(root / "site", _site_of_first_release)


def _site_of_first_release(folder: Path) -> Iterator[Path]:
    index = folder / "index.html"
    text = index.read_text(encoding="utf-8", errors="replace") if index.is_file() else ""
    if f"<title>{_SITE_TITLE}</title>" in text:
        yield index
        yield from (page for page in folder.glob("*.html") if f'href="{page.name}"' in text)


def require_free(boards: Sequence[Board], root: Path, site: bool) -> None:
    """Refuse before anything is written."""
    boards_folder(root).require(f"{board.name}.csv" for board in boards)
    if site:
        site_folder(root).require(["index.html", *(f"{board.name}.html" for board in boards)])


def write_boards(boards: Sequence[Board], root: Path) -> None:
    """Boards that have no submission any more are removed. The caller holds the root's lock."""
    folder = boards_folder(root)
    folder.replace({f"{board.name}.csv": as_csv(board.leaderboard) for board in boards}, outdated=folder.written())


def write_site(boards: Sequence[Board], root: Path) -> None:
    from corlbench.report.markup import Section, to_html

    pages = {}
    for board, pictures in zip(boards, _pictures(boards), strict=True):
        sections = [Section(board_sheets(board.standings), pictures), Section([_sources(board)])]
        pages[f"{board.name}.html"] = to_html(board.name, sections).encode()
    best = [board.origins[board.standings.ranked[0]][1] for board in boards]
    columns = [
        ("board", [Entry(board.name) for board in boards]),
        ("conditions", [Entry(f"{row.stated_conditions} {conditions(row)}".strip()) for row in best]),
        ("rows", [Entry(str(len(board.origins)), len(board.origins)) for board in boards]),
        ("first", list(map(_leader, boards))),
    ]
    index = Sheet.of(
        "Boards", "Rows are ranked together only if they share a scenario, a stream, a budget and a protocol.", columns
    )
    links = {board.name: f"{board.name}.html" for board in boards}
    pages["index.html"] = to_html(_SITE_TITLE, [Section([index])], links).encode()
    folder = site_folder(root)
    folder.replace(pages, outdated=folder.written())


def _pictures(boards: Sequence[Board]) -> list[dict[str, bytes]]:
    """Rendering them is most of a build, so many boards get all the cores."""
    import loky

    from corlbench.report.document import figures_of
    from corlbench.report.figures.drawing import as_svg

    figures = (figures_of(board.standings) for board in boards)
    if (workers := min(loky.cpu_count(), len(boards) // _BOARDS_PER_WORKER)) < 2:
        return list(map(as_svg, figures))
    with loky.ProcessPoolExecutor(workers) as pool:
        return [drawn.result() for drawn in [pool.submit(as_svg, own) for own in figures]]


def _leader(board: Board) -> Entry:
    first = board.standings.ranked[0]
    return Entry("not ranked" if board.standings.doubt(first) else first.titled(""))


def _sources(board: Board) -> Sheet:
    counts = Counter(submission for submission, _ in board.origins.values())
    columns = {
        "submission": [submission.name for submission in counts],
        "added": [submission.manifest.added[:10] if submission.manifest else "" for submission in counts],
        "rows": list(map(str, counts.values())),
        "seeds": [str(submission.run.about.scenario["seeds"]) for submission in counts],
        **{name: ["; ".join(s.run.cells[name].unique()) for s in counts] for name in ("hardware", "versions")},
    }
    caption = "Times are comparable only on the same hardware."
    return Sheet.of("Submissions", caption, [(name, list(map(Entry, texts))) for name, texts in columns.items()])
