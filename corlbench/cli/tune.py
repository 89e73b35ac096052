"""`corlbench tune`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.cli import options
from corlbench.util.console import print_table, stderr, stdout


def tune(
    scenario: options.Scenario,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR|FILE.toml", help="Where trials go and resume from. [default: results/NAME-tuning]"),
    ] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(metavar="SCENARIO", help="Score each trial on this one too, for one setting that suits all."),
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="For each row. The first is the row as it stands.")] = 20,
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="For each promising trial. They are never the reported ones.")
    ] = 3,
    finalists: Annotated[
        int, typer.Option(min=0, metavar="N", help="The best trials, which meet the untuned row again on fresh seeds.")
    ] = 3,
    fresh_seeds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For each finalist. [default: twice --seeds]")
    ] = None,
    algorithms: options.Algorithms = None,
    strategies: options.Strategies = None,
    assignments: options.Assignments = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    plugins: options.Plugins = None,
    slurm: options.Slurm = False,
    sbatch: options.Sbatch = None,
) -> None:
    """Tune every row with the same number of trials, and write a scenario file with the best settings."""
    try:
        from corlbench.scenario.overrides import parse_assignment
        from corlbench.tuning import search

        tuned = search.tune(
            scenario,
            out,
            also=also or (),
            trials=trials,
            seeds=seeds,
            finalists=finalists,
            fresh_seeds=fresh_seeds,
            algorithms=algorithms or (),
            strategies=strategies or (),
            set=dict(map(parse_assignment, assignments or ())),
            device=device,
            workers=workers,
            plugins=plugins or (),
            slurm=options.slurm_options(slurm, sbatch),
        )
    except KeyboardInterrupt:
        stderr.print("Interrupted. The same command resumes the tuning.")
        raise typer.Exit(130) from None
    metric, rows = tuned.trials.columns[3], []
    for label, own in tuned.trials.groupby("row", sort=False):
        best, column = own[own["best"]].iloc[0], "confirmed" if own["confirmed"].notna().any() else metric
        figures = f"{own[column].iloc[0]:,.4g}", f"{best[column]:,.4g}"
        rows.append([str(label), best["params"], str(best["trial"]), *figures])
    print_table(["row", "best settings", "trial", f"{metric} untuned", f"{metric} tuned"], rows, text_columns=2)
    stdout.print(f"These figures flatter the winners. For ones to report: corlbench run {tuned.scenario}")
