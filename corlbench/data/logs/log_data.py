"""A log in a file or in memory, read once and then served from a cache."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from corlbench.core.reader import Reader
from corlbench.data.logs.log import Log, cached, stamp
from corlbench.util.errors import InputError, at, did_you_mean, summary, unknown
from corlbench.util.fingerprint.code import UserCode
from corlbench.util.settings import positive


@attrs.frozen(eq=False, kw_only=True)
class LogData:
    file: Path | None = None
    data: Any = None
    """In place of a file: a DataFrame, a dict of arrays, or `Episodes`."""
    readers: Mapping[str, Reader] = attrs.field(factory=dict)
    """The later ones are asked first, so that a plugin can take a file over from a built-in reader."""
    format: str | None = None
    columns: Mapping[str, Any] = attrs.field(factory=dict)
    time_limit: int | None = attrs.field(default=None, validator=positive)
    day_first: bool | None = None
    _version: tuple[str, ...] = attrs.field(init=False)
    """The file and the readers as they were at first. Workers get that version, even of a file that is growing."""
    at_hand = True

    @_version.default
    def _current_version(self) -> tuple[str, ...]:
        if self.file is None:
            return ()
        if not self.file.exists():
            nearby = [str(neighbour) for neighbour in self.file.parent.glob("*")]
            raise InputError(f"{self.file}: no such file.{did_you_mean(str(self.file), nearby)}")
        code = UserCode()
        return stamp(self.file), *(code.hash(reader.read) for reader in self.readers.values())

    def prepare(self, progress: object) -> None:
        """There is nothing to fetch."""

    def log(self) -> Log:
        with at(self.file or "data"):
            if self.file is None:
                return self._in_memory
            return self._from_file(self.file)

    @functools.cached_property
    def _in_memory(self) -> Log:
        return self._assemble(self.data)

    def _from_file(self, file: Path) -> Log:
        def read() -> Log:
            try:
                log = self._assemble(self._reader(file).read(file))
            except InputError:
                raise
            except Exception as error:  # each format's library has exceptions of its own
                raise InputError(f"cannot be read; it may be damaged or cut off ({summary(error)})") from error
            if stamp(file) != self._version[0]:
                raise InputError("it changed while it was in use. Run again, or work on a copy")
            return log

        options = [str(file.resolve()), self.format, dict(self.columns), self.time_limit, self.day_first]
        return cached(options, self._version, read)

    def _reader(self, file: Path) -> Reader:
        if self.format is not None:
            if self.format not in self.readers:
                raise unknown("format", self.format, self.readers)
            return self.readers[self.format]
        for reader in reversed(list(self.readers.values())):
            if reader.recognises(file):
                return reader
        raise InputError(f"no reader recognises it. Name one as its format: {', '.join(self.readers)}")

    def _assemble(self, content: object) -> Log:
        from corlbench.data.logs.assembly import assemble  # a cached log needs neither pandas nor Arrow

        return assemble(content, self.columns, self.time_limit, self.day_first)
