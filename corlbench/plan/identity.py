"""What a result depends on, written out so that it can be hashed and recorded."""

import functools
import hashlib
import inspect
import json
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from corlbench.files import digest
from corlbench.forecasting import Forecaster
from corlbench.protocols import Precision
from corlbench.scenario.combinations import Combination
from corlbench.scenario.schema import ScenarioFile
from corlbench.settings import describe

ENGINE_REVISION = 1
"""Raise it when a change to the core alters what is learned or recorded, beyond rounding."""


class Identifier:
    """Describes combinations. It leaves out metrics, paths, names and seeds, which do not alter a cell."""

    def __init__(self, file: ScenarioFile, precision: Precision) -> None:
        self._source: Callable[[type], str] = functools.cache(
            source_hash
        )  # per run: a plugin may be edited between two
        self._shared = {
            "engine": {"revision": ENGINE_REVISION, "precision": precision, "mode": file.engine.mode},
            "scaling": describe(file.scaling),
            "evaluation": describe(file.evaluation),
        }

    def identity(self, combination: Combination, data: Mapping[str, Any]) -> dict[str, Any]:
        own = {
            "stream": {"source": self._source(type(combination.stream)), "data": dict(data)},
            "algorithm": self._plugin(combination.method),
            "strategies": [self._plugin(strategy) for strategy in combination.strategies],
            "budget": describe(combination.budget),
        }
        return json.loads(json.dumps(own | self._shared, default=repr))

    def _plugin(self, settings: object) -> dict[str, Any]:
        cls = type(settings)
        described = describe(settings)
        if isinstance(forecaster := getattr(settings, "forecaster", None), Forecaster):
            described["forecaster"] = self._plugin(forecaster)
        return {"class": cls.__qualname__, "source": self._source(cls), "settings": described}


def source_hash(cls: type) -> str:
    """A hash of the files that define a class and its bases, and of the plugin's files that those import."""
    files: dict[str, str] = {}
    for base in cls.__mro__:
        if _package(base.__module__) in ("corlbench", *sys.stdlib_module_names):
            continue
        module = sys.modules.get(base.__module__)
        if module is None or _file(module) is None:  # defined in a notebook
            return hashlib.sha256(cloudpickle.dumps(cls)).hexdigest()[:16]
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
