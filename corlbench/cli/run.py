"""`corlbench run`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.cli import options
from corlbench.util.console import stderr


def run(
    scenario: options.Scenario,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go and resume from. [default: results/NAME]")
    ] = None,
    algorithms: options.Algorithms = None,
    strategies: options.Strategies = None,
    seeds: options.Seeds = None,
    assignments: options.Assignments = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    plugins: options.Plugins = None,
    loggers: Annotated[
        list[str] | None, typer.Option("--log", metavar="NAME", help="Also log each evaluation, as to tensorboard.")
    ] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Train the Ith of N shares, counted from 1.")] = None,
    slurm: options.Slurm = False,
    sbatch: options.Sbatch = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells, what is cached, and the time and memory needed.")
    ] = False,
) -> None:
    """Train and score every algorithm × strategy of a scenario, and write the leaderboard."""
    try:
        from corlbench import api
        from corlbench.cli import display
        from corlbench.scenario.overrides import parse_assignment

        settings = dict(map(parse_assignment, assignments or ())) | ({"loggers": loggers} if loggers else {})
        cluster = options.slurm_options(slurm, sbatch)
        runner, share = api.choose_runner(workers, cluster), api.parse_shard(shard)
        plan = api.make_plan(
            scenario, algorithms or (), strategies or (), seeds, settings, device, plugins or (), remote=bool(cluster)
        )
        folder = api.output_folder(plan, out)
        if dry_run:
            display.show_plan(plan, folder, workers)
            return
        results = api.carry_out(plan, folder, runner, True, share)
    except KeyboardInterrupt:
        stderr.print("Interrupted. The same command resumes the run.")
        raise typer.Exit(130) from None
    display.show_results(results)
    if len(results.failures):
        raise typer.Exit(1)
