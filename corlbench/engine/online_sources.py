"""Choosing the rows of a batch while the data keeps changing."""

from collections.abc import Mapping, Sequence

import numpy as np

from corlbench.core.episodes import Array
from corlbench.engine.buffer import Buffer
from corlbench.engine.feed import BLOCK
from corlbench.engine.memory import Memory
from corlbench.engine.sampling import draw_rows
from corlbench.engine.weighing import Weights
from corlbench.util.seeding import random_generator

_STALE_SHARE = 0.25


def with_span(weights: Weights, buffer: Buffer, position: int, rows: int) -> Weights:
    """Note which steps they are for: the first, how many, and how many had been taken."""
    return weights | {"span": np.array([buffer.oldest[position], rows, buffer.taken[position]])}


def is_stale(weights: Weights, buffer: Buffer, position: int) -> bool:
    """Asking again only once a share of the buffer is new keeps the cost linear."""
    return bool(buffer.taken[position] - weights["span"][2] >= _STALE_SHARE * buffer.held[position])


class ReplaySource:
    """By the strategies' weights. Steps that came since those were given count as an average one of the buffer."""

    def __init__(self, seeds: Sequence[int], memory: Memory, buffer: Buffer, weights: Sequence[Weights]) -> None:
        self._seeds, self._memory, self._buffer, self._weights = seeds, memory, buffer, weights
        self._remembered = list(map(memory.remembered_rows, range(len(seeds))))

    def choose(self, position: int, moment: int, block: int, shape: tuple[int, int]) -> dict[str, Array]:
        weights, buffer, remembered = self._weights[position], self._buffer, self._remembered[position]
        random = random_generator(self._seeds[position], "rows", moment, block)
        chosen, (first, weighed, _) = draw_rows(weights["knots"], random.random(shape)), weights["span"]
        steps, oldest, taken = first + chosen - len(remembered), buffer.oldest[position], buffer.taken[position]
        # A step that has left the buffer gives way to a newer one, and so do enough others to make up their share.
        replaced = (steps < oldest) | (random.integers(taken - oldest, size=shape) >= weighed)
        replaced &= chosen >= len(remembered)
        if replaced.any():
            steps[replaced] = random.integers(max(oldest, first + weighed), taken, replaced.sum())
        rows = self._memory.first_new_row + buffer.row_of(position, steps)
        if len(remembered):
            rows = np.where(chosen < len(remembered), remembered.take(chosen, mode="clip"), rows)
        return {"rows": rows} | ({"loss_weights": weights["loss"][chosen]} if "loss" in weights else {})


class RolloutSource:
    """Every step of the rollout once an epoch, in a fresh order. Uneven weights are drawn by instead."""

    def __init__(self, seeds: Sequence[int], memory: Memory, buffer: Buffer, weights: Sequence[Weights]) -> None:
        self._seeds, self._memory, self._buffer, self._weights = seeds, memory, buffer, weights
        self._replay = ReplaySource(seeds, memory, buffer, weights)
        self.notes: list[Mapping[str, Array]] = []
        """For each seed, and each step of the rollout in hand."""

    def choose(self, position: int, moment: int, block: int, shape: tuple[int, int]) -> dict[str, Array]:
        buffer, weights = self._buffer, self._weights[position]
        first, count = (
            self._memory.first_new_row + buffer.row_of(position, buffer.oldest[position]),
            buffer.held[position],
        )
        if "loss" in weights or np.count_nonzero(np.diff(weights["knots"][0])) > 1:
            drawn = self._replay.choose(position, moment, block, shape)
        else:
            drawn = {"rows": first + _in_epochs(self._seeds[position], moment, block, shape, count)}
        return drawn | {f"notes/{name}": values[drawn["rows"] - first] for name, values in self.notes[position].items()}


def _in_epochs(seed: int, moment: int, block: int, shape: tuple[int, int], steps: int) -> Array:
    """A block's part of an endless series of shuffles of that many steps.

    Making a generator costs far more than a short shuffle, so each serves as many epochs as fit in a batch.
    """
    updates, batch = shape
    epochs = np.tile(np.arange(steps), (max(1, batch // steps), 1))
    groups, places = np.divmod(block * BLOCK * batch + np.arange(updates * batch), epochs.size)
    generators = (random_generator(seed, "epoch", moment, group) for group in range(groups[0], groups[-1] + 1))
    orders = np.stack([random.permuted(epochs, axis=1).ravel() for random in generators])
    return orders[groups - groups[0], places].reshape(shape)
