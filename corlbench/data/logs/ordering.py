"""Putting a table's rows in order, and checking that time runs forward in each episode."""

import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.labels import label_ranks
from corlbench.data.logs.logged_rows import LoggedRows
from corlbench.data.logs.options import ReadOptions
from corlbench.data.logs.times import DAY

_SHUFFLED = 0.25
"""If time runs back at more of a file's steps than this, its order means nothing."""
RESTART_HINT = "If ids are used again, set ids_restart = true (--ids-restart)"


def ordered_rows(logged: LoggedRows, options: ReadOptions) -> Array:
    """The rows of each id together, and within it by step, by time or as they come."""
    rows, times = np.arange(len(logged)), logged.times
    if times is not None:
        if options.row_order == "time" or options.episodes == "rows":
            rows = _sorted_by(rows, times.values)
        elif options.row_order is None and _is_newest_first(times.values):
            rows = rows[::-1]
    if logged.ids is None:
        return rows
    episode = _id_ranks(logged)[logged.ids]
    rows = _sorted_by(rows, episode)
    if options.row_order is not None or options.ids_restart:
        return rows
    if logged.steps is not None:
        return _sorted_by(rows, episode, logged.steps)
    if times is not None:
        backward = np.diff(times.values[rows])[np.diff(episode[rows]) == 0] < 0
        # A few steps back may be a change of the clocks, which `check_sequence` asks about.
        if times.absolute or backward.sum() > _SHUFFLED * len(backward):
            return _sorted_by(rows, episode, times.values)
    return rows


def _is_newest_first(times: Array) -> bool:
    return bool(times[0] > times[-1] and (np.diff(times) <= 0).all())


def _id_ranks(logged: LoggedRows) -> Array:
    """By when each began, and then by its label."""
    ranks = label_ranks(logged.labels, np.arange(len(logged.labels)))
    if logged.times is None or logged.ids is None:
        return ranks
    starts = np.full(len(ranks), np.inf)
    np.minimum.at(starts, logged.ids, logged.times.values)
    return np.argsort(np.lexsort([ranks, starts]))


def _sorted_by(rows: Array, first: Array, second: Array | None = None) -> Array:
    """A stable sort, which is skipped for the many logs that are in order."""
    keys = [first[rows]] if second is None else [second[rows], first[rows]]
    rises = np.diff(keys[-1])
    in_order = (rises > 0) | (rises == 0) & (np.diff(keys[0]) >= 0)
    return rows if in_order.all() else rows[np.lexsort(keys)]


def check_sequence(logged: LoggedRows, rows: Array, last: Array, options: ReadOptions) -> None:
    """A lost, repeated or misplaced row would make a false transition."""
    inside = np.flatnonzero(~last[:-1] & ~logged.closing[rows[1:]])
    earlier, later = rows[inside], rows[inside + 1]
    if logged.steps is not None:
        _check_steps(logged, logged.steps, earlier, later)
    elif options.row_order != "file":
        _check_times(logged, earlier, later)


def _check_steps(logged: LoggedRows, steps: Array, earlier: Array, later: Array) -> None:
    rises = steps[later] - steps[earlier]
    stride = np.min(rises, initial=np.inf, where=rises > 0)  # a global counter of parallel episodes rises by more
    if (wrong := ~np.isclose(rises, stride)).any():
        pair = wrong.argmax()
        cause = f"step {steps[later[pair]]:g} follows step {steps[earlier[pair]]:g}, so a row is missing or repeated"
        if rises[pair] == 0 and logged.ids is not None:
            cause += f". {RESTART_HINT}"
        raise logged.fault(later[pair], cause, logged.roles.single("step"))


def _check_times(logged: LoggedRows, earlier: Array, later: Array) -> None:
    if (times := logged.times) is None:
        return
    rises = times.values[later] - times.values[earlier]
    if (rises < 0).any():
        pair = (rises < 0).argmax()
        raise logged.fault(
            later[pair],
            f"its time is before that of {logged.columns.place(earlier[pair])}. If the clocks went back, set "
            'row_order = "file"; if rows are out of order, set row_order = "time" (--row-order)',
            times.column,
        )
    only_days = times.dated and not (times.values % DAY).any()
    stamps_episodes = not rises.any()
    if not (only_days or stamps_episodes or rises.all()):
        pair = (rises == 0).argmax()
        raise logged.fault(
            later[pair],
            f"it has the same time as {logged.columns.place(earlier[pair])}. If rows are logged faster than the "
            'clock ticks, set row_order = "file" (--row-order); if they are of different episodes, '
            "map the columns that tell those apart (--column episode=NAME,NAME)",
            times.column,
        )
