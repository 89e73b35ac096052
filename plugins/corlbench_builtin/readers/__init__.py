"""Readers of log files. Each imports its library only when it reads."""

from collections.abc import Callable
from pathlib import Path

import corlbench as cb
from corlbench_builtin.readers import arrays, tables


def _named(*endings: str) -> Callable[[Path], bool]:
    return lambda path: path.name.lower().endswith(endings)


@cb.hookimpl
def corlbench_readers() -> dict[str, cb.Reader]:
    """From the general to the particular: the later ones are asked first."""
    return {
        "csv": cb.Reader(tables.read_csv, _named(".csv", ".tsv", ".txt", ".csv.gz"), takes_encoding=True),
        "json-lines": cb.Reader(tables.read_json_lines, _named(".jsonl", ".ndjson", ".jsonl.gz")),
        "parquet": cb.Reader(tables.read_parquet, _named(".parquet", ".pq")),
        "npz": cb.Reader(arrays.read_npz, _named(".npz")),
        "hdf5": cb.Reader(arrays.read_hdf5, arrays.is_hdf5),
        "d3rlpy-v0": cb.Reader(arrays.read_early_d3rlpy, arrays.is_early_d3rlpy),
        "d3rlpy": cb.Reader(arrays.read_d3rlpy, arrays.is_d3rlpy),
        "minari": cb.Reader(arrays.read_minari, arrays.is_minari),
    }
