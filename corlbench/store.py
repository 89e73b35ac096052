"""Results and checkpoints on disk, keyed by content. Nothing here runs code from the files that it reads."""

import json
import logging
import pickle
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
from filelock import FileLock

from corlbench.errors import InputError, require_known, summary
from corlbench.files import atomic, digest, lock, write_text
from corlbench.settings import format_settings

log = logging.getLogger("corlbench")

RESULT_FORMAT = 1
CHECKPOINT_FORMAT = 1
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
        cells: dict[int, Cell] = {}
        for path in sorted((self.folder / "cells" / key).glob("seeds-*.json")):
            try:
                content = json.loads(path.read_text(encoding="utf-8"))
                require_known(path, content["format"], RESULT_FORMAT)
                shared = {
                    "stack": [cell["seed"] for cell in content["cells"]],
                    "mode": content["mode"],
                    "hardware": content["hardware"]["name"],
                    "versions": format_settings(content["versions"]),
                }
                cells = {cell["seed"]: Cell(**cell | shared) for cell in content["cells"]} | cells
            except InputError:
                raise
            except (ValueError, KeyError, TypeError) as error:
                log.warning("%s is damaged (%s), so its cells count as missing.", path, summary(error))
        return cells

    def save_cells(self, key: str, cells: Sequence[Cell], about: Mapping[str, Any]) -> None:
        """Save a whole stack in one step: if only some seeds were saved, the rest would resume at another width."""
        content = {
            "format": RESULT_FORMAT,
            **about,
            "cells": [{name: getattr(c, name) for name in _OWN} for c in cells],
        }
        write_text(self._path(key, [cell.seed for cell in cells], ".json"), json.dumps(content))

    def claim(self, key: str, seeds: Sequence[int]) -> FileLock:
        """The lock to hold while training and saving a stack."""
        return lock(self._path(key, seeds, ""))

    def checkpoint(self, key: str, seeds: Sequence[int]) -> dict[str, Any] | None:
        import torch  # reports need none of it

        path = self._path(key, seeds, ".pt")
        if not path.exists():
            return None
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            log.warning("%s cannot be loaded (%s), so its seeds start again.", path, summary(error))
            return None
        require_known(path, content["format"], CHECKPOINT_FORMAT)
        return content

    def save_checkpoint(self, key: str, seeds: Sequence[int], content: Mapping[str, Any]) -> None:
        import torch

        with atomic(self._path(key, seeds, ".pt")) as draft:
            torch.save({"format": CHECKPOINT_FORMAT, **content}, draft)
            if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(draft):
                raise TypeError(f"`state_dict` may hold only tensors and plain values, not {', '.join(unsafe)}")

    def copy_from(self, other: "Store", key: str) -> None:
        """Take over each stack that has not ended here. Its checkpoint comes first, as when it is trained."""
        for path in sorted((other.folder / "cells" / key).glob("seeds-*"), key=lambda path: path.suffix == ".json"):
            own = self.folder / "cells" / key / path.name
            with lock(own.with_suffix("")):
                if not own.with_suffix(".json").exists():
                    with atomic(own) as draft:
                        shutil.copyfile(path, draft)

    def _path(self, key: str, seeds: Sequence[int], suffix: str) -> Path:
        return self.folder / "cells" / key / f"seeds-{seeds[0]}-{digest(list(seeds))[:8]}{suffix}"
