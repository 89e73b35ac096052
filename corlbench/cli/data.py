"""`corlbench data`: looking at logs, importing them, and making behaviour policies and datasets."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corlbench.cli.options import Plugins
from corlbench.util.console import stderr, stdout
from corlbench.util.errors import InputError

if TYPE_CHECKING:
    from corlbench.data.logs.log import Log

app = typer.Typer(
    help="Inspect and import logs, and make behaviour policies and datasets.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Env = Annotated[str, typer.Argument(help="A Gymnasium id, such as HalfCheetah-v5, or a table as in a scenario.")]
File = Annotated[str, typer.Argument(help="A log file, a folder or quoted pattern of them, or a Minari dataset's id.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", "-c", metavar="ROLE=NAME", help="Such as reward=profit or observation='x,y,speed_*'."),
]
Format = Annotated[str | None, typer.Option("--format", help="A name from `corlbench list readers`.")]
TimeLimit = Annotated[int | None, typer.Option(min=1, help="An episode that ends after this many steps is truncated.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read a date like 01/02/2024.", show_default=False),
]
EpisodesOption = Annotated[
    str | None,
    typer.Option(metavar="rows|series|N", help="Each row is an episode; all are one; or cut them to N steps."),
]
IdsRestart = Annotated[
    bool | None,
    typer.Option("--ids-restart/--ids-unique", help="Whether an id can name several episodes.", show_default=False),
]
RowOrder = Annotated[str | None, typer.Option(metavar="file|time", help="What orders the rows of an episode.")]
Decimal = Annotated[str | None, typer.Option(metavar=".|,", help="The decimal mark.")]
TextEncoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of a CSV file, such as cp1252.")]


@app.command()
def inspect(
    context: typer.Context,
    file: File,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    columns: Columns = None,
    format: Format = None,
    episodes: EpisodesOption = None,
    time_limit: TimeLimit = None,
    ids_restart: IdsRestart = None,
    row_order: RowOrder = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: TextEncoding = None,
    plugins: Plugins = None,
) -> None:
    """Check a log, and show its episodes, returns, spaces and how its episodes end."""
    from corlbench.data.importing import summarise

    facts = summarise(_read(file, context.params, plugins))
    if as_json:
        stdout.print(json.dumps(facts, indent=1))
        return
    lines = [
        "episodes      {episodes:,}, of {min_length:,} to {max_length:,} steps",
        "transitions   {transitions:,}",
        "return        mean {mean_return:,.6g}, s.d. {std_return:,.6g}, from {min_return:,.6g} to {max_return:,.6g}",
        "endings       {terminated:,} terminated, {truncated:,} truncated",
        "observations  {observation_space}",
        "actions       {action_space}",
        f"log-probs     {'yes' if facts['log_probs'] else 'no'}",
    ]
    if facts["times"]:
        lines.append("times         {times[0]} to {times[1]}")
    stdout.print("\n".join(lines).format(**facts))
    for name, categories in facts["categories"].items():
        stdout.print(f"{'categories':14}{name} has {len(categories)}: {', '.join(categories)}")
    for name, count in facts["missing_readings"].items():
        stdout.print(f"{'missing':14}{name}: {count:,}")
    for values in facts["allowed_actions"] or ():
        stdout.print(f"{'allowed':14}{', '.join(map(str, values)) if values else 'any number'}")
    for role, names in facts["columns"].items():
        if names:
            stdout.print(f"{'columns':14}{role}: {', '.join(names)}")
    for note in facts["notes"]:
        stdout.print(f"{'note':14}{note}")


@app.command("import")
def import_(
    context: typer.Context,
    file: File,
    dataset_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="[default: logs/NAME-v0]")] = None,
    env: Annotated[str | None, typer.Option(help="Check the log against this environment, and record it.")] = None,
    clip_actions: Annotated[bool, typer.Option("--clip-actions", help="Clip actions to its bounds.")] = False,
    columns: Columns = None,
    format: Format = None,
    episodes: EpisodesOption = None,
    time_limit: TimeLimit = None,
    ids_restart: IdsRestart = None,
    row_order: RowOrder = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: TextEncoding = None,
    plugins: Plugins = None,
) -> None:
    """Write a log as a Minari dataset, and print its id."""
    from corlbench.data.importing import import_log
    from corlbench.data.minari_io import MinariData
    from corlbench.util.errors import at

    name = Path(file).name
    dataset = MinariData(dataset_id or f"logs/{re.sub(r'[^A-Za-z0-9_-]+', '-', Path(name).stem)}-v0")
    if dataset.at_hand:
        raise InputError(f"the Minari dataset {dataset.id!r} exists already, in {dataset.folder}. Give another id.")
    log = _read(file, context.params, plugins)
    with at(file):
        import_log(log, dataset, name, env, clip_actions)
    unused = log.columns.get("unused")
    for note in log.notes + ([f"These columns are not imported: {', '.join(unused)}."] if unused else []):
        stderr.print(note)
    stderr.print(f"{len(log.episodes):,} episodes and {log.episodes.transitions:,} transitions, in {dataset.folder}")
    stdout.print(dataset.id)


def _read(file: str, given: Mapping[str, Any], plugins: list[Path] | None) -> Log:
    """`given` holds the command's options by name."""
    from corlbench.data.logs.log_data import LogData
    from corlbench.data.logs.options import ReadOptions
    from corlbench.plugin.registry import Registry
    from corlbench.util.settings import build, setting_names

    path, mapping = Path(file).expanduser(), dict[str, object]()
    if not path.exists() and re.search(r"-v\d+$", file):
        from corlbench.data.minari_io import MinariData

        path = MinariData(file).folder
    for assignment in given["columns"] or ():
        role, equals, names = (piece.strip() for piece in assignment.partition("="))
        if not equals:
            raise InputError(f"--column {assignment}: expected ROLE=NAME, such as reward=profit")
        mapping[role] = [name.strip() for name in names.split(",")] if "," in names else names
    readers = Registry(plugins or (), only=["readers"]).all("reader")
    stated: dict[str, Any] = {name: given[name] for name in setting_names(ReadOptions)} | {"columns": mapping}
    if str(stated["episodes"]).isdecimal():
        stated["episodes"] = int(stated["episodes"])
    return LogData(file=path, readers=readers, **build(ReadOptions, stated).stated()).log()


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
    plugins: Plugins = None,
) -> None:
    """Train a behaviour policy online with SAC, for use in `generate` stages."""
    from corlbench.data.behaviour import SUFFIX
    from corlbench.envs.settings import parse_env, unchanged_id
    from corlbench.plugin.registry import Registry
    from corlbench.runner import behaviour_training
    from corlbench.util.files import require_writable
    from corlbench.util.settings import build

    registry = Registry(plugins or ())
    env = parse_env(env)
    out = out or Path(f"{unchanged_id(env).replace('/', '-')}-policy{SUFFIX}")
    if out.suffix != SUFFIX:
        raise InputError(f"--out {out}: the name must end in {SUFFIX}")
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or name another file with --out.")
    settings = behaviour_training.PolicyTraining(
        env=env, target_return=target_return, steps=steps, check_every=check_every, seed=seed
    )
    sac = {"warm_up": 5000, "hidden": [width, width], "learning_rate": learning_rate, "discount": discount}
    algorithm = build(registry.get("algorithm", "sac"), sac)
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
    behaviour: Annotated[str, typer.Argument(help="random, medium, a module:function, or a file from train-policy.")],
    transitions: Annotated[int, typer.Option(min=1, help="Whole episodes are played up to this many.")] = 100_000,
    seed: int = 0,
    plugins: Plugins = None,
) -> None:
    """Roll a behaviour out into a Minari dataset, and print its id."""
    from corlbench.data.generate import GeneratedData
    from corlbench.envs.settings import parse_env
    from corlbench.plugin.registry import Registry
    from corlbench.runner.progress import progress_bars

    Registry(plugins or (), only=["streams"])  # plugins register environments
    data = GeneratedData(parse_env(env), behaviour, transitions, seed)
    with progress_bars() as progress:
        data.prepare(progress)
    episodes = data.load()
    stderr.print(
        f"{len(episodes):,} episodes, {episodes.transitions:,} transitions, "
        f"mean return {episodes.returns.mean():,.1f}, in {data.dataset.folder}"
    )
    stdout.print(data.dataset.id)
