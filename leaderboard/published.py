"""The published boards, as the manual's tables and figures read them."""

import functools
from pathlib import Path

from corlbench.leaderboards.boards import boards_of
from corlbench.leaderboards.submissions import read_submission, submission_folders
from corlbench.plugin.registry import FOR_REPORTS, Registry

ROOT = Path(__file__).parents[1]
ROBOTS = ["HalfCheetah", "Hopper", "Walker2d", "Ant"]


@functools.cache
def _boards():
    submissions = list(map(read_submission, submission_folders(ROOT / "leaderboard")))
    return {own.name: own.standings for own in boards_of(submissions, Registry(only=FOR_REPORTS, installed=False))}


def board(name):
    return _boards()[name]


def as_margin(interval, decimals=0, factor=1):
    """The mean ± half of the interval."""
    mean, _, high = (factor * end for end in interval)
    return f"{mean:z,.{decimals}f} ± {high - mean:,.{decimals}f}".replace("-", "−")


def with_margin(standings, row, metric=None, **form):
    """By default of the ranking metric."""
    return as_margin(standings.interval(row, metric or standings.ranking), **form)
