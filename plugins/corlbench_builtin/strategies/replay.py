from typing import Literal

import attrs
import numpy as np

import corlbench as cb

Rank = Literal["q", "return", "reservoir"]


def ranking(rank: Rank, pool: cb.Pool) -> cb.Array:
    """Priorities that keep the highest mean Q, the highest return, or a uniform sample of all seen so far."""
    if rank == "q":
        return pool.mean_q()
    return pool.returns if rank == "return" else pool.lottery()


@attrs.frozen(kw_only=True)
class Replay(cb.Strategy):
    """Experience replay: a share of each batch comes from the best trajectories remembered."""

    search_space = {"share": {"low": 0.1, "high": 0.9}}

    rank: Rank = "q"
    share: float = attrs.field(default=0.5, validator=cb.between(0, 1, exclusive=True))

    @property
    def needs(self) -> tuple[str, ...]:
        return ("q",) if self.rank == "q" else ()

    def priorities(self, pool: cb.Pool) -> cb.Array:
        return ranking(self.rank, pool)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        remembered = pool.per_row(pool.remembered)
        return np.where(remembered, self.share / max(remembered.sum(), 1), (1 - self.share) / (~remembered).sum())
