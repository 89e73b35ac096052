"""Results and checkpoints on disk, keyed by content. Nothing here runs code from the files that it reads."""

import io
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
from filelock import FileLock

from corlbench.util.errors import DamagedFile, InputError, require_known, summary
from corlbench.util.files import atomic, digest, lock, read_checked_json, write_checked_json
from corlbench.util.settings import format_settings

RESULT_FORMAT = 1
CHECKPOINT_FORMAT = 2
_LENGTHS = ".corlbench-stages"
_OWN = ("seed", "status", "error", "records", "seconds", "peak_bytes")


@attrs.frozen(kw_only=True)
class Cell:
    """The outcome of one seed of one combination."""

    seed: int
    status: Literal["finished", "diverged", "raised"]
    error: str = ""
    records: Mapping[str, Sequence[Any]] = attrs.field(factory=dict)
    """Columns with a row per evaluation episode."""
    seconds: float = 0.0
    """Its share of its stack's wall time."""
    peak_bytes: int = 0
    """The resident memory of the process that trained its stack."""
    stack: Sequence[int] = ()
    """The seeds that it was trained beside. This and the rest are stored once for all of them."""
    mode: str = ""
    hardware: str = ""
    versions: str = ""


@attrs.frozen
class Store:
    """Each key has a folder, in which each stack of seeds has a checkpoint and, once done, a result."""

    folder: Path

    def cells(self, key: str) -> dict[int, Cell]:
        """Those whose result and checkpoint are both whole. Any others are to be trained again."""
        cells: dict[int, Cell] = {}
        for path in self._results(key):
            if _is_whole(path.with_suffix(".pt")):
                cells = _read_cells(path) | cells
        return cells

    def faults(self, key: str) -> Iterator[str]:
        """What is wrong with each stack that has ended and does not count."""
        whole = self.cells(key)
        for path in self._results(key):
            cells, checkpoint = _read_cells(path), path.with_suffix(".pt")
            if not cells:
                yield f"{path} is damaged"
            elif cells.keys() - whole.keys():
                yield f"{checkpoint} is {'damaged' if checkpoint.exists() else 'missing'}"

    def save_cells(self, key: str, cells: Sequence[Cell], about: Mapping[str, Any]) -> None:
        """Save a whole stack in one step: if only some seeds were saved, the rest would resume at another width."""
        content = {
            "format": RESULT_FORMAT,
            **about,
            "cells": [{name: getattr(c, name) for name in _OWN} for c in cells],
        }
        write_checked_json(self._path(key, [cell.seed for cell in cells], ".json"), content)

    def claim(self, key: str, seeds: Sequence[int]) -> FileLock:
        """The lock to hold while training and saving a stack."""
        return lock(self._path(key, seeds, ""))

    def checkpoint_path(self, key: str, seeds: Sequence[int]) -> Path:
        return self._path(key, seeds, ".pt")

    def checkpoint(self, key: str, seeds: Sequence[int]) -> dict[str, Any] | None:
        """None if there is none."""
        import torch  # reports need none of it

        path = self.checkpoint_path(key, seeds)
        if not path.exists():
            return None
        if not _is_whole(path):
            raise DamagedFile(f"{path} is damaged")
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            stored_format = int(content["format"])
        except Exception as error:  # torch raises many kinds
            raise DamagedFile(f"{path} is damaged ({summary(error)})") from None
        require_known(path, stored_format, CHECKPOINT_FORMAT)
        return content

    def save_checkpoint(self, key: str, seeds: Sequence[int], content: Mapping[str, Any]) -> None:
        import torch

        # In memory first: torch's own writer reports a full disk as an assertion's failure.
        torch.save({"format": CHECKPOINT_FORMAT, **content}, saved := io.BytesIO())
        saved.seek(0)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(saved):
            raise TypeError(f"`state_dict` may hold only tensors and plain values, not {', '.join(unsafe)}")
        with atomic(self.checkpoint_path(key, seeds)) as draft:
            draft.write_bytes(saved.getbuffer())

    def note_stream_length(self, stages: int) -> None:
        """A longer stream looks for a checkpoint to go on from at these lengths alone. Each look costs a key."""
        (self.folder / _LENGTHS).mkdir(parents=True, exist_ok=True)
        (self.folder / _LENGTHS / str(stages)).touch()

    def stream_lengths(self) -> list[int]:
        return [int(path.name) for path in (self.folder / _LENGTHS).glob("*") if path.name.isdecimal()]

    def copy_from(self, other: Store, key: str) -> None:
        """Take over each stack that has not ended here. Its checkpoint comes first, as when it is trained."""
        for stages in other.stream_lengths():
            self.note_stream_length(stages)
        for checkpoint in sorted((other.folder / "cells" / key).glob("seeds-*.pt")):
            own = self.folder / "cells" / key / checkpoint.name
            with lock(own.with_suffix("")):
                ended = _is_whole(own) and _read_cells(own.with_suffix(".json"))
                if not ended and _is_whole(checkpoint) and not (own.exists() and own.samefile(checkpoint)):
                    own.with_suffix(".json").unlink(missing_ok=True)
                    for path in filter(Path.exists, (checkpoint, checkpoint.with_suffix(".json"))):
                        with atomic(own.with_name(path.name)) as draft:
                            shutil.copyfile(path, draft)

    def _results(self, key: str) -> list[Path]:
        return sorted((self.folder / "cells" / key).glob("seeds-*.json"))

    def _path(self, key: str, seeds: Sequence[int], suffix: str) -> Path:
        return self.folder / "cells" / key / f"seeds-{seeds[0]}-{digest(list(seeds))[:8]}{suffix}"


def _read_cells(path: Path) -> dict[int, Cell]:
    """None at all, if the result is missing or damaged."""
    try:
        content = read_checked_json(path, RESULT_FORMAT)
        shared = {
            "stack": [cell["seed"] for cell in content["cells"]],
            "mode": content["mode"],
            "hardware": content["hardware"]["name"],
            "versions": format_settings(content["versions"]),
        }
        return {cell["seed"]: Cell(**cell | shared) for cell in content["cells"]}
    except InputError:
        raise
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return {}


def _is_whole(checkpoint: Path) -> bool:
    """Whether it passes the checksums of its archive, which `torch.load` ignores."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except Exception:  # damage can show as almost any kind
        return False
