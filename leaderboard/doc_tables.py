"""Writes the manual's tables from the published submissions: python leaderboard/doc_tables.py

A table stands between `<!-- table NAME -->` and `<!-- end -->`. A test fails when one differs from what this gives.
"""

import re

from published import ROBOTS, ROOT, as_margin, board, with_margin
from suite_tables import TABLES as SUITE_TABLES

from corlbench import stage_returns
from corlbench.report.analysis.comparison import ties_of
from corlbench.report.analysis.intervals import mean_interval

PAGES = [
    ROOT / "leaderboard/README.md",
    *(ROOT / f"docs/{name}.md" for name in ("claims", "drift", "online", "ratchet", "suite", "tasks")),
]
TUNED = ["iql + ratchet", "eiql + replay", "iql + replay", "iql + return-weighted"]
TUNED += [f"{name} + replay" for name in ("td3bc", "edac", "sac-n", "fql", "dt")]
TUNED += ["bc + top-episodes", "iql + naive", "iql + joint"]
LAST_MEDIUM_STAGE = 6
NOT_RUN = "not run"
ONLINE_METRICS = {"lst": "Final return", "auc": "`auc`"}
DRIFT_METHODS = ["pro-ols", "pro-wls", "onpg", "ftrl-pg", "sac", "ppo"]


def names_of(row):
    return f"{row.algorithm} + {row.strategy}"


def row_of(standings, names, setting=""):
    """The row "algorithm + strategy" that has each word of the setting."""
    named = (row for row in standings.ranked if names_of(row) == names)
    (row,) = (row for row in named if set(setting.split()) <= set(row.params.split()))
    return row


def has_row(standings, names):
    return any(names_of(row) == names for row in standings.ranked)


def cell(standings, names, metric=None, setting="", **form):
    return with_margin(standings, row_of(standings, names, setting), metric, **form)


def cell_among_rivals(standings, names):
    """In bold if the row is the best, or ties with it."""
    is_tied = ties_of(standings, standings.ranked)[standings.ranked.index(row_of(standings, names)), 0]
    return f"**{cell(standings, names)}**" if is_tied else cell(standings, names)


def code(row):
    return " + ".join(f"`{name}`" for name in row.split(" + "))


def after_the_good_data(standings, names):
    cells = standings.frames(row_of(standings, names)).values()
    return as_margin(mean_interval([stage_returns(records)[LAST_MEDIUM_STAGE] for records in cells]))


def by_robot(rows, cell_of):
    columns = [board(f"dicorl-{robot.lower()}") for robot in ROBOTS]
    lines = ([code(row), *(cell_of(own, row) if has_row(own, row) else NOT_RUN for own in columns)] for row in rows)
    return [["", *ROBOTS], *lines]


def by_size():
    small, large = board("dicorl-halfcheetah"), board("dicorl-halfcheetah-large")

    def line(row):
        finals = (cell(own, row) for own in (small, large))
        return [code(row), *finals, after_the_good_data(large, row)]

    rows = [row for row in TUNED if has_row(large, row)]
    return [["", "Small", "Large", "Large, after the medium data"], *map(line, rows)]


def good_only():
    standings = board("halfcheetah-good-only")
    rows = standings.ranked
    return [[code(row.algorithm) for row in rows], [with_margin(standings, row) for row in rows]]


def by_setting(title, name, algorithms, key, values):
    def line(algorithm):
        return [code(algorithm), *(cell(board(name), f"{algorithm} + replay", setting=f"{key}={v}") for v in values)]

    return [[title, *values], *map(line, algorithms)]


def by_strategy(name, algorithms, strategies, **form):
    def line(algorithm):
        return [code(algorithm), *(cell(board(name), f"{algorithm} + {own}", **form) for own in strategies)]

    return [["", *map(code, strategies)], *map(line, algorithms)]


def forgetting():
    standings, rows = board("halfcheetah-quick"), ["iql + naive", "eiql + naive", "iql + replay", "eiql + replay"]
    lines = [[code(row), cell(standings, row), cell(standings, row, "drop")] for row in rows]
    return [["", "Final return", "Peak minus final"], *lines]


def by_task_stream():
    streams = {"cheetah-vel": "iql", "cheetah-physics": "iql", "cw10": "bc"}
    strategies = ["separate", "joint", "replay", "generative-replay", "packnet", "multi-head", "naive"]

    def performance(name, strategy):
        names = f"{streams[name]} + {strategy}"
        return cell(board(name), names, decimals=2) if has_row(board(name), names) else NOT_RUN

    headings = ["", *(f"{code(name)}, {code(algorithm)}" for name, algorithm in streams.items())]
    return [headings, *([code(own), *(performance(name, own) for name in streams)] for own in strategies)]


