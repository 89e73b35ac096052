"""Hashing a plugin's code, so that editing it outdates what it made."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import cloudpickle

from corlbench.files import digest


def source_hash(code: Callable[..., object]) -> str:
    """A hash of the files that define a function, or a class and its bases, and of the plugin's that those import."""
    files: dict[str, str] = {}
    for base in getattr(code, "__mro__", [code]):
        if _package(base.__module__) in ("corlbench", *sys.stdlib_module_names):
            continue
        module = sys.modules.get(base.__module__)
        if module is None or _file(module) is None:  # defined in a notebook
            return hashlib.sha256(cloudpickle.dumps(code)).hexdigest()[:16]
        _collect(module, files)
    return digest(sorted(files.values()))


def _collect(module: ModuleType, files: dict[str, str]) -> None:
    path = _file(module)
    if path is None or module.__name__ in files:
        return
    files[module.__name__] = hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    for value in list(vars(module).values()):
        used = value if isinstance(value, ModuleType) else inspect.getmodule(value)
        if used is not None and _belongs_with(used, module):
            _collect(used, files)


def _belongs_with(used: ModuleType, user: ModuleType) -> bool:
    """Whether a module is the plugin's own code, as opposed to a library."""
    if _package(used.__name__) == _package(user.__name__):
        return True
    path = _file(used)
    if path is None or _package(used.__name__) == "corlbench":
        return False
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _file(module: ModuleType) -> Path | None:
    name = getattr(module, "__file__", None)
    return Path(name) if name and Path(name).is_file() else None
