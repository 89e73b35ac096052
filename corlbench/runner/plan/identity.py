"""What a result depends on, written out so that it can be hashed and recorded."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from corlbench.core.forecasting import Forecaster
from corlbench.core.learner import Precision
from corlbench.envs.identity import identify_env, registration
from corlbench.scenario.combinations import Combination
from corlbench.scenario.schema import ScenarioFile
from corlbench.util.fingerprint.code import UserCode, is_built_in
from corlbench.util.settings import describe

PROTOCOL = 2
"""The version of how corlbench itself scales, samples, trains and scores. The golden tests say when to raise it."""


class Identifier:
    """Describes combinations. It leaves out metrics, paths, names and seeds, which do not alter a cell."""

    def __init__(self, file: ScenarioFile, precision: Precision) -> None:
        # Cached per run: a plugin may be edited between two.
        self.code = UserCode()
        self._source: Callable[[type], str] = functools.cache(self.code.hash)
        self._environment: Callable[[str], dict[str, Any] | None] = functools.cache(self._identify_env)
        self._shared = {
            "protocol": PROTOCOL,
            "engine": {"precision": precision, "mode": file.engine.mode},
            "scaling": describe(file.scaling),
            "evaluation": describe(file.evaluation),
        }

    def identity(self, combination: Combination, data: Mapping[str, Any]) -> dict[str, Any]:
        stream = combination.stream
        environments = [known for known in map(self._environment, stream.environments) if known is not None]
        own = {
            "stream": self._class(type(stream)) | {"environments": environments, "data": dict(data)},
            "algorithm": self._plugin(combination.method),
            "strategies": [self._plugin(strategy) for strategy in combination.strategies],
            "budget": describe(combination.budget),
        }
        return json.loads(json.dumps(own | self._shared, default=repr))

    def _identify_env(self, name: str) -> dict[str, Any] | None:
        spec = registration(name)
        return None if spec is None else identify_env(spec, self.code)

    def _class(self, cls: type) -> dict[str, Any]:
        version = getattr(cls, "version", None)  # a plugin may have a setting of that name instead
        known = {"class": cls.__qualname__, "version": version if isinstance(version, int | str) else None}
        return known if is_built_in(cls) else known | {"source": self._source(cls)}

    def _plugin(self, settings: object) -> dict[str, Any]:
        described, cls = describe(settings), type(settings)
        for field in attrs.fields(cls) if attrs.has(cls) else ():
            # Rows from before such a setting existed keep their keys, and still count as copies of today's.
            if field.metadata.get("added_later") and getattr(settings, field.name) == field.default:
                described.pop(field.name, None)
        if isinstance(forecaster := getattr(settings, "forecaster", None), Forecaster):
            described["forecaster"] = self._plugin(forecaster)
        return self._class(cls) | {"settings": described}
