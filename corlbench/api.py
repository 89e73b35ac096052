"""`corlbench.run`, which the command line also goes through."""

import functools
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from corlbench.core.stream import Progress
from corlbench.engine.backend.hardware import choose_device
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.standings import Standings
from corlbench.report.outputs import Results, output_names, results_folder, write_outputs
from corlbench.results.runs import About, Run, from_cells
from corlbench.results.store import Store
from corlbench.runner.execution import Raised, Runner, execute
from corlbench.runner.plan.jobs import Plan
from corlbench.runner.progress import progress_bars
from corlbench.runner.provenance import describe_machine
from corlbench.runner.slurm import SlurmRunner
from corlbench.runner.workers import run_jobs
from corlbench.scenario.loading import ScenarioSource, copied, load
from corlbench.util.errors import InputError
from corlbench.util.files import require_writable
from corlbench.util.ownership import OwnedFolder
from corlbench.util.settings import describe

Choices = Sequence[str | Mapping[str, Any]]


def run(
    scenario: ScenarioSource,
    out: str | os.PathLike[str] | None = None,
    *,
    algorithms: Choices = (),
    strategies: Choices = (),
    seeds: int | Sequence[int] | None = None,
    set: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    plugins: Iterable[object] = (),
    shard: str | None = None,
    slurm: bool | Mapping[str, Any] = False,
    progress: bool = True,
) -> Results:
    """Run a scenario (a registered name, a TOML file or a dict) as `corlbench run` does.

    Only cells that `out` lacks are trained. Bad input raises InputError before any training; a cell that
    fails is listed in the result's `failures`, and the others finish.
    """
    runner, share = choose_runner(workers, slurm), parse_shard(shard)
    plan = make_plan(scenario, algorithms, strategies, seeds, set, device, plugins, remote=slurm is not False)
    return carry_out(plan, output_folder(plan, out), runner, progress, share)


def make_plan(
    scenario: ScenarioSource,
    algorithms: Choices,
    strategies: Choices,
    seeds: int | Sequence[int] | None,
    settings: Mapping[str, Any] | None,
    device: str,
    plugins: Iterable[object],
    remote: bool = False,
) -> Plan:
    chosen = device_for(device, remote)
    registry = Registry(plugins)
    return Plan(
        load(scenario, registry, algorithms=algorithms, strategies=strategies, seeds=seeds, settings=settings), chosen
    )


def device_for(request: str, remote: bool) -> str:
    """Remote jobs run on other machines, which may have a GPU though this one has none."""
    return "cuda" if remote and request == "cuda" else choose_device(request)


def output_folder(plan: Plan, out: str | os.PathLike[str] | None) -> Path:
    return Path("results", plan.scenario.file.name) if out is None else Path(out).expanduser()


def parse_shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text or "1/1")
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"shard: expected i/n with i from 1 to n, such as 2/4, not {text!r}")
    return int(match[1]), int(match[2])


def choose_runner(workers: int | None, slurm: bool | Mapping[str, Any] = False) -> Runner:
    if workers is not None and workers < 1:
        raise InputError(f"workers: must be at least 1, not {workers}")
    if slurm is False:
        return functools.partial(run_jobs, workers=workers)
    return SlurmRunner({} if slurm is True else slurm, workers)


def train(plan: Plan, folder: Path, runner: Runner, progress: Progress, shard: tuple[int, int] = (1, 1)) -> Raised:
    """Train what the folder's store lacks."""
    require_writable(folder)
    plan.prepare(progress)
    plan.assess(progress)
    store = Store(folder.resolve())
    finished = {key: store.cells(key).keys() for key in plan.keys.values()}
    for key, seeds in finished.items():
        if not seeds >= set(plan.scenario.file.seed_list):
            for fault in store.faults(key):
                logging.getLogger("corlbench").warning("%s, so its seeds are trained again.", fault)
    return execute(plan.jobs(finished, shard), store, runner, progress)


def gather(plan: Plan, folder: Path, raised: Raised) -> Run:
    """The plan's cells that have ended."""
    rows, store, file = plan.rows(), Store(folder), plan.scenario.file
    about = About(scenario=copied(describe(file), keep_data=False), rows=tuple(rows), **describe_machine(plan.device))
    ended = {row: raised.get(row.facts.key, {}) | store.cells(row.facts.key) for row in rows}
    return from_cells(about, {row: [cells[s] for s in file.seed_list if s in cells] for row, cells in ended.items()})


def claim(plan: Plan, folder: Path) -> OwnedFolder:
    """Refuse, before any training, if the plan's outputs would harm a file."""
    owned = results_folder(folder, plan.scenario.inputs)
    owned.require(output_names(plan.outlines()))
    return owned


def carry_out(plan: Plan, folder: Path, runner: Runner, show_progress: bool, shard: tuple[int, int]) -> Results:
    owned = claim(plan, folder)
    with progress_bars(show_progress) as progress:
        raised = train(plan, folder, runner, progress, shard)
    # Gathered under the lock, so that the last of several shards in one folder writes them all.
    with owned.lock():
        return write_outputs(Standings(gather(plan, folder, raised), plan.scenario.metrics, plan.scenario.looks), owned)
