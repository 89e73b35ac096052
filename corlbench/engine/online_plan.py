"""How much an online learner keeps, and when it learns. docs/online.md gives the rules."""

import math
from typing import TYPE_CHECKING, Any

import attrs

from corlbench.core.learner import Budget, Setup
from corlbench.engine.strategy import needs_of
from corlbench.util.errors import InputError

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

_ROUND, _ON_POLICY_ROUND = 50, 256


@attrs.frozen
class Plan:
    capacity: int
    """Of each seed's buffer."""
    memory: Budget
    """What is left for a strategy's memory."""
    round_steps: int
    """The most that a seed collects at a time."""
    rollout: int | None
    """For an on-policy algorithm: its steps or, under drift, its episodes."""
    updates_per_step: float
    steps: int
    """The most over the whole stream."""

    @classmethod
    def of(cls, algorithm: Algorithm, setup: Setup) -> Plan:
        spec, budget, needs = setup.spec, setup.budget, needs_of(setup.strategies)
        horizon = spec.horizon or 1
        steps = setup.stages * horizon if spec.on_policy else sum(spec.online_steps)
        limits = {"memory_transitions": budget.memory_transitions, "memory_trajectories": budget.memory_trajectories}
        stated = {} if "all_data" in needs else {key: limit for key, limit in limits.items() if limit is not None}
        remembered: dict[str, Any] = {key: limit // 2 if "memory" in needs else 0 for key, limit in stated.items()}
        room = [(stated[key] - remembered[key]) * (horizon if key == "memory_trajectories" else 1) for key in stated]
        if algorithm.buffer_steps and "all_data" not in needs:
            room.append(algorithm.buffer_steps)
        capacity, memory = min([steps, *room]), attrs.evolve(budget, **remembered)
        if not algorithm.on_policy:
            return cls(capacity, memory, horizon if spec.on_policy else _ROUND, None, algorithm.updates_per_step, steps)
        settings: Any = algorithm
        rollout, rate = min(settings.rollout_steps, capacity), settings.epochs / algorithm.batch_size
        if not spec.on_policy:
            return cls(rollout, memory, _ON_POLICY_ROUND, rollout, rate, steps)
        episodes = max(1, min(math.ceil(rollout / horizon), settings.rollout_episodes, capacity // horizon))
        return cls(min(capacity, episodes * horizon), memory, horizon, episodes, rate, steps)

    def updates(self, algorithm: Algorithm, setup: Setup) -> int:
        """Over the whole stream, roughly."""
        datasets = setup.spec.online_steps.count(0) * algorithm.pretrains
        return datasets * setup.budget.updates_per_stage + math.ceil(self.steps * self.updates_per_step)


def check_plan(algorithm: Algorithm, setup: Setup) -> None:
    spec = setup.spec
    if algorithm.on_policy and not (spec.on_policy or (spec.online_steps and all(spec.online_steps))):
        raise InputError("its loss holds only for its latest policy's data, and this stream has fixed datasets")
    if spec.on_policy and spec.stage_episodes is None:
        raise InputError("this stream does not say how its episodes end, which learning their values needs")
    if spec.online and Plan.of(algorithm, setup).capacity == 0:
        raise InputError("the memory budget also binds the buffer of its own steps, so it cannot be 0")
