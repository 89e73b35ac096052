"""Checks of metrics, scenarios and the other kinds."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from corlbench.plugin.registry import Registry
from corlbench.runner.plan.jobs import Plan
from corlbench.scenario.loading import load
from corlbench.testing.subject import Nonconformance


def is_registered(registry: Registry, name: str) -> None:
    """Registering has checked its name and its type, which is all that its kind promises."""


def plans(registry: Registry, name: str) -> None:
    Plan(load(name, registry), "cpu")


def plans_each(registry: Registry, name: str) -> None:
    for scenario in registry.get("suite", name).scenarios:
        plans(registry, scenario)


def gives_a_number(registry: Registry, name: str) -> None:
    metric, stages, random = registry.get("metric", name), np.repeat(np.arange(5), 3), np.random.default_rng(0)
    measured = ["return", *metric.needs]
    if metric.normalised:
        measured.append("score")
    measured += [f"reference_{column}" for column in ("return", "score") if metric.reference and column in measured]
    records = pd.DataFrame(
        {"stage": stages, "step": 100 * (stages > 0), "stage_end": True, "episode": np.arange(15) % 3}
        | {column: random.uniform(1, 90, 15) for column in measured}
    )
    try:
        first, second = (float(metric.compute(records.copy())) for _ in range(2))
    except KeyError as error:
        raise Nonconformance(
            f"it reads the column {error}, which not every stream records. List it in `needs`"
        ) from None
    if first != second and not math.isnan(first):
        raise Nonconformance("it gives two values for the same records, so nobody could verify a leaderboard")


CLAIMS: dict[str, tuple[str, Callable[[Registry, str], None]]] = {
    "scenario": ("every row can run", plans),
    "suite": ("every row can run", plans_each),
    "metric": ("it gives one number", gives_a_number),
}
