"""The Learner that the engine makes of an algorithm: what happens around the updates of each stage."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Budget, Learner, Mode, Setup
from corlbench.core.stream import Stage
from corlbench.engine import measuring
from corlbench.engine.batch import Batch, raw_rows
from corlbench.engine.carrying import carry_over, copies_of_weights, take_aim
from corlbench.engine.executor import Executor, assign
from corlbench.engine.feed import BLOCK, Feed, Source
from corlbench.engine.interludes import Interludes
from corlbench.engine.memory import Memory
from corlbench.engine.nets import State, flatten
from corlbench.engine.player import EnginePlayer
from corlbench.engine.pool import Pool
from corlbench.engine.rescaling import Rescaling
from corlbench.engine.schedule import Snapshot
from corlbench.engine.strategy import defining, needs_of
from corlbench.engine.task_scaling import scaler_class
from corlbench.engine.update import Program
from corlbench.engine.views import StageView
from corlbench.engine.weighing import DatasetSource, Weights, checked, relabel, restored, saved, weigh
from corlbench.util.seeding import random_generator

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

_RECENT_ROWS = 512


class EngineLearner(Learner):
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self._setup = setup
        self._program = Program(algorithm, setup)
        self._memory = Memory(setup.seeds, setup.spec, setup.device)
        self._feed = Feed(self._program, setup, self._memory)
        self._executor = Executor(self._program, setup, self._feed.inputs)
        self._interludes = [Interludes(self._executor, setup, position) for position in range(len(setup.seeds))]
        self._scaler = scaler_class(setup.spec)(setup.spec, setup.scaling, algorithm.reward_centre)
        self._copies = copies_of_weights(self._executor)
        self._stage, self._done_in_stage = 0, 0
        self._stages, self._memory_budget = setup.stages, setup.budget
        self._weights: list[Weights] = []
        self._last_batches: list[Batch] = []
        """For diagnostics alone: a few of each seed's from the stage that has just ended."""
        self._tasks: list[int] = []
        """Of each stage so far."""
        self._rescaled = self._within_stage = False
        self._player, self._player_is_behind = EnginePlayer(algorithm, setup), True
        self.episodic = self._player.episodic

    @property
    def preparing_seconds(self) -> float:
        return self._executor.preparing_seconds

    @property
    def fell_back_to(self) -> Mode | None:
        return self._executor.fell_back_to

    def learn(self, stage: Stage) -> Iterator[int] | None:
        return self._learn_dataset(stage, self._setup.budget.updates_per_stage)

    def _learn_dataset(self, stage: Stage, updates: int) -> Iterator[int]:
        foresees = "future" in needs_of(self._setup.strategies)
        episodes = stage.future() if foresees and stage.future else _shared_episodes(stage)
        is_new = stage.index != self._stage  # otherwise this is a resumed stage
        if is_new:
            self._move_to(stage.task, episodes)
        self._memory.open_stage(stage.index, episodes, self._scaler, stage.task)
        if is_new:
            diverged = self.diverged()
            self._weights = [
                weigh(pool, self._setup, diverged) | relabel(pool, self._setup, diverged)
                for pool in map(self._pool, range(self._executor.width))
            ]
            self._start_stage(stage.index, stage.task)
            self._announce_stage()
            self._take_aim()
        self._feed.open_stage([own.get("rewards") for own in self._weights])
        source = DatasetSource(self._setup.seeds, self._memory, self._weights)
        self._within_stage, drawn = True, self._draw_block(source, updates)
        while drawn is not None:
            self._revise()
            for _ in self._feed.load(drawn):
                self._executor.update()
            self._done_in_stage += len(drawn["rows"])
            self._player_is_behind = True
            drawn = self._draw_block(source, updates)  # while a GPU is still at work on the last
            yield self._done_in_stage
        self._end_stage()

    def act(self, observations: Array) -> Array:
        return self._current_player().act(observations)

    def _current_player(self) -> EnginePlayer:
        if self._player_is_behind:
            self._player.load_policy_state(self.policy_state())
            self._player_is_behind = False
        return self._player

    def diverged(self) -> Sequence[int]:
        if self._setup.device == "meta":  # `plugin check` rehearses there, without numbers
            return []
        # A gradient whose square overflows freezes Adam without touching the weights, so look at both.
        watched = [value for key, value in self._executor.state.items() if key.endswith(("/weights", "/variance"))]
        finite = torch.stack([value.sum(1) for value in watched]).isfinite().all(0).tolist()
        return [seed for seed, healthy in zip(self._setup.seeds, finite, strict=True) if not healthy]

    def measurements(self, probe: Stage | None) -> Mapping[str, Array]:
        executor, held = self._executor, self._transitions_held()
        measured = {"memory_transitions": held}
        if probe is not None:
            rows = measuring.probe_rows(probe, self._setup, self._scaler)
            measured |= measuring.probed(executor, rows, self._scaler.of(probe.task).reward)
        return measured | measuring.sizes(executor, held * self._memory.table.shape[1] * self._memory.table.itemsize)

    def diagnostics(self, probe: Stage | None) -> Mapping[str, Array]:
        if probe is None:
            return measuring.diagnose(self._executor, self._recent_batches())
        batch = self._program.lone_batch(measuring.probe_rows(probe, self._setup, self._scaler))
        return measuring.diagnose(self._executor, [batch] * self._executor.width)

    def _recent_batches(self) -> list[Batch]:
        if not self._within_stage:
            return self._last_batches
        return [
            self._sample(own.position, random_generator(own.seed, "probe"), _RECENT_ROWS) for own in self._interludes
        ]

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": {key: value.to("cpu", copy=True) for key, value in self._executor.state.items()},
            "counters": [self._stage, self._done_in_stage, self._executor.updates],
            **self._scaler.state_dict(),
            "tasks": list(self._tasks),
            "rescaled": self._rescaled,
            "adapted_by": [place for place, strategy in enumerate(self._setup.strategies) if strategy.defines("adapt")],
            "copies": sorted(self._copies),
            "memory": self._memory.state_dict(),
            "feed": saved(self._weights),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        assign(self._executor.state, state["tensors"])
        self._stage, self._done_in_stage, self._executor.updates = state["counters"]
        self._tasks, self._rescaled = list(state.get("tasks", [0] * self._stage)), state.get("rescaled", False)
        self._scaler = type(self._scaler).from_state(self._setup.spec, state, self._program.algorithm.reward_centre)
        self._copies = set(state["copies"])
        self._memory.load_state_dict(state["memory"])
        self._weights = restored(state["feed"])
        self._player_is_behind = True

    def policy_state(self) -> dict[str, Any]:
        tensors = {}
        for key, value in self._executor.state.items():
            part, _, slot = key.partition("/")
            if self._program.acts_with(part) and not slot.startswith(("momentum", "variance", "strategy")):
                tensors[key] = value.to("cpu", copy=True)
                if slot == "by_task" and self._within_stage:
                    tensors[key][:, self._tasks[-1]] = tensors[f"{part}/weights"]
        return {"tensors": tensors, **self._scaler.state_dict()}

    def _transitions_held(self) -> Array:
        return self._memory.transitions(made_up=False)

    def _draw_block(self, source: Source, updates: int) -> State | None:
        left = updates - self._done_in_stage
        if left <= 0:
            return None
        return self._feed.draw(source, self._stage, self._done_in_stage // BLOCK, min(BLOCK, left))

    def _rescale(self, episodes: Episodes, task: int) -> None:
        """Widen the scales to cover a new stage, and carry the networks over to them."""
        old, is_new_task = self._scaler, bool(self._setup.spec.tasks) and task not in self._tasks
        if "fixed_scales" in needs_of(self._setup.strategies) and not is_new_task:
            return
        self._scaler = old.covering(episodes)
        if self._setup.spec.tasks:  # rewriting the weights for one task would spoil them for the others
            self._rescaled = not (is_new_task or old.of(task).observation.equals(self._scaler.of(task).observation))
            return
        self._copies |= copies_of_weights(self._executor)
        rescaling = Rescaling(old, self._scaler, self._program.horizon, self._setup.device)
        carry_over(self._executor, rescaling, self._copies, [own.position for own in self._healthy()])
        # Nothing says where a network reads the rewards of earlier steps, so those cannot be carried over.
        if self.episodic and self.episodic.remembers:
            self._rescaled = not old.reward.equals(self._scaler.reward)

    def _move_to(self, task: int, episodes: Episodes | None) -> None:
        """Leave the last stage for one of this task, whose scales must cover the episodes."""
        self._rescaled = False
        if self._stage:
            self._leave_stage_for(task)
        if episodes is not None and self._stage:
            self._rescale(episodes, task)
        elif episodes is not None:
            self._scaler = self._scaler.covering(episodes)
        self._player_is_behind = True

    def _leave_stage_for(self, task: int) -> None:
        for seed in self._healthy():
            for batch in seed.made_up_rows(self._tasks):
                self._memory.add_made_up(seed.position, raw_rows(batch, self._setup.spec, self._scaler))
            seed.switch_to(task)
        state = self._executor.state
        # Where tasks have weights of their own, a new one has no previous policy.
        state["has_snapshot"].fill_(task in self._tasks or not defining("weights_for", self._setup.strategies))
        for item in self._program.schedule:
            if isinstance(item, Snapshot):
                state[f"{item.part}/snapshot"].copy_(state[f"{item.part}/weights"])

    def _start_stage(self, index: int, task: int) -> None:
        if self._stage > 0 and defining("restart", self._setup.strategies):
            for seed in self._healthy():
                seed.restart(index)
        self._stage, self._done_in_stage = index, 0
        self._tasks.append(task)

    def _announce_stage(self) -> None:
        for seed in self._healthy():
            seed.begin_stage(functools.partial(self._stage_view, seed, "start of stage"))

    def _revise(self, moment: str | None = None) -> None:
        moment = moment or f"update {self._done_in_stage} of stage"
        for seed in self._healthy() if defining("revise", self._setup.strategies) else ():
            seed.revise(functools.partial(self._stage_view, seed, moment))

    def _end_stage(self) -> None:
        self._revise()
        healthy, needs = self._healthy(), needs_of(self._setup.strategies)
        priorities: list[Array | None] = [None] * len(self._setup.seeds)
        for seed in healthy:
            seed.end_stage(functools.partial(self._stage_view, seed, "end of stage"))
            if "memory" in needs:
                priorities[seed.position] = self._priorities(self._pool(seed.position))
        self._take_aim()
        self._last_batches = self._recent_batches()
        self._memory.close_stage(priorities, Budget() if "all_data" in needs else self._memory_budget)
        self._within_stage, self._player_is_behind = False, True

    def _healthy(self) -> list[Interludes]:
        diverged = self.diverged()
        return [own for own in self._interludes if own.seed not in diverged]

    def _stage_view(self, seed: Interludes, moment: str, part: str) -> StageView:
        key = (seed.seed, moment, self._stage, part)
        return StageView(
            index=self._stage,
            stages=self._stages,
            task=self._tasks[-1],
            progress=self._done_in_stage / self._stage_length(),
            updates=self._executor.updates,
            rescaled=self._rescaled,
            online=self._is_collecting(),
            fresh_weights=lambda: flatten(self._program.fresh_parts(*key)[part].module).to(self._setup.device),
            pool=functools.partial(self._pool, seed.position),
            sample=functools.partial(self._sample, seed.position),
            key=key,
        )

    def _is_collecting(self) -> bool:
        return False

    def _stage_length(self) -> int:
        return self._setup.length_of(self._stage)

    def _stage_rows(self, position: int) -> range:
        return self._memory.stage_rows(position)

    def _sample(self, position: int, random: np.random.Generator, count: int) -> Batch:
        return self._feed.sample(position, self._stage_rows(position), random, count)

    def _take_aim(self, *positions: int) -> None:
        if self._program.acts and self._program.acts.aim is not None:
            for position in positions or range(self._executor.width):
                take_aim(self._executor, position, self._pool(position), self._scaler)

    def _priorities(self, pool: Pool) -> Array:
        choosers = defining("priorities", self._setup.strategies)
        if not choosers:
            return pool.lottery()
        return checked(choosers[0].priorities(pool), len(pool.lengths), "priorities", "trajectory")

    def _pool(self, position: int) -> Pool:
        q = functools.partial(measuring.values, self._executor, "critic", position)
        return self._memory.pool(position, q if self._program.has_q else None)


def _shared_episodes(stage: Stage) -> Episodes:
    if not isinstance(stage.episodes, Episodes):
        raise TypeError("an offline algorithm needs a stream whose stages hold one dataset for all seeds")
    return stage.episodes
