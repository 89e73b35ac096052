"""Progress bars with the time left."""

import contextlib
from collections.abc import Iterator

from rich import progress as bars
from rich.table import Column

from corlbench.core.stream import Progress
from corlbench.util.console import stderr


@contextlib.contextmanager
def progress_bars(show: bool = True) -> Iterator[Progress]:
    """A bar for each task in progress. In a log, where bars cannot move, a line as each task ends."""
    live = show and (stderr.is_terminal or stderr.is_jupyter)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=60)),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        "left",
        console=stderr,
        transient=True,
        disable=not live,
        refresh_per_second=2,
        speed_estimate_period=300,
    )
    tasks: dict[str, bars.TaskID] = {}

    def update(name: str, done: int, total: int) -> None:
        if name not in tasks:
            tasks[name] = display.add_task(name, total=total, completed=done)
        display.update(tasks[name], completed=done)
        if done >= total:
            display.remove_task(tasks.pop(name))
            if show and not live:
                stderr.print(f"Ended: {name}")

    with display if live else contextlib.nullcontext():
        yield update
