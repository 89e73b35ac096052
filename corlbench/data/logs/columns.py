"""Reading a log's columns as numbers, flags and labels, however people spell them."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corlbench.core.episodes import Array
from corlbench.data.logs.numbers import LOOKS_NUMERIC, Fault, NumberStyle, decimal_marks
from corlbench.data.logs.raw_table import Deferred, RawTable
from corlbench.util.errors import InputError, did_you_mean

SWITCH_WORDS = {"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}
_FLAG_WORDS = SWITCH_WORDS | {"1": 1, "t": 1, "y": 1, "x": 1, "0": 0, "f": 0, "n": 0}
_MISSING = ["", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-"]
_SAMPLE = 2000


class Columns:
    """The columns of one or more tables, end to end, by flat name. Faults are raised with their row and column."""

    def __init__(self, tables: Sequence[RawTable], decimal: str | None = None) -> None:
        self._tables, self._decimal = tables, decimal
        self._by_table = [dict(flat_columns(table.columns)) for table in tables]
        self.names = list(dict.fromkeys(name for own in self._by_table for name in own))
        self.read_text = False
        """Whether any column so far was text."""
        self._first: tuple[str, list[int]] | None = None
        """The first column read, and its rows in each table."""

    @property
    def table_starts(self) -> Array:
        assert self._first is not None
        return np.cumsum([0, *self._first[1][:-1]])

    def declared_numbers(self, name: str) -> int:
        return sum(own[name].size for own in self._by_table if isinstance(own.get(name), Deferred))

    def place(self, row: int) -> str:
        number = int(np.searchsorted(self.table_starts, row, "right")) - 1
        table, row = self._tables[number], row - self.table_starts[number]
        place = f"row {row}" if table.lines is None else f"line {table.lines[row]}"
        return f"{table.file}, {place}" if table.file else place

    def fault(self, name: str, row: int, cause: str) -> InputError:
        return InputError(f"{self.place(row)}, column {name!r}: {cause}")

    def get(self, name: str) -> Any:
        """A NumPy array of numbers, or an Arrow array in which text is trimmed and a blank is null."""
        pieces = [self._piece(name, number) for number in range(len(self._tables))]
        self._first = self._first or (name, [len(piece) for piece in pieces])
        for table, piece, rows in zip(self._tables, pieces, self._first[1], strict=True):
            if len(piece) != rows:
                where = f"{table.file}: " if table.file else ""
                raise InputError(f"{where}{name!r} has {len(piece):,} rows, but {self._first[0]!r} has {rows:,}")
        if not any(self._first[1]):
            raise InputError("it has no rows")
        values = _joined(name, [piece for piece in pieces if len(piece)])
        self.read_text |= is_text(values)
        return values

    def numbers(self, name: str) -> Array:
        """[rows, ...], with NaN for a blank."""
        return self.as_numbers(self.get(name), functools.partial(self.fault, name))

    def scalars(self, name: str) -> Array:
        values = self.numbers(name)
        if values.size != len(values):
            raise InputError(f"{name!r} must hold one number per row, not the shape {values.shape[1:]}")
        return values.reshape(-1)

    def flags(self, name: str) -> Array:
        """True, 1 or yes, in any case. A blank is false."""
        values = self.get(name)
        if is_text(values):
            spellings, codes = distinct(values)
            meanings = [_FLAG_WORDS.get(re.sub(r"[.,]0*$", "", word.casefold()), -1) for word in spellings]
            numbers = np.array([*meanings, 0])[codes]  # a blank's code is -1
        else:
            numbers = self.as_numbers(values, functools.partial(self.fault, name)).reshape(len(values), -1)
        wrong = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
        if wrong.any() or numbers.size != len(values):
            row = int(wrong.reshape(len(values), -1).any(1).argmax())
            raise self.fault(name, row, f"expected true or false (or 1, 0, yes, no), not {str(values[row])!r}")
        return (numbers == 1).reshape(-1)

    def labels(self, name: str) -> tuple[list[Any], Array]:
        """The distinct values in order of appearance, and each row's number among them."""
        labels, codes = distinct(self.single_values(name))
        if codes.min() < 0:
            raise self.fault(name, int(codes.argmin()), "it is empty")
        return labels, codes

    def single_values(self, name: str, values: Any = None) -> Any:
        """As an Arrow array with one value in each row."""
        values = self.get(name) if values is None else values
        if isinstance(values, np.ndarray) and values.size == len(values):
            return pa.array(values.reshape(-1), from_pandas=True)
        if isinstance(values, np.ndarray) or pa.types.is_nested(values.type):
            raise InputError(f"{name!r} must hold one value per row")
        return values

    def as_numbers(self, values: Any, fault: Fault) -> Array:
        if isinstance(values, np.ndarray):
            return values
        if is_text(values) and pc.any(pc.starts_with(values[:_SAMPLE], "[")).as_py():  # a list, as pandas writes it
            values = pc.split_pattern_regex(pc.utf8_trim(values, "[] \n"), r"[,\s]+")
        if pa.types.is_struct(values.type) or pa.types.is_map(values.type):
            raise fault(0, "it holds a table in each row. Give each of its entries a column")
        if pa.types.is_nested(values.type):
            return self._from_lists(values, fault)
        if is_text(values) or pa.types.is_string(values.type):
            return self._style.parse(values, fault)
        if pa.types.is_temporal(values.type):
            raise fault(0, f"{values[0]} is not a number")
        return (values if pa.types.is_floating(values.type) else values.cast(pa.float64(), safe=False)).to_numpy(False)

    def _piece(self, name: str, number: int) -> Any:
        own, file = self._by_table[number], self._tables[number].file
        if name not in own:
            raise InputError(f"{file} has no column {name!r}, and another file has.{did_you_mean(name, own)}")
        column = own[name].load() if isinstance(own[name], Deferred) else own[name]
        try:
            values = _plain(column)
        except _NotUTF8:
            raise InputError(
                f"the column {name!r} is not UTF-8 text. Name its encoding, as in "
                'encoding = "cp1252" (--encoding), or save it as UTF-8'
            ) from None
        if isinstance(values, np.ndarray) and values.ndim == 0:
            raise InputError(f"{name!r} is a single value, not a column")
        return values

    def _from_lists(self, values: Any, fault: Fault) -> Array:
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        held = np.flatnonzero(lengths)
        width = int(np.bincount(lengths[held], minlength=2)[1:].argmax()) + 1
        if len(ragged := held[lengths[held] != width]):
            raise fault(ragged[0], f"it holds {lengths[ragged[0]]} numbers, and other rows hold {width}")
        flat = self.as_numbers(pc.list_flatten(values), lambda entry, cause: fault(held[entry // width], cause))
        shaped = flat.reshape(len(held), width, *flat.shape[1:])
        if len(held) == len(values):
            return shaped
        filled = np.full((len(values), *shaped.shape[1:]), np.nan)
        filled[held] = shaped
        return filled

    @functools.cached_property
    def _style(self) -> NumberStyle:
        dots_may_group = any(table.dots_may_group for table in self._tables)
        if self._decimal is not None:
            return NumberStyle(frozenset(self._decimal), True, dots_may_group)
        marks: frozenset[str] = frozenset()
        for column in self._by_table[0].values():
            with contextlib.suppress(_NotUTF8, TypeError, IndexError):  # it may be unused, unread or a single value
                if is_text(start := _plain(column[:_SAMPLE])):
                    marks |= decimal_marks(start)
        return NumberStyle(marks, False, dots_may_group)


class _NotUTF8(Exception):
    pass


def is_text(values: Any) -> bool:
    return isinstance(values, pa.Array) and values.type == pa.large_string()


def is_words(values: Any) -> bool:
    """Whether it is text that is mostly not numbers."""
    if not is_text(values) or values.null_count == len(values):
        return False
    return bool(pc.mean(pc.match_substring_regex(values.drop_null()[:_SAMPLE], LOOKS_NUMERIC)).as_py() < 0.5)


def distinct(values: Any) -> tuple[list[Any], Array]:
    """The distinct values in order of appearance, and each row's number among them: -1 for a blank."""
    encoded = values.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def flat_columns(columns: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, column in columns.items():
        if isinstance(column, Mapping):
            yield from flat_columns(column, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", column


def _plain(column: Any) -> Any:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        if not isinstance(column, list | tuple):
            array = np.asarray(column)
            if array.dtype.kind in "biuf" or array.ndim == 0:
                return array
        try:
            column = pa.array(column, from_pandas=True)
        except pa.ArrowException, OverflowError:  # mixed kinds, or matrices
            column = pa.array([str(cell.tolist() if isinstance(cell, np.ndarray) else cell) for cell in column])
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    text = kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())
    try:
        column = column.cast(pa.large_string() if text else kind)
    except pa.ArrowInvalid:
        raise _NotUTF8 from None
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if not text:
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, pa.array(_MISSING, pa.large_string())), None, column)


def _joined(name: str, pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    try:
        if all(isinstance(piece, np.ndarray) for piece in pieces):
            return np.concatenate(pieces)
        arrays = [pa.array(piece) if isinstance(piece, np.ndarray) else piece for piece in pieces]
        # A file in which the column is empty says nothing of its type.
        tables = [pa.table({name: pa.nulls(len(own)) if own.null_count == len(own) else own}) for own in arrays]
        return _plain(pa.concat_tables(tables, promote_options="permissive")[name])
    except ValueError, TypeError:
        raise InputError(f"the column {name!r} has different shapes or types in different files") from None
