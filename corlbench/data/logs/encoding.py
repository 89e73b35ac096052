"""A stream's spaces, and how its logs' columns map to them."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.spaces import Space, deserialise_space, float_type, serialise_space
from corlbench.core.stream import Spec
from corlbench.data.logs.choices import MAX_COMBINATIONS, Choices, choices_in
from corlbench.data.logs.log import Column, Log
from corlbench.data.logs.readings import Readings
from corlbench.util.errors import InputError, at
from corlbench.util.settings import between


@attrs.frozen(kw_only=True)
class StatedActions:
    """The key `actions` of a stream that has no environment."""

    choices: int | tuple[Any, ...] | None = None
    """How many there are, or a list of them, or a list for each entry of an action."""
    low: float | tuple[float, ...] | None = None
    high: float | tuple[float, ...] | None = None

    def __attrs_post_init__(self) -> None:
        if self.choices is not None and (self.low, self.high) != (None, None):
            raise InputError("give either 'choices', or 'low' and 'high'")
        if isinstance(self.choices, int):
            between(1)(self, attrs.fields(StatedActions).choices, self.choices)
        for values in self._lists():
            kinds = {type(value) for value in values}
            if not (values and (kinds == {str} or kinds <= {int, float})) or len(set(values)) < len(values):
                raise InputError(f"choices: expected different numbers or different words, not {list(values)}")

    def space(self, size: int) -> tuple[Space, Choices | None]:
        if isinstance(self.choices, int):
            return gym.spaces.Discrete(self.choices), None
        if self.choices is not None:
            choices = Choices.every(self._lists())
            if choices.has_words and not choices.combinations:
                raise InputError(f"choices: with words, there can be at most {MAX_COMBINATIONS} combinations")
            return _space_of(choices)
        low = np.array(-np.inf if self.low is None else self.low)
        high = np.array(np.inf if self.high is None else self.high)
        if not {low.size, high.size} <= {1, size} or (low > high).any():
            raise InputError(f"'low' and 'high' must each be one number or {size}, with 'low' the lower")
        return _box_between(np.full(size, low, np.float64), np.full(size, high, np.float64)), None

    def _lists(self) -> list[Sequence[Any]]:
        if not isinstance(self.choices, tuple):
            return []
        is_nested = self.choices and all(isinstance(own, list | tuple) for own in self.choices)
        return list(self.choices) if is_nested else [self.choices]


@attrs.frozen(kw_only=True)
class Encoding:
    """What lies between a log's own columns and the learner. A trained policy goes back through it."""

    readings: Readings | None = None
    choices: Choices | None = None
    action_columns: tuple[Column, ...] = ()

    def decode(self, actions: Any, library: Any) -> Any:
        """A batch of a learner's actions as the log has them. `library` is numpy or torch."""
        if self.choices is None:
            return actions
        rows = self.choices.decode(actions, library)
        return rows[:, 0] if rows.shape[1] == 1 and self.action_columns else rows


def spaces_of(
    stages: Sequence[Log], known: Spec | None = None, stated: StatedActions | None = None
) -> tuple[Spec, Encoding]:
    """What neither an environment nor the user states comes from the logs. With `known`, they may be left out."""
    actions, choices = _action_space(stages, known, stated)
    if known is not None:
        is_vector = isinstance(known.observation_space, gym.spaces.Box) and stages and not stages[0].keyed
        columns = stages[0].observation_columns if is_vector else ()
        spec, readings = attrs.evolve(known, action_space=actions), Readings(columns=columns)
    else:
        readings = Readings.of(stages)
        spec = Spec(_observation_space(stages[0], readings), actions)
    encoding = Encoding(
        readings=readings if readings.columns else None,
        choices=choices,
        action_columns=stages[0].action_columns if stages else (),
    )
    return _bounded(spec, stages[0].episodes.actions) if stages else spec, encoding


def describe_spaces(spec: Spec) -> list[str]:
    """The observation and action spaces as text for a stream's identity. Guessed bounds are left out: they may grow."""
    return [serialise_space(spec.observation_space), serialise_space(spec.action_limits or spec.action_space)]


def plain_observation_space(log: Log) -> Space:
    """With categories as their numbers, and gaps as they are."""
    if log.spaces is not None:
        return deserialise_space(log.spaces[0])
    rows = log.episodes.observations
    unbounded = functools.partial(gym.spaces.Box, -np.inf, np.inf, dtype=rows.dtype.type)
    boxes = {name: unbounded(shape or [1]) for name, shape in log.observations.items()}
    if log.keyed:
        return gym.spaces.Dict(list(boxes.items()))
    return boxes.get("") or unbounded(rows.shape[1:])


def _observation_space(log: Log, readings: Readings) -> Space:
    if readings.changes_nothing:
        return plain_observation_space(log)
    return gym.spaces.Box(-np.inf, np.inf, (readings.size,), np.float64)


def _action_space(
    stages: Sequence[Log], known: Spec | None, stated: StatedActions | None
) -> tuple[Space, Choices | None]:
    if stated is not None:
        with at("actions"):
            return stated.space(stages[0].episodes.actions.shape[1])
    declared = None if known is None else known.action_space
    if declared is None and stages[0].spaces is not None and not stages[0].action_columns:
        declared = deserialise_space(stages[0].spaces[1])
    if declared is not None:
        several = choices_in(declared)
        return (declared, None) if several is None else (_learners_space(several), several)
    first = stages[0].episodes.actions
    alike = [log for log in stages if log.episodes.actions.shape[1] == first.shape[1]]  # others are refused later
    if (choices := Choices.logged(alike)) is not None:
        return _space_of(choices)
    return gym.spaces.Box(-np.inf, np.inf, first.shape[1:], first.dtype.type), None


def _space_of(choices: Choices) -> tuple[Space, Choices | None]:
    if choices.counts_up and choices.allowed[0]:
        return gym.spaces.Discrete(len(choices.allowed[0]), start=choices.allowed[0][0]), None
    return _learners_space(choices), choices


def _learners_space(choices: Choices) -> Space:
    if choices.combinations:
        return gym.spaces.Discrete(len(choices.combinations))
    low = np.array([min(own) if own else -np.inf for own in choices.allowed], np.float64)
    high = np.array([max(own) if own else np.inf for own in choices.allowed], np.float64)
    return _box_between(low, high)


def _bounded(spec: Spec, first: Any) -> Spec:
    """An open end takes the first stage's range. Later stages have no say, so that appending one changes nothing."""
    limits = spec.action_space
    if not isinstance(limits, gym.spaces.Box) or limits.is_bounded() or first.shape[1] != spec.action_size:
        return spec
    least, most = (end.reshape(limits.shape).clip(limits.low, limits.high) for end in (first.min(0), first.max(0)))
    low = np.where(limits.bounded_below, limits.low, least)
    high = np.where(limits.bounded_above, limits.high, most)
    return attrs.evolve(spec, action_space=_box_between(low, high), action_limits=limits)


def _box_between(low: Any, high: Any) -> gym.spaces.Box:
    """Of float32, unless that could not tell its values apart."""
    centre = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0))
    span = high - low
    dtype = float_type(centre, np.where(np.isfinite(span) & (span > 0), span, 1))
    return gym.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
