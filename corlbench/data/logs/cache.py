"""Arrays that are slow to make, kept in the user's cache folder."""

import contextlib
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corlbench.util.files import atomic, cache_folder, digest, lock

Arrays = dict[str, NDArray[Any]]


def cached_arrays(purpose: str, source: object, version: object, make: Callable[[], Arrays]) -> Arrays:
    """What `make` gives, made once. Only the latest `version` of each `source` is kept; both are plain data."""
    path = cache_folder(purpose) / digest(source) / f"{digest(version)}.npz"
    with lock(path.parent):
        with contextlib.suppress(Exception):  # it is missing, or fails its archive's checksums in any way
            return dict(_load(path, path.stat().st_ctime_ns))
        arrays = make()
        shutil.rmtree(path.parent, ignore_errors=True)
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
        return arrays


@functools.lru_cache(maxsize=2)
def _load(path: Path, _changed: int) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)
