"""`corlbench export`."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.cli.options import Plugins
from corlbench.util.console import stdout


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="FILE.onnx, or FILE.pt2 for torch.export. [default: DIR/policy.onnx]"),
    ] = None,
    algorithm: Annotated[str | None, typer.Option("--algorithm", "-a", metavar="NAME")] = None,
    strategy: Annotated[str | None, typer.Option("--strategy", "-s", metavar="NAME")] = None,
    params: Annotated[str, typer.Option(help="Settings that the row has, such as expectile=0.9.")] = "",
    seed: Annotated[int | None, typer.Option(help="[default: the first that finished]")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Which to do, in a stream of tasks.")] = None,
    plugins: Plugins = None,
) -> None:
    """Write a final policy, with its scaling built in: that of the best row among those that the options leave."""
    from corlbench.deploy.loading import load_policy
    from corlbench.report.outputs import results_folder

    policy = load_policy(folder, algorithm, strategy, params=params, seed=seed, task=task, plugins=plugins or ())
    if out is None:
        out, owned = folder / "policy.onnx", results_folder(folder)
        owned.require([out.name])
        content = policy.serialised(out.suffix)
        with owned.lock():
            owned.replace({out.name: content})
    else:
        policy.export(out)
    shapes = {own.name: ", ".join(["batch", *map(str, own.shape)]) for own in policy.inputs.listed()}
    inputs = ", ".join(f"{name} [{shape}]" for name, shape in shapes.items())
    stdout.print(f"Wrote {policy.label}, seed {policy.seed}, to {out}. It takes {inputs}.")
    if len(policy.columns) > len(shapes):
        stdout.print(f"Its columns are, in order: {', '.join(policy.columns)}")
