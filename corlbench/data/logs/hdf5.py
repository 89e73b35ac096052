"""Reading HDF5 files that may come from anywhere."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.raw_table import require_room
from corlbench.util.errors import InputError


def open_hdf5(path: Path) -> Any:
    return h5py.File(path, "r", locking=False)


def hdf5_arrays(group: Any) -> Iterator[tuple[str, Any]]:
    """Each dataset under a group, by its path. Links into other files are not followed."""
    names: list[str] = []
    group.visit(names.append)
    return ((name, item) for name in names if isinstance(item := group[name], h5py.Dataset))


class DatasetReader:
    """Reads a file's datasets of numbers, and refuses once they declare more than memory holds.

    It goes below h5py's objects, which take most of the time in a file that has datasets for each episode.
    """

    def __init__(self, file: Any) -> None:
        self._file, self._read, self._checked = file, 0, 0

    def __call__(self, name: str) -> Array:
        try:
            dataset = h5py.h5d.open(self._file.id, name.encode())
        except KeyError:
            raise InputError(f"{name} is missing") from None
        shape = dataset.shape
        self._read += np.prod(shape, dtype=float)
        if self._read > 1.1 * self._checked + 1e6:
            require_room(self._read)
            self._checked = self._read
        if self._file.id.fileno != dataset.fileno or dataset.get_create_plist().get_external_count():
            raise InputError(f"{name} is stored in another file")
        values = np.empty(shape, dataset.dtype)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        return values
