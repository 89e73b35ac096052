"""Finding where each episode ends, and whether it ended in a terminal state."""

import attrs
import numpy as np

from corlbench.core.episodes import Array, ranges, rows_per_episode
from corlbench.data.logs.logged_rows import LoggedRows
from corlbench.data.logs.options import ReadOptions
from corlbench.data.logs.ordering import RESTART_HINT, check_sequence, ordered_rows
from corlbench.data.logs.resets import ends_without_resets, reset_rows
from corlbench.util.errors import InputError
from corlbench.util.wording import counted

_SMOOTH = 0.6
"""Rows that move less than this, against unrelated ones, follow from each other."""
_PAUSE_ON_RETURN, _PAUSE = 10, 100
"""Times the usual step: a pause that may part two uses of an id, with other ids in between or without."""


@attrs.frozen(eq=False)
class Boundaries:
    rows: Array
    """The table's rows in order."""
    last: Array
    """For each of those, whether it is the last of its episode."""
    terminated: Array
    """For each of those, whether it is the last step before a terminal state."""
    notes: list[str]


def find_boundaries(logged: LoggedRows, options: ReadOptions) -> Boundaries:
    rows = ordered_rows(logged, options)
    if options.episodes == "rows":
        logged.closing[:] = False  # so that a blank action is refused
        return Boundaries(rows, np.ones(len(rows), bool), np.ones(len(rows), bool), [])
    return _Search(logged, options, rows).result()


