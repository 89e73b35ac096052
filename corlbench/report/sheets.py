"""Tables ready to show, whatever the format: text for each cell, and a number to sort it by."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from corlbench.report.analysis.comparison import MAX_RIVALS, ties_of
from corlbench.report.analysis.labels import labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.wording import duration, mean_and_margin
from corlbench.results.rows import Row, telling_params
from corlbench.util.wording import counted

Line = Mapping[str, Any]
"""A row of leaderboard.csv, by column."""
TEST = "Welch's t test at 5%, with Holm's correction"
_HEADINGS = {
    "trials": "The trials of tuning that chose the row's settings, on other seeds.",
    "weights": "How many the networks have.",
    "stored": "All that the learner keeps, memory included.",
}


@attrs.frozen
class Entry:
    text: str
    number: float | None = None
    """None for words, which align left."""
    bold: bool = False


@attrs.frozen
class Sheet:
    title: str
    caption: str
    headings: list[str]
    lines: list[list[Entry]]
    notes: Mapping[str, str] = attrs.field(factory=dict)
    """What each metric or heading means."""

    @classmethod
    def of(
        cls,
        title: str,
        caption: str,
        columns: Iterable[tuple[str, list[Entry]]],
        notes: Mapping[str, str] | None = None,
    ) -> Sheet:
        """Columns with nothing in them are left out."""
        headings, kept = zip(*(column for column in columns if any(entry.text for entry in column[1])), strict=True)
        return cls(title, caption, list(headings), list(map(list, zip(*kept, strict=True))), notes or {})

    @property
    def numeric(self) -> list[bool]:
        return [entry.number is not None for entry in self.lines[0]]


def board_sheets(standings: Standings, as_typed: bool = False) -> list[Sheet]:
    """`as_typed` shows the names that a user types, in place of titles."""
    return [_board_sheet(standings, rows, as_typed) for rows in standings.boards]


def _board_sheet(standings: Standings, trained: list[Row], as_typed: bool) -> Sheet:
    facts, ties = trained[0].facts, ties_of(standings, trained)
    lines = {row: line for row, line in standings.lines.items() if row.facts.board == facts.board}
    testable, best = _is_testable(standings, trained), leaders(standings, trained, ties)
    ranks = {row: place for place, row in enumerate(trained) if _has_score(standings, row)}
    places = [Entry(str(ranks[row] + 1), ranks[row] + 1) if row in ranks else Entry("", math.nan) for row in lines]
    seeds, figures = ("seeds", list(map(_seeds_entry, lines.values()))), []
    for name, metric in standings.metrics.items():
        entries = _metric_entries(name, lines, bold=best if name == standings.ranking else ())
        figures.append((f"{name} {'↑' if metric.higher_is_better else '↓'}", entries))
    if as_typed:
        columns = [
            ("#", places),
            ("algorithm", [Entry(row.algorithm) for row in lines]),
            ("strategy", [Entry("" if row.own_loop else row.strategy) for row in lines]),
            ("params", [Entry(params) for params in telling_params(list(lines)).values()]),
            seeds,
            *figures,
        ]
    else:
        methods = [Entry(label.text) for label in labels(list(lines), standings.looks).values()]
        columns = [("#", places), ("method", methods), *figures, seeds]
    if any(row.trials for row in trained):
        columns.append(("trials", [Entry(str(row.trials), row.trials) for row in lines]))
    if facts.stage_tasks:  # where methods differ most in what they keep
        columns.append(("weights", [_size_entry(line.get("weights", 0), 1e3, "k") for line in lines.values()]))
        columns.append(("stored", [_size_entry(line.get("stored_bytes", 0), 1e6, " MB") for line in lines.values()]))
    columns.append(("time", list(map(_time_entry, lines.values()))))
    if testable:
        columns.append(("ties", [Entry(_ranks(ties[ranks[row]], ranks[row]) if row in ranks else "") for row in lines]))
    notes = {name: standings.explanation(name) for name in standings.metrics}
    notes |= {heading: _HEADINGS[heading] for heading, _ in columns if heading in _HEADINGS}
    title = f"{standings.run.about.name} {trained[0].stated_conditions}".strip()
    return Sheet.of(title, _caption(standings, trained, testable), columns, notes)


def leaders(standings: Standings, rows: list[Row], ties: np.ndarray) -> set[Row]:
    """A board's best row and its ties, from `ties_of`."""
    is_tied = ties[:, 0] if _is_testable(standings, rows) else np.arange(len(rows)) == 0
    return {
        row for row in itertools.compress(rows, is_tied) if _has_score(standings, row) and not standings.failed(row)
    }


