"""A metric: a number computed from the records of one cell."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs
import numpy as np

from corlbench.core.episodes import Array
from corlbench.util.wording import first_line

if TYPE_CHECKING:
    import pandas as pd


@attrs.frozen
class Metric:
    """A number computed from one cell's records."""

    compute: Callable[[pd.DataFrame], float]
    higher_is_better: bool = attrs.field(kw_only=True)
    title: str = attrs.field(default="", kw_only=True)
    """What a figure's axis calls it, where its name will not do."""
    ranks: bool = attrs.field(default=True, kw_only=True)
    """Whether it may order a leaderboard. Forgetting may not: what learns nothing forgets nothing."""
    normalised: bool = attrs.field(default=False, kw_only=True)
    """Whether it reads the column "score", which exists only if the stream has reference returns."""
    needs: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """The columns that it reads from the stream's evaluation, besides "return"."""
    hint: str = attrs.field(default="", kw_only=True)
    """What a stream must have to record those columns, for the error where it does not."""
    reference: str | None = attrs.field(default=None, kw_only=True)
    """A strategy to compare with. Its cell's returns and scores join the records as reference_return and so on."""

    @property
    def description(self) -> str:
        """The first line of `compute`'s docstring, which tables show."""
        return first_line(self.compute.func if isinstance(self.compute, functools.partial) else self.compute)


def stage_returns(records: pd.DataFrame, column: str = "return") -> Array:
    """A column's mean over episodes at the end of stages 0, 1, … N, from one cell's records."""
    final = records["stage_end"].to_numpy()
    stage = records["stage"].to_numpy()[final]
    return np.bincount(stage, records[column].to_numpy()[final]) / np.bincount(stage)
