"""From a run's records to each cell's metrics, the leaderboard and the scores by stage."""

import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from corlbench.core.episodes import Array
from corlbench.core.metric import Metric, stage_returns
from corlbench.core.stream import Assessment
from corlbench.report.analysis.intervals import mean_interval
from corlbench.report.analysis.labels import Looks
from corlbench.report.analysis.trust import doubt_about
from corlbench.results.rows import Row
from corlbench.results.runs import Run
from corlbench.results.table_files import ROW
from corlbench.util.errors import summary
from corlbench.util.wording import as_title

FINAL_RETURN = "final return"
LOGGING_POLICY = "logging-policy"
_SIZES = ("weights", "stored_bytes")
_ENDS = ("", "_low", "_high")


class Standings:
    """A run's rows, measured and ranked."""

    def __init__(self, run: Run, metrics: Mapping[str, Metric], looks: Looks | None = None) -> None:
        self.run, self.metrics, self.looks = run, dict(metrics), looks or {}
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
        self.errors = {row: self._measure_errors(row) for row in self._cells}
        """The standard error that each metric has from being an estimate. It is 0 for returns that were played."""

    @property
    def ranks_by_score(self) -> bool:
        """Whether the ranking metric is on the scale of normalised scores."""
        metric = self._computed[self.ranking]
        return metric.normalised and metric.higher_is_better

    @property
    def ranking_title(self) -> str:
        return self._computed[self.ranking].title or as_title(self.ranking)

    def explanation(self, metric: str) -> str:
        return self._computed[metric].description

    def interval(self, row: Row, metric: str) -> tuple[float, float, float]:
        """The mean over seeds, and the ends of its 95% interval."""
        return mean_interval(self.values[row][metric], self.errors[row][metric])

    def doubt(self, row: Row) -> str:
        """Why the row's board is not ranked. Empty if it is."""
        return self._doubts.get(row.facts.board, "")

    @functools.cached_property
    def _doubts(self) -> dict[str, str]:
        doubts = {}
        for board, assessment in {row.facts.board: row.facts.assessment for row in self._cells}.items():
            if assessment is not None:
                rows = [row for row in self._cells if row.facts.board == board]
                doubts[board] = doubt_about(assessment, (own for row in rows for own in self.frames(row).values()))
        return doubts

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
            if self.doubt(row):  # such rows keep the scenario's order
                return boards[row.facts.board], False, 0
            merit = mean_interval(self.merit(row))[0]
            return boards[row.facts.board], self.failed(row) > 0, math.inf if math.isnan(merit) else -merit

        return sorted(self._cells, key=place)

    @functools.cached_property
    def boards(self) -> list[list[Row]]:
        return [list(rows) for _, rows in itertools.groupby(self.ranked, lambda row: row.facts.board)]

    @functools.cached_property
    def lines(self) -> dict[Row, dict[str, Any]]:
        """The leaderboard by row. A board of estimates ends with the policy that wrote the log."""
        lines: dict[Row, dict[str, Any]] = {}
        for rows in self.boards:
            lines |= {row: self._line(row) for row in rows}
            if (assessment := rows[0].facts.assessment) is not None:
                conditions = {key: rows[0].settings[key] for key in rows[0].conditions}
                logger = attrs.evolve(
                    rows[0], algorithm=LOGGING_POLICY, strategy="none", settings=conditions, own_loop=True
                )
                lines[logger] = self._logged_line(logger, assessment)
        return lines

    @functools.cached_property
    def leaderboard(self) -> pd.DataFrame:
        headings = [*ROW, "seeds", "failed", *(name + end for name in self.metrics for end in _ENDS)]
        headings += ["wall_seconds", "peak_memory_mb", "memory_transitions", "scored_by"]
        headings += [name for name in _SIZES if name in self._columns]
        if any(row.facts.assessment for row in self._cells):
            headings.append("self_test")
        return pd.DataFrame(self.lines.values(), columns=headings)

    def _line(self, row: Row) -> dict[str, Any]:
        cells, records = self._cells[row], self._positions(row)
        recorded = [name for name in ("memory_transitions", *_SIZES) if name in self._columns]
        most = {name: int(np.nan_to_num(self._columns[name][records]).max(initial=0)) for name in recorded}
        return self._names_and_figures(row, {name: self.interval(row, name) for name in self.metrics}) | {
            "seeds": len(cells),
            "failed": self.failed(row),
            "wall_seconds": round(float(self.seconds(row).sum()), 1),
            "peak_memory_mb": round(self._cell_columns["peak_bytes"][cells].max() / 1e6),
            "memory_transitions": 0,
            **most,
        }

    def _logged_line(self, row: Row, assessment: Assessment) -> dict[str, Any]:
        """Its metrics are those of a policy that earns the logged return after every stage."""
        logged = {"return": assessment.logged_return, "return_error": assessment.logged_error, "gain_over_log": 0.0}
        records = pd.DataFrame(
            {"stage": range(row.facts.stages + 1), "step": 0, "stage_end": True, "episode": 0} | logged
        )
        if row.facts.reference:
            low, high = row.facts.reference
            records["score"] = 100 * (assessment.logged_return - low) / (high - low)
        intervals = {}
        for name, metric in self.metrics.items():
            value = raised = math.nan
            with contextlib.suppress(Exception):  # it reads what only a trained policy has
                value, raised = metric.compute(records), metric.compute(_raised(records, row))
            intervals[name] = mean_interval([value], abs(raised - value))
        costs = dict.fromkeys(("seeds", "failed", "wall_seconds", "peak_memory_mb", "memory_transitions", *_SIZES), 0)
        return self._names_and_figures(row, intervals) | costs | {"scored_by": "log"}

    def _names_and_figures(self, row: Row, intervals: Mapping[str, Sequence[float]]) -> dict[str, Any]:
        line: dict[str, Any] = dict(zip(ROW, (self.run.about.name, *row.names), strict=True))
        for name, figures in intervals.items():
            line |= {name + end: figure for end, figure in zip(_ENDS, figures, strict=True)}
        self_test = f"failed: {self.doubt(row)}" if self.doubt(row) else "passed"
        return line | {"scored_by": row.facts.scored_by, "self_test": self_test if row.facts.assessment else ""}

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
        if "estimate_error" in columns:  # its estimates count as measured even where it has none
            measured = columns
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

    def _measure_errors(self, row: Row) -> dict[str, float]:
        """How far each metric moves if every estimate is a standard error higher."""
        errors = dict.fromkeys(self._computed, 0.0)
        if "estimate_error" in self._columns:
            raised = [_raised(frame, row) for frame in self.frames(row).values()]
            for name, metric in self._computed.items():
                if raised and metric.reference is None:
                    moves = np.array([self._compute(name, frame) for frame in raised]) - self.values[row][name]
                    errors[name] = float(np.nan_to_num(np.abs(moves).mean()))
        return errors

    def _with_reference(self, row: Row, frames: dict[int, pd.DataFrame], strategy: str) -> dict[int, pd.DataFrame]:
        wanted = (row.facts.board, row.algorithm, strategy)
        candidates = [other for other in self._cells if (other.facts.board, other.algorithm, other.strategy) == wanted]
        candidates.sort(key=lambda other: other.facts.identity["algorithm"] != row.facts.identity["algorithm"])
        references = self.frames(candidates[0]) if candidates else {}
        return {
            seed: frames[seed].join(references[seed].filter(["return", "score", "success"]).add_prefix("reference_"))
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


def _raised(records: pd.DataFrame, row: Row) -> pd.DataFrame:
    """With each column that has a standard error raised by it."""
    raised = {name: records[name] + records[f"{name}_error"] for name in records if f"{name}_error" in records}
    if "return" in raised and "score" in records and row.facts.reference:
        low, high = row.facts.reference
        raised["score"] = 100 * (raised["return"] - low) / (high - low)
    return records.assign(**{str(name): column for name, column in raised.items()})


def _final(records: pd.DataFrame) -> float:
    """The return after the last stage."""
    return stage_returns(records)[-1]


def scores(records: pd.DataFrame) -> pd.DataFrame:
    ends = records[records["stage_end"]]
    return ends.groupby([*ROW, "seed", "stage"], sort=False, as_index=False)[["return"]].mean()


def matrix(records: pd.DataFrame) -> pd.DataFrame:
    """For a stream of tasks. The success rate is empty where the environment reports none."""
    ends = records[records["stage_end"]].reindex(columns=[*ROW, "seed", "stage", "task", "return", "success"])
    return ends.groupby([*ROW, "seed", "stage", "task"], sort=False, as_index=False).mean()
