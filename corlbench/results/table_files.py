"""Tables as CSV and Parquet files. Text stays text, even "NA", and numbers come back to the last bit."""

import contextlib
import io
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from corlbench.util.errors import InputError, at, summary

ROW = ["scenario", "algorithm", "strategy", "params"]
CSV_START = ",".join(ROW)
_TEXT = dict.fromkeys([*ROW, "status", "error", "stack", "mode", "hardware", "versions", "self_test"], "string")
_TEXT |= {"task": "string", "stage_task": "string"}


def as_csv(frame: pd.DataFrame) -> bytes:
    return frame.to_csv(index=False, lineterminator="\n").encode()


def as_parquet(frame: pd.DataFrame) -> bytes:
    """As small as it can be with nothing lost."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    split = []
    for place, name in enumerate(table.column_names):
        if frame[name].dtype == np.float64:
            values = frame[name].to_numpy()
            with np.errstate(over="ignore"):
                narrow = values.astype(np.float32)
            column = pa.array(narrow if np.array_equal(narrow, values, equal_nan=True) else values)
            table = table.set_column(place, name, column)
            # Splitting numbers into their bytes suits those that vary, and spoils those that repeat.
            if len(_parquet(table.select([name]), [name])) < len(_parquet(table.select([name]), [])):
                split.append(name)
    return _parquet(table, split)


def _parquet(table: pa.Table, split: list[str]) -> bytes:
    from pyarrow import parquet

    parquet.write_table(
        table,
        content := io.BytesIO(),
        compression="zstd",
        compression_level=19,
        use_dictionary=[name for name in table.column_names if name in _TEXT],
        use_byte_stream_split=split,
        write_statistics=False,
        store_schema=False,
        data_page_size=2**26,
        write_batch_size=2**20,
        max_rows_per_page=2**20,
    )
    return content.getvalue()


def read_table(path: Path, required: Mapping[str, str]) -> pd.DataFrame:
    """`required` gives the types of the columns that it must have in every row, besides those of `ROW`."""
    with reading(path):
        table = _read(path, required)
        for name in [*ROW, *required]:
            if name not in table.column_names:
                raise InputError(f"the column {name!r} is missing")
            if table[name].null_count and name != "return":  # which is empty where there is no estimate
                raise InputError(f"line {table[name].is_null().index(True).as_py() + 2}: {name} is empty")
        as_floats = (pa.null(), pa.float32())
        fields = [field.with_type(pa.float64()) if field.type in as_floats else field for field in table.schema]
        return table.cast(pa.schema(fields)).to_pandas()


def _read(path: Path, required: Mapping[str, str]) -> pa.Table:
    if path.suffix == ".parquet":
        from pyarrow import parquet

        return parquet.ParquetFile(path).read()
    options = csv.ConvertOptions(column_types=_TEXT | dict(required), null_values=[""])
    return csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    with at(path):
        try:
            yield
        except InputError:
            raise
        except (OSError, EOFError, ValueError, KeyError, TypeError, zlib.error, pa.ArrowException) as error:
            raise InputError(f"cannot be read ({summary(error)})") from None
