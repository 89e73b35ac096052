"""Makes the published submissions again: python leaderboard/regenerate.py 'core-luck-*' [--workers N]

A pattern names submissions of recipes.toml. Runs resume from the folder `results`. Afterwards, run doc_tables.py
and doc_figures.py.
"""

import argparse
import fnmatch
import functools
import operator
import tomllib
from pathlib import Path

import corlbench as cb
from corlbench.cli.leaderboard import add
from corlbench.plugin.registry import Registry
from corlbench.results.table_files import as_csv

ROOT = Path(__file__).parent
BOOK = tomllib.loads((ROOT / "recipes.toml").read_text(encoding="utf-8"))
REGISTRY = Registry()
SCENARIOS = REGISTRY.all("scenario")


def pair(row, ranges):
    """From "ALGORITHM STRATEGY", or from a table with those two keys. `ranges` has each algorithm's `tune` table."""
    entries = dict(zip(("algorithm", "strategy"), row.split(), strict=True)) if isinstance(row, str) else row
    tables = {kind: {"name": entry} if isinstance(entry, str) else entry for kind, entry in entries.items()}
    if own_ranges := ranges.get(tables["algorithm"]["name"]):
        tables["algorithm"] = {"tune": own_ranges} | tables["algorithm"]
    return tables


def pairs_in(scenario, rows):
    """The scenario's pair for each "ALGORITHM STRATEGY"."""
    pairs = [pair(own, {}) for own in tomllib.loads(SCENARIOS[scenario].read_text(encoding="utf-8"))["pairs"]]
    by_name = {f"{own['algorithm']['name']} {own['strategy']['name']}": own for own in pairs}
    return [by_name[row] for row in rows]


def budget_of(submission):
    """Later patterns amend earlier ones."""
    budgets = [own for pattern, own in BOOK["budgets"].items() if fnmatch.fnmatch(submission, pattern)]
    return functools.reduce(operator.or_, budgets)


def submissions_of(scenario, recipe):
    """Each one's name, with its scenario and its own recipe."""
    rows = recipe.get("rows", [])
    parts = {f"{scenario}-{part}": own for part, own in rows.items()} if isinstance(rows, dict) else {scenario: rows}
    for name, own_rows in parts.items():
        if recipe.get("from_scenario"):
            own_rows = pairs_in(scenario, own_rows)
        own = recipe | {"rows": own_rows}
        if "speeds" not in recipe:
            yield name, (scenario, own)
        for speed in recipe.get("speeds", ()):
            yield f"{name}-{speed}", (scenario, own | {"set": own.get("set", {}) | {"stream.sweep.speed": [speed]}})


RECIPES = dict(
    submission
    for recipe in BOOK["recipes"]
    for pattern in recipe["scenarios"]
    for scenario in fnmatch.filter(SCENARIOS, pattern)
    for submission in submissions_of(scenario, recipe)
)


def ranges_of(recipe):
    if not recipe.get("tuned"):
        return {}
    amended = recipe.get("ranges", {})
    return {algorithm: usual | amended.get(algorithm, {}) for algorithm, usual in BOOK["ranges"].items()}


def settings_of(recipe):
    pairs = [pair(row, ranges_of(recipe)) for row in recipe["rows"]]
    rows = {"algorithms": [], "pairs": pairs} if pairs else {}
    return {"engine.mode": "compiled"} | rows | recipe.get("set", {})


def regenerate(submission, workers):
    scenario, recipe = RECIPES[submission]
    folder, settings = Path("results", submission), settings_of(recipe)
    if recipe.get("tuned"):
        tuned = cb.tune(scenario, f"{folder}-tuning", set=settings, workers=workers, **budget_of(submission))
        (ROOT / "trials").mkdir(exist_ok=True)
        (ROOT / "trials" / f"{submission}.csv").write_bytes(as_csv(tuned.trials))
        scenario, settings = tuned.scenario, {}
    cb.run(scenario, folder, seeds=recipe.get("seeds"), set=settings, workers=workers)
    add(folder, ROOT, submission, replace=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    for submission in fnmatch.filter(RECIPES, arguments.pattern) or parser.error("no submission has such a name"):
        regenerate(submission, arguments.workers)
