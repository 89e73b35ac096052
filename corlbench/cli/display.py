"""Tables for the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from corlbench.report.analysis.standings import Standings
from corlbench.report.outputs import FIGURES, Results, results_folder
from corlbench.report.sheets import board_sheets
from corlbench.report.sheets_across import across_sheet
from corlbench.report.wording import duration
from corlbench.results.rows import telling_params
from corlbench.results.store import Store
from corlbench.util.console import print_table, stderr, stdout
from corlbench.util.wording import counted

if TYPE_CHECKING:
    from corlbench.runner.plan.jobs import Plan
    from corlbench.suites import SuiteResults

_MOST_ROWS = 100


def show_leaderboard(standings: Standings) -> None:
    for sheet in board_sheets(standings, as_typed=True):
        stdout.print(f"{sheet.title}. {sheet.caption}")
        rows = [[entry.text for entry in line] for line in sheet.lines[:_MOST_ROWS]]
        print_table(sheet.headings, rows, text_columns=sheet.headings.index("seeds"))
        if len(sheet.lines) > _MOST_ROWS:
            stdout.print(f"The CSV file has {len(sheet.lines) - _MOST_ROWS:,} more rows.")


def show_results(results: Results) -> None:
    show_leaderboard(results.standings)
    if missing := len(results.standings.run.missing()):
        stdout.print(f"{missing:,} cells are in other shards. `corlbench merge` joins their folders.")
    for (algorithm, strategy, stated, error), cells in results.failures.groupby(
        ["algorithm", "strategy", "params", "error"], sort=False
    ):
        label = " ".join(filter(None, [f"{algorithm} + {strategy}", str(stated)]))
        cause = str(error).strip().splitlines()[-1]
        stderr.print(f"Failed: {label}, seeds {', '.join(map(str, cells['seed']))}: {cause}")
    figure_files = [name for name in FIGURES if name in results_folder(results.folder).written()]
    files = ["leaderboard.csv", "scores.csv", *(["matrix.csv"] if "matrix.png" in figure_files else []), *figure_files]
    if len(results.failures):
        files.append("failures.csv")
    stdout.print(f"Wrote {', '.join(files)} and the raw records to {results.folder}")


def show_suite(results: SuiteResults) -> None:
    for run in results.runs.values():
        show_results(run)
        stdout.print()
    if results.across is None:
        stdout.print("No method finished every scenario, so there is no overall score.")
        return
    sheet = across_sheet(results.across, as_typed=True)
    stdout.print(f"{sheet.title}. {sheet.caption}")
    print_table(sheet.headings, [[entry.text for entry in line] for line in sheet.lines], text_columns=1)
    stdout.print(f"Wrote suite.csv to {results.folder}. For LaTeX and figures: corlbench report {results.folder}/*/")


def show_plan(plan: Plan, folder: Path, workers: int | None) -> None:
    from corlbench.runner.plan.sizing import training_flops
    from corlbench.runner.plan.staffing import worker_count

    if plan.data_at_hand:
        plan.prepare(lambda *_: None)
    store, rate = Store(folder), training_flops(plan.device, plan.precision)
    seeds, params = set(plan.scenario.file.seed_list), telling_params([c.row for c in plan.sizings])
    rows, stacks, seconds, to_run = [], [], 0.0, 0
    for combination, sizing in plan.sizings.items():
        missing = seeds - store.cells(plan.keys[combination]).keys() if plan.keys else seeds
        needed = sizing.seconds_per_seed(rate) * len(missing)
        stacks += [sizing for stack in sizing.stacks if missing.intersection(stack)]
        seconds, to_run = seconds + needed, to_run + len(missing)
        names = [combination.algorithm.name, combination.strategy.name, params[combination.row], sizing.setup.mode]
        counts = [len(seeds), len(seeds) - len(missing), sizing.width]
        rows.append([*names, *map(str, counts), duration(needed), f"{sizing.bytes / 1e9:.1f} GB"])
    headings = ["algorithm", "strategy", "params", "mode", "cells", "cached", "stack", "training", "memory"]
    print_table(headings, rows, text_columns=4)
    count = worker_count(stacks, workers)
    stdout.print(
        f"{to_run} of {len(rows) * len(seeds)} cells to run on {plan.device} in {plan.precision}, with "
        f"{counted(count, 'worker')}: about {duration(seconds / count)} of training, plus compiling and evaluation."
    )
    if not plan.data_at_hand:
        stdout.print("The run will first generate or download its data.")