class _Search:
    """Its masks have an entry for each row in order."""

    def __init__(self, logged: LoggedRows, options: ReadOptions, rows: Array) -> None:
        self._logged, self._options, self._notes = logged, options, list[str]()
        if (resets := reset_rows(logged, rows)).any():
            self._notes.append(f"{counted(resets.sum(), 'row')} only reset the environment, and are left out.")
        self._rows = rows[~resets]
        self._flags = {role: values[self._rows] for role, values in logged.flags.items()}
        if "terminated" not in options.columns and ends_without_resets(logged, self._rows):
            self._flags["terminated"] = np.zeros(len(self._rows), bool)
            self._notes.append(
                "Its rows go on after a terminal flag with no reset, so only the time limit ends an episode. To end "
                f"one at each flag, map the column (--column terminated={logged.roles.single('terminated')})."
            )
        self._is_series = logged.ids is None and not self._flags
        if self._is_series:
            self._close_series()
        self._closing = logged.closing[self._rows]
        self._before_closing = np.append(self._closing[1:] & ~self._closing[:-1], False)

    def result(self) -> Boundaries:
        last = self._ends_by_marks() if self._logged.ids is None else self._ends_by_ids(self._logged.ids[self._rows])
        last[-1] = True  # a log that was cut off keeps its last episode
        self._apply_time_limit(last)
        terminated = self._terminated(last)
        last |= self._breaks(last)
        check_sequence(self._logged, self._rows, last, self._options)
        order = self._order_of_first_use(last) if self._options.ids_restart else slice(None)
        return Boundaries(self._rows[order], last[order], terminated[order], self._notes)

    def _close_series(self) -> None:
        """A series may stop before its latest reading was acted on. Any other blank action is a fault."""
        logged, ends = self._logged, self._rows[self._file_ends()]
        logged.closing[:] = False
        logged.closing[ends] = logged.lack_actions(ends)
        if not np.isnan(logged.rewards[logged.closing]).all():
            self._notes.append("Its last row has no action, so that row's reward is left out.")

    def _file_ends(self) -> Array:
        files = np.searchsorted(self._logged.columns.table_starts, self._rows, "right")
        return np.append(np.diff(files) != 0, True)

    def _marked_ends(self) -> Array:
        flagged = np.logical_or.reduce([self._closing, *(own for role, own in self._flags.items() if role != "start")])
        marked = flagged & ~self._before_closing
        if "start" in self._flags:
            marked[:-1] |= self._flags["start"][1:]
        return marked

    def _step_falls(self) -> Array:
        if self._logged.steps is None:
            return np.zeros(len(self._rows), bool)
        steps = self._logged.steps[self._rows]
        return np.append((steps[1:] <= steps[:-1]) & (steps[1:] == np.fmin.reduce(steps)), False)

    def _ends_by_marks(self) -> Array:
        logged, options = self._logged, self._options
        last = self._marked_ends() | self._step_falls()
        can_check = logged.next_observations is not None or logged.steps is not None
        if not can_check and options.episodes != "series":  # nothing shows that a file goes on from the one before
            last |= self._file_ends()
        if self._is_series and not (can_check or options.episodes or options.time_limit):
            inside = np.flatnonzero(~last)
            if not (self._closing.any() or logged.jump(self._rows[inside], self._rows[inside + 1]) < _SMOOTH):
                raise InputError(
                    "nothing marks its episodes. It needs a column for one of episode, terminated, truncated, done "
                    'and start. Or set episodes (--episodes): to "rows" if each row is a decision of its own, and '
                    'to "series" or a number of rows if each row follows from the last'
                )
            self._notes.append("Nothing marks its episodes, so it is one endless series. --episodes N cuts it up.")
        return last

    def _ends_by_ids(self, ids: Array) -> Array:
        last, marked, restart = np.append(np.diff(ids) != 0, True), self._marked_ends(), self._options.ids_restart
        if restart:
            return last | marked | (self._returns_of_ids(last) if self._logged.steps is None else self._step_falls())
        if (early := marked & ~last).any():
            position = early.argmax()
            cause = "it has no action and no reward" if self._closing[position] else "it is marked as the last step"
            raise self._logged.fault(
                self._rows[position],
                f"{cause}, but the episode has later rows. {RESTART_HINT}",
            )
        checked_otherwise = marked.any() or self._logged.steps is not None or self._logged.next_observations
        if restart is None and not checked_otherwise and (returns := self._returns_of_ids(last)).any():
            raise self._logged.fault(
                self._rows[returns.argmax() + 1],
                "its id comes back after a break. If that begins a new episode, set ids_restart = true "
                "(--ids-restart); if the episode goes on, set ids_restart = false (--ids-unique)",
            )
        return last

    def _returns_of_ids(self, last: Array) -> Array:
        """The rows after which the same id may begin another episode."""
        logged, inside = self._logged, np.flatnonzero(~last)
        earlier, later = self._rows[inside], self._rows[inside + 1]
        others_between = np.abs(later - earlier) > 1
        in_blocks = 3 * others_between.sum() <= len(inside)  # as opposed to episodes that run side by side
        suspect = others_between & in_blocks
        if logged.ids is not None:  # files that each begin with the same id
            starts = logged.columns.table_starts
            suspect |= np.isin(later, starts[1:][np.diff(logged.ids[starts]) == 0])
        if logged.times is not None and len(inside):
            pauses = logged.times.values[later] - logged.times.values[earlier]
            if (usual := np.quantile(pauses, 0.75)) > 0:
                long_pauses = pauses > _PAUSE * usual
                suspect &= (pauses > _PAUSE_ON_RETURN * usual) | (pauses < 0)
                suspect |= long_pauses & (long_pauses.sum() > 1)
        returns = np.zeros(len(last), bool)
        returns[inside[suspect]] = True
        return returns

    def _order_of_first_use(self, last: Array) -> Array:
        """Positions that put the episodes in order of their starts, whatever their ids."""
        lengths = rows_per_episode(last)
        starts, times = np.cumsum(lengths) - lengths, self._logged.times
        first_rows = self._rows[starts]
        order = np.lexsort([first_rows] if times is None else [first_rows, times.values[first_rows]])
        return ranges(starts[order], lengths[order])

    def _step_numbers(self, last: Array) -> Array:
        """Each row's number in its episode, from 1."""
        lengths = rows_per_episode(last)
        return ranges(np.ones_like(lengths), lengths)

    def _apply_time_limit(self, last: Array) -> None:
        if (limit := self._options.time_limit) is None:
            return
        at_limit = (self._step_numbers(last) % limit == 0) & ~last & ~self._before_closing
        if self._logged.ids is not None and not self._options.ids_restart and at_limit.any():
            raise self._logged.fault(self._rows[at_limit.argmax()], f"it goes on beyond the time_limit of {limit}")
        last |= at_limit

    def _terminated(self, last: Array) -> Array:
        flags, numbers, limit = self._flags, self._step_numbers(last), self._options.time_limit
        if "terminated" in flags or "done" not in flags:
            terminated = flags.get("terminated", np.zeros_like(last)).copy()
        elif "truncated" in flags:
            terminated = flags["done"] & ~flags["truncated"]
        else:
            terminated = flags["done"].copy()
            if limit is None:
                self._refuse_hidden_limit(numbers[terminated & ~self._closing], numbers[~self._closing])
        closed = np.flatnonzero(self._before_closing & ~last)  # the flag may be on the closing row
        terminated[closed] |= terminated[closed + 1]
        return terminated & ~self._closing & (numbers < (limit or np.inf))

    def _refuse_hidden_limit(self, lengths_when_done: Array, step_numbers: Array) -> None:
        longest, name = step_numbers.max(initial=0), self._logged.roles.single("done")
        if longest > 1 and (lengths_when_done == longest).sum() > 1:
            raise InputError(
                f"{name!r} ends several episodes after {longest} steps, and none is longer. If that is a time limit, "
                f"set time_limit = {longest} (--time-limit); if not, map the column as terminated "
                f"(--column terminated={name})"
            )

    def _breaks(self, last: Array) -> Array:
        """The rows whose next observation is not that of the next row."""
        breaks = np.zeros_like(last)
        if self._logged.next_observations is not None:
            inside = np.flatnonzero(~last & ~self._closing)
            breaks[inside] = ~self._logged.follow(self._rows[inside], self._rows[inside + 1])
        if breaks.any():
            self._notes.append(
                f"At {counted(breaks.sum(), 'step')} the next observation is not that of the next row, "
                "so the episode is cut there."
            )
        return breaks
