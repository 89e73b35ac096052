"""`corlbench data`: making behaviour policies and datasets."""

from pathlib import Path
from typing import Annotated

import typer

from corlbench.console import stderr, stdout
from corlbench.errors import InputError

app = typer.Typer(help="Make behaviour policies and datasets.", no_args_is_help=True, rich_markup_mode=None)

Env = Annotated[str, typer.Argument(help="A Gymnasium id, such as HalfCheetah-v5.")]


@app.command("train-policy")
def train_policy(
    env: Env,
    out: Annotated[Path | None, typer.Option(help="The file to write. [default: ENV-policy.safetensors]")] = None,
    target_return: Annotated[float | None, typer.Option(help="Stop once the policy returns this much.")] = None,
    steps: Annotated[int, typer.Option(help="The most environment steps to take.")] = 1_000_000,
    check_every: Annotated[int, typer.Option(help="Steps between checks of the return.")] = 10_000,
    width: Annotated[int, typer.Option(help="Units in each of the two hidden layers.")] = 64,
    learning_rate: float = 1e-3,
    discount: Annotated[float, typer.Option(help="A lower one can find a gait sooner.")] = 0.99,
    seed: int = 0,
) -> None:
    """Train a behaviour policy online with SAC, for use in `generate` stages."""
    from corlbench import behaviour_training
    from corlbench.data.behaviour import SUFFIX
    from corlbench.files import require_writable
    from corlbench.registry import Registry
    from corlbench.settings import build

    out = out or Path(f"{env.replace('/', '-')}-policy{SUFFIX}")
    if out.suffix != SUFFIX:
        raise InputError(f"--out {out}: the name must end in {SUFFIX}")
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or name another file with --out.")
    settings = behaviour_training.PolicyTraining(
        env=env, target_return=target_return, steps=steps, check_every=check_every, seed=seed
    )
    sac = {"critics": 2, "hidden": [width, width], "learning_rate": learning_rate, "discount": discount}
    algorithm = build(Registry().get("algorithm", "sac-n"), sac)
    require_writable(out.parent)
    policy = behaviour_training.train_policy(
        settings, algorithm, lambda step, mean: stderr.print(f"step {step:>9,}: return {mean:,.0f}")
    )
    policy.save(out)
    about = policy.about
    stdout.print(f"Wrote {out}: return {about['mean_return']:,.0f} ± {about['std_return']:,.0f} (standard deviation)")
    if target_return is not None and about["steps_taken"] == steps and about["mean_return"] < target_return:
        stderr.print(f"The target return was not reached in {steps:,} steps.")
        raise typer.Exit(1)


@app.command()
def generate(
    env: Env,
    behaviour: Annotated[str, typer.Argument(help="random, medium, or a file from train-policy.")],
    transitions: Annotated[int, typer.Option(min=1, help="Whole episodes are played up to this many.")] = 100_000,
    seed: int = 0,
) -> None:
    """Roll a behaviour out into a Minari dataset, and print its id."""
    from corlbench.data.generate import GeneratedData
    from corlbench.progress import progress_bars

    data = GeneratedData(env, behaviour, transitions, seed)
    with progress_bars() as progress:
        data.prepare(progress)
    episodes = data.load()
    stderr.print(
        f"{len(episodes):,} episodes, {episodes.transitions:,} transitions, "
        f"mean return {episodes.returns.mean():,.1f}, in {data.dataset.folder}"
    )
    stdout.print(data.dataset.id)