def _is_testable(standings: Standings, rows: list[Row]) -> bool:
    return any(len(standings.seeds(row)) > 1 for row in rows)


def _has_score(standings: Standings, row: Row) -> bool:
    if row.facts.assessment is None:
        return True
    return not (standings.doubt(row) or math.isnan(standings.interval(row, standings.ranking)[0]))


def _size_entry(size: int, unit: float, suffix: str) -> Entry:
    return Entry(f"{size / unit:,.1f}{suffix}", size)


def _metric_entries(name: str, lines: Mapping[Row, Line], bold: Collection[Row]) -> list[Entry]:
    size = max((abs(line[name]) for line in lines.values() if not math.isnan(line[name])), default=0)
    return [
        Entry(mean_and_margin(line[name], line[f"{name}_high"], size), line[name], row in bold)
        for row, line in lines.items()
    ]


def _caption(standings: Standings, rows: list[Row], testable: bool) -> str:
    if doubt := standings.doubt(rows[0]):
        return f"Not ranked, because the estimates failed their self-test: {doubt}. {conditions(rows[0])}"
    caption = f"Mean over seeds ± half of its 95% interval, ranked by {standings.ranking}. {conditions(rows[0])}"
    if not all(_has_score(standings, row) for row in rows):
        caption += " A dash means that the log holds too little of what the policy does to estimate its return."
    if not testable:
        caption += " With one seed, no row can be told apart from another."
    elif len(rows) > 1:
        rivals = f", of the first {MAX_RIVALS}," if len(rows) > MAX_RIVALS else ""
        caption += f" Ties are the rows{rivals} that a row cannot be told apart from ({TEST})."
    return caption


def _time_entry(line: Line) -> Entry:
    return Entry(duration(line["wall_seconds"]) if line["seeds"] else "", line["wall_seconds"])


def _seeds_entry(line: Line) -> Entry:
    seeds, failed = line["seeds"], line["failed"]
    return Entry(f"{failed} of {seeds} failed" if failed else str(seeds or ""), seeds)


def conditions(row: Row) -> str:
    simulators = "".join(f" Its simulator comes from: pip install {name}." for name in row.facts.simulators)
    return f"{_budget(row)} Protocol {row.facts.protocol}.{simulators}"


def _budget(row: Row) -> str:
    facts, budget = row.facts, row.facts.identity["budget"]
    if facts.on_policy:
        return f"{facts.stages:,} episodes."
    limits = {"transition": budget["memory_transitions"], "trajectory": budget["memory_trajectories"]}
    memory = [counted(limit, unit) for unit, limit in limits.items() if limit]
    online = [steps for steps in facts.online_steps if steps]
    offline = f"{counted(facts.stages - len(online), 'stage')} of {budget['updates_per_stage']:,} updates"
    kinds = [offline] if facts.stages > len(online) else []
    kinds += [f"{counted(len(online), 'online stage')} of {sum(online):,} steps in all"] if online else []
    text = " and ".join(kinds)
    text += f", with a memory of {' or '.join(memory)}." if memory else "."
    if facts.scored_by == "environment":
        return text
    error = "leave out" if facts.assessment is None else "include"
    return f"{text} Each return is an {facts.scored_by} from the log, and the intervals {error} its error."


def _ranks(tied: np.ndarray, own: int) -> str:
    """Such as "1, 3–5"."""
    runs: list[list[int]] = []
    for rank in (np.flatnonzero(tied) + 1).tolist():
        if rank == own + 1:
            continue
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
