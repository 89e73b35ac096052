"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Scenario = Annotated[str, typer.Argument(help="A TOML file, or a name from `corlbench list scenarios`.")]
Algorithms = Annotated[
    list[str] | None, typer.Option("--algorithm", "-a", metavar="NAME", help="Run only this one. Repeatable.")
]
Strategies = Annotated[
    list[str] | None,
    typer.Option("--strategy", "-s", metavar="NAME", help="Run only this one; compose with +. Repeatable."),
]
Seeds = Annotated[int | None, typer.Option(metavar="N", help="Run the seeds 0 to N-1.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Such as budget.updates_per_stage=500 or iql.expectile=0.9."),
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="auto takes a GPU if there is one.")]
Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Processes, or Slurm tasks at once. [default: one per core or GPU]"),
]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Load a plugin from a file. Repeatable.")
]
Slurm = Annotated[bool, typer.Option("--slurm", help="Train as a Slurm job array, and wait for it.")]
Sbatch = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="For --slurm, such as partition=gpu. Repeatable.")
]


def slurm_options(slurm: bool, sbatch: list[str] | None) -> bool | dict[str, str | bool]:
    """A key without a value is a flag."""
    pairs = (option.lstrip("-").partition("=") for option in sbatch or ())
    return {key: value or True for key, _, value in pairs} or slurm
