"""From a run's records to each cell's metrics, the leaderboard and the scores by stage."""

import functools
import itertools
import logging
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from corlbench.core.episodes import Array
from corlbench.core.metric import Metric, stage_returns
from corlbench.report.analysis.intervals import mean_interval
from corlbench.results.rows import Row
from corlbench.results.runs import Run
from corlbench.results.table_files import ROW
from corlbench.util.errors import summary

FINAL_RETURN = "final return"


class Standings:
    """A run's rows, measured and ranked."""

    def __init__(self, run: Run, metrics: Mapping[str, Metric]) -> None:
        self.run, self.metrics = run, dict(metrics)
        self._broken_metrics: set[str] = set()
        by_names = run.cells.groupby(ROW[1:], sort=False).indices
        self._cells = {row: by_names[row.names] for row in run.about.rows if row.names in by_names}
        self._records = run.records.groupby(ROW[1:], sort=False).indices
        self._columns = {str(name): column.to_numpy() for name, column in run.records.drop(columns=ROW).items()}
        self._cell_columns = {name: run.cells[name].to_numpy() for name in ("seed", "status", "seconds", "peak_bytes")}
        self.ranking = next((name for name, metric in metrics.items() if metric.ranks), FINAL_RETURN)
        """The first metric that may rank."""
        self._computed = self.metrics | {
            self.ranking: metrics.get(self.ranking) or Metric(_final, higher_is_better=True)
        }
        self.values = {row: self._measure(row) for row in self._cells}
        """Each row's metrics, as a value per finished seed."""

    def seeds(self, row: Row) -> Array:
        """Those that finished."""
        cells = self._cells[row]
        return self._cell_columns["seed"][cells][self._cell_columns["status"][cells] == "finished"]

    def failed(self, row: Row) -> int:
        return len(self._cells[row]) - len(self.seeds(row))

    def seconds(self, row: Row) -> Array:
        return self._cell_columns["seconds"][self._cells[row]]

    def final_returns(self, row: Row) -> Array:
        return np.array(list(map(_final, self.frames(row).values())))

    def merit(self, row: Row) -> Array:
        """The ranking metric by seed, turned so that more is better."""
        return self.values[row][self.ranking] * (1 if self._computed[self.ranking].higher_is_better else -1)

    @functools.cached_property
    def ranked(self) -> list[Row]:
        """Board by board. A row that lost seeds, whose mean is over the survivors, comes after the whole ones."""
        boards = {board: place for place, board in enumerate(dict.fromkeys(row.facts.board for row in self._cells))}

        def place(row: Row) -> tuple[int, bool, float]:
            merit = mean_interval(self.merit(row))[0]
            return boards[row.facts.board], self.failed(row) > 0, math.inf if math.isnan(merit) else -merit

        return sorted(self._cells, key=place)

    @functools.cached_property
    def boards(self) -> list[list[Row]]:
        return [list(rows) for _, rows in itertools.groupby(self.ranked, lambda row: row.facts.board)]

    @functools.cached_property
    def leaderboard(self) -> pd.DataFrame:
        headings = [*ROW, "seeds", "failed", *(name + end for name in self.metrics for end in ("", "_low", "_high"))]
        headings += ["wall_seconds", "peak_memory_mb", "memory_transitions", "scored_by"]
        return pd.DataFrame(map(self._line, self.ranked), columns=headings)

    def _line(self, row: Row) -> list[object]:
        cells, records = self._cells[row], self._positions(row)
        remembered = self._columns["memory_transitions"][records] if "memory_transitions" in self._columns else 0
        return [
            self.run.about.name,
            *row.names,
            len(cells),
            self.failed(row),
            *(figure for name in self.metrics for figure in mean_interval(self.values[row][name])),
            round(float(self.seconds(row).sum()), 1),
            round(self._cell_columns["peak_bytes"][cells].max() / 1e6),
            int(np.max(np.nan_to_num(remembered), initial=0)),
            row.facts.scored_by,
        ]

    def _positions(self, row: Row) -> Array:
        return np.asarray(self._records.get(row.names, []), np.int64)

    def records_of(self, row: Row) -> pd.DataFrame:
        return self.run.records.take(self._positions(row))

    def frames(self, row: Row) -> dict[int, pd.DataFrame]:
        """The records of each finished seed, with only the columns that the row measured."""
        positions = self._positions(row)
        positions = positions[np.argsort(self._columns["seed"][positions], kind="stable")]
        columns = {name: values[positions] for name, values in self._columns.items()}
        seeds = columns.pop("seed")
        measured = {name: values for name, values in columns.items() if not (len(values) and pd.isna(values).all())}
        finished = self.seeds(row)
        spans = zip(finished.tolist(), seeds.searchsorted(finished), seeds.searchsorted(finished, "right"), strict=True)
        return {
            seed: pd.DataFrame({name: values[start:end] for name, values in measured.items()}, copy=False)
            for seed, start, end in spans
        }

    def _measure(self, row: Row) -> dict[str, Array]:
        frames, values = self.frames(row), {}
        for name, metric in self._computed.items():
            given = frames if metric.reference is None else self._with_reference(row, frames, metric.reference)
            values[name] = np.array([self._compute(name, given.get(seed)) for seed in frames])
        return values

    def _with_reference(self, row: Row, frames: dict[int, pd.DataFrame], strategy: str) -> dict[int, pd.DataFrame]:
        wanted = (row.facts.board, row.algorithm, strategy)
        candidates = [other for other in self._cells if (other.facts.board, other.algorithm, other.strategy) == wanted]
        candidates.sort(key=lambda other: other.facts.identity["algorithm"] != row.facts.identity["algorithm"])
        references = self.frames(candidates[0]) if candidates else {}
        return {
            seed: frames[seed].join(references[seed].filter(["return", "score"]).add_prefix("reference_"))
            for seed in frames.keys() & references.keys()
        }

    def _compute(self, name: str, records: pd.DataFrame | None) -> float:
        if records is None or records.empty:
            return math.nan
        try:
            return float(self._computed[name].compute(records.copy(deep=False)))
        except Exception as error:  # the other metrics are still worth writing
            if name not in self._broken_metrics:
                logging.getLogger("corlbench").warning("The metric %s is left empty: %s", name, summary(error))
            self._broken_metrics.add(name)
            return math.nan


def _final(records: pd.DataFrame) -> float:
    return stage_returns(records)[-1]


def scores(records: pd.DataFrame) -> pd.DataFrame:
    ends = records[records["stage_end"]]
    return ends.groupby([*ROW, "seed", "stage"], sort=False, as_index=False)[["return"]].mean()
