"""Checks that tuning did no harm: python leaderboard/against_defaults.py [--workers N]

A tuned row is in doubt if its defaults, in the final round of its tuning, scored better than its published mean. This
runs those defaults on the published seeds, and writes against-defaults.csv. Runs resume from the folder `results`.
"""

import argparse
from pathlib import Path

import pandas as pd
from regenerate import RECIPES, REGISTRY, ROOT, settings_of

import corlbench as cb
from corlbench.leaderboards.submissions import read_submission
from corlbench.report.analysis.intervals import mean_interval
from corlbench.report.analysis.metrics import find_metrics
from corlbench.report.analysis.standings import Standings
from corlbench.results.table_files import as_csv
from corlbench.scenario.loading import load

OUTCOME = ROOT / "against-defaults.csv"


def published(submission):
    run = read_submission(ROOT / "submissions" / submission).run
    return Standings(run, find_metrics(run.about.scenario["metrics"], REGISTRY))


def rows_in_doubt():
    """Each with its submission's name and standings."""
    for path in sorted((ROOT / "trials").glob("*.csv")):
        standings = published(path.stem)
        rows = {row.titled(""): row for row in standings.ranked}
        sign = 1 if standings.metrics[standings.ranking].higher_is_better else -1
        for _, defaults in pd.read_csv(path).query("trial == 1 and not best").iterrows():
            row = rows[defaults["row"].partition(" (")[0]]
            if sign * defaults["confirmed"] > standings.merit(row).mean():
                yield path.stem, standings, row


def compared(submission, tuned, row, workers):
    """The gain is taken seed by seed, and is positive where tuning helped."""
    scenario, recipe = RECIPES[submission]
    defaults = cb.run(
        load(scenario, REGISTRY, settings=settings_of(recipe)).table,
        Path("results", f"{submission}-defaults"),
        algorithms=[row.algorithm],
        strategies=[row.strategy],
        seeds=tuned.seeds(row).tolist(),
        workers=workers,
    ).standings
    (default_row,) = defaults.ranked
    gain, low, high = mean_interval(tuned.merit(row) - defaults.merit(default_row))
    return {
        "submission": submission,
        "row": row.titled(""),
        "metric": tuned.ranking,
        "tuned": tuned.interval(row, tuned.ranking)[0],
        "defaults": defaults.interval(default_row, tuned.ranking)[0],
        "gain": gain,
        "gain_low": low,
        "gain_high": high,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int)
    workers = parser.parse_args().workers
    OUTCOME.write_bytes(as_csv(pd.DataFrame([compared(*doubt, workers) for doubt in rows_in_doubt()])))
