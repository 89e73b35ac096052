"""CSV and Parquet tables."""

import csv
import functools
import gzip
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import corlbench as cb

_TOP_LINES = 100
_VALUE = re.compile(r"\s*[-+−\[]?[\d.,]+([eE][-+]?\d+)?\s*$")


def read_parquet(path: Path) -> dict[str, Any]:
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

    return columns(file.schema_arrow)


def read_csv(path: Path) -> cb.data.RawTable:
    """A table as text, separated by commas, semicolons, tabs or bars.

    Every cell stays text here. corlbench finds the numbers, flags and dates in the columns that it uses.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    cb.data.require_room(path.stat().st_size / 4)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        delimiter, header_line, header = _find_header(list(itertools.islice(file, _TOP_LINES)))
    _require_distinct([name for name in header if name])
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    blank_lines, ragged = list[Any](), list[Any]()

    def on_ragged(row: Any) -> str:
        blank = not row.text.strip(f" \t{delimiter}\x1a")
        (blank_lines if blank else ragged).append(row)
        return "skip" if blank else "error"

    try:
        table = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(column_names=names, skip_rows=header_line, use_threads=False, block_size=2**22),
            arrow_csv.ParseOptions(
                delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )
    except pa.ArrowInvalid:
        for row in ragged:
            cause = f"it has {row.actual_columns} cells, and the header has {row.expected_columns}"
            raise cb.InputError(f"line {row.number}: {cause}; the row is ragged or cut off") from None
        raise
    lines = np.arange(header_line + 1, header_line + 1 + len(table) + len(blank_lines))
    lines = lines[~np.isin(lines, [row.number for row in blank_lines])]
    # Blank rows, and the headers of files that were joined.
    filler = np.arange(len(table))
    for name, column in zip(header, table.columns, strict=True):
        pattern = rf"^(\s|\xef\xbb\xbf)*({re.escape(name)})?\s*$" if name.isascii() else "^"
        cells = column if len(filler) == len(table) else column.take(filler)
        filler = filler[pc.match_substring_regex(cells, pattern).to_numpy(False)]
    if len(filler):
        kept = np.delete(np.arange(len(table)), filler)
        table, lines = table.take(kept), lines[kept]
    return cb.data.RawTable(dict(zip(names, table.columns, strict=True)), lines)


def _find_header(lines: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its names. The header is the row with the most words, above a number."""
    if any("\0" in line for line in lines):
        raise cb.InputError('it is not UTF-8 text. Save it as "CSV UTF-8"')
    best: tuple[int, tuple[str, int, list[str]]] | None = None
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
        for position, (line, cells) in enumerate(rows[:-1]):
            words = len({cell for cell in cells if cell and not _VALUE.match(cell)})
            below = [row for _, row in rows[position + 1 : position + 3]]
            if words > (best[0] if best else 2) and any(_VALUE.match(cell) for row in below for cell in row):
                trailing = all(len(row) == len(cells) + 1 and not row[-1] for row in below)
                best = words, (delimiter, line, cells + [""] * trailing)
    if best is None:
        raise cb.InputError("it has no header that names its columns, with rows of numbers below it")
    return best[1]


def _require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise cb.InputError(f"two columns are named {name!r}")
