"""A checked log, and its cache."""

import contextlib
import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.util.files import atomic, cache_folder, digest, lock

_CACHE_FORMAT = 3
"""Raise it when a built-in reader or the checks come to read a file in another way."""

FieldShapes = dict[str, list[int]]
"""The named parts of a row in order, each with its shape. A plain vector is one part, named ""."""


@attrs.frozen(eq=False, kw_only=True)
class Log:
    """Episodes as they were logged, with observations and actions as rows of floats."""

    episodes: Episodes
    observations: FieldShapes
    actions: FieldShapes
    keyed: bool = False
    """Whether the observation's parts are a dict's entries, as opposed to named columns of a vector."""
    spaces: list[str] | None = None
    """The observation and action spaces in Minari's JSON, if the source declares them."""
    environment: dict[str, Any] | None = None
    """The id, entry_point and kwargs of the environment that it is meant to be scored in, if the source says."""
    reference: list[float] | None = None
    """The returns that score 0 and 100, if the source says."""
    dated: bool = False
    """Whether the episodes' times are seconds since 1970, as opposed to numbers in some unit."""
    groups: Array | None = None
    """Per episode: the rank of its value in the column that has the role "group"."""
    columns: dict[str, list[str]] = attrs.field(factory=dict)
    """The source's columns by role, and under "unused"."""
    notes: list[str] = attrs.field(factory=list)
    """What was logged but is not among the transitions, and why."""

    def take(self, numbers: Array) -> "Log":
        groups = None if self.groups is None else self.groups[numbers]
        return attrs.evolve(self, episodes=self.episodes.take(numbers), groups=groups)


def stamp(path: Path) -> str:
    """A text that changes whenever the file or folder does."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return digest([(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files])


def cached(source: object, version: object, read: Callable[[], Log]) -> Log:
    """The log from the cache, which holds one version of each source."""
    path = cache_folder("datasets") / digest(source) / f"{digest([_CACHE_FORMAT, version])}.npz"
    with lock(path.parent):
        with contextlib.suppress(Exception):  # it is missing, or fails its archive's checksums in any way
            return _load(path, stamp(path))
        log = read()
        shutil.rmtree(path.parent, ignore_errors=True)
        about = attrs.asdict(log, recurse=False, filter=lambda field, _: field.name not in ("episodes", "groups"))
        arrays = log.episodes.arrays() | ({} if log.groups is None else {"groups": log.groups})
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, about=json.dumps(about), **arrays)  # type: ignore[arg-type]
        return log


@functools.lru_cache(maxsize=2)
def _load(path: Path, _stamp: str) -> Log:
    with np.load(path) as archive:
        arrays = dict(archive)
    about: dict[str, Any] = json.loads(arrays.pop("about").item())
    return Log(groups=arrays.pop("groups", None), episodes=Episodes(**arrays), **about)
