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
from corlbench.engine.batch import Batch, RawTransitions, scaled_table
from corlbench.engine.executor import Executor, assign, of_seed
from corlbench.engine.feed import Feed, checked
from corlbench.engine.memory import Memory, Pool
from corlbench.engine.nets import State, flatten
from corlbench.engine.player import EnginePlayer
from corlbench.engine.rescaling import Rescaling
from corlbench.engine.scaling import Scaler
from corlbench.engine.schedule import Role, Snapshot
from corlbench.engine.strategy import StrategyState, defining, needs_of
from corlbench.engine.update import Program, optimiser_at_rest, strategy_changes, with_prefix
from corlbench.engine.views import PartView, StageView, inputs_of
from corlbench.util.seeding import random_generator

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

BLOCK = 50
"""Updates whose random numbers are drawn together. The runner regains control between blocks."""
PROBE_ROWS = 2048


class EngineLearner(Learner):
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self._setup = setup
        self._program = Program(algorithm, setup)
        self._memory = Memory(setup.seeds, setup.spec, setup.device)
        self._feed = Feed(algorithm, setup, self._memory)
        self._executor = Executor(self._program, setup, self._feed.inputs)
        self._scaler = Scaler(setup.spec, setup.scaling, algorithm.reward_centre)
        self._copies = self._copies_of_weights()
        self._stage, self._done_in_stage = 0, 0
        self._player, self._player_is_behind = EnginePlayer(algorithm, setup), True

    @property
    def preparing_seconds(self) -> float:
        return self._executor.preparing_seconds

    @property
    def fell_back_to(self) -> Mode | None:
        return self._executor.fell_back_to

    def learn(self, stage: Stage) -> Iterator[int]:
        episodes = _shared_episodes(stage)
        is_new = stage.index != self._stage  # otherwise this is a resumed stage
        if self._stage == 0:
            self._scaler = self._scaler.covering(episodes)
        elif is_new:
            self._take_snapshots()
            self._rescale(episodes)
        self._memory.open_stage(stage.index, episodes, self._scaler)
        if is_new:
            self._begin_stage(stage.index)
        self._feed.open_stage()
        drawn = self._draw_block()
        while drawn is not None:
            for _ in self._feed.load(drawn):
                self._executor.update()
            self._done_in_stage += len(drawn["rows"])
            self._player_is_behind = True
            drawn = self._draw_block()  # while a GPU is still at work on the last
            yield self._done_in_stage
        self._end_stage()
        self._player_is_behind = True

    def act(self, observations: Array) -> Array:
        if self._player_is_behind:
            self._player.load_policy_state(self.policy_state())
            self._player_is_behind = False
        return self._player.act(observations)

    def diverged(self) -> Sequence[int]:
        if self._setup.device == "meta":  # `plugin check` rehearses there, without numbers
            return []
        # A gradient whose square overflows freezes Adam without touching the weights, so look at both.
        watched = [value for key, value in self._executor.state.items() if key.endswith(("/weights", "/variance"))]
        finite = torch.stack([value.sum(1) for value in watched]).isfinite().all(0).tolist()
        return [seed for seed, healthy in zip(self._setup.seeds, finite, strict=True) if not healthy]

    def measurements(self, probe: Stage | None) -> Mapping[str, Array]:
        measured = {"memory_transitions": self._memory.transitions()}
        if probe is not None:
            every = RawTransitions(_shared_episodes(probe), self._setup.spec)
            raw = every[np.arange(0, len(every), -(-len(every) // PROBE_ROWS))]
            rows = scaled_table([raw], self._setup.spec, self._scaler).to(self._setup.device)
            reward = self._scaler.reward
            columns: dict[str, Role] = {"probe_q": "critic", "probe_v": "value"}
            for column, role in columns.items():
                if any(part.role == role for part in self._program.parts.values()):
                    means = [self._estimate(role, i, rows).mean().item() for i in range(len(self._setup.seeds))]
                    measured[column] = reward.unit * means + reward.origin * self._horizon
        return measured

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": {key: value.to("cpu", copy=True) for key, value in self._executor.state.items()},
            "counters": [self._stage, self._done_in_stage, self._executor.updates],
            **self._scaler.state_dict(),
            "copies": sorted(self._copies),
            "memory": self._memory.state_dict(),
            "feed": self._feed.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        assign(self._executor.state, state["tensors"])
        self._stage, self._done_in_stage, self._executor.updates = state["counters"]
        self._scaler = Scaler.from_state(self._setup.spec, state, self._program.algorithm.reward_centre)
        self._copies = set(state["copies"])
        self._memory.load_state_dict(state["memory"])
        self._feed.load_state_dict(state["feed"])
        self._player_is_behind = True

    def policy_state(self) -> dict[str, Any]:
        prefix = "actor/" if self._program.algorithm.acts_by_actor_alone else ""
        tensors = {
            key: value.to("cpu", copy=True)
            for key, value in self._executor.state.items()
            if key.startswith(prefix) and not (key.endswith(("/momentum", "/variance")) or "/strategy" in key)
        }
        return {"tensors": tensors, **self._scaler.state_dict()}

    @property
    def _horizon(self) -> float:
        """What a reward of 1 at every step is worth, or 0 where the algorithm does not say."""
        discount = getattr(self._program.algorithm, "discount", 1)
        return 1 / (1 - discount) if discount < 1 else 0.0

    def _draw_block(self) -> State | None:
        left = self._setup.budget.updates_per_stage - self._done_in_stage
        return self._feed.draw(self._stage, self._done_in_stage // BLOCK, min(BLOCK, left)) if left > 0 else None

    def _copies_of_weights(self) -> set[str]:
        """The keys of the strategies' tensors that now equal their part's weights."""
        state = self._executor.state
        return {
            key
            for name in self._program.parts
            for key, value in state.items()
            if key.startswith(f"{name}/strategy") and _same(value, state[f"{name}/weights"])
        }

    def _rescale(self, episodes: Episodes) -> None:
        """Widen the scales to cover a new stage, and carry the networks over to them."""
        if "fixed_scales" in needs_of(self._setup.strategies):
            return
        old, self._scaler = self._scaler, self._scaler.covering(episodes)
        self._copies |= self._copies_of_weights()
        rescaling, diverged = Rescaling(old, self._scaler, self._horizon, self._setup.device), self.diverged()
        for position, seed in enumerate(self._setup.seeds):
            state, nets = of_seed(self._executor.state, position), self._executor.nets(position)
            for name, part in self._program.parts.items():
                if seed not in diverged and rescaling.affects(part.role):
                    training = {f"{name}/weights", f"{name}/target"}
                    kept = {f"{name}/snapshot", *(key for key in self._copies if key.startswith(f"{name}/"))}
                    for key in (training | kept) & state.keys():
                        state[key].copy_(rescaling.carry(nets.network(name), part.role, state[key], key in training))
                    # Adam's averages are of gradients in the old units. Its count of steps stays, so that it takes
                    # the long first steps that it would take on meeting wider data under fixed scales.
                    state[f"{name}/momentum"].zero_()
                    state[f"{name}/variance"].zero_()

    def _take_snapshots(self) -> None:
        state = self._executor.state
        state["has_snapshot"].fill_(1)
        for item in self._program.schedule:
            if isinstance(item, Snapshot):
                state[f"{item.part}/snapshot"].copy_(state[f"{item.part}/weights"])

    def _begin_stage(self, index: int) -> None:
        diverged = self.diverged()
        self._feed.weigh(self._pools(), diverged)
        if self._stage > 0 and defining("restart", self._setup.strategies):
            for position, seed in enumerate(self._setup.seeds):
                if seed not in diverged:
                    self._restart(position, seed, index)
        self._stage, self._done_in_stage = index, 0

    def _restart(self, position: int, seed: int, stage: int) -> None:
        state, nets = of_seed(self._executor.state, position), self._executor.nets(position)
        for name, part in self._program.fresh_parts(seed, "weights", stage).items():
            for _, strategy in self._program.acting(name, "restart"):
                fresh = flatten(part.module).to(self._setup.device)
                weights = strategy.restart(self._program.view(name, state, nets=nets), fresh)
                copies = {key: weights for key in (f"{name}/weights", f"{name}/target") if key in state}
                assign(state, copies | optimiser_at_rest(name, weights))
                if f"{name}/snapshot" in state and torch.equal(weights, fresh):  # it has no previous stage
                    assign(state, {f"{name}/snapshot": fresh, "has_snapshot": fresh.new_zeros(())})

    def _end_stage(self) -> None:
        diverged, pools = self.diverged(), self._pools()
        for position, pool in enumerate(pools):
            if pool.seed not in diverged:
                for name in self._program.parts:
                    self._end_part(name, position, pool)
        needs = needs_of(self._setup.strategies)
        priorities = [
            self._priorities(pool) if "memory" in needs and pool.seed not in diverged else None for pool in pools
        ]
        self._memory.close_stage(priorities, Budget() if "all_data" in needs else self._setup.budget)

    def _end_part(self, name: str, position: int, pool: Pool) -> None:
        state = of_seed(self._executor.state, position)

        def arguments(prefix: str) -> tuple[PartView, StrategyState, StageView]:
            random = random_generator(pool.seed, "end of stage", self._stage, name)
            stage = StageView(self._stage, pool, self._memory.stage_rows, self._setup.spec, random)
            return (
                self._program.view(name, state, nets=self._executor.nets(position)),
                with_prefix(prefix, state),
                stage,
            )

        for prefix, strategy in self._program.acting(name, "settle"):
            assign(state, {f"{name}/weights": strategy.settle(*arguments(prefix))})
        for prefix, strategy in self._program.acting(name, "end_stage"):
            assign(state, strategy_changes(prefix, state, strategy.end_stage(*arguments(prefix))))

    def _priorities(self, pool: Pool) -> Array:
        choosers = defining("priorities", self._setup.strategies)
        if not choosers:
            return pool.lottery()
        return checked(choosers[0].priorities(pool), len(pool.lengths), "priorities", "trajectory")

    def _pools(self) -> list[Pool]:
        positions = range(len(self._setup.seeds))
        return [self._memory.pool(i, functools.partial(self._estimate, "critic", i)) for i in positions]

    def _estimate(self, role: Role, position: int, rows: Tensor) -> Tensor:
        """Q or V for each row, averaged over an ensemble's members."""
        name = next((name for name, part in self._program.parts.items() if part.role == role), None)
        if name is None:
            raise ValueError('the algorithm has no critic; a strategy that uses Q must list "q" in `needs`')
        with torch.no_grad():
            values = self._executor.nets(position).call(name, *inputs_of(role, Batch.unpack(rows, self._setup.spec)))
        return values.reshape(-1, len(rows)).mean(0)


def _same(first: Tensor, second: Tensor) -> bool:
    """Whether they are equal for any seed. Weights that are all 0 cannot be told from other zeros."""
    return first.shape == second.shape and not first.is_meta and bool(((first == second).all(1) & second.any(1)).any())


def _shared_episodes(stage: Stage) -> Episodes:
    if not isinstance(stage.episodes, Episodes):
        raise TypeError("an offline algorithm needs a stream whose stages hold one dataset for all seeds")
    return stage.episodes
