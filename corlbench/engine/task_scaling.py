"""Scales for a stream that names its tasks: each has its own, so that a new task leaves the others as they were."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Scaling
from corlbench.core.stream import Spec
from corlbench.engine.scaling import Scaler


class TaskScaler(Scaler):
    def __init__(self, spec: Spec, stated: Scaling, reward_centre: float = 0.0) -> None:
        super().__init__(spec, stated, reward_centre)
        self._blank = Scaler(spec, stated, reward_centre)
        self._own: dict[int, Scaler] = {}
        """By task, with the latest last."""

    def covering(self, stage: Episodes) -> Self:
        task, wider = int(self.spec.task_of(stage.observations[0])), copy.copy(self)
        others = {other: scaler for other, scaler in self._own.items() if other != task}
        wider._own = others | {task: self._own.get(task, self._blank).covering(stage)}
        return wider

    def of(self, task: int) -> Scaler:
        """A task that has not come yet borrows the latest one's."""
        return self._own.get(task) or next(reversed(self._own.values()), self._blank)

    def observations(self, raw: Array) -> Array:
        tasks, scaled = self.spec.task_of(raw), np.empty(raw.shape, np.float32)
        for task in np.unique(tasks).tolist():
            scaled[tasks == task] = self.of(task).observation(raw[tasks == task])
        return scaled

    def rewards(self, raw: Array, observations: Array) -> Array:
        tasks, scaled = self.spec.task_of(observations), np.empty(raw.shape, np.float32)
        for task in np.unique(tasks).tolist():
            scaled[tasks == task] = self.of(task).reward(raw[tasks == task])
        return scaled

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"task_scales": {task: own.state_dict() for task, own in self._own.items()}}

    @classmethod
    def from_state(cls, spec: Spec, state: Mapping[str, Any], reward_centre: float = 0.0) -> Self:
        scaler = super().from_state(spec, state, reward_centre)
        scaler._own = {task: Scaler.from_state(spec, own, reward_centre) for task, own in state["task_scales"].items()}
        return scaler


def scaler_class(spec: Spec) -> type[Scaler]:
    return TaskScaler if spec.tasks else Scaler
