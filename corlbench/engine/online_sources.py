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
            epochs, places = np.divmod(block * BLOCK * shape[1] + np.arange(shape[0] * shape[1]), count)
            seed, spanned = self._seeds[position], range(epochs[0], epochs[-1] + 1)
            orders = np.stack([random_generator(seed, "epoch", moment, epoch).permutation(count) for epoch in spanned])
            drawn = {"rows": first + orders[epochs - epochs[0], places].reshape(shape)}
        return drawn | {f"notes/{name}": values[drawn["rows"] - first] for name, values in self.notes[position].items()}
