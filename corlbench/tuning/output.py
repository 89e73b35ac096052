"""The files that tuning writes: trials.csv, and the scenario with the best settings."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from corlbench.results.table_files import as_csv
from corlbench.scenario.loading import Scenario, copied
from corlbench.scenario.schema import TomlTable
from corlbench.util.errors import InputError
from corlbench.util.files import require_writable, write_bytes
from corlbench.util.ownership import OwnedFolder, require_not_input, starts_with

_HEADER = "# Written by corlbench tune"


class Output:
    """Making one refuses, before any training, if writing would harm a file."""

    def __init__(self, out: Path, tasks: Sequence[Scenario]) -> None:
        """`out` is a folder, or the name of the scenario file, whose stem then names the folder."""
        self._base, self._named = tasks[0], out.suffix == ".toml"
        self.folder = out.with_suffix("") if self._named else out
        self.scenario = out if self._named else out / "tuned.toml"
        self._owned = OwnedFolder(self.folder, _of_first_release, [path for task in tasks for path in task.inputs])
        stream = self._base.table["stream"]
        if repr(copied(stream, keep_data=False)) != repr(stream):
            raise InputError(
                "a scenario file cannot hold data given from Python. Save the data, and name it with `file`"
            )
        if self._named:
            if out.exists() and not starts_with(out, _HEADER):
                raise InputError(f"{out} exists, and `corlbench tune` did not write it. Name another with --out")
            require_not_input(out, self._owned.inputs)
            require_writable(out.parent)
        self._owned.require(["trials.csv"] if self._named else ["trials.csv", "tuned.toml"])

    def write_trials(self, trials: pd.DataFrame) -> None:
        with self._owned.lock():
            self._owned.replace({"trials.csv": as_csv(trials)})

    def write_scenario(self, pairs: list[TomlTable], comment: str) -> None:
        table = _relocated(self._base.table, self._base.folder, self.scenario.parent) | {"pairs": pairs}
        content = f"{_HEADER}: {comment}\n{tomli_w.dumps(table)}".encode()
        with self._owned.lock():
            if self._named:
                write_bytes(self.scenario, content)
            else:
                self._owned.replace({self.scenario.name: content})


def _of_first_release(folder: Path) -> Iterator[Path]:
    if starts_with(folder / "trials.csv", "row,trial,params,"):
        yield folder / "trials.csv"
        if starts_with(folder / "tuned.toml", _HEADER):
            yield folder / "tuned.toml"


def _relocated(value: Any, old: Path, new: Path, key: str = "") -> Any:
    """A table for a file in another folder, without the None that TOML lacks."""
    if isinstance(value, Mapping) and key == "generate":
        return {_relocated(name, old, new, key): share for name, share in value.items()}
    if isinstance(value, Mapping):
        return {name: _relocated(item, old, new, name) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_relocated(item, old, new, key) for item in value]
    if key == "file" or (key == "generate" and str(value).endswith(".safetensors")):
        path = Path(value).expanduser()
        return str(value) if path.is_absolute() else os.path.relpath(old / path, new.resolve())
    return value
