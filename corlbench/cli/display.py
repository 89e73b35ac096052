"""Tables for the terminal."""

import math
from collections import Counter
from pathlib import Path

from corlbench.console import print_table, stderr, stdout
from corlbench.plan.jobs import Plan
from corlbench.plan.sizing import training_flops, worker_count
from corlbench.report.outputs import Results, ranked_combinations
from corlbench.report.tables import ranking_metric
from corlbench.scenario.combinations import telling_params
from corlbench.scenario.loading import Scenario
from corlbench.store import Store


def show_results(scenario: Scenario, results: Results) -> None:
    board, metrics = results.leaderboard, scenario.metrics
    params = telling_params(ranked_combinations(scenario, board))
    ranks: Counter[object] = Counter()
    rows = []
    for combination, row in zip(params, board.to_dict("records"), strict=True):
        ranks[combination.conditions] += 1
        figures = [_figure(row[name], row[f"{name}_high"], board[name].abs().max()) for name in metrics]
        seeds = f"{row['failed']} of {row['seeds']} failed" if row["failed"] else str(row["seeds"])
        names = [str(ranks[combination.conditions]), row["algorithm"], row["strategy"], params[combination]]
        rows.append([*names, seeds, *figures, _duration(row["wall_seconds"])])
    arrows = [f"{name} {'↑' if metric.higher_is_better else '↓'}" for name, metric in metrics.items()]
    order = ranking_metric(scenario) or "final return"
    stdout.print(f"{scenario.file.name}: mean over seeds ± half of its 95% interval, ranked by {order}")
    print_table(["#", "algorithm", "strategy", "params", "seeds", *arrows, "time"], rows, text_columns=4)
    for (algorithm, strategy, stated, error), cells in results.failures.groupby(
        ["algorithm", "strategy", "params", "error"], sort=False
    ):
        label = " ".join(filter(None, [f"{algorithm} + {strategy}", str(stated)]))
        cause = str(error).strip().splitlines()[-1]
        stderr.print(f"Failed: {label}, seeds {', '.join(map(str, cells['seed']))}: {cause}")
    figure_files = [name for name in ("returns.png", "sweep.png", "weights.png") if (results.folder / name).exists()]
    files = ["leaderboard.csv", "scores.csv", *figure_files, *["failures.csv"] * (len(results.failures) > 0)]
    stdout.print(f"Wrote {', '.join(files)} and the raw records to {results.folder}")


def show_plan(plan: Plan, folder: Path, workers: int | None) -> None:
    if plan.data_at_hand:
        plan.prepare(lambda *_: None)
    store, rate = Store(folder), training_flops(plan.device, plan.precision)
    seeds, params = set(plan.scenario.file.seed_list), telling_params(plan.scenario.combinations)
    rows, stacks, seconds, to_run = [], [], 0.0, 0
    for combination, sizing in plan.sizings.items():
        missing = seeds - store.cells(plan.keys[combination]).keys() if plan.keys else seeds
        needed = sizing.seconds_per_seed(rate) * len(missing)
        stacks += [sizing for stack in sizing.stacks if missing.intersection(stack)]
        seconds, to_run = seconds + needed, to_run + len(missing)
        names = [combination.algorithm.name, combination.strategy.name, params[combination], sizing.setup.mode]
        counts = [len(seeds), len(seeds) - len(missing), sizing.width]
        rows.append([*names, *map(str, counts), _duration(needed), f"{sizing.bytes / 1e9:.1f} GB"])
    headings = ["algorithm", "strategy", "params", "mode", "cells", "cached", "stack", "training", "memory"]
    print_table(headings, rows, text_columns=4)
    count = worker_count(stacks, workers)
    stdout.print(
        f"{to_run} of {len(rows) * len(seeds)} cells to run on {plan.device} in {plan.precision}, with {count} "
        f"worker{'s' * (count > 1)}: about {_duration(seconds / count)} of training, plus compiling and evaluation."
    )
    if not plan.data_at_hand:
        stdout.print("The run will first generate or download its data.")


def _figure(mean: float, high: float, scale: float) -> str:
    if math.isnan(mean):
        return "–"
    decimals = 0 if scale >= 100 else 1 if scale >= 10 else 3
    return f"{mean:z,.{decimals}f}" + ("" if math.isnan(high) else f" ± {high - mean:,.{decimals}f}")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
