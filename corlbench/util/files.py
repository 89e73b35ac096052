"""Writing files so that a kill, a full disk or a second process never leaves half of one, and noticing damage."""

import errno
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from corlbench.util.errors import InputError, require_known

_CHECKSUM_FIRST = b'{"checksum": "'


def lock(path: Path) -> FileLock:
    """An exclusive lock on `path`, released by the operating system if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def is_out_of_room(error: BaseException) -> bool:
    """Whether a disk or a quota is full, or a file has reached its size limit."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in an error for want of room, which would otherwise name a draft or nothing."""
    try:
        yield
    except OSError as error:
        if is_out_of_room(error):
            raise OSError(error.errno, os.strerror(error.errno or 0), str(path)) from None
        raise


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then replaces `path` in one step. The caller holds a lock that covers it.

    The draft's name is fixed, so the next attempt overwrites whatever a killed process left.
    """
    draft = path.with_name(f".draft-{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_checked_json(path: Path, content: Mapping[str, Any]) -> None:
    """JSON whose first entry is a checksum of the text after it."""
    rest = json.dumps(content, default=str).encode().removeprefix(b"{")
    write_bytes(path, _CHECKSUM_FIRST + checksum(rest).encode() + b'", ' + rest)


def read_checked_json(path: Path, newest: int) -> dict[str, Any]:
    """Raises ValueError, KeyError or TypeError if it is damaged. A file from before checksums is taken as it is."""
    text = path.read_bytes()
    content = json.loads(text)
    require_known(path, content["format"], newest)
    if text.startswith(_CHECKSUM_FIRST) and content.pop("checksum") != checksum(text.partition(b'", ')[2]):
        raise ValueError("its checksum is wrong")
    return content


def require_writable(folder: Path) -> None:
    """Find out before training, not after it, that the results cannot be saved."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {cause}") from None


def cache_folder(purpose: str) -> Path:
    """A folder for things that can be rebuilt."""
    return Path(os.environ.get("CORLBENCH_CACHE") or platformdirs.user_cache_dir("corlbench")) / purpose


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def digest(content: object) -> str:
    """A short, stable hash of JSON-like content."""
    return checksum(json.dumps(content, sort_keys=True, default=repr).encode())
