"""`corlbench.run`, which the command line also goes through."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from corlbench.engine.hardware import choose_device
from corlbench.errors import InputError
from corlbench.files import require_writable
from corlbench.plan.jobs import Plan
from corlbench.progress import progress_bars
from corlbench.registry import Registry
from corlbench.report.outputs import Results, write_outputs
from corlbench.runner.environment import describe_environment
from corlbench.runner.execution import execute
from corlbench.scenario.loading import Source, load
from corlbench.settings import describe
from corlbench.store import Store

__all__ = ["Results", "carry_out", "make_plan", "output_folder", "run"]

Entries = Sequence[str | Mapping[str, Any]]


def run(
    scenario: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    algorithms: Entries = (),
    strategies: Entries = (),
    seeds: int | Sequence[int] | None = None,
    set: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    plugins: Iterable[object] = (),
    progress: bool = True,
) -> Results:
    """Run a scenario (a registered name, a TOML file or a dict) as `corlbench run` does.

    Only cells that `out` lacks are trained. Bad input raises InputError before any training; a cell that
    fails is listed in the result's `failures`, and the others finish.
    """
    plan = make_plan(scenario, algorithms, strategies, seeds, set, device, plugins)
    return carry_out(plan, output_folder(plan, out), workers, progress)


def make_plan(
    scenario: Source,
    algorithms: Entries,
    strategies: Entries,
    seeds: int | Sequence[int] | None,
    settings: Mapping[str, Any] | None,
    device: str,
    plugins: Iterable[object],
) -> Plan:
    chosen = choose_device(device)
    registry = Registry(plugins)
    return Plan(
        load(scenario, registry, algorithms=algorithms, strategies=strategies, seeds=seeds, settings=settings), chosen
    )


def output_folder(plan: Plan, out: str | os.PathLike[str] | None) -> Path:
    return Path("results", plan.scenario.file.name) if out is None else Path(out).expanduser()


def carry_out(plan: Plan, folder: Path, workers: int | None, show_progress: bool) -> Results:
    if workers is not None and workers < 1:
        raise InputError(f"workers: must be at least 1, not {workers}")
    require_writable(folder)
    with progress_bars(show_progress) as progress:
        plan.prepare(progress)
        cells = execute(plan, Store(folder.resolve()), workers, progress)
    combinations = [
        {"label": combination.label, "key": plan.keys[combination], **identity}
        for combination, identity in plan.identities.items()
    ]
    about = {"scenario": describe(plan.scenario.file), **describe_environment(plan.device)}
    return write_outputs(plan.scenario, cells, about | {"combinations": combinations}, folder)
