"""The three frames of a run: raw records, scores by stage, and the leaderboard."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from corlbench.errors import summary
from corlbench.protocols import Metric, stage_returns
from corlbench.report.intervals import mean_interval
from corlbench.scenario.combinations import Combination
from corlbench.scenario.loading import Scenario
from corlbench.store import Cell

ROW = ["scenario", "algorithm", "strategy", "params"]
_RECORD = {"stage": "int64", "step": "int64", "stage_end": "bool", "episode": "int64", "return": "float64"}


class Tables:
    def __init__(self, scenario: Scenario, cells: Mapping[Combination, Sequence[Cell]]) -> None:
        self._scenario, self._cells = scenario, cells
        self._broken_metrics: set[str] = set()
        self._frames = {(c, cell.seed): self._frame(c, cell) for c in cells for cell in cells[c]}

    def records(self) -> pd.DataFrame:
        frames = [
            frame.assign(**self._names(combination), seed=seed)[[*ROW, "seed", *frame.columns]]
            for (combination, seed), frame in self._frames.items()
        ]
        return pd.concat(frames, ignore_index=True)

    def leaderboard(self) -> pd.DataFrame:
        conditions = {shared: i for i, shared in enumerate(dict.fromkeys(c.conditions for c in self._cells))}
        ranked = sorted(
            ((combination, *self._row(combination)) for combination in self._cells),
            # Streams and budgets are not comparable. Nor is a row that lost seeds, whose mean is over the survivors.
            key=lambda item: (conditions[item[0].conditions], item[1]["failed"] > 0, item[2]),
        )
        return pd.DataFrame([row for _, row, _ in ranked])

    def _row(self, combination: Combination) -> tuple[dict[str, Any], float]:
        """A leaderboard row, and a number that is lower for a better one."""
        cells = self._cells[combination]
        finished = [cell for cell in cells if cell.status == "finished"]
        row: dict[str, Any] = self._names(combination) | {"seeds": len(cells), "failed": len(cells) - len(finished)}
        for name, metric in self._scenario.metrics.items():
            values = [self._measure(name, metric, combination, cell.seed) for cell in finished]
            row[name], row[f"{name}_low"], row[f"{name}_high"] = mean_interval(values)
        row["wall_seconds"] = round(sum(cell.seconds for cell in cells), 1)
        row["peak_memory_mb"] = round(max(cell.peak_bytes for cell in cells) / 1e6)
        row["memory_transitions"] = max(max(cell.records.get("memory_transitions", [0])) for cell in cells)
        if key := ranking_metric(self._scenario):
            merit = row[key] if self._scenario.metrics[key].higher_is_better else -row[key]
        else:
            merit = mean_interval([stage_returns(self._frames[combination, c.seed])[-1] for c in finished])[0]
        return row, math.inf if math.isnan(merit) else -merit

    def _measure(self, name: str, metric: Metric, combination: Combination, seed: int) -> float:
        records = self._frames[combination, seed].copy(deep=False)
        if metric.reference is not None:
            reference = self._frames[self._reference(combination, metric.reference), seed]
            if len(reference) != len(records):  # it failed
                return math.nan
            records = records.join(reference.filter(["return", "score"]).add_prefix("reference_"))
        try:
            return float(metric.compute(records))
        except Exception as error:  # the other metrics are still worth writing
            if name not in self._broken_metrics:
                logging.getLogger("corlbench").warning("The metric %s is left empty: %s", name, summary(error))
            self._broken_metrics.add(name)
            return math.nan

    def _reference(self, combination: Combination, strategy: str) -> Combination:
        return next(
            other
            for other in self._cells
            if (other.algorithm, other.conditions) == (combination.algorithm, combination.conditions)
            and other.strategy.name == strategy
        )

    def _frame(self, combination: Combination, cell: Cell) -> pd.DataFrame:
        columns = {name: np.asarray(cell.records.get(name, ()), dtype) for name, dtype in _RECORD.items()}
        if references := combination.stream.reference_returns():
            columns["score"] = 100 * (columns["return"] - references[0]) / (references[1] - references[0])
        return pd.DataFrame(columns | {k: np.asarray(v) for k, v in cell.records.items() if k not in columns})

    def _names(self, combination: Combination) -> dict[str, Any]:
        return dict(zip(ROW, (self._scenario.file.name, *combination.row), strict=True))


def ranking_metric(scenario: Scenario) -> str | None:
    """The first metric that may rank. Without one, rows are ranked by their final return."""
    return next((name for name, metric in scenario.metrics.items() if metric.ranks), None)


def scores(records: pd.DataFrame) -> pd.DataFrame:
    ends = records[records["stage_end"]]
    return ends.groupby([*ROW, "seed", "stage"], sort=False, as_index=False)[["return"]].mean()
