"""Tables ready to show, whatever the format: text for each cell, and a number to sort it by."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from corlbench.report.analysis.comparison import MAX_RIVALS, Across, indistinct
from corlbench.report.analysis.standings import Standings
from corlbench.report.wording import duration, mean_and_margin
from corlbench.results.rows import Row, telling_params
from corlbench.util.wording import counted

Line = Mapping[str, Any]
"""A row of leaderboard.csv, by column."""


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

    @classmethod
    def of(cls, title: str, caption: str, columns: Iterable[tuple[str, list[Entry]]]) -> Sheet:
        """Columns with nothing in them are left out."""
        headings, kept = zip(*(column for column in columns if any(entry.text for entry in column[1])), strict=True)
        return cls(title, caption, list(headings), list(map(list, zip(*kept, strict=True))))

    @property
    def numeric(self) -> list[bool]:
        return [entry.number is not None for entry in self.lines[0]]


def board_sheets(standings: Standings) -> list[Sheet]:
    return [_board_sheet(standings, rows) for rows in standings.boards]


def _board_sheet(standings: Standings, trained: list[Row]) -> Sheet:
    facts = trained[0].facts
    lines = {row: line for row, line in standings.lines.items() if row.facts.board == facts.board}
    ties = indistinct(
        list(map(standings.merit, trained)), [standings.errors[row][standings.ranking] for row in trained]
    )
    testable = any(len(standings.seeds(row)) > 1 for row in trained)
    ranks = {row: place for place, row in enumerate(trained) if not standings.doubt(row) and _has_score(standings, row)}
    leaders = {
        row for row, place in ranks.items() if (ties[place, 0] if testable else place == 0) and not lines[row]["failed"]
    }
    columns = [
        ("#", [Entry(str(ranks[row] + 1), ranks[row] + 1) if row in ranks else Entry("", math.nan) for row in lines]),
        ("algorithm", [Entry(row.algorithm) for row in lines]),
        ("strategy", [Entry("" if row.own_loop else row.strategy) for row in lines]),
        ("params", [Entry(params) for params in telling_params(list(lines)).values()]),
        ("seeds", list(map(_seeds_entry, lines.values()))),
    ]
    for name, metric in standings.metrics.items():
        entries = _metric_entries(name, lines, bold=leaders if name == standings.ranking else ())
        columns.append((f"{name} {'↑' if metric.higher_is_better else '↓'}", entries))
    if facts.stage_tasks:  # where methods differ most in what they keep
        columns.append(("weights", [_size_entry(line.get("weights", 0), 1e3, "k") for line in lines.values()]))
        columns.append(("stored", [_size_entry(line.get("stored_bytes", 0), 1e6, " MB") for line in lines.values()]))
    columns.append(("time", list(map(_time_entry, lines.values()))))
    if testable:
        columns.append(("ties", [Entry(_ranks(ties[ranks[row]], ranks[row]) if row in ranks else "") for row in lines]))
    title = f"{standings.run.about.name} {trained[0].stated_conditions}".strip()
    return Sheet.of(title, _caption(standings, trained, testable), columns)


def _has_score(standings: Standings, row: Row) -> bool:
    return row.facts.assessment is None or not math.isnan(standings.interval(row, standings.ranking)[0])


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
        caption += f" Ties are the rows{rivals} that a row cannot be told apart from (Welch's t test at 5%)."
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
    memory = [
        f"{budget[f'memory_{unit}']:,} {unit}" for unit in ("transitions", "trajectories") if budget[f"memory_{unit}"]
    ]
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


def across_sheet(across: Across) -> Sheet:
    def spanned(value: float, low: float, high: float, decimals: int) -> Entry:
        ends = "" if math.isnan(low) else f" [{low:z.{decimals}f}, {high:z.{decimals}f}]"
        return Entry(f"{value:z.{decimals}f}{ends}", value)

    methods = list(across.scores)
    chances = [Entry("", math.nan), *(spanned(*across.improvement(methods[0], rival), 2) for rival in methods[1:])]
    columns = [
        ("method", list(map(Entry, methods))),
        ("seeds", [Entry(str(len(scores)), len(scores)) for scores in across.scores.values()]),
        ("IQM ↑", [spanned(*across.iqm(method), 1) for method in methods]),
        ("P(the first does better)", chances),
    ]
    caption = (
        f"The interquartile mean (IQM) of the {across.scale}, and the probability of improvement, with 95% intervals "
        "from resampling whole runs. An interval that holds 0.5 means that the two cannot be told apart."
    )
    if across.left_out:
        shown = ", ".join(across.left_out[:10]) + (" and others" if len(across.left_out) > 10 else "")
        caption += f" Left out, for missing a board, losing seeds or ranking low: {shown}."
    return Sheet.of(f"Across {across.boards} boards", caption, columns)
