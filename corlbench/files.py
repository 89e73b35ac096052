"""Writing files so that a kill or a second process never leaves half of one."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock

from corlbench.errors import InputError


def lock(path: Path) -> FileLock:
    """An exclusive lock on `path`, released by the operating system if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then replaces `path` in one step. The caller holds a lock that covers it.

    The draft's name is fixed, so the next attempt overwrites whatever a killed process left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{path.name}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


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


def digest(content: object) -> str:
    """A short, stable hash of JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()[:16]
