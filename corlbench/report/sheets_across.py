"""Tables of methods over several boards."""

import math
from collections.abc import Sequence

from corlbench.report.analysis.comparison import Across, Column, ties_of
from corlbench.report.analysis.labels import Label, by_mean_place
from corlbench.report.sheets import TEST, Entry, Sheet, leaders
from corlbench.report.wording import mean_and_margin

_MOST_NAMED = 10


def across_sheet(across: Across, as_typed: bool = False) -> Sheet:
    """`as_typed` shows the names that a user types, in place of titles."""

    def name(method: Label) -> str:
        return method.typed if as_typed else method.text

    methods = list(across.scores)
    chances = [Entry("", math.nan), *(_spanned(*across.improvement(methods[0], rival), 2) for rival in methods[1:])]
    columns = [
        ("method", [Entry(name(method)) for method in methods]),
        ("IQM ↑", [_spanned(*across.iqm(method), 1) for method in methods]),
        ("P(the first does better)", chances),
        ("seeds", [Entry(str(len(scores)), len(scores)) for scores in across.scores.values()]),
    ]
    caption = (
        f"The IQM is the mean of the middle half of a method's runs, by the {across.scale}. P is the chance that a run "
        "of the first method beats one of this. Brackets hold 95% intervals, from resampling whole runs."
    )
    if 0 < len(across.left_out) <= _MOST_NAMED:
        caption += (
            f" Left out, for missing a board, losing seeds or ranking low: {', '.join(map(name, across.left_out))}."
        )
    elif across.left_out:
        caption += f" {len(across.left_out)} rows are left out, for missing a board, losing seeds or ranking low."
    return Sheet.of(f"Across {across.boards} boards", caption, columns)


def _spanned(value: float, low: float, high: float, decimals: int) -> Entry:
    ends = "" if math.isnan(low) else f" [{low:z.{decimals}f}, {high:z.{decimals}f}]"
    return Entry(f"{value:z.{decimals}f}{ends}", value)


def environments_sheet(columns: Sequence[Column], first: Sequence[Label] = ()) -> Sheet:
    """A line for each method and a column for each board. Those not among `first` follow, by their mean rank."""
    methods = list(dict.fromkeys([*first, *by_mean_place([list(column.rows) for column in columns])]))
    notes = {column.standings.ranking: column.standings.explanation(column.standings.ranking) for column in columns}
    table = [("method", [Entry(method.text) for method in methods])]
    for column in columns:
        heading = column.heading if len(notes) == 1 else f"{column.heading}: {column.standings.ranking}"
        table.append((heading, _entries(column, methods)))
    caption = f"Mean over seeds ± half of its 95% interval. Bold marks a board's best row and its ties ({TEST})."
    if any(column.standings.failed(row) for column in columns for row in column.rows.values()):
        caption += " A star marks a mean that leaves out seeds that failed."
    return Sheet.of("Each method on each board", caption, table, notes)


def _entries(column: Column, methods: Sequence[Label]) -> list[Entry]:
    standings, rows = column.standings, list(column.rows.values())
    best = leaders(standings, rows, ties_of(standings, rows))
    intervals = {method: standings.interval(row, standings.ranking) for method, row in column.rows.items()}
    size = max((abs(mean) for mean, _, _ in intervals.values() if not math.isnan(mean)), default=0)
    size = 100 if standings.ranks_by_score else size  # so that all such columns have the same digits
    entries = {}
    for method, row in column.rows.items():
        mean, _, high = intervals[method]
        entries[method] = Entry(
            mean_and_margin(mean, high, size) + "*" * (standings.failed(row) > 0), mean, row in best
        )
    return [entries.get(method, Entry("", math.nan)) for method in methods]
