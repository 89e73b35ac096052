"""The engine's learner for a stream in which it collects data itself: in online stages, or an episode at a time."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array, Rollouts, one_hot_if_discrete
from corlbench.core.learner import Setup
from corlbench.core.stream import Online, Stage
from corlbench.engine.acting import lanes_for
from corlbench.engine.batch import Batch
from corlbench.engine.buffer import Buffer
from corlbench.engine.collecting import Collector, Steps, steps_of
from corlbench.engine.executor import assign, of_seed
from corlbench.engine.feed import BLOCK
from corlbench.engine.learner import EngineLearner
from corlbench.engine.online_plan import Plan
from corlbench.engine.online_sources import ReplaySource, RolloutSource, is_stale, with_span
from corlbench.engine.pool import Pool
from corlbench.engine.strategy import needs_of
from corlbench.engine.weighing import weigh
from corlbench.util.seeding import derive_seed, random_generator

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm


class OnlineLearner(EngineLearner):
    """It alternates rounds of steps with the updates that they have earned."""

    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        super().__init__(algorithm, setup)
        self._algorithm, self._plan = algorithm, Plan.of(algorithm, setup)
        self._memory_budget, self._has_memory = self._plan.memory, "memory" in needs_of(setup.strategies)
        self._stages = math.ceil(setup.stages / (setup.spec.stage_episodes or 1))
        self._buffer = Buffer(len(setup.seeds), setup.spec, self._plan.capacity)
        self._source: ReplaySource | RolloutSource | None = None
        """Set while a stage's buffer is in the memory's table."""
        self._collector: Collector | None = None
        self._saved_collector: dict[str, Any] | None = None
        self._lanes = lanes_for(algorithm, setup.spec)
        """Those of collecting, which evaluations must not disturb."""
        self._warm_up = algorithm.warm_up
        self._rollout_so_far = 0

    def learn(self, stage: Stage) -> Iterator[int] | None:
        if isinstance(stage.episodes, Rollouts):
            self._learn_episode(stage, stage.episodes)
            return None
        if isinstance(stage.episodes, Online):
            return self._learn_online(stage, stage.episodes)
        self._buffer.clear()
        self._warm_up *= not self._algorithm.pretrains
        return self._learn_dataset(stage, self._setup.budget.updates_per_stage * self._algorithm.pretrains)

    def explore(self, observations: Array, uniform: Array) -> tuple[Array, Array]:
        """It keeps no log-probabilities: an algorithm that needs them works them out from its networks."""
        seen = one_hot_if_discrete(self._setup.spec.observation_space, observations)
        return self._current_player().explore(seen, self._as_noise(uniform)), np.full(uniform.shape[:2], np.nan)

    def state_dict(self) -> dict[str, Any]:
        online = {
            "buffer": self._buffer.state_dict(),
            "collector": self._collector.state_dict() if self._collector else self._saved_collector,
            "lanes": self._lanes and self._lanes.state_dict(),
            "counters": [self._warm_up, self._rollout_so_far],
        }
        return super().state_dict() | {"online": online}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._buffer.load_state_dict(state["online"]["buffer"])
        self._saved_collector, self._collector, self._source = state["online"]["collector"], None, None
        if self._lanes:
            self._lanes.load_state_dict(state["online"]["lanes"])
        self._warm_up, self._rollout_so_far = state["online"]["counters"]

    def _learn_online(self, stage: Stage, online: Online) -> Iterator[int]:
        setup, plan = self._setup, self._plan
        self._open(stage, stage.index, online.steps)
        self._collector = Collector(online, setup.spec, setup.seeds, stage.index, self._saved_collector)
        if self._lanes and self._saved_collector:
            self._lanes.keys = self._collector.keys.astype(np.uint64)
        elif self._lanes:
            self._lanes.begin(self._collector.keys)
        with contextlib.closing(self._collector):
            while (left := online.steps - self._done_in_stage) > 0:
                warming_up = self._warm_up - int(self._buffer.taken[0])
                limits = [left, plan.round_steps, warming_up, (plan.rollout or 0) - self._rollout_so_far]
                count = min(limit for limit in limits if limit > 0)
                self._take_up(self._collect(self._collector, count, warming_up > 0), count, is_last=count == left)
                yield self._done_in_stage
        self._collector = self._saved_collector = None
        self._close()

    def _learn_episode(self, stage: Stage, played: Rollouts) -> None:
        spec = self._setup.spec
        period, horizon = self._stage_length(), played.alive[0].size
        index, within = divmod(stage.index - 1, period)
        if self._source is None:
            self._open(stage, index + 1, (period - within) * horizon)
        is_last = within + 1 == period or stage.index == self._setup.stages
        self._take_up([steps_of(played, own.position, spec) for own in self._interludes], 1, is_last)
        # The count of updates sets what is due, so it must not depend on how long any seed's episodes were.
        self._executor.updates = math.floor(stage.index * horizon * self._plan.updates_per_step)
        if is_last:
            self._close()

    def _open(self, stage: Stage, index: int, steps: int) -> None:
        if index != self._stage:  # otherwise this is a resumed stage
            assert stage.survey is not None
            self._move_to(stage.task, None if stage.task in self._tasks else stage.survey())
            if self._tasks[-1:] != [stage.task]:
                self._buffer.clear()
            self._start_stage(index, stage.task)
            self._weights = []
        self._buffer.make_room(steps, self._plan.round_steps)
        self._memory.open_rows(index, self._buffer.rows, self._scaler, stage.task)
        self._feed.open_stage()
        source = RolloutSource if self._algorithm.on_policy else ReplaySource
        self._source = source(self._setup.seeds, self._memory, self._buffer, self._weights)
        self._within_stage = self._player_is_behind = True

    def _close(self) -> None:
        for own in self._interludes:
            self._declare(own.position)
        self._end_stage()
        self._buffer.cut_episodes()
        self._source = None
        if self._has_memory or self._algorithm.on_policy:
            self._buffer.clear()

    def _collect(self, collector: Collector, count: int, at_random: bool) -> list[Steps]:
        spec, key = self._setup.spec, ("exploring", self._stage, self._done_in_stage)
        shape = (count, 1, 1 if spec.discrete else spec.action_size)
        uniform = np.stack([random_generator(seed, *key).random(shape) for seed in self._setup.seeds], 1)
        player, noise, lanes = self._current_player(), self._as_noise(uniform), self._lanes
        scaled = np.arange(1, spec.action_size + 1) > uniform * spec.action_size if spec.discrete else 2 * uniform - 1
        random_actions = self._scaler.environment_actions(scaled)

        def act(observations: Array, time: int) -> Array:
            own = player.explore(observations, noise[time], lanes)  # which keeps its carry up to date
            return random_actions[time] if at_random else own

        return collector.collect(act, count, lanes)

    def _as_noise(self, uniform: Array) -> Array:
        if self._setup.spec.discrete:
            return uniform
        return torch.special.ndtri(torch.tensor(uniform).clamp(min=1e-16)).float().numpy()

    def _take_up(self, collected: Sequence[Steps], progress: int, is_last: bool) -> None:
        """Store a round's steps, and make the updates that are due."""
        buffer, plan, is_first = self._buffer, self._plan, self._done_in_stage == 0
        if plan.rollout and not self._rollout_so_far:
            buffer.clear()
        before = buffer.taken.copy()
        self._memory.refresh(np.concatenate([buffer.append(position, own) for position, own in enumerate(collected)]))
        self._done_in_stage += progress
        for position in range(len(collected)) if self._program.reach else ():
            self._declare(position)
        if plan.rollout:
            self._rollout_so_far = 0 if is_last else (self._rollout_so_far + progress) % plan.rollout
        if is_first or not self._rollout_so_far:
            self._weigh()
        if is_first:
            self._announce_stage()
        if not plan.rollout:
            earned = np.floor(np.maximum([before, buffer.taken] - np.array(self._warm_up), 0) * plan.updates_per_step)
            most = plan.round_steps if self._setup.spec.on_policy else progress
            self._train(np.diff(earned, axis=0)[0].astype(int), math.ceil(most * plan.updates_per_step) + 1)
        elif not self._rollout_so_far:
            self._learn_rollout()

    def _learn_rollout(self) -> None:
        assert isinstance(self._source, RolloutSource)
        algorithm: Any = self._algorithm
        self._source.notes = []
        for position in range(len(self._setup.seeds)):
            span = self._stage_rows(position)
            rollout = Batch.unpack(self._memory.table[span.start : span.stop], self._setup.spec)
            is_last = torch.from_numpy(self._buffer.ends(position)).to(self._setup.device)
            with torch.no_grad():
                notes = algorithm.annotate(self._executor.nets(position), rollout, is_last)
            self._source.notes.append({name: notes[name].float().cpu().numpy() for name in algorithm.notes})
        counts = algorithm.epochs * -(-np.append(self._buffer.held, self._plan.capacity) // algorithm.batch_size)
        self._train(counts[:-1], counts[-1])

    def _train(self, counts: Array, most: int) -> None:
        """Give each seed its own number of updates. What is drawn depends on `most`, and not on the others' numbers."""
        assert self._source is not None
        state, moment = self._executor.state, derive_seed(self._stage, self._done_in_stage)
        finished: dict[int, dict[str, Tensor]] = {}
        early = {count: np.flatnonzero(counts == count).tolist() for count in set(counts.tolist())}
        for done in range(counts.max()):
            for position in early.get(done, ()):  # the stack goes on without it, and it is put back afterwards
                finished[position] = {key: value.clone() for key, value in of_seed(state, position).items()}
            if done % BLOCK == 0:
                self._revise(f"update {done} after {self._done_in_stage} of stage")
                block = self._feed.load(self._feed.draw(self._source, moment, done // BLOCK, min(BLOCK, most - done)))
            next(block)
            self._executor.update()
            self._player_is_behind = True
        for position, own in finished.items():
            assign(of_seed(state, position), own)

    def _weigh(self) -> None:
        is_new, diverged = not self._weights or self._algorithm.on_policy, None
        self._weights += [{}] * (len(self._setup.seeds) - len(self._weights))
        for position, weights in enumerate(self._weights):
            if is_new or is_stale(weights, self._buffer, position):
                pool, diverged = self._pool(position), self.diverged() if diverged is None else diverged
                rows = pool.lengths[~pool.remembered].sum()
                self._weights[position] = with_span(weigh(pool, self._setup, diverged), self._buffer, position, rows)
                self._take_aim(position)

    def _declare(self, position: int) -> None:
        self._memory.declare(position, *self._buffer.trajectories(position))

    def _pool(self, position: int) -> Pool:
        if self._source is not None:
            self._declare(position)
        return super()._pool(position)

    def _stage_rows(self, position: int) -> range:
        if self._source is None:
            return super()._stage_rows(position)
        first = self._memory.first_new_row + self._buffer.row_of(position, self._buffer.oldest[position])
        return range(first, first + self._buffer.held[position])

    def _is_collecting(self) -> bool:
        return self._source is not None

    def _stage_length(self) -> int:
        return self._setup.spec.stage_episodes or super()._stage_length()

    def _transitions_held(self) -> Array:
        return super()._transitions_held() + self._buffer.held