def by_speed(name, metric, decimals):
    def line(speed):
        options = {"setting": f"stream.speed={speed}", "decimals": decimals}
        return [speed, *(cell(board(name), f"{own} + naive", metric, **options) for own in DRIFT_METHODS)]

    return [["Speed", *map(code, DRIFT_METHODS)], *map(line, range(5))]


def bases():
    titles = {"fourier": "7 Fourier terms", "polynomial": "7 powers", "linear": "A line"}
    settings = (f"forecaster.name={name}" for name in titles)
    regrets = (cell(board("recommender-bases"), "pro-ols + naive", setting=own, decimals=3) for own in settings)
    return [list(titles.values()), list(regrets)]


def unsafe_periods():
    def line(title, forecaster):
        settings = (f"forecaster={forecaster} stream.speed={speed}" for speed in range(4))
        shares = (cell(board("spin"), "spin + naive", "unsafe", own, decimals=1, factor=100) for own in settings)
        return [title, *shares]

    return [
        ["Speed", *range(4)],
        line("SPIN", "fourier"),
        ["In the paper", 0, 4.7, 6.5, 6.6],
        line("The same test with no forecast", "constant"),
        ["In the paper", 0, 20, 15, 12],
    ]


def by_metric(name, headings):
    """The whole board, with a column for each metric that has a heading."""
    standings = board(name)
    lines = ([code(names_of(row)), *(with_margin(standings, row, own) for own in headings)] for row in standings.ranked)
    return [["", *headings.values()], *lines]


def plasticity():
    standings = board("cartpole-scrambled")

    def line(row):
        records = standings.records_of(row)
        last = records[records["stage"] == row.facts.stages]
        signs = f"{last['dormant_actor'].mean():.2f}", f"{last['rank_actor'].mean():.1f}"
        return [code(row.strategy), with_margin(standings, row), *signs]

    return [["", "`learning`", "Dormant share", "Effective rank"], *map(line, standings.ranked)]


TABLES = {
    "good-only": good_only,
    "tuned": lambda: by_robot(TUNED, cell_among_rivals),
    "learned": lambda: by_robot([row for row in TUNED if row.endswith(("replay", "naive"))], after_the_good_data),
    "size": by_size,
    "forgetting": forgetting,
    "strategies": lambda: by_strategy(
        "dicorl-fig5-strategies", ["eiql"], ["replay", "ewc", "agem", "si", "rwalk", "naive"]
    ),
    "memory": lambda: by_setting(
        "Trajectories", "dicorl-fig6-memory", ["eiql"], "budget.memory_trajectories", [1, 2, 5, 15]
    ),
    "scratch": lambda: by_strategy("dicorl-fig7-scratch", ["eiql", "iql"], ["replay", "scratch+replay"]),
    "ensemble": lambda: by_setting(
        "Value networks", "dicorl-fig8-ensemble", ["eiql"], "value_networks", [1, 3, 10, 30, 100]
    ),
    "thousand": lambda: by_setting(
        "Trajectories", "dicorl-fig9-memory-1000", ["eiql"], "budget.memory_trajectories", [1]
    ),
    "expectile": lambda: by_setting(
        "Expectile", "dicorl-fig10-expectile", ["eiql", "iql"], "expectile", [0.7, 0.9, 0.99, 0.999]
    ),
    "tasks": by_task_stream,
    "uneven-tasks": lambda: by_strategy(
        "cw10-quality", ["bc"], [row.strategy for row in board("cw10-quality").ranked], decimals=2
    ),
    "recommender": lambda: by_speed("recommender-speeds", "regret", 3),
    "reacher": lambda: by_speed("reacher-speeds", "nregret", 2),
    "diabetes": lambda: by_speed("diabetes-speeds", "nregret", 2),
    "poor-logs": lambda: by_metric("hopper-online", ONLINE_METRICS),
    "medium-logs": lambda: by_metric("halfcheetah-online", ONLINE_METRICS),
    "robot-drift": lambda: by_metric("halfcheetah-drift", {"per": "Mean return", "lst": "Final return"}),
    "plasticity": plasticity,
    "bases": bases,
    "spin": unsafe_periods,
    **SUITE_TABLES,
}


def as_markdown(table):
    headings, *lines = ("| " + " | ".join(map(str, line)) + " |" for line in table)
    return "\n".join([headings, "|---" * len(table[0]) + "|", *lines])


def with_fresh_tables(text):
    def fresh(match):
        return f"<!-- table {match[1]} -->\n{as_markdown(TABLES[match[1]]())}\n<!-- end -->"

    return re.sub(r"<!-- table (\S+) -->.*?<!-- end -->", fresh, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_fresh_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
