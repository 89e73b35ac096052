"""Tables: CSV, Parquet and JSON lines."""

import csv
import functools
import gzip
import itertools
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import corlbench as cb

_TOP_LINES = 100
_VALUE = re.compile(r"\s*[-+−\[]?[\d.,]+([eE][-+]?\d+)?\s*$")


def read_parquet(path: Path) -> cb.data.RawTable:
    """A Parquet table, whose cells may hold lists and structs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path)
    sizes: Counter[str] = Counter()
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            sizes[re.sub(r"\.list\.(element|item)", "", chunk.path_in_schema)] += chunk.num_values

    def load(field: str, *inner: str) -> Any:
        column = file.read([field], use_threads=False)[field].combine_chunks()
        pa.default_memory_pool().release_unused()
        return functools.reduce(lambda struct, name: struct.field(name), inner, column)

    def columns(fields: Any, *outer: str) -> dict[str, Any]:
        _require_distinct([field.name for field in fields])
        return {
            field.name: columns(field.type, *outer, field.name)
            if pa.types.is_struct(field.type)
            else cb.data.Deferred(sizes[".".join((*outer, field.name))], functools.partial(load, *outer, field.name))
            for field in fields
        }

    return cb.data.RawTable(columns(file.schema_arrow))


def read_json_lines(path: Path) -> cb.data.RawTable:
    """A JSON object on each line, whose values may be lists and objects."""
    import pyarrow as pa
    from pyarrow import json

    cb.data.require_room(path.stat().st_size / 8)
    reading = json.ReadOptions(use_threads=False, block_size=2**24)
    table = json.read_json(path, reading)
    if times := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
        table = json.read_json(path, reading, json.ParseOptions(pa.schema(times)))  # as text, they keep their zones

    def nested(column: Any) -> Any:
        if not pa.types.is_struct(column.type):
            return column
        return {field.name: nested(inner) for field, inner in zip(column.type, column.flatten(), strict=True)}

    return cb.data.RawTable({name: nested(table[name]) for name in table.column_names})


def read_csv(path: Path, encoding: str = "utf-8") -> cb.data.RawTable:
    """A table as text, separated by commas, semicolons, tabs or bars.

    Every cell stays text here. corlbench finds the numbers, flags and dates in the columns that it uses.
    """
    cb.data.require_room(path.stat().st_size / 4)
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding=encoding, errors="replace") as file:
            top = [line.removeprefix("\ufeff") for line in itertools.islice(file, _TOP_LINES)]
    except LookupError:
        raise cb.InputError(f'encoding: {encoding!r} is not the name of one, as "cp1252" and "utf-16" are') from None
    delimiter, header_line, header = _find_header(top)
    _require_distinct([name for name in header if name])
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    table, lines = _read_below(header_line, path, names, delimiter, encoding)
    if len(filler := _filler_rows(table, header)):
        kept = np.delete(np.arange(len(table)), filler)
        table, lines = table.take(kept), lines[kept]
    return cb.data.RawTable(dict(zip(names, table.columns, strict=True)), lines, dots_may_group=delimiter != ",")


def _read_below(header_line: int, path: Path, names: list[str], delimiter: str, encoding: str) -> tuple[Any, cb.Array]:
    """An Arrow table, and the line of each of its rows."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    blank_lines, ragged = list[Any](), list[Any]()

    def on_ragged(row: Any) -> str:
        blank = not row.text.strip(f" \t{delimiter}\x1a")
        (blank_lines if blank else ragged).append(row)
        return "skip" if blank else "error"

    try:
        # Arrow cannot show `on_ragged` a row that is not UTF-8. It would print why, and then refuse the row.
        with mock.patch.object(sys, "unraisablehook", lambda _: None):
            table = arrow_csv.read_csv(
                path,
                arrow_csv.ReadOptions(
                    column_names=names, skip_rows=header_line, use_threads=False, block_size=2**22, encoding=encoding
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    ignore_empty_lines=False,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
    except UnicodeError as error:
        raise cb.InputError(f"encoding: it is not {encoding} text ({error})") from None
    except pa.ArrowInvalid:
        if not ragged:
            raise
        cause = f"it has {ragged[0].actual_columns} cells, and the header has {ragged[0].expected_columns}"
        raise cb.InputError(f"line {ragged[0].number}: {cause}; the row is ragged or cut off") from None
    lines = np.arange(header_line + 1, header_line + 1 + len(table) + len(blank_lines))
    return table, lines[~np.isin(lines, [row.number for row in blank_lines])]


def _filler_rows(table: Any, header: list[str]) -> cb.Array:
    """Blank rows, and the headers of files that were joined."""
    import pyarrow.compute as pc

    filler = np.arange(len(table))
    for name, column in zip(header, table.columns, strict=True):
        pattern = rf"^(\s|\xef\xbb\xbf)*({re.escape(name)})?\s*$" if name.isascii() else "^"
        cells = column if len(filler) == len(table) else column.take(filler)
        filler = filler[pc.match_substring_regex(cells, pattern).to_numpy(False)]
    return filler


def _find_header(lines: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its names. The header is the row with the most words, above a number."""
    if any("\0" in line for line in lines):
        raise cb.InputError('it is not UTF-8 text. Name its encoding, as in encoding = "utf-16" (--encoding)')
    best: tuple[int, tuple[str, int, list[str]]] | None = None
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
        for position, (line, cells) in enumerate(rows[:-1]):
            words = len({cell for cell in cells if cell and not _VALUE.match(cell)})
            below = [row for _, row in rows[position + 1 : position + 3]]
            if words > (best[0] if best else 2) and any(_VALUE.match(cell) for row in below for cell in row):
                trailing = all(len(row) == len(cells) + 1 and not row[-1] for row in below)
                best = words, (delimiter, line, [*cells, ""] if trailing else cells)
    if best is None:
        raise cb.InputError("it has no header that names its columns, with rows of numbers below it")
    return best[1]


def _require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise cb.InputError(f"two columns are named {name!r}")
