"""Comparing rows: which cannot be told apart on one board, and how methods do across boards."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np
from scipy import stats

from corlbench.core.episodes import Array
from corlbench.report.analysis.intervals import margin, standard_error
from corlbench.report.analysis.labels import Label, labels
from corlbench.report.analysis.standings import Standings
from corlbench.results.rows import Row

MAX_RIVALS, MAX_METHODS = 100, 12
_RESAMPLES = 2000
_OWN, _FINAL = "normalised score", "normalised final score"
_RELATIVE = "ranking metric, from each board's worst row (0) to its best (100)"


def indistinct(merits: Sequence[Array], shared_errors: Sequence[float] | None = None) -> Array:
    """For each row and each of the first MAX_RIVALS, whether Welch's t test fails to tell their means apart.

    By Holm's correction, the chance is at most 5% that any two equal rows are told apart.
    """
    means = np.array([values.mean() if len(values) else np.nan for values in merits])
    errors, freedoms = np.transpose(
        list(map(standard_error, merits, shared_errors or [0.0] * len(merits), strict=True))
    )
    counts = freedoms + 1  # of a sample that would be as sure
    spreads = errors * np.sqrt(counts)
    own = means[:, None], spreads[:, None], counts[:, None]
    rivals = means[:MAX_RIVALS], spreads[:MAX_RIVALS], counts[:MAX_RIVALS]
    with np.errstate(all="ignore"):
        chances = stats.ttest_ind_from_stats(*own, *rivals, equal_var=False).pvalue
    tested = np.tril(~np.isnan(chances), -1)
    rising = np.sort(chances[tested])
    is_significant = np.logical_and.accumulate(rising < 0.05 / np.arange(len(rising), 0, -1))
    both_have_results = ~np.isnan(own[0] - rivals[0])
    return both_have_results & ~(chances <= rising[is_significant].max(initial=-1))


def ties_of(standings: Standings, rows: Sequence[Row]) -> Array:
    """`indistinct` for a board's rows."""
    return indistinct(list(map(standings.merit, rows)), [standings.errors[row][standings.ranking] for row in rows])


@attrs.frozen(eq=False)
class Column:
    """One of the boards that are set side by side."""

    heading: str
    standings: Standings
    rows: dict[Label, Row]
    """Best first."""


def columns_of(all_standings: Sequence[Standings]) -> list[Column]:
    """The boards that are ranked. A method has the same label in each."""
    boards = [(own, rows) for own in all_standings for rows in own.boards if not own.doubt(rows[0])]
    every = [row for _, rows in boards for row in rows]
    names = brief_names([standings.run.about.name for standings, _ in boards])
    if len(all_standings) == 1:  # the points of a sweep
        names = [""] * len(boards)
    return [
        Column(
            f"{name} {rows[0].stated_conditions}".strip(),
            standings,
            {label: row for row, label in labels(rows, standings.looks, beside=every).items()},
        )
        for name, (standings, rows) in zip(names, boards, strict=True)
    ]


def brief_names(names: Sequence[str]) -> list[str]:
    """Without the words that all begin with, as "core-" in "core-luck" and "core-order"."""
    words = [name.split("-") for name in names]
    beginnings = zip(*(own[:-1] for own in words), strict=False) if len(set(names)) > 1 else ()
    shared = len(list(itertools.takewhile(lambda column: len(set(column)) == 1, beginnings)))
    return ["-".join(own[shared:]) for own in words]


