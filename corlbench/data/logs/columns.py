"""Reading a table's cells as numbers, flags and labels, however people spell them."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corlbench.core.episodes import Array
from corlbench.data.logs.raw_table import Deferred, RawTable
from corlbench.util.errors import InputError

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "x", "on"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "off"), False)
_MISSING = ["", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-"]
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
_SAMPLE = 2000


def _grouped(mark: str) -> str:
    """A number whose thousands are set apart by `mark`, such as 1,234 or 1,234.5."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{'.' if mark == ',' else ','}]\d*)?$"


class Columns:
    """A table's columns by flat name. Faults are raised with their row and column."""

    def __init__(self, table: RawTable) -> None:
        self.columns = dict(_flat(table.columns))
        self._lines = table.lines
        self._rows: tuple[str, int] | None = None

    def place(self, row: int) -> str:
        return f"row {row}" if self._lines is None else f"line {self._lines[row]}"

    def fault(self, name: str, row: int, cause: str) -> InputError:
        return InputError(f"{self.place(row)}, column {name!r}: {cause}")

    def get(self, name: str) -> Any:
        """A NumPy array of numbers, or an Arrow array in which text is trimmed and a blank is null."""
        column = self.columns[name]
        values = _plain(column.load() if isinstance(column, Deferred) else column)
        if isinstance(values, np.ndarray) and values.ndim == 0:
            raise InputError(f"{name!r} is a single value, not a column")
        first, rows = self._rows = self._rows or (name, len(values))
        if len(values) != rows:
            raise InputError(f"{name!r} has {len(values):,} rows, but {first!r} has {rows:,}")
        if rows == 0:
            raise InputError("it has no rows")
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
            words, codes = distinct(values)
            spelt = [_FLAGS.get(word.casefold(), re.sub(r"[.,]0*$", "", word)) for word in words]
            numbers = np.array([{True: 1, False: 0, "1": 1, "0": 0}.get(word, 2) for word in spelt] + [0])[codes]
        else:
            numbers = self.as_numbers(values, functools.partial(self.fault, name)).reshape(len(values), -1)
        if (wrong := (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)).any() or numbers.size != len(values):
            row = int(wrong.reshape(len(values), -1).any(1).argmax())
            raise self.fault(name, row, f"expected true or false (or 1, 0, yes, no), not {str(values[row])!r}")
        return (numbers == 1).reshape(-1)

    def labels(self, name: str) -> tuple[list[Any], Array]:
        """The distinct values in order of appearance, and each row's number among them."""
        values = self.get(name)
        if isinstance(values, np.ndarray):
            values = pa.array(values.reshape(len(values)), from_pandas=True)
        labels, codes = distinct(values)
        if codes.min() < 0:
            raise self.fault(name, int(codes.argmin()), "it is empty")
        return labels, codes

    def as_numbers(self, values: Any, fault: Callable[[int, str], InputError]) -> Array:
        if isinstance(values, np.ndarray):
            return values
        if is_text(values) and pc.any(pc.starts_with(values[:_SAMPLE], "[")).as_py():  # a list, as pandas writes it
            values = pc.split_pattern_regex(pc.utf8_trim(values, "[] \n"), r"[,\s]+")
        if pa.types.is_nested(values.type):
            return self._from_lists(values, fault)
        if is_text(values):
            return self._from_text(values, fault)
        if pa.types.is_temporal(values.type):
            raise fault(0, f"{values[0]} is not a number")
        return (values if pa.types.is_floating(values.type) else values.cast(pa.float64(), safe=False)).to_numpy(False)

    def _from_lists(self, values: Any, fault: Callable[[int, str], InputError]) -> Array:
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        held = np.flatnonzero(lengths)
        width = int(np.bincount(lengths[held], minlength=2)[1:].argmax()) + 1
        if len(ragged := held[lengths[held] != width]):
            row = ragged[0]
            raise fault(row, f"it holds {lengths[row]} numbers, and other rows hold {width}")
        flat = self.as_numbers(pc.list_flatten(values), lambda entry, cause: fault(held[entry // width], cause))
        shaped = flat.reshape(len(held), width, *flat.shape[1:])
        if len(held) == len(values):
            return shaped
        filled = np.full((len(values), *shaped.shape[1:]), np.nan)
        filled[held] = shaped
        return filled

    def _from_text(self, text: Any, fault: Callable[[int, str], InputError]) -> Array:
        # Where commas are decimal, 1.234 may be a thousand.
        if self._decimal_marks != {","}:
            with contextlib.suppress(pa.ArrowInvalid):
                return text.cast(pa.float64()).to_numpy(False)
        tidy = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"[\s\x{a0}\x{202f}'](\d{3})", r"\1")
        marks = _decimal_marks(tidy) or self._decimal_marks
        if len(marks) != 1 and (unclear := pc.index(pc.match_substring_regex(tidy, r"\d,\d"), True).as_py()) >= 0:
            raise fault(unclear, f"the comma in {text[unclear].as_py()!r} could be decimal or mark thousands")
        thousands = "." if marks == {","} else ","
        grouped = pc.match_substring_regex(tidy, _grouped(thousands))
        tidy = pc.if_else(grouped, pc.replace_substring(tidy, thousands, ""), tidy)
        tidy = pc.replace_substring(tidy, ",", ".") if marks == {","} else tidy
        if (wrong := pc.index(pc.match_substring_regex(tidy, _NUMBER), False).as_py()) >= 0:
            raise fault(wrong, f"{text[wrong].as_py()!r} is not a number")
        return pc.utf8_ltrim(tidy, "+").cast(pa.float64()).to_numpy(False)

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        """Those that the first rows use beyond doubt."""
        starts = (_plain(column[:_SAMPLE]) for column in self.columns.values() if hasattr(column, "__getitem__"))
        return {mark for start in starts if is_text(start) for mark in _decimal_marks(start)}


def is_text(values: Any) -> bool:
    return isinstance(values, pa.Array) and values.type == pa.large_string()


def distinct(values: Any) -> tuple[list[Any], Array]:
    """The distinct values in order of appearance, and each row's number among them: -1 for a blank."""
    encoded = values.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def _decimal_marks(text: Any) -> set[str]:
    def used(mark: str) -> bool:
        fraction = pc.match_substring_regex(text, rf"^[-+−]?[\d{'.' if mark == ',' else ','}]*[{mark}]\d+([eE].*)?$")
        return bool(pc.any(pc.and_not(fraction, pc.match_substring_regex(text, _grouped(mark)))).as_py())

    return set(filter(used, ".,"))


def _flat(columns: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, column in columns.items():
        if isinstance(column, Mapping):
            yield from _flat(column, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", column


def _plain(column: Any) -> Any:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        if not isinstance(column, list | tuple) and np.asarray(column).dtype.kind in "biuf":
            return np.asarray(column)
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):  # mixed kinds, or matrices
            column = pa.array([str(cell.tolist() if isinstance(cell, np.ndarray) else cell) for cell in column])
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    text = kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())
    column = column.cast(pa.large_string() if text else kind)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if not text:
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, pa.array(_MISSING, pa.large_string())), None, column)
