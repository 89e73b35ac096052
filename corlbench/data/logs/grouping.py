"""Sorting a table's rows into episodes, and finding how each one ended."""

import re
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.columns import Columns
from corlbench.util.errors import InputError


@attrs.frozen(eq=False)
class Grouping:
    rows: Array
    """The table's rows in order."""
    last: Array
    """For each of those, whether it is the last of its episode."""
    terminated: Array
    """For each of those, whether it is the last step before a terminal state."""


class EpisodeMarkers:
    """The columns that say which episode a row is in, and where."""

    def __init__(self, cells: Columns, single: dict[str, str], closing: Array, times: Array | None) -> None:
        """`closing` marks the rows that hold an observation alone."""
        self._cells, self._single, self._closing, self._times = cells, single, closing, times
        self._codes: Array | None = None
        if "episode" in single:
            self._labels, self._codes = cells.labels(single["episode"])
        self._steps = cells.scalars(single["step"]) if "step" in single else None
        self._flags = {r: cells.flags(name) for r, name in single.items() if r in ("terminated", "truncated", "done")}
        if self._codes is None and not self._flags:
            raise InputError(
                "nothing marks its episodes. It needs a column for one of episode, terminated, truncated and done"
            )

    def fault(self, row: int, cause: str, column: str | None = None) -> InputError:
        if self._codes is not None:
            episode = self._labels[self._codes[row]]
        else:
            episode = int(np.logical_or.reduce(list(self._flags.values()))[:row].sum())
        place = self._cells.place(row) + (f", column {column!r}" if column else "")
        return InputError(f"episode {episode}, {place}: {cause}")

    def group(self, time_limit: int | None) -> Grouping:
        rows = self._order()
        closing = self._closing[rows]
        flags = {role: values[rows] for role, values in self._flags.items()}
        flagged = np.logical_or.reduce([closing, *flags.values()])
        before_closing = np.append(closing[1:] & ~closing[:-1], False)
        last = flagged & ~before_closing
        if self._codes is not None:
            marked, last = last, np.append(np.diff(self._codes[rows]) != 0, True)
            if (early := marked & ~last).any():
                position = early.argmax()
                cause = "it has no action and no reward" if closing[position] else "it is marked as the last step"
                raise self.fault(rows[position], f"{cause}, but the episode has later rows")
        last[-1] = True  # a log that was cut off keeps its last episode
        self._check_steps(rows, last, closing)
        terminated = self._terminated(flags, last, closing, time_limit)
        before_closing &= ~last
        terminated[before_closing] |= terminated[1:][before_closing[:-1]]
        return Grouping(rows, last, terminated & ~closing)

    def _order(self) -> Array:
        """Episodes by their start, and then by their label; rows by their step or time, and then as they come."""
        rows, times = np.arange(len(self._closing)), self._times
        if times is not None and times[0] > times[-1] and (np.diff(times) <= 0).all():  # newest first
            rows = rows[::-1]
        if self._codes is None:
            return rows
        rank = label_ranks(self._labels, np.arange(len(self._labels)))
        if times is not None:
            starts = np.full(len(rank), np.inf)
            np.minimum.at(starts, self._codes, times)
            rank = np.argsort(np.lexsort([rank, starts]))
        within = self._steps if self._steps is not None else times
        keys = [rank[self._codes[rows]]] if within is None else [within[rows], rank[self._codes[rows]]]
        rises = np.diff(keys[-1])
        in_order = ((rises > 0) | (rises == 0) & (np.diff(keys[0]) >= 0)).all()
        return rows if in_order else rows[np.lexsort(keys)]

    def _check_steps(self, rows: Array, last: Array, closing: Array) -> None:
        """A lost or repeated row would make a false transition."""
        if self._steps is None:
            return
        steps = self._steps[rows].astype(np.float64)
        checked = np.flatnonzero(~last[:-1] & ~closing[1:])
        rises = steps[checked + 1] - steps[checked]
        stride = np.min(rises, initial=np.inf, where=rises > 0)  # a global counter of parallel episodes rises by more
        if len(gaps := checked[~np.isclose(rises, stride)]):
            position = gaps[0]
            cause = f"step {steps[position + 1]:g} follows step {steps[position]:g}, so a row is missing or repeated"
            raise self.fault(rows[position + 1], cause, self._single["step"])

    def _terminated(self, flags: dict[str, Array], last: Array, closing: Array, time_limit: int | None) -> Array:
        if "terminated" in flags or "done" not in flags:
            return flags.get("terminated", np.zeros_like(last)).copy()
        if "truncated" in flags:
            return flags["done"] & ~flags["truncated"]
        rows_of_episode = np.diff(np.flatnonzero(last), prepend=-1)
        lengths = np.repeat(rows_of_episode - closing[last], rows_of_episode)
        longest = lengths.max()
        if time_limit is None and longest > 1 and (flags["done"] & ~closing & (lengths == longest)).sum() > 1:
            name = self._single["done"]
            raise InputError(
                f"{name!r} ends several episodes after {longest} steps, and none is longer. If that is a time limit, "
                f"set time_limit = {longest} (--time-limit); if not, map the column as terminated "
                f"(--column terminated={name})"
            )
        return flags["done"] & (lengths < (time_limit or np.inf))


def label_ranks(labels: Sequence[Any], otherwise: Array) -> Array:
    """Each label's place in order: by the numbers in them if only those differ, and `otherwise` if not."""
    if not all(isinstance(label, str) for label in labels):
        return np.argsort(np.argsort(np.array(labels)))
    pieces = [re.split(r"(\d+)", label.casefold()) for label in labels]
    if len({tuple(piece[::2]) for piece in pieces}) > 1:
        return np.argsort(np.argsort(otherwise))
    return np.argsort(sorted(range(len(labels)), key=lambda number: list(map(int, pieces[number][1::2]))))
