"""`corlbench run`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.console import stderr


def run(
    scenario: Annotated[str, typer.Argument(help="A TOML file, or a name from `corlbench list scenarios`.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go and resume from. [default: results/NAME]")
    ] = None,
    algorithms: Annotated[
        list[str] | None, typer.Option("--algorithm", "-a", metavar="NAME", help="Run only this one. Repeatable.")
    ] = None,
    strategies: Annotated[
        list[str] | None,
        typer.Option("--strategy", "-s", metavar="NAME", help="Run only this one; compose with +. Repeatable."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Run the seeds 0 to N-1.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as budget.updates_per_stage=500 or iql.expectile=0.9."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="auto takes a GPU if there is one.")] = "auto",
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Processes. [default: one per core, or one on a GPU]")
    ] = None,
    plugins: Annotated[
        list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Load a plugin from a file. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells, what is cached, and the time and memory needed.")
    ] = False,
) -> None:
    """Train and score every algorithm × strategy of a scenario, and write the leaderboard."""
    try:
        from corlbench import api
        from corlbench.cli import display
        from corlbench.scenario.overrides import parse_assignment

        settings = dict(map(parse_assignment, assignments or ()))
        plan = api.make_plan(scenario, algorithms or (), strategies or (), seeds, settings, device, plugins or ())
        folder = api.output_folder(plan, out)
        if dry_run:
            display.show_plan(plan, folder, workers)
            return
        results = api.carry_out(plan, folder, workers, show_progress=True)
    except KeyboardInterrupt:
        stderr.print("Interrupted. The same command resumes the run.")
        raise typer.Exit(130) from None
    display.show_results(plan.scenario, results)
    if len(results.failures):
        raise typer.Exit(1)
