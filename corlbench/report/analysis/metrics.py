"""Looking up the metrics that a stored run names."""

import logging
from collections.abc import Iterable

from corlbench.core.metric import Metric
from corlbench.plugin.registry import Registry
from corlbench.results.runs import Run
from corlbench.util.errors import InputError


def find_metrics(names: Iterable[str], registry: Registry, optional: bool = False) -> dict[str, Metric]:
    metrics = {}
    for name in names:
        try:
            metrics[registry.spelling("metric", name)] = registry.get("metric", name)
        except InputError as error:
            if not optional:
                raise InputError(f"{error} If a plugin has it, install that or give it with --plugin.") from None
            logging.getLogger("corlbench").warning("The metric %s is left out: its plugin is not loaded.", name)
    return metrics


def has_inputs(metric: Metric, run: Run) -> bool:
    """Whether the run has the columns and the reference row that the metric reads."""
    if not set(metric.needs) <= set(run.records.columns):
        return False
    if metric.normalised and "score" not in run.records.columns:
        return False
    return metric.reference is None or any(row.strategy == metric.reference for row in run.about.rows)
