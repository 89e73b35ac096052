"""A checked log, and its cache."""

import json
import math
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.data.logs.cache import cached_arrays
from corlbench.util.files import digest
from corlbench.util.settings import convert

_CACHE_FORMAT = 4
"""Raise it when a built-in reader or the checks come to read a file in another way."""

FieldShapes = dict[str, list[int]]
"""The named fields of a row in order, each with its shape. A plain vector is one field, named ""."""
PER_EPISODE = ("groups", "utc_offsets")


@attrs.frozen(kw_only=True)
class Column:
    """One of the source's columns that make up an observation or an action."""

    name: str
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] | None = None
    """If it holds these, its entry in a row is the number of one."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def category_key(label: object) -> str:
    """What two spellings of one category share: letter case and Unicode's forms are ignored, and 7.0 is 7."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", str(label)).strip().casefold())


@attrs.frozen(eq=False, kw_only=True)
class Log:
    """Episodes as they were logged, with observations and actions as rows of floats."""

    episodes: Episodes
    observations: FieldShapes
    actions: FieldShapes
    observation_columns: tuple[Column, ...] = ()
    """Empty if the source has no columns, as in Minari's datasets."""
    action_columns: tuple[Column, ...] = ()
    first_gap: str = ""
    """The place of the first missing reading, if there is one."""
    keyed: bool = False
    """Whether the observation's fields are a dict's entries, as opposed to named columns of a vector."""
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
    utc_offsets: Array | None = None
    """Per episode: the seconds by which the clock was ahead of UTC, if the times say."""
    columns: dict[str, list[str]] = attrs.field(factory=dict)
    """The source's columns by role, and under "unused"."""
    notes: list[str] = attrs.field(factory=list)
    """What was logged but is not among the transitions, and why."""

    def take(self, numbers: Array) -> Log:
        own: dict[str, Any] = {name: values[numbers] for name, values in self.per_episode().items()}
        return attrs.evolve(self, episodes=self.episodes.take(numbers), **own)

    def per_episode(self) -> dict[str, Array]:
        return {name: values for name in PER_EPISODE if (values := getattr(self, name)) is not None}


def stamp(*paths: Path) -> str:
    """A text that changes whenever one of the files or folders does."""
    files = []
    for path in paths:
        files += sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return digest([(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files])


def cached(source: object, version: object, read: Callable[[], Log]) -> Log:
    """The log from the cache, which holds one version of each source."""
    arrays = cached_arrays("datasets", source, [_CACHE_FORMAT, version], lambda: _as_arrays(read()))
    about: dict[str, Any] = json.loads(arrays.pop("about").item())
    for key in ("observation_columns", "action_columns"):
        about[key] = convert(tuple[Column, ...], about[key])
    about |= {name: arrays.pop(name, None) for name in PER_EPISODE}
    return Log(episodes=Episodes(**arrays), **about)


def _as_arrays(log: Log) -> dict[str, Array]:
    about = attrs.asdict(log, filter=lambda field, _: field.name not in ("episodes", *PER_EPISODE))
    return {"about": np.array(json.dumps(about)), **log.episodes.arrays(), **log.per_episode()}
