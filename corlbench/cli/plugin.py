"""`corlbench plugin`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.util.console import stderr, stdout

app = typer.Typer(
    help="Start a plugin, and check that one keeps the contract.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def new(folder: Annotated[Path, typer.Argument(metavar="NAME", help="The folder to make.")]) -> None:
    """Make an installable package with a strategy and tests."""
    from corlbench.plugin.scaffold import new_plugin

    names = new_plugin(folder)
    stdout.print(f"Write the strategy {names['name']} in {folder / names['module'] / '__init__.py'}. Then:")
    stdout.print(f"  corlbench plugin check {folder}")
    stdout.print(f"  pip install -e {folder if folder.is_absolute() else f'./{folder}'}")
    stdout.print(f"  corlbench run halfcheetah-quick -a iql -s naive -s replay -s {names['name']}")


@app.command()
def check(
    name: Annotated[str, typer.Argument(help="A package's folder, a .py file, or an installed package or method.")],
) -> None:
    """Test stacking, resuming, the independence of seeds and the memory budget. The exit status is 1 if any fails."""
    from corlbench.testing import Nonconformance, checks

    failed, every = 0, checks(name)
    for one in every:
        try:
            one()
        except Nonconformance as error:
            failed += 1
            stderr.print(f"FAILED  {one}\n        {error}")
        else:
            stdout.print(f"ok      {one}")
    stdout.print(f"{len(every) - failed} of {len(every)} checks passed.")
    if failed:
        raise typer.Exit(1)
