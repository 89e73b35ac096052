"""Transitions as rows of one table, so that drawing a batch is a single gather."""

from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array, Episodes
from corlbench.core.stream import Spec
from corlbench.engine.scaling import Scaler, action_rows

_CHUNK = 8192
"""Rows that are in float64 at once."""


@attrs.frozen
class Batch:
    """Transitions in the engine's units: observations and rewards scaled, actions in ±1 or one-hot."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    next_action: Tensor
    """The dataset's next action. An episode's last step repeats its own."""
    terminated: Tensor
    """1 at a true terminal state and 0 elsewhere, time limits included."""
    noise: Mapping[str, Tensor] = attrs.field(factory=dict)
    notes: Mapping[str, Tensor] = attrs.field(factory=dict)
    """What an on-policy algorithm's `annotate` gave for these rows."""
    _window: Window | None = None

    @property
    def window(self) -> Window:
        if self._window is None:
            raise AttributeError("batch.window exists only for an algorithm that has a `window`")
        return self._window

    @classmethod
    def unpack(
        cls,
        rows: Tensor,
        spec: Spec,
        noise: Mapping[str, Tensor] | None = None,
        notes: Mapping[str, Tensor] | None = None,
    ) -> Batch:
        *steps, reward, terminated = rows.split(_column_sizes(spec), -1)
        return cls(steps[0], steps[1], reward[..., 0], steps[2], steps[3], terminated[..., 0], noise or {}, notes or {})


@attrs.frozen
class Window:
    """The steps around each row, in order. All is laid out [rows, length, ...]."""

    steps: Batch
    """Places beyond the episode, or beyond what the memory holds of it, repeat the nearest step."""
    mask: Tensor
    """0 at those places and 1 elsewhere."""
    time: Tensor
    """Each step's number in its episode, from 0."""
    return_to_go: Tensor
    """The sum of the whole episode's scaled rewards from each step on."""


def _column_sizes(spec: Spec) -> list[int]:
    return [spec.observation_size, spec.action_size] * 2 + [1, 1]


def row_size(spec: Spec) -> int:
    return sum(_column_sizes(spec))


class RawTransitions:
    """A dataset's transitions in its own units, as float64 rows in the order that `Batch.unpack` reads."""

    def __init__(self, episodes: Episodes, spec: Spec) -> None:
        self._episodes, self._spec = episodes, spec
        self._ends = np.cumsum(episodes.lengths)

    def __len__(self) -> int:
        return self._episodes.transitions

    def __getitem__(self, steps: Array) -> Array:
        data = self._episodes
        episode = np.searchsorted(self._ends, steps, side="right")
        is_last = steps == self._ends[episode] - 1
        observations = data.observations.reshape(len(data.observations), -1)
        columns = [
            observations[steps + episode],
            action_rows(self._spec, data.actions[steps]),
            observations[steps + episode + 1],
            action_rows(self._spec, data.actions[np.where(is_last, steps, steps + 1)]),
            data.rewards[steps, None],
            (is_last & data.terminated[episode])[:, None],
        ]
        return np.concatenate(columns, axis=1, dtype=np.float64)


def scaled_table(sources: Sequence[Array | RawTransitions], spec: Spec, scaler: Scaler) -> Tensor:
    """The sources' rows, one after another, in the networks' units. Every row that is trained on is scaled here."""
    table, filled = np.empty((sum(map(len, sources)), row_size(spec)), np.float32), 0
    for source in sources:
        for start in range(0, len(source), _CHUNK):
            raw = source[np.arange(start, min(start + _CHUNK, len(source)))]
            for rows, own in _by_task(raw, spec, scaler):
                steps: list[Callable[[Array], Array]] = [own.observation, own.bounded_action] * 2
                table[filled : filled + len(raw)][rows] = _converted(raw[rows], spec, [*steps, own.reward])
            filled += len(raw)
    return torch.from_numpy(table)


def raw_rows(batch: Batch, spec: Spec, scaler: Scaler) -> Array:
    """The reverse of `scaled_table`."""
    steps = [batch.observation, batch.action, batch.next_observation, batch.next_action]
    table = torch.cat([*steps, batch.reward[:, None], batch.terminated[:, None]], 1).double().cpu().numpy()
    for rows, own in _by_task(table, spec, scaler):
        scales = [own.observation, own.action] * 2 + [own.reward]
        table[rows] = _converted(table[rows], spec, [scale.undo for scale in scales])
    return table


def tasks_of_rows(rows: Array, spec: Spec) -> Array:
    return spec.task_of(rows[:, : spec.observation_size]) if spec.tasks else np.zeros(len(rows), np.int64)


def _by_task(rows: Array, spec: Spec, scaler: Scaler) -> list[tuple[Array | slice, Scaler]]:
    if not spec.tasks:
        return [(slice(None), scaler)]
    tasks = tasks_of_rows(rows, spec)
    return [(tasks == task, scaler.of(task)) for task in np.unique(tasks).tolist()]


def _converted(rows: Array, spec: Spec, conversions: Sequence[Callable[[Array], Array]]) -> Array:
    *columns, terminated = np.split(rows, np.cumsum(_column_sizes(spec))[:-1], 1)
    converted = [convert(column) for convert, column in zip(conversions, columns, strict=True)]
    return np.concatenate([*converted, terminated.astype(converted[0].dtype)], 1)
