"""The manual's tables of the core suite, for doc_tables.py."""

import functools

from published import board, with_margin

from corlbench.report.analysis.comparison import across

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


@functools.cache
def suite():
    return across([board(f"core-{stream}") for stream in STREAMS])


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
        return with_margin(self._standings, row)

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


def joint():
    def line(own):
        tuned = own.best(lambda row: row.strategy == "joint" and row.trials)
        return [
            own.heading,
            own.cell(own.untuned("iql + joint")),
            own.cell(tuned),
            tuned.settings["inverse_temperature"],
        ]

    return [["`core-`", "`joint`", "Tuned", "Its `inverse_temperature`"], *(line(Stream(name)) for name in STREAMS[:3])]


def ranking():
    def line(method):
        mean, low, high = suite().iqm(method)
        return [method.text, f"{mean:.1f}", f"{low:.1f} to {high:.1f}", len(suite().scores[method])]

    return [["", "IQM", "95% interval", "Seeds"], *map(line, suite().scores)]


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
    "joint": joint,
    "suite-ranking": ranking,
    "rivals": against_rivals,
    "ablation": ablation,
    "forecast": forecasting,
}
