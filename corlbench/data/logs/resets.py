"""Logs in which a flag does not mean that the next row begins an episode."""

import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.logged_rows import LoggedRows

_LEAP = 3
"""Times the usual move between rows: one that is a reset."""


def reset_rows(logged: LoggedRows, rows: Array) -> Array:
    """For each of `rows`, whether it only resets the environment, as in Gymnasium's next-step autoreset.

    Such a row follows each end flag, begins at the last observation, and pays nothing.
    """
    ended, none = logged.end_flags[rows], np.zeros(len(rows), bool)
    resets = np.append(False, ended[:-1])
    after = np.flatnonzero(resets)
    if not len(after) or ended[after].any() or logged.rewards[rows[after]].any():
        return none
    if logged.next_observations is not None and not logged.follow(rows[after - 1], rows[after]).all():
        return none

    # A series that was merely cut up, or whose first steps pay nothing, shows all of that too.
    def jump_from(positions: Array) -> float:
        inner = positions[positions < len(rows) - 1]
        return logged.jump(rows[inner], rows[inner + 1])

    leaps = jump_from(after) > _LEAP * jump_from(np.flatnonzero(~ended & ~resets))
    unpaid_alone = logged.rewards[rows[0]] != 0 and (logged.rewards[rows[~resets]] == 0).mean() < 0.1
    can_tell = logged.next_observations is not None or len(after) >= 3
    return resets if can_tell and (leaps or unpaid_alone) else none


def ends_without_resets(logged: LoggedRows, rows: Array) -> bool:
    """Whether the terminal flag stays on while a trajectory goes on to its time limit, as at AntMaze's goal."""
    if logged.ids is not None or not {"terminated", "truncated"} <= logged.flags.keys():
        return False
    rows = rows[~logged.closing[rows]]
    terminal, truncated = logged.flags["terminated"][rows], logged.flags["truncated"][rows]
    flagged, plain = np.flatnonzero((terminal & ~truncated)[:-1]), np.flatnonzero((~terminal & ~truncated)[:-1])
    if not (truncated.any() and len(flagged) and len(plain)) or terminal[flagged + 1].mean() < 0.5:
        return False
    if logged.next_observations is not None:
        return bool(logged.follow(rows[flagged], rows[flagged + 1]).all())
    return logged.jump(rows[flagged], rows[flagged + 1]) < min(0.5, 2 * logged.jump(rows[plain], rows[plain + 1]))
