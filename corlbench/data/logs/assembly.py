"""From named columns to checked episodes."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from corlbench.core.episodes import Array, Episodes, as_floats
from corlbench.data.logs.columns import Columns
from corlbench.data.logs.grouping import EpisodeMarkers, label_ranks
from corlbench.data.logs.log import FieldShapes, Log
from corlbench.data.logs.raw_table import Deferred, RawTable, require_room
from corlbench.data.logs.roles import ColumnsByField, assign_roles
from corlbench.data.logs.times import DATE, read_times
from corlbench.util.errors import InputError

_CHUNK = 16_384
"""Rows handled at once where a whole copy would raise the peak of memory."""
_LARGEST = np.finfo(np.float32).max


def assemble(content: Any, mapping: Mapping[str, Any], time_limit: int | None, day_first: bool | None) -> Log:
    """Make a log of whatever a reader or a Python caller gave."""
    if isinstance(content, Log):
        if unmapped := mapping.keys() - {"group"}:
            raise InputError(f"columns: this format fixes which column is the {min(unmapped)}")
        return content
    if isinstance(content, Episodes):
        content = _episodes_as_columns(content)
    if isinstance(content, pd.DataFrame):
        frame = content.reset_index() if any(content.index.names) else content
        if frame.columns.has_duplicates:
            raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
        content = dict(frame.items())
    if not isinstance(content, RawTable | Mapping):
        raise InputError(f"expected a DataFrame, a dict of arrays or corlbench.Episodes, not {type(content).__name__}")
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):  # what is not finite is refused by name
        table = content if isinstance(content, RawTable) else RawTable(content)
        return _Assembly(Columns(table), mapping, day_first).log(time_limit)


@attrs.frozen(eq=False)
class _Vector:
    values: Array
    blocks: FieldShapes
    columns: list[str]
    """The source of each entry."""


class _Assembly:
    def __init__(self, cells: Columns, mapping: Mapping[str, Any], day_first: bool | None) -> None:
        self._cells, self._day_first = cells, day_first
        self._roles = roles = assign_roles(list(cells.columns), mapping)
        self._used = roles.columns()
        columns = [cells.columns[name] for names in self._used.values() for name in names]
        require_room(sum(column.size for column in columns if isinstance(column, Deferred)))
        self._vectors = {role: self._vector(parts) for role, parts in roles.vectors.items()}
        self._rewards = as_floats(cells.scalars(roles.single["reward"]))
        self._closing = np.isnan(self._rewards)
        self._closing[self._closing] = np.isnan(self._vectors["action"].values[self._closing]).all(1)
        self._times, self._dated = None, False
        if "time" in roles.single:
            self._times, self._dated = read_times(cells, roles.single["time"], day_first)
        self._markers = EpisodeMarkers(cells, roles.single, self._closing, self._times)
        self._notes: list[str] = []

    def log(self, time_limit: int | None) -> Log:
        observed, log_probs = self._vectors["observation"], self._log_probs()
        self._require_finite(observed.values, observed.columns, skipped=False)
        self._require_finite(self._rewards[:, None], [self._roles.single["reward"]], self._closing)
        for vector in (vector for role, vector in self._vectors.items() if role != "observation"):
            self._require_finite(vector.values, vector.columns, self._closing)
        grouping = self._markers.group(time_limit)
        rows, last, terminated = grouping.rows, grouping.last, grouping.terminated
        closing = self._closing[rows]
        following = self._following(rows, last, closing)
        # A last row with an action is a transition if its outcome is known, or does not matter.
        extended = last & ~closing & (terminated | (following is not None))
        is_step = ~last | extended
        ends = np.flatnonzero(last)
        firsts = np.append(0, ends[:-1] + 1)
        lengths = ends - firsts + extended[ends]
        kept = lengths > 0
        self._note_losses(~is_step[ends] & ~closing[ends], kept)
        copies = np.where(extended, 2, 1)
        copies[ends[~kept]] = 0
        observations = observed.values[np.repeat(rows, copies)]
        firsts, ends, lengths = firsts[kept], ends[kept], lengths[kept]
        if following is not None:
            finals = np.cumsum(lengths + 1) - 1
            observations[finals[extended[ends]]] = following[rows[ends[extended[ends]]]]
        trailing = np.where(is_step[ends] | closing[ends], 0, self._rewards[rows[ends]])
        steps = rows[is_step]
        episodes = Episodes(
            observations=observations,
            actions=self._vectors["action"].values[steps],
            rewards=self._rewards[steps],
            lengths=lengths,
            terminated=terminated[firsts + lengths - 1],
            log_probs=None if log_probs is None else log_probs[steps],
            times=None if self._times is None else self._times[rows[firsts]],
            trailing_rewards=trailing if trailing.any() else None,
        )
        used = {name for names in self._used.values() for name in names}
        return Log(
            episodes=episodes,
            observations=observed.blocks,
            actions=self._vectors["action"].blocks,
            keyed=self._roles.keyed,
            dated=self._dated,
            groups=self._groups(rows[firsts]),
            columns=self._used | {"unused": [name for name in self._cells.columns if name not in used]},
            notes=self._notes,
        )

    def _vector(self, parts: ColumnsByField) -> _Vector:
        blocks: FieldShapes = {}
        pieces, columns = [], []
        for key, names in parts.items():
            loaded = [as_floats(self._cells.numbers(name)) for name in names]
            widths = [math.prod(values.shape[1:]) for values in loaded]
            blocks[key] = list(loaded[0].shape[1:]) if len(loaded) == 1 else [sum(widths)]
            pieces += [values.reshape(len(values), -1) for values in loaded]
            columns += [name for name, width in zip(names, widths, strict=True) for _ in range(width)]
        if not columns:
            raise InputError(f"{names[0]!r} holds no numbers")
        if len(pieces) == 1:
            return _Vector(pieces[0], blocks, columns)
        joined = np.empty((len(pieces[0]), len(columns)), np.result_type(*{piece.dtype for piece in pieces}))
        for start in range(0, len(joined), _CHUNK):  # whole columns would pass through the cache once each
            np.concatenate([piece[start : start + _CHUNK] for piece in pieces], 1, out=joined[start : start + _CHUNK])
        return _Vector(joined, blocks, columns)

    def _require_finite(self, values: Array, columns: list[str], skipped: Array | bool) -> None:
        if values.min() >= -_LARGEST and values.max() <= _LARGEST:
            return
        usable = np.abs(values) <= _LARGEST
        if (faulty := ~(usable.all(1) | skipped)).any():
            row = int(faulty.argmax())
            entry = usable[row].argmin()
            cause = "it is empty or NaN" if np.isnan(values[row, entry]) else "it is infinite, or too large for float32"
            raise self._markers.fault(row, cause, columns[entry])

    def _log_probs(self) -> Array | None:
        name = self._roles.single.get("log_prob") or self._roles.single.get("prob")
        if name is None or np.isnan(values := self._cells.scalars(name).astype(np.float32)).all():
            return None
        if "log_prob" not in self._roles.single:
            if (values <= 0).any():
                row = int((values <= 0).argmax())
                raise self._markers.fault(row, f"a probability must be above 0, not {values[row]:g}", name)
            values = np.log(values)
        self._require_finite(values[:, None], [name], self._closing)
        return values

    def _following(self, rows: Array, last: Array, closing: Array) -> Array | None:
        """The next observations, if logged. Where one is not the next row's observation, `last` gains a cut."""
        if "next_observation" not in self._vectors:
            return None
        now, then = self._vectors["observation"], self._vectors["next_observation"]
        if now.values.shape != then.values.shape or (now.blocks.keys() == then.blocks.keys()) != (
            list(now.blocks) == list(then.blocks)
        ):
            raise InputError(f"the next observations ({', '.join(then.columns[:9])}) do not match the observations")
        joined, cuts = np.flatnonzero(~last & ~closing), 0
        for start in range(0, len(joined), _CHUNK):
            positions = joined[start : start + _CHUNK]
            said, seen = then.values[rows[positions]], now.values[rows[positions + 1]]
            if not np.array_equal(said, seen):
                broken = positions[~_alike(said, seen)]
                last[broken], cuts = True, cuts + len(broken)
        if cuts:
            self._notes.append(
                f"At {cuts:,} steps the next observation is not that of the next row, so the episode is cut there."
            )
        return then.values

    def _note_losses(self, open_ended: Array, kept: Array) -> None:
        if not kept.any():
            raise InputError("it holds no transition: each episode has one row, no next observation and no end")
        if count := (open_ended & kept).sum():
            self._notes.append(
                f"{count:,} episodes stop without a terminal state or a last observation. The last row of each gives "
                "its last observation and counts towards its return, but is not a transition."
            )
        if count := (~kept).sum():
            self._notes.append(f"{count:,} episodes of a single row hold no transition, and are left out.")

    def _groups(self, first_rows: Array) -> Array | None:
        if (name := self._roles.single.get("group")) is None:
            return None
        labels, codes = self._cells.labels(name)
        if isinstance(labels[0], str):
            merged = np.unique([label.casefold() for label in labels], return_index=True, return_inverse=True)
            labels, codes = [labels[number] for number in merged[1]], merged[2][codes]
            if all(map(DATE.match, labels)):
                return np.unique(read_times(self._cells, name, self._day_first)[0][first_rows], False, True)[1]
        appearance = np.full(len(labels), len(first_rows))
        np.minimum.at(appearance, codes[first_rows], np.arange(len(first_rows)))
        return label_ranks(labels, appearance)[codes[first_rows]]


