"""The static site: a first page of tracks, and a page for each board."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import loky
from matplotlib.figure import Figure

from corlbench.leaderboards.boards import Board
from corlbench.leaderboards.tracks import Contents, Track, matching, read_contents
from corlbench.report.analysis.comparison import across, columns_of
from corlbench.report.analysis.labels import labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.document import PLOTS
from corlbench.report.figures import overview
from corlbench.report.figures.drawing import IN_ONE_COLUMN, as_picture, printed
from corlbench.report.figures.picture import Picture
from corlbench.report.markup import Link, Section, to_html
from corlbench.report.sheets import Entry, Sheet, board_sheets
from corlbench.report.sheets_across import across_sheet, environments_sheet
from corlbench.results.rows import Row
from corlbench.results.table_files import as_csv
from corlbench.util.ownership import OwnedFolder
from corlbench.util.settings import format_settings

_Plot = Callable[[], Figure | None]
_PAGES_PER_WORKER = 6
_SUBMITTING = (
    "Run a board's scenario with your method, and leave its stream, budget and [training] as they are: only then does "
    "it join that board. Use at least as many seeds as the other rows, and no more trials of tuning."
)
_COMMANDS = (
    "corlbench run SCENARIO --plugin mine.py -a iql -s mine",
    "corlbench leaderboard add results/SCENARIO --name mine",
    "corlbench leaderboard verify",
)


def site_files(boards: Sequence[Board], root: Path) -> dict[str, bytes]:
    contents = read_contents(root, boards)
    makers = [functools.partial(_track_sections, track, matching(track.boards, boards)) for track in contents.tracks]
    made = _in_parallel([*makers, *(functools.partial(_board_sections, board) for board in boards)])
    files = {"index.html": _first_page(contents, made[: len(makers)]).encode()}
    for board, sections in zip(boards, made[len(makers) :], strict=True):
        navigation = [Link(contents.title, "index.html"), Link("This board as CSV", f"{board.name}.csv")]
        files[f"{board.name}.html"] = to_html(board.name, sections, navigation).encode()
        files[f"{board.name}.csv"] = as_csv(board.leaderboard)
    return files


def site_folder(root: Path) -> OwnedFolder:
    return OwnedFolder(root / "site", _of_first_release)


def _of_first_release(folder: Path) -> Iterator[Path]:
    index = folder / "index.html"
    text = index.read_text(encoding="utf-8", errors="replace") if index.is_file() else ""
    if "<title>corlbench leaderboards</title>" in text:
        yield index
        yield from (page for page in folder.glob("*.html") if f'href="{page.name}"' in text)


def _in_parallel(makers: Sequence[Callable[[], list[Section]]]) -> list[list[Section]]:
    """Drawing is most of a build, so many pages get all the cores."""
    if (workers := min(loky.cpu_count(), len(makers) // _PAGES_PER_WORKER)) < 2:
        return [make() for make in makers]
    # By default loky warns of a leak once a worker has grown by 300 MB, which one large board does.
    with loky.ProcessPoolExecutor(workers, env={"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}) as pool:
        return [page.result() for page in [pool.submit(make) for make in makers]]


def _pictures(plot: _Plot, narrow_plot: _Plot | None = None) -> list[Picture]:
    """No picture or one. For phones, a wide one is drawn again in one column, or gives way to `narrow_plot`."""
    with printed():
        if (figure := plot()) is None:
            return []
        picture = as_picture(figure)
        with IN_ONE_COLUMN.set(True):
            narrow = (narrow_plot or plot)() if picture.is_wide else None
        return [attrs.evolve(picture, on_phones=None if narrow is None else as_picture(narrow))]


def _first_page(contents: Contents, of_tracks: Sequence[list[Section]]) -> str:
    sections = [
        Section(paragraphs=list(filter(None, [contents.introduction]))),
        *(section for own in of_tracks for section in own),
        Section(title="How to submit", paragraphs=[_SUBMITTING], commands=_COMMANDS),
        Section(paragraphs=[contents.submitting]),
    ]
    navigation = [Link(own.title, f"#part-{number}") for number, own in enumerate(sections, 1) if own.title]
    return to_html(contents.title, sections, navigation)


def _track_sections(track: Track, boards: Sequence[Board]) -> list[Section]:
    question, links = list(filter(None, [track.question])), list(map(_link, boards))
    drawn = [board.standings for board in matching(track.figure, boards)]
    compared = across([board.standings for board in boards]) if track.ranking else None
    if compared is None:
        pictures = _pictures(lambda: overview.plot_environments(drawn))
        return [Section(title=track.title, paragraphs=question, pictures=pictures, links=links)]
    pictures = _pictures(lambda: overview.plot_scores(compared), lambda: overview.plot_iqm(compared))
    by_board = environments_sheet(compared.columns, list(compared.scores))
    return [
        Section(title=track.title, paragraphs=question, sheets=[across_sheet(compared)], pictures=pictures),
        Section(sheets=[by_board], links=links, folded=True),
    ]


def _link(board: Board) -> Link:
    return Link(board.name, f"{board.name}.html", _description(board))


def _description(board: Board) -> str:
    oldest = min((submission for submission, _ in board.origins.values()), key=lambda submission: submission.added)
    return str(oldest.run.about.scenario.get("description", ""))


def _board_sections(board: Board) -> list[Section]:
    standings = board.standings
    pictures = [own for plot in PLOTS.values() for own in _pictures(functools.partial(plot, standings))]
    tables, points = board_sheets(standings), columns_of([standings])
    if len(points) > 1:  # a sweep opens on one table of all its points
        summary = attrs.evolve(environments_sheet(points), title=board.name)
        opening = [Section(paragraphs=[_description(board)], sheets=[summary], pictures=pictures)]
        opening.append(Section(sheets=tables, folded=True))
    else:
        opening = [Section(paragraphs=[_description(board)], sheets=tables, pictures=pictures)]
    return [
        *opening,
        Section(title="Settings", terms=_settings(standings)),
        Section(title="Submissions", sheets=[_sources(board)]),
    ]


def _settings(standings: Standings) -> Mapping[str, str]:
    """What every row shares comes first, and is left out of the rest."""
    stated = {row: _all_settings(row) for row in standings.ranked}
    first, *others = stated.values()
    shared = {key: value for key, value in first.items() if all(key in own and own[key] == value for own in others)}
    terms = {"Every row": format_settings(shared)} if shared else {}
    for rows in standings.boards:
        for row, label in labels(rows, standings.looks).items():
            own = format_settings({key: value for key, value in stated[row].items() if key not in shared})
            terms[", ".join(filter(None, [label.text, row.stated_conditions]))] = f"{row.titled('')} {own}"
    return terms


def _all_settings(row: Row) -> dict[str, object]:
    """With the defaults."""
    identity = row.facts.identity
    settings = _flat_settings(identity["algorithm"])
    for name, strategy in zip(row.strategy.split("+"), identity["strategies"], strict=False):
        settings |= _flat_settings(strategy, f"{name}.")
    return settings


def _flat_settings(plugin: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    """A setting that is itself a plugin, such as a forecaster, gives its class and then its own settings."""
    settings: dict[str, object] = {}
    for key, value in plugin["settings"].items():
        if isinstance(value, Mapping) and {"class", "settings"} <= value.keys():
            settings |= {prefix + key: value["class"]} | _flat_settings(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


def _sources(board: Board) -> Sheet:
    counts = Counter(submission for submission, _ in board.origins.values())
    columns = {
        "submission": [submission.name for submission in counts],
        "added": [submission.added[:10] for submission in counts],
        "rows": list(map(str, counts.values())),
        "seeds": [str(submission.run.about.scenario["seeds"]) for submission in counts],
        **{name: ["; ".join(s.run.cells[name].unique()) for s in counts] for name in ("hardware", "versions")},
    }
    caption = "Times are comparable only on the same hardware, with nothing else running."
    return Sheet.of("Submissions", caption, [(name, list(map(Entry, texts))) for name, texts in columns.items()])
