"""What a trained policy takes: arrays as the environment has them, or a log's columns by name."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array
from corlbench.core.spaces import Space, entry_at, key_name, leaves, one_hot_ranges
from corlbench.data.logs.columns import Columns, flat_columns
from corlbench.data.logs.fields import values_for
from corlbench.data.logs.log import Column
from corlbench.data.logs.raw_table import RawTable
from corlbench.data.logs.readings import Readings
from corlbench.data.logs.roles import column_named
from corlbench.util.errors import InputError

BLANK = -2
"""In an export's input of categories, where -1 is one that the log did not have."""


@attrs.frozen
class Input:
    name: str
    shape: tuple[int, ...]
    is_whole: bool = False
    categories: tuple[str, ...] | None = None


@attrs.frozen(eq=False)
class Inputs:
    space: Space
    """The learner's."""
    readings: Readings | None

    @property
    def encoder(self) -> Readings | None:
        """The readings, if they differ from what the learner gets."""
        return None if self.readings is None or self.readings.changes_nothing else self.readings

    def listed(self) -> list[Input]:
        """One for each leaf of the space; but one for each column where some hold categories."""
        if self.encoder is None:
            return [
                Input(key_name(key) or "observation", leaf.shape or (), bool(one_hot_ranges(leaf)))
                for key, leaf in leaves(self.space)
            ]
        columns = self.encoder.columns
        if self.encoder.has_categories:
            return [Input(own.name, own.shape, own.categories is not None, own.categories) for own in columns]
        return [Input("observation", (sum(own.size for own in columns),))]

    def rows_of(self, observation: Any) -> tuple[Array, bool]:
        """Rows [batch, entries] in float64, and whether it was one observation and not a batch."""
        if self._is_by_name(observation):
            rows, single = self._from_columns(observation)
        elif self.encoder is not None and self.encoder.has_categories:
            raise InputError(f"give a DataFrame or a dict with the columns {', '.join(self._names)}")
        else:
            rows, single = self._from_arrays(observation)
        self._require_usable(rows)
        return rows, single

    def split(self, rows: Array) -> list[Array]:
        """Rows as a batch for each of `listed`."""
        listed = self.listed()
        edges = np.cumsum([int(np.prod(own.shape)) for own in listed])[:-1]
        return [piece.reshape(-1, *own.shape) for own, piece in zip(listed, np.split(rows, edges, 1), strict=True)]

    @property
    def _columns(self) -> tuple[Column, ...]:
        return () if self.readings is None else self.readings.columns

    @property
    def _names(self) -> list[str]:
        return [column.name for column in self._columns]

    def _is_by_name(self, observation: Any) -> bool:
        if not (self._columns and hasattr(observation, "keys")):
            return False
        keys = [key for key, _ in leaves(self.space) if key]
        if keys and self.encoder is None and all(key[0] in observation for key in keys):
            return False
        # A log with one column of whole vectors has no names for their entries.
        is_unnamed = len(self._columns) == 1 and self._columns[0].size > 1 and not isinstance(observation, Mapping)
        return not is_unnamed or self._names[0] in observation

    def _from_columns(self, observation: Any) -> tuple[Array, bool]:
        given = dict(flat_columns(dict(observation.items())))
        names = [_name_among(column.name, given) for column in self._columns]
        is_one = [_depth(given[name]) <= len(column.shape) for name, column in zip(names, self._columns, strict=True)]
        table = {name: [given[name]] if one else given[name] for name, one in zip(names, is_one, strict=True)}
        columns = Columns([RawTable(table)])
        pieces = [values_for(column, columns, name) for name, column in zip(names, self._columns, strict=True)]
        return np.concatenate(pieces, 1, dtype=np.float64), all(is_one)

    def _from_arrays(self, observation: Any) -> tuple[Array, bool]:
        keys = [key for key, _ in leaves(self.space)]
        batches, single = [], False
        for key, own in zip(keys, self.listed(), strict=True):
            try:
                values = np.asarray(entry_at(observation, key), np.float64)
            except KeyError, IndexError:
                raise InputError(f"the observation has no entry {own.name!r}") from None
            except TypeError, ValueError:
                raise InputError(f"{own.name} must be an array of numbers with the shape {own.shape}") from None
            single = values.shape == own.shape
            if not single and values.shape[1:] != own.shape:
                raise InputError(f"{own.name} must have the shape {own.shape}, not {values.shape}")
            batches.append(values.reshape(1 if single else len(values), int(np.prod(own.shape))))
        return np.concatenate(batches, 1), single

    def _require_usable(self, rows: Array) -> None:
        if np.isfinite(rows).all():
            return
        fills = self.readings.fills if self.readings is not None and self.readings.fills else [None] * rows.shape[1]
        unusable = np.isinf(rows) | np.isnan(rows) & np.array([fill is None for fill in fills])
        if unusable.any():
            row, entry = np.argwhere(unusable)[0]
            by_entry = [repr(column.name) for column in self._columns for _ in range(column.size)]
            name = by_entry[entry] if by_entry else f"entry {entry}"
            cause = "infinite" if np.isinf(rows[row, entry]) else "missing, and the policy was trained on no such gap"
            raise InputError(f"row {row}: {name} is {cause}")


def _name_among(wanted: str, given: Mapping[str, Any]) -> str:
    """A nested column, such as observations/speed, may be given without its first name."""
    inner = wanted.partition("/")[2]
    try:
        return inner if wanted not in given and inner in given else column_named(wanted, given)
    except InputError:
        raise InputError(f"the observation has no column {wanted!r}. It has: {', '.join(list(given)[:40])}") from None


def _depth(values: Any) -> int:
    """How deeply it is nested. A Series of arrays has two levels, though NumPy counts one."""
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        return 0
    return 1 + _depth(next(iter(values), None))
