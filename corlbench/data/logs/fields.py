"""Reading the columns of an observation or an action into one row of numbers."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import attrs
import numpy as np
import pyarrow.compute as pc

from corlbench.core.episodes import Array, as_floats
from corlbench.data.logs.columns import SWITCH_WORDS, Columns, distinct, is_words
from corlbench.data.logs.log import Column, FieldShapes, category_key
from corlbench.data.logs.roles import ColumnsByField
from corlbench.util.errors import InputError

MAX_CATEGORIES = 256
_MOST_LABELS_WITH_UNITS = 20
_WITH_UNIT = r"^\s*([-+−]?\p{Sc}\s*[-+−]?[\d.,]+|[-+−]?\d[\d.,]*[^\d]{1,8})\s*$"
CHUNK = 16_384
"""Rows handled at once where a whole copy would raise the peak of memory."""


@attrs.frozen(eq=False)
class Vectors:
    values: Array
    """[rows, entries]. A category is its number among its column's, and a blank is NaN."""
    fields: FieldShapes
    columns: list[Column]

    def source_of(self, entry: int) -> str:
        ends = np.cumsum([column.size for column in self.columns])
        return self.columns[np.searchsorted(ends, entry, "right")].name


def read_vectors(
    columns: Columns, fields: ColumnsByField, categorical: Collection[str], like: Sequence[Column] = ()
) -> Vectors:
    """`like` gives the categories that each column begins with, so that next observations share their numbers."""
    shapes: FieldShapes = {}
    pieces, described = [], list[Column]()
    for key, names in fields.items():
        for name in names:
            known = like[len(described)].categories if len(described) < len(like) else None
            values, column = _read_column(columns, name, () if known is None and name in categorical else known)
            pieces.append(values.reshape(len(values), column.size))
            described.append(column)
        own = described[-len(names) :]
        shapes[key] = list(own[0].shape) if len(own) == 1 else [sum(column.size for column in own)]
    if not any(column.size for column in described):
        raise InputError(f"{described[0].name!r} holds no numbers")
    return Vectors(_side_by_side(pieces), shapes, described)


def _read_column(columns: Columns, name: str, known: tuple[str, ...] | None) -> tuple[Array, Column]:
    values = columns.get(name)
    if known is None and not is_words(values):
        numbers = as_floats(columns.as_numbers(values, functools.partial(columns.fault, name)))
        return numbers, Column(name=name, shape=numbers.shape[1:])
    values = columns.single_values(name, values)
    different = pc.unique(values).drop_null()
    if known is None:
        _refuse_units(different, name)
    if len(different) > 4 * MAX_CATEGORIES:  # before they become Python's objects
        raise _too_many(name)
    labels, codes = distinct(values)
    keys = list(map(category_key, labels))
    if known is None and set(keys) <= SWITCH_WORDS.keys():
        return _by_code([SWITCH_WORDS[key] for key in keys], codes), Column(name=name)
    spellings = {category_key(label): label for label in known or ()}
    for key, label in zip(keys, labels, strict=True):
        spellings.setdefault(key, label if isinstance(label, str) else key)
    if len(spellings) > MAX_CATEGORIES:
        raise _too_many(name)
    numbers_of = {key: number for number, key in enumerate(spellings)}
    return _by_code([numbers_of[key] for key in keys], codes), Column(name=name, categories=tuple(spellings.values()))


def _refuse_units(labels: Any, name: str) -> None:
    """A few labels such as "10 mg" serve well as categories. Many are readings, whose order would be lost."""
    if len(labels) > _MOST_LABELS_WITH_UNITS and pc.mean(pc.match_substring_regex(labels, _WITH_UNIT)).as_py() > 0.9:
        raise InputError(
            f"the column {name!r} holds numbers with a unit, such as {labels[0].as_py()!r}. "
            "Take the unit out, or give the column the role `category`"
        )


def _by_code(numbers: list[int], codes: Array) -> Array:
    return np.array([*numbers, np.nan], np.float32)[codes]  # a blank's code is -1


def _too_many(name: str) -> InputError:
    return InputError(
        f"the column {name!r} has more than {MAX_CATEGORIES} categories, which is the limit. "
        "If it is an id or a time, leave it out with `columns` (--column)"
    )


def _side_by_side(pieces: list[Array]) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    width, dtype = sum(piece.shape[1] for piece in pieces), np.result_type(*{piece.dtype for piece in pieces})
    joined = np.empty((len(pieces[0]), width), dtype)
    for start in range(0, len(joined), CHUNK):  # whole columns would pass through the cache once each
        np.concatenate([piece[start : start + CHUNK] for piece in pieces], 1, out=joined[start : start + CHUNK])
    return joined


def values_for(column: Column, columns: Columns, name: str) -> Array:
    """A column of new data, read as `column` of the log was: [rows, entries]. An unknown category is -1."""
    if column.categories is None:
        values, found = _read_column(columns, name, None)
        if found.categories is not None:
            raise InputError(f"{name!r} must hold numbers, not {found.categories[0]!r}")
        if math.prod(found.shape) != column.size:
            raise InputError(f"{name!r} must have the shape {column.shape} in each row, not {found.shape}")
        return values.reshape(len(values), column.size)
    labels, codes = distinct(columns.single_values(name))
    numbers_of = {category_key(label): number for number, label in enumerate(column.categories)}
    return _by_code([numbers_of.get(category_key(label), -1) for label in labels], codes)[:, None]
