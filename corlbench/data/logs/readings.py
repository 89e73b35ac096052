"""From a log's observations to a network's inputs: categories become one-hot, and gaps are filled and flagged."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.log import Column, Log, category_key

_LEAST_SLOTS = 8
_CHUNK = 65_536


@attrs.frozen(kw_only=True)
class Readings:
    """It is plain data, so that a run can store it and an export can carry it."""

    columns: tuple[Column, ...]
    fills: tuple[float | None, ...] = ()
    """For each entry of a row, what stands in where it is missing. None if it never was. Empty if nothing was."""

    @classmethod
    def of(cls, stages: Sequence[Log]) -> Self:
        """For logs whose columns are aligned. What earlier stages get does not depend on the later ones' values."""
        columns = []
        for place, column in enumerate(stages[0].observation_columns):
            holds_categories = any(
                own.observation_columns and own.observation_columns[place].categories for own in stages
            )
            columns.append(attrs.evolve(column, categories=_categories(stages, place)) if holds_categories else column)
        if not any(log.first_gap for log in stages):
            return cls(columns=tuple(columns))
        tables = [log.episodes.observations for log in stages]
        gaps = np.logical_or.reduce([np.isnan(rows).any(0) for rows in tables])
        fills = [_first_median(tables, entry) if gap else None for entry, gap in enumerate(gaps)]
        return cls(columns=tuple(columns), fills=tuple(fills))

    @property
    def has_categories(self) -> bool:
        return any(column.categories is not None for column in self.columns)

    @property
    def changes_nothing(self) -> bool:
        return not (self.has_categories or any(fill is not None for fill in self.fills))

    @property
    def size(self) -> int:
        """Of an encoded row."""
        return len(self._recipe["entry"])

    def rows_of(self, log: Log) -> Array:
        """A log's observations, encoded."""
        rows = renumbered(log.episodes.observations, log.observation_columns, self.columns)
        encoded = np.empty((len(rows), self.size), rows.dtype)
        for start in range(0, len(rows), _CHUNK):
            encoded[start : start + _CHUNK] = self.encode(rows[start : start + _CHUNK], np)
        return encoded

    def encode(self, rows: Any, library: Any) -> Any:
        """`library` is numpy or torch, whichever `rows` belongs to. A category that is not known matches no slot."""
        recipe = {name: library.asarray(values) for name, values in self._recipe.items()}
        values = rows[:, recipe["entry"]]
        missing, number = library.isnan(values), library.asarray(recipe["number"], dtype=rows.dtype)
        is_set = (recipe["is_slot"] & (values == number)) | (recipe["is_flag"] & missing)
        reading = library.where(missing, number, values)
        return library.where(recipe["is_slot"] | recipe["is_flag"], library.where(is_set, 1.0, 0.0), reading)

    @functools.cached_property
    def _recipe(self) -> dict[str, Array]:
        """For each encoded entry: the one that it comes from, its kind, and its slot's category or its fill."""
        kinds: list[tuple[int, str, float]] = []
        per_entry = [column.categories for column in self.columns for _ in range(column.size)]
        fills = self.fills or (None,) * len(per_entry)
        for entry, (categories, fill) in enumerate(zip(per_entry, fills, strict=True)):
            if categories is None:
                kinds.append((entry, "reading", np.nan if fill is None else fill))
            else:
                kinds += [(entry, "slot", number) for number in range(_slots(len(categories)))]
        kinds += [(entry, "flag", 0.0) for entry, fill in enumerate(fills) if fill is not None]
        entries, names, numbers = map(np.array, zip(*kinds, strict=True))
        return {"entry": entries, "is_slot": names == "slot", "is_flag": names == "flag", "number": numbers}


def _slots(categories: int) -> int:
    """With room to spare, so that a new category seldom changes the networks' size and so retrains every stage."""
    return max(_LEAST_SLOTS, 1 << (categories - 1).bit_length())


def _categories(stages: Sequence[Log], place: int) -> tuple[str, ...]:
    """By the stage in which each first appears, and then by name."""
    spellings: dict[str, str] = {}
    for log in stages:
        entry = sum(column.size for column in log.observation_columns[:place])
        codes = np.unique(log.episodes.observations[:, entry])
        known = log.observation_columns[place].categories or ()
        for label in sorted((known[int(code)] for code in codes[~np.isnan(codes)]), key=category_key):
            spellings.setdefault(category_key(label), label)
    return tuple(spellings.values())


def _first_median(tables: Sequence[Array], entry: int) -> float:
    """In the first stage that has the reading at all."""
    for rows in tables:
        if not np.isnan(rows[:, entry]).all():
            return float(np.nanmedian(rows[:, entry]))
    return 0.0


def renumbered(rows: Array, own: Sequence[Column], wanted: Sequence[Column]) -> Array:
    """With each category's number in `wanted` in place of that in `own`, or -1 if it has none."""
    if not any(column.categories for column in own):
        return rows
    rows, entry = rows.copy(), 0
    for column, target in zip(own, wanted, strict=True):
        if column.categories:
            numbers_of = {category_key(label): number for number, label in enumerate(target.categories or ())}
            numbers = np.array([*(numbers_of.get(category_key(label), -1) for label in column.categories), np.nan])
            rows[:, entry] = numbers[np.nan_to_num(rows[:, entry], nan=-1).astype(np.int64)]
        entry += column.size
    return rows
