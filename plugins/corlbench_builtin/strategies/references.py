import attrs
import numpy as np

import corlbench as cb


@attrs.frozen
class Naive(cb.Strategy):
    """Carry on training on each new dataset alone."""


@attrs.frozen
class Joint(cb.Strategy):
    """Reference: train on all the data so far, ignoring the memory budget."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("all_data",)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return np.ones(pool.lengths.sum())
