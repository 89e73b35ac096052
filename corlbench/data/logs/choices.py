"""Actions that come from a list, such as seven prices or a row of switches, and their numbers for a learner."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.log import Log, category_key
from corlbench.util.errors import InputError

MAX_COMBINATIONS = 256
_WHOLE_SPAN, _FEW_VALUES, _REPEATS = 100, 20, 20
"""A column is a list if it holds whole numbers that span less than the first, or few values that each come often."""


@attrs.frozen(kw_only=True)
class Choices:
    """It is plain data, so that a run can store it and an export can carry it.

    A learner picks one of `combinations`. Where those would be too many, or some entries are continuous, it gives
    continuous actions, and each is moved to the nearest allowed value.
    """

    allowed: tuple[tuple[Any, ...] | None, ...]
    """For each entry of an action: its numbers or its words, or None if it is continuous."""
    combinations: tuple[tuple[int, ...], ...] = ()
    """Positions in `allowed`."""

    @classmethod
    def every(cls, allowed: Sequence[Sequence[Any]]) -> Self:
        """All combinations of these."""
        listed = tuple(map(tuple, allowed))
        if len(listed) > 1 and math.prod(map(len, listed)) > MAX_COMBINATIONS:
            return cls(allowed=listed)
        return cls(allowed=listed, combinations=tuple(itertools.product(*(range(len(own)) for own in listed))))

    @classmethod
    def logged(cls, logs: Sequence[Log]) -> Self | None:
        """The values and combinations that the logs hold. None if no entry comes from a list."""
        found = cls(allowed=tuple(_logged_values(logs, entry) for entry in range(logs[0].episodes.actions.shape[1])))
        if not any(found.allowed):
            return None
        if all(found.allowed):
            rows = {row for log in logs for row in map(tuple, _distinct_rows(found._positions(log))[0].tolist())}
            if len(rows) <= MAX_COMBINATIONS:
                return attrs.evolve(found, combinations=tuple(sorted(rows)))
        if found.has_words:
            raise InputError(
                f"actions in words need all entries to come from lists, with at most {MAX_COMBINATIONS} combinations"
            )
        return found

    @property
    def has_words(self) -> bool:
        return any(isinstance(own[0], str) for own in self.allowed if own)

    @property
    def counts_up(self) -> bool:
        """Whether it is one run of whole numbers, which is an ordinary Discrete space."""
        own = self.allowed[0]
        if len(self.allowed) > 1 or not own or not isinstance(own[0], int):
            return False
        return own == tuple(range(own[0], own[0] + len(own)))

    def actions_of(self, log: Log) -> Array:
        """The number of each step's combination."""
        distinct, which = _distinct_rows(self._positions(log))
        numbers = {combination: number for number, combination in enumerate(self.combinations)}
        return np.array([numbers[tuple(row)] for row in distinct.tolist()])[which]

    def decode(self, actions: Any, library: Any) -> Any:
        """From a learner's actions to rows of values, with a word as its position. `library` is numpy or torch."""
        if self.combinations:
            table = [
                [self._numbers[entry][position] for entry, position in enumerate(own)] for own in self.combinations
            ]
            return library.asarray(np.array(table))[actions]
        entries = []
        for entry, numbers in enumerate(self._numbers):
            values = library.asarray(actions[:, entry], dtype=library.float64)
            if len(numbers):
                allowed = library.asarray(numbers, dtype=library.float64)
                values = allowed[abs(values[:, None] - allowed).argmin(1)]
            entries.append(values)
        return library.stack(entries, 1)

    def in_words(self, rows: Array) -> Array:
        """Decoded rows, with each word in place of its position."""
        if not self.has_words:
            return rows
        if rows.ndim == 1:
            return self.in_words(rows[:, None])[:, 0]
        worded = rows.astype(object)
        for entry, own in enumerate(self.allowed):
            if own and isinstance(own[0], str):
                worded[:, entry] = np.array(own, object)[rows[:, entry].astype(np.int64)]
        return worded

    @functools.cached_property
    def _numbers(self) -> list[Array]:
        return [np.arange(len(own)) if own and isinstance(own[0], str) else np.array(own or ()) for own in self.allowed]

    def _positions(self, log: Log) -> Array:
        """Of each logged entry among its allowed values."""
        actions = log.episodes.actions
        if actions.shape[1] != len(self.allowed):
            raise InputError(f"its actions have {actions.shape[1]} entries, but the stream's have {len(self.allowed)}")
        positions = np.empty(actions.shape, np.int64)
        for entry, (allowed, words) in enumerate(zip(self.allowed, _words_by_entry(log), strict=True)):
            distinct, which = np.unique(actions[:, entry], return_inverse=True)
            places = {category_key(value): place for place, value in enumerate(allowed or ())}
            values = _as_values(distinct, words)
            if strays := [value for value in values if category_key(value) not in places]:
                listed = ", ".join(map(str, allowed or ()))
                raise InputError(f"its actions include {strays[0]}, but the allowed ones are {listed}")
            positions[:, entry] = np.array([places[category_key(value)] for value in values])[which]
        return positions


def choices_in(space: gym.Space[Any]) -> Choices | None:
    """For a space of several discrete actions."""
    if isinstance(space, gym.spaces.MultiBinary):
        return Choices.every([(0, 1)] * math.prod(space.shape))
    if isinstance(space, gym.spaces.MultiDiscrete):
        ends = zip(space.start.ravel().tolist(), (space.start + space.nvec).ravel().tolist(), strict=True)
        return Choices.every([range(low, high) for low, high in ends])
    return None


def _words_by_entry(log: Log) -> list[tuple[str, ...] | None]:
    by_entry = [column.categories for column in log.action_columns for _ in range(column.size)]
    return by_entry or [None] * log.episodes.actions.shape[1]


def _as_values(distinct: Array, words: tuple[str, ...] | None) -> list[Any]:
    """As people write them: a float32's 9.99 is 9.99."""
    if words is not None:
        return [words[int(code)] for code in distinct]
    return [int(value) if value % 1 == 0 else float(str(value)) for value in distinct]


def _logged_values(logs: Sequence[Log], entry: int) -> tuple[Any, ...] | None:
    spellings: dict[str, Any] = {}
    for log in logs:
        column, words = log.episodes.actions[:, entry], _words_by_entry(log)[entry]
        if words is None and any(len(np.unique(rows)) > _WHOLE_SPAN for rows in (column[:1000], column)):
            return None
        for value in _as_values(np.unique(column), words):
            spellings.setdefault(category_key(value), value)
    if any(isinstance(value, str) for value in spellings.values()):
        return tuple(sorted(map(str, spellings.values()), key=category_key))
    values, steps = sorted(spellings.values()), sum(log.episodes.transitions for log in logs)
    are_whole = all(isinstance(value, int) for value in values) and values[-1] - values[0] < _WHOLE_SPAN
    are_few = len(values) <= _FEW_VALUES and steps >= _REPEATS * len(values)
    return tuple(values) if are_whole or are_few else None


def _distinct_rows(positions: Array) -> tuple[Array, Array]:
    """Like `np.unique` along the rows, which would sort them as text, many times slower."""
    which = np.zeros(len(positions), np.int64)
    for column in positions.T:
        _, firsts, which = np.unique(which * (column.max() + 1) + column, return_index=True, return_inverse=True)
    return positions[firsts], which
