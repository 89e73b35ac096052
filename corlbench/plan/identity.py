"""What a result depends on, written out so that it can be hashed and recorded."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from corlbench.fingerprint import source_hash
from corlbench.forecasting import Forecaster
from corlbench.protocols import Precision
from corlbench.scenario.combinations import Combination
from corlbench.scenario.schema import ScenarioFile
from corlbench.settings import describe

ENGINE_REVISION = 2
"""Raise it when a change to the core alters what is learned or recorded, beyond rounding."""


class Identifier:
    """Describes combinations. It leaves out metrics, paths, names and seeds, which do not alter a cell."""

    def __init__(self, file: ScenarioFile, precision: Precision) -> None:
        # Cached per run: a plugin may be edited between two.
        self._source: Callable[[type], str] = functools.cache(source_hash)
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
