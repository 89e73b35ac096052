"""The Learner that the engine makes of an algorithm: what happens around the updates of each stage."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Budget, Learner, Mode, Setup
from corlbench.core.stream import Stage
from corlbench.engine.batch import Batch, RawTransitions, raw_rows, scaled_table
from corlbench.engine.diagnostics import diagnose
from corlbench.engine.executor import Executor, assign, of_seed
from corlbench.engine.feed import BLOCK, Feed, Source
from corlbench.engine.interludes import Interludes
from corlbench.engine.memory import Memory
from corlbench.engine.nets import State, flatten
from corlbench.engine.player import EnginePlayer
from corlbench.engine.pool import Pool
from corlbench.engine.rescaling import Rescaling
from corlbench.engine.schedule import Role, Snapshot
from corlbench.engine.strategy import defining, needs_of
from corlbench.engine.task_scaling import scaler_class
from corlbench.engine.update import Program
from corlbench.engine.views import StageView
from corlbench.engine.weighing import DatasetSource, Weights, checked, restored, saved, weigh
from corlbench.engine.windows import rows_around
from corlbench.util.seeding import random_generator

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

PROBE_ROWS, _RECENT_ROWS = 2048, 512


class EngineLearner(Learner):
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self._setup = setup
        self._program = Program(algorithm, setup)
        self._memory = Memory(setup.seeds, setup.spec, setup.device)
        self._feed = Feed(self._program, setup, self._memory)
        self._executor = Executor(self._program, setup, self._feed.inputs)
        self._interludes = [Interludes(self._executor, setup, position) for position in range(len(setup.seeds))]
        self._scaler = scaler_class(setup.spec)(setup.spec, setup.scaling, algorithm.reward_centre)
        self._copies = self._copies_of_weights()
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
        episodes = _shared_episodes(stage)
        is_new = stage.index != self._stage  # otherwise this is a resumed stage
        if is_new:
            self._move_to(stage.task, episodes)
        self._memory.open_stage(stage.index, episodes, self._scaler, stage.task)
        if is_new:
            diverged = self.diverged()
            self._weights = [weigh(self._pool(own.position), self._setup, diverged) for own in self._interludes]
            self._start_stage(stage.index, stage.task)
            self._announce_stage()
            self._take_aim()
        self._feed.open_stage()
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
        measured = {"memory_transitions": self._transitions_held()}
        if probe is not None:
            rows = self._probe_rows(probe)
            reward = self._scaler.of(probe.task).reward
            columns: dict[str, Role] = {"probe_q": "critic", "probe_v": "value"}
            for column, role in columns.items():
                if any(part.role == role for part in self._program.parts.values()):
                    means = [self._estimate(role, i, rows).mean().item() for i in range(len(self._setup.seeds))]
                    measured[column] = reward.unit * means + reward.origin * self._horizon
        return measured | self._sizes()

    def diagnostics(self, probe: Stage | None) -> Mapping[str, Array]:
        if probe is None:
            return diagnose(self._executor, self._recent_batches())
        return diagnose(self._executor, [self._lone_batch(self._probe_rows(probe))] * len(self._interludes))

    def _lone_batch(self, rows: Tensor) -> Batch:
        return self._program.batch(rows, None, self._program.noise_for(len(rows), self._setup.device, 0))

    def _probe_rows(self, probe: Stage) -> Tensor:
        every = RawTransitions(probe.survey() if probe.survey else _shared_episodes(probe), self._setup.spec)
        raw = every[np.arange(0, len(every), -(-len(every) // PROBE_ROWS))]
        return scaled_table([raw], self._setup.spec, self._scaler).to(self._setup.device)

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

    @property
    def _horizon(self) -> float:
        """What a reward of 1 at every step is worth, or 0 where the algorithm does not say."""
        discount = getattr(self._program.algorithm, "discount", 1)
        return 1 / (1 - discount) if discount < 1 else 0.0

    def _sizes(self) -> dict[str, Array]:
        """The algorithm's trained weights, and the bytes that are kept of the past besides."""
        weights, kept = 0, 0
        for key, value in self._executor.state.items():
            part, _, slot = key.partition("/")
            if slot == "weights" and part not in self._program.strategies_parts:
                weights += value[0].numel()
            elif slot.startswith(("weights", "snapshot", "strategy")):
                kept += value[0].nbytes
        rows = self._transitions_held() * self._memory.table.shape[1] * self._memory.table.itemsize
        return {"weights": np.full(len(rows), weights), "stored_bytes": kept + rows}

    def _transitions_held(self) -> Array:
        return self._memory.transitions(made_up=False)

    def _draw_block(self, source: Source, updates: int) -> State | None:
        left = updates - self._done_in_stage
        return (
            self._feed.draw(source, self._stage, self._done_in_stage // BLOCK, min(BLOCK, left)) if left > 0 else None
        )

    def _copies_of_weights(self) -> set[str]:
        """The keys of the strategies' tensors that now equal their part's weights."""
        state = self._executor.state
        return {
            key
            for name in self._program.parts
            for key, value in state.items()
            if key.startswith(f"{name}/strategy") and _same(value, state[f"{name}/weights"])
        }

    def _rescale(self, episodes: Episodes, task: int) -> None:
        """Widen the scales to cover a new stage, and carry the networks over to them."""
        old, is_new_task = self._scaler, bool(self._setup.spec.tasks) and task not in self._tasks
        if "fixed_scales" in needs_of(self._setup.strategies) and not is_new_task:
            return
        self._scaler = old.covering(episodes)
        if self._setup.spec.tasks:  # rewriting the weights for one task would spoil them for the others
            self._rescaled = not (is_new_task or old.of(task).observation.equals(self._scaler.of(task).observation))
            return
        self._copies |= self._copies_of_weights()
        # Nothing says where a network reads the rewards of earlier steps, so those cannot be carried over.
        self._rescaled = bool(self._program.acts and self._program.acts.carry) and not old.reward.equals(
            self._scaler.reward
        )
        rescaling, diverged = Rescaling(old, self._scaler, self._horizon, self._setup.device), self.diverged()
        for position, seed in enumerate(self._setup.seeds):
            state, nets = of_seed(self._executor.state, position), self._executor.nets(position)
            for name, part in self._program.parts.items():
                if seed not in diverged and rescaling.affects(part.role):
                    network = self._program.called_by_role(name, nets.network(name))
                    training = {f"{name}/weights", f"{name}/target"}
                    kept = {f"{name}/snapshot", *(key for key in self._copies if key.startswith(f"{name}/"))}
                    for key in (training | kept) & state.keys():
                        state[key].copy_(rescaling.carry(network, part.role, state[key], key in training))
                    # Adam's averages are of gradients in the old units. Its count of steps stays, so that it takes
                    # the long first steps that it would take on meeting wider data under fixed scales.
                    state[f"{name}/momentum"].zero_()
                    state[f"{name}/variance"].zero_()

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
        if defining("revise", self._setup.strategies):
            for seed in self._healthy():
                seed.revise(
                    functools.partial(self._stage_view, seed, moment or f"update {self._done_in_stage} of stage")
                )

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
            fresh_weights=lambda: flatten(self._program.fresh_parts(*key)[part].module).to(self._setup.device),
            pool=functools.partial(self._pool, seed.position),
            sample=functools.partial(self._sample, seed.position),
            key=key,
        )

    def _stage_length(self) -> int:
        return self._setup.length_of(self._stage)

    def _stage_rows(self, position: int) -> range:
        return self._memory.stage_rows(position)

    def _sample(self, position: int, random: np.random.Generator, count: int) -> Batch:
        program, device, span = self._program, self._setup.device, self._stage_rows(position)
        rows, places = span.start + random.integers(len(span), size=count), None
        if program.reach:
            places = torch.from_numpy(self._memory.places(position, rows))
            rows = rows_around(rows, places.numpy(), program.reach)
        noise = program.noise_for(count, device, int(random.spawn(1)[0].integers(2**62)))
        table = self._memory.table[torch.from_numpy(rows).to(device)]
        return program.batch(table, None if places is None else places.to(device), noise)

    def _take_aim(self, positions: Sequence[int] | None = None) -> None:
        """Put the return that the algorithm aims at into the present units."""
        acting, state, spec = self._program.acts, self._executor.state, self._setup.spec
        if acting is None or acting.aim is None:
            return
        task = self._tasks[-1] if spec.tasks else 0
        scale = self._scaler.of(task).reward
        for position in range(len(self._interludes)) if positions is None else positions:
            pool, record = self._pool(position), state["records"][position, task]
            seen = [pool.returns[~pool.remembered].max(), pool.lengths[~pool.remembered].max()]
            record.copy_(torch.maximum(record, record.new_tensor(seen)))
            aim = record[0] if acting.aim == "best" else acting.aim
            state["aims"][position, task] = (aim - record[1] * scale.origin.item()) * scale.factor.item()

    def _priorities(self, pool: Pool) -> Array:
        choosers = defining("priorities", self._setup.strategies)
        if not choosers:
            return pool.lottery()
        return checked(choosers[0].priorities(pool), len(pool.lengths), "priorities", "trajectory")

    def _pool(self, position: int) -> Pool:
        has_q = any(part.role == "critic" for part in self._program.parts.values())
        return self._memory.pool(position, functools.partial(self._estimate, "critic", position) if has_q else None)

    def _estimate(self, role: Role, position: int, rows: Tensor) -> Tensor:
        """Q or V for each row, averaged over an ensemble's members."""
        name = next(name for name, part in self._program.parts.items() if part.role == role)
        with torch.no_grad():
            values = self._executor.nets(position).call(
                name, *self._program.parts[name].inputs_of(self._lone_batch(rows))
            )
        return values.reshape(-1, len(rows)).mean(0)


def _same(first: Tensor, second: Tensor) -> bool:
    """Whether they are equal for any seed. Weights that are all 0 cannot be told from other zeros."""
    return first.shape == second.shape and not first.is_meta and bool(((first == second).all(1) & second.any(1)).any())


def _shared_episodes(stage: Stage) -> Episodes:
    if not isinstance(stage.episodes, Episodes):
        raise TypeError("an offline algorithm needs a stream whose stages hold one dataset for all seeds")
    return stage.episodes
