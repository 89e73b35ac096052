"""The latest steps of each seed, first in and first out."""

from typing import Any

import numpy as np
import torch

from corlbench.core.episodes import Array
from corlbench.core.stream import Spec
from corlbench.engine.batch import row_size
from corlbench.engine.collecting import Steps

_EPISODE, _STEP, _EARNED = range(3)
"""A row's marks: its episode's number, its own number in that, and the episode's return up to and with it."""


class Buffer:
    """Each seed has a region of `rows`, in which its steps lie in order. They are moved up when it is full.

    A step is known by its number among all that the seed has taken, which no such move changes.
    """

    def __init__(self, seeds: int, spec: Spec, capacity: int) -> None:
        self._capacity = capacity
        self._action = slice(spec.observation_size, spec.observation_size + spec.action_size)
        self._next_action = slice(-2 - spec.action_size, -2)
        self._raw, self._marks = np.zeros((seeds, 0, row_size(spec))), np.zeros((seeds, 0, 3))
        self.taken, self.oldest, self._first_in_region = np.zeros((3, seeds), np.int64)
        self._coming = np.zeros((seeds, 3))
        """The marks of each seed's next step, but for its reward."""

    @property
    def rows(self) -> Array:
        return self._raw.reshape(-1, self._raw.shape[2])

    @property
    def held(self) -> Array:
        return self.taken - self.oldest

    def row_of(self, position: int, steps: Any) -> Any:
        """Where in `rows` a seed's steps are."""
        return position * self._raw.shape[1] + steps - self._first_in_region[position]

    def make_room(self, steps: int, at_once: int) -> None:
        """For that many more of each seed. It replaces `rows`."""
        room = min(self.held.max() + steps, self._capacity + max(self._capacity // 4, at_once))
        self._lay_out([self._held_arrays(position) for position in range(len(self.taken))], room)

    def append(self, position: int, steps: Steps) -> Array:
        """Return the numbers of the `rows` that have changed."""
        raw, marks, count = self._raw[position], self._marks[position], len(steps.rows)
        start = self.taken[position] - self._first_in_region[position]
        changed = max(0, start - 1)
        if start + count > len(raw):
            start, changed = self.held[position], 0
            raw[:start], marks[:start] = self._held_arrays(position)
            self._first_in_region[position] = self.oldest[position]
        end = start + count
        raw[start:end], marks[start:end] = steps.rows, self._marked(position, steps)
        goes_on = np.arange(max(0, start - 1), end - 1)
        goes_on = goes_on[marks[goes_on, _EPISODE] == marks[goes_on + 1, _EPISODE]]
        raw[goes_on, self._next_action] = raw[goes_on + 1, self._action]
        self.taken[position] += count
        self.oldest[position] = max(self.oldest[position], self.taken[position] - self._capacity)
        return position * len(raw) + np.arange(changed, end)

    def cut_episodes(self) -> None:
        """What comes next does not follow from what is held."""
        self._coming[:, _EPISODE] += self._coming[:, _STEP] > 0
        self._coming[:, _STEP:] = 0

    def clear(self) -> None:
        self.oldest[:] = self._first_in_region[:] = self.taken

    def ends(self, position: int) -> Array:
        """For each held step, whether no held step follows from it."""
        return np.diff(self._held_arrays(position)[1][:, _EPISODE], append=np.inf) > 0

    def trajectories(self, position: int) -> tuple[int, int, dict[str, Array]]:
        """As `Memory.declare` takes them. An episode in progress has no return yet, so it counts only alone."""
        (raw, marks), last = self._held_arrays(position), np.flatnonzero(self.ends(position))
        first = np.append(0, last[:-1] + 1)
        columns = {
            "numbers": marks[last, _EPISODE].astype(np.int64),
            "lengths": last + 1 - first,
            "returns": marks[last, _EARNED],
            "whole_lengths": marks[last, _STEP].astype(np.int64) + 1,
            "first_times": marks[first, _STEP].astype(np.int64),
            "earned_before": marks[first, _EARNED] - raw[first, -2],
        }
        counted = max(1, len(last) - int(self._coming[position, _STEP] > 0))
        return self.row_of(position, self.oldest[position]), counted, columns

    def state_dict(self) -> dict[str, Any]:
        held = [list(map(torch.tensor, self._held_arrays(position))) for position in range(len(self.taken))]
        return {"held": held, "taken": self.taken.tolist(), "coming": self._coming.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        held = [(raw.numpy(), marks.numpy()) for raw, marks in state["held"]]
        self.taken[:], self._coming[:] = state["taken"], state["coming"]
        self.oldest[:] = self.taken - [len(raw) for raw, _ in held]
        self._lay_out(held, self.held.max())

    def _held_arrays(self, position: int) -> tuple[Array, Array]:
        first = self._first_in_region[position]
        held = slice(self.oldest[position] - first, self.taken[position] - first)
        return self._raw[position, held], self._marks[position, held]

    def _lay_out(self, held: list[tuple[Array, Array]], room: int) -> None:
        self._raw, self._marks = (np.zeros((len(held), room, old.shape[2])) for old in (self._raw, self._marks))
        for position, (raw, marks) in enumerate(held):
            self._raw[position, : len(raw)], self._marks[position, : len(raw)] = raw, marks
        self._first_in_region = self.oldest.copy()

    def _marked(self, position: int, steps: Steps) -> Array:
        marks, coming, start = np.empty((len(steps.rows), 3)), self._coming[position], 0
        for end in np.union1d(np.flatnonzero(steps.is_last) + 1, len(marks)).tolist():
            marks[start:end, _EPISODE] = coming[_EPISODE]
            marks[start:end, _STEP] = coming[_STEP] + np.arange(end - start)
            marks[start:end, _EARNED] = coming[_EARNED] + steps.rows[start:end, -2].cumsum()
            coming[:] = (coming[_EPISODE] + 1, 0, 0) if steps.is_last[end - 1] else marks[end - 1] + (0, 1, 0)
            start = end
        return marks
