"""The `corlbench` command. Its modules import torch and pandas only inside commands, to keep --help quick."""

import atexit
import gc
import io
import sys

import typer

from corlbench.cli import data, export, leaderboard, listing, plugin, report, run, suite, tune
from corlbench.util.console import log_to_terminal, stderr
from corlbench.util.errors import InputError

app = typer.Typer(
    help="A benchmark for reinforcement learning when the data and the world keep changing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run)
app.command("suite")(suite.suite)
app.command("list")(listing.list_names)
app.command("export")(export.export)
app.command("report")(report.report)
app.command("merge")(report.merge)
app.command("tune")(tune.tune)
app.add_typer(leaderboard.app, name="leaderboard")
app.add_typer(plugin.app, name="plugin")
app.add_typer(data.app, name="data")


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # which torch loads, and which would report all its objects as leaked
        gc.freeze()


def main() -> None:
    # The libraries' million objects are not garbage. Searching them costs a second, half of it at exit.
    gc.set_threshold(50_000)
    atexit.register(_skip_the_last_collection)
    log_to_terminal()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows has no arrows
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="corlbench")
    except InputError as error:
        stderr.print(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        from corlbench.util.files import is_out_of_room

        if not is_out_of_room(error):
            raise
        stderr.print(
            f"Error: cannot write {error.filename or 'a file'}: {error.strerror}. "
            "What was saved is whole. Make room, and the same command goes on from there."
        )
        sys.exit(2)
