"""`corlbench leaderboard`."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from corlbench.cli.options import Plugins
from corlbench.util.console import stderr, stdout
from corlbench.util.errors import InputError

app = typer.Typer(help="Add to, check and build a folder of leaderboards.", no_args_is_help=True, rich_markup_mode=None)
Root = Annotated[Path, typer.Argument(help="The leaderboards' folder.")]
_ROOT = Path("leaderboard")
_MOST_PROBLEMS = 30


@app.command()
def add(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    root: Root = _ROOT,
    name: Annotated[str | None, typer.Option(help="The submission's. [default: the scenario's and a hash]")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a submission of that name.")] = False,
    plugins: Plugins = None,
) -> None:
    """Check a run, copy its records into a submission, and bring the boards' CSV files up to date."""
    from corlbench.leaderboards import boards, checks, submissions
    from corlbench.plugin.registry import FOR_REPORTS, Registry
    from corlbench.results.table_files import read_table
    from corlbench.util.files import digest, lock, require_writable
    from corlbench.util.names import require_name

    registry, new = Registry(plugins or (), only=FOR_REPORTS), submissions.read_submission(folder)
    if _complain(folder, checks.problems(new, registry)):
        raise InputError(f"{folder} was not added.")
    name = name or f"{new.run.about.name}-{digest(submissions.checksums(new.run))[:6]}"
    require_name(name, "--name")
    target = root / "submissions" / name
    require_writable(target.parent)
    with lock(root / "outputs"):
        others = submissions.existing_folders(root)
        if target in others and not replace:
            raise InputError(f"{target} exists already. Give another --name, or --replace.")
        added = submissions.new_submission(new.run, target)
        every = [added if path == target else submissions.read_submission(path) for path in sorted({*others, target})]
        built = boards.boards_of(every, registry)
        boards.require_free(built, root)
        submissions.write_submission(added, read_table(folder / "leaderboard.csv", {}))
        boards.write_boards(built, root)
    stdout.print(f"Added {target}")
    for board in built:
        if {row.facts.board for row in board.origins} & {row.facts.board for row in new.run.about.rows}:
            stdout.print(f"Its rows are on {root / 'boards' / board.name}.csv, which has {len(board.origins)}")


@app.command()
def verify(
    path: Annotated[Path, typer.Argument(help="The leaderboards' folder, one submission, or a run's folder.")] = _ROOT,
    rerun: Annotated[bool, typer.Option("--rerun", help="Also train a random cell of each submission again.")] = False,
    algorithm: Annotated[str | None, typer.Option("--algorithm", "-a", help="Of the cell to rerun.")] = None,
    strategy: Annotated[str | None, typer.Option("--strategy", "-s", help="Of the cell to rerun.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the cell to rerun.")] = None,
    plugins: Plugins = None,
) -> None:
    """Recompute every number from the raw records. The exit status is 1 if any is off."""
    from corlbench.leaderboards import boards, checks, submissions
    from corlbench.plugin.registry import FOR_REPORTS, Registry
    from corlbench.results.table_files import ROW

    registry, single = Registry(plugins or (), only=FOR_REPORTS), (path / "run.json").exists()
    found, failed = [], False
    folders = [path] if single else submissions.submission_folders(path)
    for folder in folders:
        try:
            found.append(submissions.read_submission(folder))
            faulty = _complain(folder, checks.problems(found[-1], registry))
        except InputError as error:
            faulty = _complain(folder, [str(error)])
        if not faulty:
            stdout.print(f"{folder}: {len(found[-1].run.cells):,} cells agree with their records and settings")
        if rerun and not faulty:
            from corlbench.leaderboards.rerun import rerun as train_again

            agrees, verdict = train_again(found[-1], algorithm, strategy, seed, plugins or ())
            (stdout if agrees else stderr).print(f"{folder}: {verdict}")
            faulty = not agrees
        failed |= faulty
    if not (single or failed):
        built = {path / "boards" / f"{board.name}.csv": board for board in boards.boards_of(found, registry)}
        for file, board in built.items():
            failed |= _complain(file.parent, checks.differences(file, board.leaderboard, [*ROW, "submission"]))
        strays = sorted(set(boards.board_files(path / "boards")) - built.keys())
        failed |= _complain(
            path,
            (
                f"{file.name} is no board of these submissions. `corlbench leaderboard build` removes it"
                for file in strays
            ),
        )
    if failed:
        raise typer.Exit(1)


@app.command()
def build(root: Root = _ROOT, plugins: Plugins = None) -> None:
    """Check the submissions, and write a CSV file for each board and a static site."""
    from corlbench.leaderboards import boards, checks, site, submissions
    from corlbench.plugin.registry import FOR_REPORTS, Registry
    from corlbench.util.files import lock

    registry = Registry(plugins or (), only=FOR_REPORTS)
    found = list(map(submissions.read_submission, submissions.submission_folders(root)))
    if sum(_complain(submission.folder, checks.problems(submission, registry)) for submission in found):
        raise InputError("nothing was built. Mend or remove those submissions.")
    built = boards.boards_of(found, registry)
    with lock(root / "outputs"):
        boards.require_free(built, root)
        folder = site.site_folder(root)
        folder.replace(site.site_files(built, root), outdated=folder.written())
        boards.write_boards(built, root)
    stdout.print(f"Wrote the boards to {root / 'boards'}, and the site to {root / 'site' / 'index.html'}")


def _complain(place: Path, problems: Iterable[str]) -> bool:
    shown = list(itertools.islice(problems, _MOST_PROBLEMS))
    for problem in shown:
        stderr.print(f"{place}: {problem}")
    return bool(shown)