@attrs.frozen(eq=False)
class Across:
    """The methods that every board has, best first."""

    columns: list[Column]
    scale: str
    scores: dict[Label, Array]
    """Each method's [seeds, boards]."""
    left_out: list[Label]

    @property
    def boards(self) -> int:
        return len(self.columns)

    def iqm(self, method: Label) -> tuple[float, float, float]:
        """The mean of the middle half of a method's scores, with its interval."""
        scores = self.scores[method]
        resampled = scores[_resamples(len(scores))].reshape(_RESAMPLES, -1)
        low, high = _interval(_iqm(resampled), len(scores))
        return float(_iqm(scores.ravel())), low, high

    def profile(self, method: Label, thresholds: Array) -> tuple[Array, Array, Array]:
        """The share of its runs that score above each threshold, with its band."""
        above = (self.scores[method][..., None] > thresholds).mean(1)
        low, high = _interval(_resample_weights(len(above)) @ above, len(above))
        return above.mean(0), low, high

    def improvement(self, method: Label, rival: Label) -> tuple[float, float, float]:
        """The chance that a run of the method beats one of the rival on a board drawn at random. A tie is half."""
        own, other = self.scores[method], self.scores[rival]
        wins = (np.sign(own[:, None] - other).mean(2) + 1) / 2
        resampled = (_resample_weights(len(own)) @ wins * _resample_weights(len(other), 1)).sum(1)
        low, high = _interval(resampled, min(len(own), len(other)))
        return float(wins.mean()), low, high


def across(all_standings: Sequence[Standings], most: int | None = MAX_METHODS) -> Across | None:
    if len(columns := columns_of(all_standings)) < 2:
        return None
    scale = _RELATIVE
    if all(column.standings.ranks_by_score for column in columns):
        scale = _OWN
    elif all(row.facts.reference for column in columns for row in column.rows.values()):
        scale = _FINAL
    by_method = [_scores(column, scale) for column in columns]
    scores, every = {}, list(dict.fromkeys(itertools.chain(*by_method)))
    for method in every:
        if all(method in own for own in by_method):
            seeds = sorted(set.intersection(*(set(own[method]) for own in by_method)))
            matrix = np.array([[own[method][seed] for own in by_method] for seed in seeds])
            if seeds and np.isfinite(matrix).all():
                scores[method] = matrix
    best = sorted(scores, key=lambda method: -_iqm(scores[method].ravel()))[:most]
    return Across(columns, scale, {m: scores[m] for m in best}, [m for m in every if m not in best]) if best else None


def _scores(column: Column, scale: str) -> dict[Label, dict[int, float]]:
    """By method and seed. A row that lost seeds has none: the survivors alone would flatter it."""
    standings, rows = column.standings, list(column.rows.values())
    whole = [row for row in rows if not standings.failed(row)]
    values = {row: standings.final_returns(row) if scale == _FINAL else standings.merit(row) for row in whole}
    means = [float(own.mean()) for own in values.values() if np.isfinite(own).all()] or [0.0]
    ends = {_OWN: (0, 100), _FINAL: rows[0].facts.reference}
    low, high = ends.get(scale) or (min(means), max(means))
    by_row = {
        row: dict(zip(standings.seeds(row).tolist(), 100 * (own - low) / (high - low or 1), strict=True))
        for row, own in values.items()
    }
    return {label: by_row.get(row, {}) for label, row in column.rows.items()}


def _iqm(values: Array) -> Array:
    return stats.trim_mean(values, 0.25, axis=-1)


def _resamples(seeds: int, draw: int = 0) -> Array:
    """Whole runs: a seed's scores on all the boards stay together, since they share its initial weights."""
    return np.random.default_rng(draw).integers(seeds, size=(_RESAMPLES, seeds))


def _resample_weights(seeds: int, draw: int = 0) -> Array:
    drawn = _resamples(seeds, draw) + seeds * np.arange(_RESAMPLES)[:, None]
    return np.bincount(drawn.ravel(), minlength=_RESAMPLES * seeds).reshape(_RESAMPLES, seeds) / seeds


def _interval(resampled: Array, seeds: int) -> Array:
    """The 95% percentile interval, widened to the width of Student's: the plain one is far too narrow at few seeds."""
    if seeds < 2:
        return np.full((2, *resampled.shape[1:]), np.nan)
    tail = stats.norm.sf(margin(np.float64(seeds / np.sqrt(seeds - 1)), seeds))
    return np.quantile(resampled, [tail, 1 - tail], axis=0)
