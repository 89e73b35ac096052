"""Tables ready to show, whatever the format: text for each cell, and a number to sort it by."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from corlbench.report.analysis.comparison import MAX_RIVALS, Across, indistinct
from corlbench.report.analysis.standings import Standings
from corlbench.report.wording import duration, mean_and_margin
from corlbench.results.rows import Row, telling_params
from corlbench.util.wording import counted

Line = Mapping[Hashable, Any]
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
    def of(cls, title: str, caption: str, columns: Iterable[tuple[str, list[Entry]]]) -> "Sheet":
        """Columns with nothing in them are left out."""
        headings, kept = zip(*(column for column in columns if any(entry.text for entry in column[1])), strict=True)
        return cls(title, caption, list(headings), list(map(list, zip(*kept, strict=True))))

    @property
    def numeric(self) -> list[bool]:
        return [entry.number is not None for entry in self.lines[0]]


def board_sheets(standings: Standings) -> list[Sheet]:
    lines = dict(zip(standings.ranked, standings.leaderboard.to_dict("records"), strict=True))
    return [_board_sheet(standings, rows, [lines[row] for row in rows]) for rows in standings.boards]


def _board_sheet(standings: Standings, rows: list[Row], lines: list[Line]) -> Sheet:
    ties = indistinct([standings.merit(row) for row in rows])
    testable = any(len(standings.seeds(row)) > 1 for row in rows)
    columns = [
        ("#", [Entry(str(rank), rank) for rank in range(1, len(rows) + 1)]),
        ("algorithm", [Entry(row.algorithm) for row in rows]),
        ("strategy", [Entry("" if row.own_loop else row.strategy) for row in rows]),
        ("params", [Entry(params) for params in telling_params(rows).values()]),
        ("seeds", list(map(_seeds_entry, lines))),
    ]
    for name, metric in standings.metrics.items():
        size = max((abs(own[name]) for own in lines if not math.isnan(own[name])), default=0)
        leaders = [
            name == standings.ranking and not own["failed"] and (tied if testable else own is lines[0])
            for own, tied in zip(lines, ties[:, 0], strict=True)
        ]
        entries = [
            Entry(mean_and_margin(own[name], own[f"{name}_high"], size), own[name], bool(bold))
            for own, bold in zip(lines, leaders, strict=True)
        ]
        columns.append((f"{name} {'↑' if metric.higher_is_better else '↓'}", entries))
    columns.append(("time", [Entry(duration(own["wall_seconds"]), own["wall_seconds"]) for own in lines]))
    columns.append(("ties", [Entry(_ranks(tied, own) if testable else "") for own, tied in enumerate(ties)]))
    caption = f"Mean over seeds ± half of its 95% interval, ranked by {standings.ranking}. {conditions(rows[0])}"
    if not testable:
        caption += " With one seed, no row can be told apart from another."
    elif len(rows) > 1:
        rivals = f", of the first {MAX_RIVALS}," if len(rows) > MAX_RIVALS else ""
        caption += f" Ties are the rows{rivals} that a row cannot be told apart from (Welch's t test at 5%)."
    return Sheet.of(f"{standings.run.about.name} {rows[0].stated_conditions}".strip(), caption, columns)


def _seeds_entry(line: Line) -> Entry:
    seeds, failed = line["seeds"], line["failed"]
    return Entry(f"{failed} of {seeds} failed" if failed else str(seeds), seeds)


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
    text = f"{counted(facts.stages, 'stage')} of {budget['updates_per_stage']:,} updates"
    text += f", with a memory of {' or '.join(memory)}." if memory else "."
    if facts.scored_by == "environment":
        return text
    return f"{text} Each return is an {facts.scored_by} from held-out episodes; the intervals leave out its error."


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