def _alike(first: Array, second: Array) -> Array:
    """For each row, whether the two differ by no more than rounding, in whatever units they are."""
    rounding = max(np.finfo(values.dtype).eps for values in (first, second)) * np.abs(second)
    return (np.abs(first - second) <= 1e-4 * np.ptp(second, axis=0) + rounding).all(1)


def _episodes_as_columns(episodes: Episodes) -> dict[str, Any]:
    """A row for each observation, so that episodes made by hand get the checks that a table does."""
    given = {name: np.asarray(array) for name, array in episodes.arrays().items()}
    lengths = given["lengths"]
    expected = dict.fromkeys(("actions", "rewards", "log_probs"), lengths.sum())
    expected["observations"] = lengths.sum() + len(lengths)
    for name, array in given.items():
        if len(array) != (count := expected.get(name, len(lengths))):
            raise InputError(f"{len(lengths):,} episodes of these lengths need {count:,} {name}, not {len(array):,}")
    numbers = np.repeat(np.arange(len(lengths)), lengths + 1)
    columns = {"episode": numbers, "observations": given["observations"]}
    columns["terminated"] = given["terminated"][numbers] & np.append(np.diff(numbers) > 0, True)
    for name in given.keys() & {"actions", "rewards", "log_probs"}:
        columns[name] = np.insert(as_floats(given[name]), np.cumsum(lengths), np.nan, axis=0)
    return columns | ({"time": given["times"][numbers]} if "times" in given else {})
