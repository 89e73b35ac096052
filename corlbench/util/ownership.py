"""Folders in which a command replaces or deletes only what corlbench wrote and nobody has edited since."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

import attrs

from corlbench.util.errors import InputError, require_known
from corlbench.util.files import atomic, checksum, file_checksum, lock, require_writable, write_bytes

LEDGER = ".corlbench.json"
_LEDGER_FORMAT = 1


def require_not_input(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise InputError(f"{output} is one of this command's inputs, and would be replaced. Choose another --out")


@attrs.frozen
class OwnedFolder:
    """Its ledger holds a checksum of each file that corlbench wrote."""

    path: Path
    recognise: Callable[[Path], Iterable[Path]]
    """Given the folder, the files that release 0.1.0 wrote there. It kept no ledger."""
    inputs: Collection[Path] = ()

    def require(self, names: Iterable[str]) -> None:
        """Refuse, before any work, if writing these files would harm one."""
        require_writable(self.path)
        # Without a ledger nobody is writing here, and a refusal should leave no lock file behind.
        with lock(self.path / "outputs") if (self.path / LEDGER).exists() else contextlib.nullcontext():
            self._require(names, self._ledger())

    def holds(self, name: str) -> bool:
        """Whether the file is there as corlbench wrote it."""
        return self._holds(name, self._ledger())

    def written(self) -> list[str]:
        """The names of all that corlbench wrote, whatever has become of them."""
        return list(self._ledger())

    def replace(self, files: Mapping[str, bytes], outdated: Iterable[str] = ()) -> None:
        """Write all the files or none, and delete those of `outdated` that are ours. The caller holds the lock."""
        ledger = self._ledger()
        self._require(files, ledger)
        outdated = [name for name in outdated if name in ledger and name not in files]
        unwanted = [name for name in outdated if self._holds(name, ledger) and not self._is_input(name)]
        new = {name: [checksum(content)] for name, content in files.items()}
        with contextlib.ExitStack() as drafts:
            for name, content in reversed(list(files.items())):  # they take their places in the given order
                drafts.enter_context(atomic(self.path / name)).write_bytes(content)
            # Until they have, either version is ours, so that a kill leaves the folder usable.
            self._save(ledger | {name: sorted({*ledger.get(name, ()), *own}) for name, own in new.items()})
        for name in unwanted:
            (self.path / name).unlink()
        self._save({name: own for name, own in ledger.items() if name not in outdated} | new)

    def lock(self) -> contextlib.AbstractContextManager[object]:
        return lock(self.path / "outputs")

    def _require(self, names: Iterable[str], ledger: Mapping[str, list[str]]) -> None:
        for name in names:
            path = self.path / name
            require_not_input(path, self.inputs)
            if (path.exists() or path.is_symlink()) and not self._holds(name, ledger):
                cause = "has changed since corlbench wrote it" if name in ledger else "was not written by corlbench"
                raise InputError(
                    f"{path} {cause}, and this command would replace it. Move or delete it, or choose another folder"
                )

    def _holds(self, name: str, ledger: Mapping[str, list[str]]) -> bool:
        path = self.path / name
        return name in ledger and path.is_file() and file_checksum(path) in ledger[name]

    def _is_input(self, name: str) -> bool:
        return any(path.exists() and path.samefile(self.path / name) for path in self.inputs)

    def _ledger(self) -> dict[str, list[str]]:
        ledger, path = dict[str, list[str]](), self.path / LEDGER
        if path.exists():
            try:
                content = json.loads(path.read_bytes())
                stored_format = int(content["format"])
                # A stranger's ledger must not name files in other folders.
                ledger = {name: list(own) for name, own in content["files"].items() if Path(name).name == name}
            except ValueError, KeyError, TypeError, AttributeError:
                raise InputError(f"{path} is damaged. Delete it, and the tables and figures beside it") from None
            require_known(path, stored_format, _LEDGER_FORMAT)
            return ledger
        return {file.name: [file_checksum(file)] for file in self.recognise(self.path) if file.is_file()}

    def _save(self, ledger: Mapping[str, list[str]]) -> None:
        lines = [f"  {json.dumps(name)}: {json.dumps(own)}" for name, own in sorted(ledger.items())]
        text = f'{{"format": {_LEDGER_FORMAT}, "files": {{\n' + ",\n".join(lines) + "\n}}\n"
        write_bytes(self.path / LEDGER, text.encode())


def starts_with(path: Path, text: str) -> bool:
    """For telling corlbench's files by how they begin."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(text.encode())) == text.encode()
    return False
