"""Writes the manual's tables from the published submissions: python leaderboard/doc_tables.py

A table stands between `<!-- table NAME -->` and `<!-- end -->`. A test fails when one differs from what this gives.
"""

import functools
import re
from pathlib import Path

import pandas as pd
from suite_tables import TABLES as SUITE_TABLES

ROOT = Path(__file__).parents[1]
SUBMISSIONS = ROOT / "leaderboard/submissions"
PAGES = [
    ROOT / "leaderboard/README.md",
    *(ROOT / f"docs/{name}.md" for name in ("claims", "drift", "ratchet", "suite")),
]
ROBOTS = {"HalfCheetah": "halfcheetah", "Hopper": "hopper", "Walker2d": "walker2d", "Ant": "ant"}
TUNED = ["iql + ratchet", "eiql + replay", "iql + return-weighted", "iql + joint", "iql + replay", "bc + top-episodes"]
UNTUNED = ["iql + replay", "td3bc + replay", "sac-n + replay", "edac + replay", "cql + replay"]
UNTUNED += ["iql + naive", "iql + scratch", "iql + joint"]
DRIFT_METHODS = ["pro-ols", "pro-wls", "onpg", "ftrl-pg"]


@functools.cache
def leaderboard(submission):
    return pd.read_csv(SUBMISSIONS / submission / "leaderboard.csv", keep_default_na=False)


def cell(submission, row, metric="lst", setting="", decimals=0):
    """The mean ± half of the interval, for the row "algorithm + strategy" that has the setting."""
    board = leaderboard(submission)
    named = board[board["algorithm"] + " + " + board["strategy"] == row]
    found = named[[not setting or setting in params.split() for params in named["params"]]] if len(named) else named
    if found.empty:
        return ""
    (line,) = found.to_dict("records")
    mean, high = float(line[metric]), float(line[f"{metric}_high"])
    return f"{mean:z,.{decimals}f} ± {high - mean:,.{decimals}f}".replace("-", "−")


def code(row):
    return " + ".join(f"`{name}`" for name in row.split(" + "))


def by_robot(rows, suffix):
    lines = [[code(row), *(cell(f"dicorl-{robot}{suffix}", row) for robot in ROBOTS.values())] for row in rows]
    return [["", *ROBOTS], *lines]


def by_setting(title, submission, algorithms, key, values):
    def line(algorithm):
        return [code(algorithm), *(cell(submission, f"{algorithm} + replay", setting=f"{key}={v}") for v in values)]

    return [[title, *values], *map(line, algorithms)]


def by_strategy(submission, algorithms, strategies):
    lines = [[code(own), *(cell(submission, f"{own} + {strategy}") for strategy in strategies)] for own in algorithms]
    return [["", *map(code, strategies)], *lines]


def forgetting():
    rows = ["iql + naive", "eiql + naive", "iql + replay", "eiql + replay"]
    lines = [[code(row), cell("halfcheetah-quick", row), cell("halfcheetah-quick", row, "drop")] for row in rows]
    return [["", "Final return", "Peak minus final"], *lines]


def memory():
    sizes = [1, 2, 5, 15]

    def line(networks, submission):
        settings = (f"budget.memory_trajectories={size}" for size in sizes)
        return [f"{networks} value networks", *(cell(submission, "eiql + replay", setting=own) for own in settings)]

    return [["Trajectories", *sizes], line(10, "dicorl-fig6-memory"), line(30, "dicorl-fig9-memory-30")]


def shuffled():
    return [["", "Final return"], *([code(row), cell("halfcheetah-shuffled", row)] for row in TUNED)]


def by_speed(submission, metric, decimals):
    def line(speed):
        setting = f"stream.speed={speed}"
        return [speed, *(cell(submission, f"{own} + naive", metric, setting, decimals) for own in DRIFT_METHODS)]

    return [["Speed", *map(code, DRIFT_METHODS)], *map(line, range(5))]


TABLES = {
    "tuned": lambda: by_robot(TUNED, ""),
    "untuned": lambda: by_robot(UNTUNED, "-table1"),
    "shuffled": shuffled,
    "forgetting": forgetting,
    "strategies": lambda: by_strategy(
        "dicorl-fig5-strategies", ["eiql"], ["replay", "ewc", "agem", "si", "rwalk", "naive"]
    ),
    "memory": memory,
    "scratch": lambda: by_strategy("dicorl-fig7-scratch", ["eiql", "iql"], ["replay", "scratch+replay"]),
    "ensemble": lambda: by_setting(
        "Value networks", "dicorl-fig8-ensemble", ["eiql"], "value_networks", [1, 3, 10, 30]
    ),
    "expectile": lambda: by_setting(
        "Expectile", "dicorl-fig10-expectile", ["eiql", "iql"], "expectile", [0.7, 0.9, 0.99, 0.999]
    ),
    "recommender": lambda: by_speed("recommender-speeds", "regret", 3),
    "reacher": lambda: by_speed("reacher-speeds", "nregret", 2),
    "diabetes": lambda: by_speed("diabetes-speeds", "nregret", 2),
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
