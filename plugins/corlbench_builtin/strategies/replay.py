from typing import Literal

import attrs
import numpy as np

import corlbench as cb

Rank = Literal["auto", "q", "return", "reservoir"]


def ranking(rank: Rank, pool: cb.Pool) -> cb.Array:
    """Priorities that keep the highest mean Q, the highest return, or a uniform sample of all seen so far.

    "auto" is Q where the algorithm has a critic, and otherwise the return.
    """
    if rank == "q" or (rank == "auto" and pool.has_q):
        return pool.mean_q()
    return pool.lottery() if rank == "reservoir" else pool.returns


def share_for_memory(share: float, pool: cb.Pool) -> cb.Array:
    """Sampling weights that draw this share of each batch from the remembered rows."""
    remembered = pool.per_row(pool.remembered)
    return np.where(remembered, share / max(remembered.sum(), 1), (1 - share) / (~remembered).sum())


@attrs.frozen(kw_only=True)
class Replay(cb.Strategy):
    """Experience replay: a share of each batch comes from the best trajectories remembered."""

    search_space = {"share": {"low": 0.1, "high": 0.9}, "rank": ["auto", "reservoir"]}

    rank: Rank = "auto"
    share: float = attrs.field(default=0.5, validator=cb.between(0, 1, exclusive=True))

    @property
    def needs(self) -> tuple[str, ...]:
        return ("q",) if self.rank == "q" else ()

    def priorities(self, pool: cb.Pool) -> cb.Array:
        return ranking(self.rank, pool)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return share_for_memory(self.share, pool)


@attrs.frozen(kw_only=True)
class Recency(cb.Strategy):
    """Remember the latest stages, and draw from each `decay` times as often as from the next."""

    search_space = {"decay": {"low": 0.0, "high": 1.0}}

    decay: float = attrs.field(default=0.5, validator=cb.between(0, 1))

    def priorities(self, pool: cb.Pool) -> cb.Array:
        """A sample of all stages, in which each counts as it does in training."""
        with np.errstate(divide="ignore"):
            return np.log(self._weights(pool)) - np.log(-np.log(pool.lottery()))

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return pool.per_row(self._weights(pool) / np.bincount(pool.stages, pool.lengths)[pool.stages])

    def _weights(self, pool: cb.Pool) -> cb.Array:
        return self.decay ** (pool.current_stage - pool.stages).astype(np.float64)
