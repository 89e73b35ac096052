"""`corlbench suite`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.cli import options
from corlbench.util.console import stderr


def suite(
    name: Annotated[str, typer.Argument(metavar="[SUITE]", help="See `corlbench list suites`.")] = "core",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go and resume from. [default: results/SUITE]")
    ] = None,
    algorithms: options.Algorithms = None,
    strategies: options.Strategies = None,
    seeds: options.Seeds = None,
    assignments: options.Assignments = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    plugins: options.Plugins = None,
    slurm: options.Slurm = False,
    sbatch: options.Sbatch = None,
) -> None:
    """Run every scenario of a suite, and rank the methods by one score over all of them."""
    try:
        from corlbench.cli import display
        from corlbench.scenario.overrides import parse_assignment
        from corlbench.suites import run_suite

        results = run_suite(
            name,
            out,
            algorithms=algorithms or (),
            strategies=strategies or (),
            seeds=seeds,
            set=dict(map(parse_assignment, assignments or ())),
            device=device,
            workers=workers,
            plugins=plugins or (),
            slurm=options.slurm_options(slurm, sbatch),
        )
    except KeyboardInterrupt:
        stderr.print("Interrupted. The same command resumes the suite.")
        raise typer.Exit(130) from None
    display.show_suite(results)
    if any(len(run.failures) for run in results.runs.values()):
        raise typer.Exit(1)
