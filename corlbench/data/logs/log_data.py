"""A log in files or in memory, read once and then served from a cache."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from corlbench.core.reader import Reader
from corlbench.data.logs.declared import with_options
from corlbench.data.logs.log import Log, cached, stamp
from corlbench.data.logs.options import ReadOptions
from corlbench.util.errors import InputError, at, did_you_mean, summary, unknown
from corlbench.util.fingerprint.code import UserCode

_NOT_DATA = (".md", ".toml", ".yaml", ".yml", ".crc")


@attrs.frozen(eq=False, kw_only=True)
class LogData(ReadOptions):
    file: Path | None = None
    """A file, a folder of files, or a pattern with *."""
    data: Any = None
    """In place of a file: a DataFrame, a dict of arrays, or `Episodes`."""
    readers: Mapping[str, Reader] = attrs.field(factory=dict)
    """The later ones are asked first, so that a plugin can take a file over from a built-in reader."""
    files: tuple[Path, ...] = attrs.field(init=False)
    _version: tuple[str, ...] = attrs.field(init=False)
    """The files and the readers as they were at first. Workers get that version, even of a file that is growing."""

    at_hand = True

    @files.default
    def _find_files(self) -> tuple[Path, ...]:
        file = self.file
        if file is None:
            return ()
        if file.is_dir() and not any(reader.recognises(file) for reader in self.readers.values()):
            found = [path for path in file.rglob("*") if path.is_file() and _holds_data(path.relative_to(file))]
        elif file.exists():
            found = [file]
        else:
            pattern = "*".join(map(glob.escape, str(file).split("*")))
            found = [Path(name) for name in glob.glob(pattern, recursive=True) if Path(name).is_file()]  # noqa: PTH207
        if not found and file.is_dir():
            raise InputError(f"{file}: the folder holds no log")
        if not found:
            nearby = [str(neighbour) for neighbour in file.parent.glob("*")]
            raise InputError(f"{file}: no such file.{did_you_mean(str(file), nearby)}")
        return tuple(sorted(found, key=_natural_order))

    @_version.default
    def _current_version(self) -> tuple[str, ...]:
        if not self.files:
            return ()
        code = UserCode()
        return stamp(*self.files), *(code.hash(reader.read) for reader in self.readers.values())

    def prepare(self, progress: object) -> None:
        """There is nothing to fetch."""

    def log(self) -> Log:
        with at(self.file or "data"):
            if self.file is None:
                return self._in_memory
            return cached([str(self.file.resolve()), self.stated()], self._version, self._from_files)

    @functools.cached_property
    def _in_memory(self) -> Log:
        if idle := self.stated().keys() & {"format", "encoding"}:
            raise InputError(f"{min(idle)}: it applies only to a file")
        return self._assemble({"": self.data})

    def _from_files(self) -> Log:
        if self.files == (self.file,):
            contents = {"": self._read(self.files[0])}
        else:
            contents, root = {}, os.path.commonpath([file.parent for file in self.files])
            for file in self.files:
                with at(name := str(file.relative_to(root))):
                    contents[name] = self._read(file)
        with _as_damage():  # columns are read as they are needed
            log = self._assemble(contents)
        if stamp(*self.files) != self._version[0]:
            raise InputError("it changed while it was in use. Run again, or work on a copy")
        return log

    def _read(self, file: Path) -> Any:
        with _as_damage():
            reader = self._reader(file)
            if self.encoding is None:
                return reader.read(file)
            if not reader.takes_encoding:
                raise InputError("encoding: its format has no choice of encoding")
            return reader.read(file, encoding=self.encoding)

    def _reader(self, file: Path) -> Reader:
        if self.format is not None:
            if self.format not in self.readers:
                raise unknown("format", self.format, self.readers)
            return self.readers[self.format]
        for reader in reversed(list(self.readers.values())):
            if reader.recognises(file):
                return reader
        raise InputError(f"no reader recognises it. Name one as its format: {', '.join(self.readers)}")

    def _assemble(self, contents: Mapping[str, Any]) -> Log:
        """`contents` is by file name, which is empty where there is only one."""
        if isinstance(contents.get(""), Log):
            return with_options(contents[""], self)
        # A cached log needs neither pandas nor Arrow.
        from corlbench.data.logs.assembly import assemble
        from corlbench.data.logs.layouts import as_table

        tables = []
        for name, content in contents.items():
            with at(name) if name else contextlib.nullcontext():
                tables.append(attrs.evolve(as_table(content, self.columns), file=name))
        return assemble(tables, self)


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has exceptions of its own
        raise InputError(f"cannot be read; it may be damaged or cut off ({summary(error)})") from error


def _holds_data(path: Path) -> bool:
    """As opposed to notes and markers such as _SUCCESS."""
    return not any(part.startswith((".", "_")) for part in path.parts) and path.suffix.lower() not in _NOT_DATA


def _natural_order(path: Path) -> list[Any]:
    """So that part-2 comes before part-10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", str(path))]
