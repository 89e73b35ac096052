"""A table's rows, read by role and still in the file's order."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array, as_floats
from corlbench.data.logs.columns import Columns
from corlbench.data.logs.fields import CHUNK, Vectors, read_vectors
from corlbench.data.logs.raw_table import require_room
from corlbench.data.logs.roles import FLAGS, ColumnRoles, obvious_role
from corlbench.data.logs.times import read_times
from corlbench.util.errors import InputError

_LARGEST = np.finfo(np.float32).max
_SAMPLED_JUMPS = 5000


class LoggedRows:
    def __init__(self, columns: Columns, roles: ColumnRoles, day_first: bool | None) -> None:
        self.columns, self.roles = columns, roles
        require_room(sum(columns.declared_numbers(name) for names in roles.by_role().values() for name in names))
        categorical = roles.listed.get("category", [])
        self.observations = read_vectors(columns, roles.vectors["observation"], categorical)
        self.next_observations = self._read_next_observations()
        self.actions = read_vectors(columns, roles.vectors["action"], categorical)
        self.rewards = as_floats(columns.scalars(roles.listed["reward"][0]))
        self.closing = np.isnan(self.rewards)
        """The rows that hold an episode's last observation, with no action and no reward."""
        self.closing[self.closing] = self.lack_actions(self.closing)
        self.times = read_times(columns, roles.single("time"), roles.single("date"), day_first)
        self.labels, self.ids = self._read_ids()
        self.steps = columns.scalars(roles.listed["step"][0]).astype(np.float64) if "step" in roles.listed else None
        self.flags = {role: self._read_flags(role) for role in FLAGS if role in roles.listed}
        if (going_on := self.flags.pop("not_terminated", None)) is not None:
            self.flags.setdefault("terminated", ~going_on & ~self.closing)
        if self.steps is not None:
            self.require_numbers(self.steps[:, None], lambda _: roles.listed["step"][0], ~self.closing)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def end_flags(self) -> Array:
        ends = [values for role, values in self.flags.items() if role != "start"]
        return np.any(ends, axis=0) if ends else np.zeros(len(self), bool)

    def lack_actions(self, rows: Array) -> Array:
        return np.asarray(np.isnan(self.actions.values[rows]).all(1))

    def place(self, row: int, column: str | None = None) -> str:
        episode = self.end_flags[:row].sum() if self.ids is None else self.labels[self.ids[row]]
        place = f"episode {episode}, {self.columns.place(row)}"
        return f"{place}, column {column!r}" if column else place

    def fault(self, row: int, cause: str, column: str | None = None) -> InputError:
        return InputError(f"{self.place(row, column)}: {cause}")

    def follow(self, earlier: Array, later: Array) -> Array:
        """For each pair of rows, whether the first's next observation is the second's observation."""
        assert self.next_observations is not None
        alike = np.ones(len(earlier), bool)
        for start in range(0, len(earlier), CHUNK):
            chunk = slice(start, start + CHUNK)
            said, seen = self.next_observations.values[earlier[chunk]], self.observations.values[later[chunk]]
            if not np.array_equal(said, seen):
                rounding = max(np.finfo(values.dtype).eps for values in (said, seen)) * np.abs(seen)
                close = np.abs(said - seen) <= 1e-4 * self._spread + rounding
                alike[chunk] = (close | np.isnan(said) & np.isnan(seen)).all(1)
        return alike

    def jump(self, earlier: Array, later: Array) -> float:
        """How far observations usually move between these rows. Between unrelated rows it is about 1."""
        sample = slice(None, None, 1 + len(earlier) // _SAMPLED_JUMPS)
        moves = self.observations.values[later[sample]] - self.observations.values[earlier[sample]]
        varying = self._spread > 0
        squares = np.square(moves[:, varying] / self._spread[varying]) / 2
        known = squares[~np.isnan(squares)]
        return float(np.sqrt(known.mean())) if len(known) else np.nan

    def require_numbers(
        self, values: Array, name_of: Callable[[Any], str], rows: Array, allow_blanks: bool = False
    ) -> str:
        """Refuse what is not finite in the rows that the mask `rows` marks. Return the place of the first blank.

        `name_of` gives the column of each entry.
        """
        if values.min() >= -_LARGEST and values.max() <= _LARGEST:
            return ""
        blank, too_large = np.isnan(values) & rows[:, None], (np.abs(values) > _LARGEST) & rows[:, None]
        if too_large.any():
            row, entry = np.argwhere(too_large)[0]
            raise self.fault(row, "it is infinite, or too large for float32", name_of(entry))
        if not blank.any():
            return ""
        row = int(blank.any(1).argmax())
        place = self.place(row, name_of(blank[row].argmax()))
        if not allow_blanks:
            raise InputError(f"{place}: it is empty or NaN")
        return place

    @functools.cached_property
    def _spread(self) -> Array:
        sample = np.ma.masked_invalid(self.observations.values[:: 1 + len(self) // 100_000].astype(np.float64))
        return sample.std(0).filled(0)

    def _read_next_observations(self) -> Vectors | None:
        if "next_observation" not in self.roles.vectors:
            return None
        now, fields = self.observations, self.roles.vectors["next_observation"]
        if fields.keys() == now.fields.keys():
            fields = {key: fields[key] for key in now.fields}
        then = read_vectors(self.columns, fields, (), like=now.columns)
        if now.values.shape != then.values.shape:
            names = ", ".join(column.name for column in then.columns[:9])
            raise InputError(f"the next observations ({names}) do not match the observations")
        for place, column in enumerate(now.columns):
            if column.categories is not None:  # a last observation may bring a new one
                now.columns[place] = attrs.evolve(column, categories=then.columns[place].categories)
        return then

    def _read_ids(self) -> tuple[list[Any], Array | None]:
        if "episode" not in self.roles.listed:
            return [], None
        (labels, ids), *others = map(self.columns.labels, self.roles.listed["episode"])
        for more_labels, more_ids in others:
            count = len(more_labels)
            pairs, ids = np.unique(ids.astype(np.int64) * count + more_ids, return_inverse=True)
            labels = [f"{labels[pair // count]} {more_labels[pair % count]}" for pair in pairs.tolist()]
        return labels, ids

    def _read_flags(self, role: str) -> Array:
        name = self.roles.listed[role][0]
        flags, obvious = self.columns.flags(name), obvious_role(name)
        like_starts = obvious is None and flags[0] and not flags[-1] and flags.mean() < 0.5
        if role in ("terminated", "truncated", "done") and (obvious == "start" or like_starts):
            raise InputError(
                f"columns: {role}: {name!r} seems to mark the first row of each episode, not the last. "
                f"Map it as start (--column start={name}), or rename it {role} if it does mark the last"
            )
        if role != "not_terminated" and obvious == "not_terminated":
            raise InputError(f"columns: {role}: {name!r} is true where an episode goes on. Map it as not_terminated")
        return flags
