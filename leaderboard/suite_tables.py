"""The manual's tables of the core suite, for doc_tables.py."""

import functools
from pathlib import Path

from corlbench.leaderboards.boards import boards_of
from corlbench.leaderboards.submissions import read_submission
from corlbench.plugin.registry import FOR_REPORTS, Registry
from corlbench.report.analysis.comparison import across

SUBMISSIONS = Path(__file__).parent / "submissions"
STREAMS = [
    "order",
    "tiers",
    "mixed",
    "noisy",
    "stitching",
    "luck",
    "tasks",
    "uneven-tasks",
    "trend",
    "season",
    "abrupt",
]
HELD_OUT = ("order", "mixed", "tasks", "abrupt")
OURS, REFERENCES = ("ratchet", "forecast"), ("joint", "separate", "foresight")
RATCHET = "iql + ratchet"


def standings_of(*scenarios):
    folders = {folder for name in scenarios for folder in SUBMISSIONS.glob(f"{name}*")}
    boards = boards_of(list(map(read_submission, sorted(folders))), Registry(only=FOR_REPORTS, installed=False))
    by_name = {board.name: board.standings for board in boards}
    return [by_name[name] for name in scenarios]


@functools.cache
def suite():
    return across(standings_of(*(f"core-{stream}" for stream in STREAMS)))


class Stream:
    def __init__(self, name):
        column = suite().columns[STREAMS.index(name)]
        self._standings, self._rows = column.standings, list(column.rows.values())
        self.heading = f"`{name}`" + " †" * (name in HELD_OUT)

    def best(self, is_wanted):
        return next(filter(is_wanted, self._rows))

    def untuned(self, names):
        """Of `ratchet`'s rows, the whole one."""
        return self.best(lambda row: row.titled("") == names and not row.trials and not is_ablation(row))

    def mean(self, row):
        return self._standings.interval(row, self._standings.ranking)[0]

    def cell(self, row):
        mean, _, high = self._standings.interval(row, self._standings.ranking)
        return f"{mean:z.0f} ± {high - mean:.0f}".replace("-", "−")

    def named(self, row):
        name = f"`{row.strategy}`" if row.algorithm == "iql" else f"`{row.algorithm}` + `{row.strategy}`"
        return f"{name}, tuned" if row.trials else name


def is_ablation(row):
    return row.strategy == "ratchet" and bool(row.settings)


def is_rival(row):
    """One that keeps to the budgets and is not ours."""
    return row.strategy not in (*OURS, *REFERENCES)


def streams():
    def line(own):
        top = own.best(lambda row: row.strategy not in OURS)
        simple = ("iql + naive", "iql + joint", "bc + upper-group+average")
        return [own.heading, *(own.cell(own.untuned(names)) for names in simple), own.cell(top), own.named(top)]

    headings = ["`core-`", "`naive`", "`joint`", "The filter", "The best that is not ours", "Which is"]
    return [headings, *(line(Stream(name)) for name in STREAMS)]


def ranking():
    def line(method):
        mean, low, high = suite().iqm(method)
        return [method.text, f"{mean:.1f}", f"{low:.1f} to {high:.1f}"]

    return [["", "IQM", "95% interval"], *map(line, suite().scores)]


def against_rivals():
    def line(own):
        ours, rival = own.untuned(RATCHET), own.best(is_rival)
        return [
            own.heading,
            own.cell(ours),
            own.cell(rival),
            own.named(rival),
            f"{own.mean(ours) / own.mean(rival):.0%}",
        ]

    return [["`core-`", "`ratchet`", "The best rival", "Which is", "Ratio"], *(line(Stream(name)) for name in STREAMS)]


def ablation():
    lines = [
        [f"`{row.params.removeprefix('ratchet.')}`", own.heading, own.cell(own.untuned(RATCHET)), own.cell(row)]
        for name, column in zip(STREAMS, suite().columns, strict=True)
        for own in [Stream(name)]
        for row in filter(is_ablation, column.rows.values())
    ]
    return [["Switched off by", "`core-`", "With the part", "Without"], *sorted(lines)]


def forecasting():
    def line(own, is_tuned):
        def best(*strategies):
            return own.best(
                lambda row: row.strategy in strategies and row.algorithm == "iql" and bool(row.trials) == is_tuned
            )

        rows = [best("naive", "joint", "average", "recency+average"), best("forecast"), best("foresight")]
        low, ours, high = map(own.mean, rows)
        cells = [
            f"{own.cell(rows[0])}, `{rows[0].strategy}`",
            *map(own.cell, rows[1:]),
            f"{(ours - low) / (high - low):.0%}".replace("-", "−"),
        ]
        return [own.heading, "Tuned" if is_tuned else "Default", *cells]

    headings = ["`core-`", "Settings", "The best weighting by age", "`forecast`", "`foresight`", "Of the gap"]
    return [headings, *(line(Stream(name), tuned) for name in ("trend", "season", "abrupt") for tuned in (False, True))]


TABLES = {
    "suite-streams": streams,
    "suite-ranking": ranking,
    "rivals": against_rivals,
    "ablation": ablation,
    "forecast": forecasting,
}
