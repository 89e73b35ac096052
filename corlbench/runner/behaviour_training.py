"""Training a behaviour policy online, with the registered `sac-n` on the same engine as everything else."""

import copy
import importlib.metadata
from collections.abc import Callable
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import torch

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Scaling, Setup
from corlbench.core.stream import Spec
from corlbench.data.behaviour import Behaviour, BehaviourPolicy, roll_out, uniform_behaviour
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.backend.hardware import one_core
from corlbench.engine.batch import RawTransitions, row_size, scaled_table
from corlbench.engine.executor import Executor
from corlbench.engine.feed import input_buffers
from corlbench.engine.sampling import draw_noise
from corlbench.engine.scaling import Scaler
from corlbench.engine.update import Program
from corlbench.envs.rollout import make_env
from corlbench.nn.modules import Dense
from corlbench.util.errors import InputError, at
from corlbench.util.seeding import derive_seed, random_generator
from corlbench.util.settings import between, describe, positive

_STEPS_PER_ROUND = 50
_CHECK_EPISODES = 10
_MEASURED_EPISODES = 50


@attrs.frozen(kw_only=True)
class PolicyTraining:
    env: str
    target_return: float | None = None
    """Stop at the first check where the policy, with its exploration noise, returns this much."""
    steps: int = attrs.field(default=1_000_000, validator=positive)
    random_steps: int = attrs.field(default=5_000, validator=between(0))
    check_every: int = attrs.field(default=10_000, validator=positive)
    seed: int = 0


def train_policy(
    settings: PolicyTraining, algorithm: Algorithm, report: Callable[[int, float], None]
) -> BehaviourPolicy:
    """Train, calling `report` with the step and mean return of each check, and measure the final policy."""
    with one_core():
        trainer = _Trainer(settings, algorithm)
        envs = [make_env(settings.env) for _ in range(_MEASURED_EPISODES)]

        def returns(episodes: int, *purpose: int | str) -> Any:
            played = roll_out(trainer.policy(), envs, range(episodes), settings.seed, *purpose)
            return Episodes.join(played).returns

        while trainer.steps < settings.steps:
            trainer.advance(min(trainer.steps + settings.check_every, settings.steps))
            mean = returns(_CHECK_EPISODES, "check", trainer.steps).mean()
            report(trainer.steps, mean)
            target = settings.target_return
            # Ten episodes can be lucky, so confirm on more.
            if target is not None and mean >= target and returns(_MEASURED_EPISODES, "confirm").mean() >= target:
                break
        measured = returns(_MEASURED_EPISODES, "measure")  # on episodes that had no say in stopping
    about = describe(settings) | {
        "algorithm": describe(algorithm),
        "steps_taken": trainer.steps,
        "mean_return": round(measured.mean(), 1),
        "std_return": round(measured.std(ddof=1), 1),
        "measured_episodes": _MEASURED_EPISODES,
        "corlbench": importlib.metadata.version("corlbench"),
    }
    return attrs.evolve(trainer.policy(), about=about)


class _Trainer:
    """Alternates rounds of environment steps with as many updates."""

    def __init__(self, settings: PolicyTraining, algorithm: Algorithm) -> None:
        self.steps = 0
        self._settings, self._algorithm = settings, algorithm
        self._env = make_env(settings.env)
        self._spec = Spec(self._env.observation_space, self._env.action_space)
        with at(f"cannot train a policy for {settings.env}"):
            if not all(isinstance(space, gym.spaces.Box) for space in attrs.astuple(self._spec)[:2]):
                raise InputError("it needs Box observations and actions")
            self._scaler = Scaler(self._spec, Scaling(observation_mean=0, observation_std=1, reward_scale=1))
        setup = Setup(spec=self._spec, seeds=(settings.seed,), mode="compiled")
        program = Program(algorithm, setup)
        self._executor = Executor(program, setup, input_buffers(program, setup))
        self._table = torch.empty(settings.steps, row_size(self._spec))
        self._random = random_generator(settings.seed, "online")
        self._observation = self._env.reset(seed=derive_seed(settings.seed, "online"))[0]

    def advance(self, until: int) -> None:
        while self.steps < until:
            steps, warming_up = (min(_STEPS_PER_ROUND, until - self.steps), self.steps < self._settings.random_steps)
            behaviour = uniform_behaviour(self._spec.action_space) if warming_up else self.policy()
            goal = self.steps + steps
            while self.steps < goal:
                self._collect(behaviour, goal - self.steps)
            if not warming_up:
                self._update(steps)

    def policy(self) -> BehaviourPolicy:
        actor = copy.deepcopy(self._executor.program.parts["actor"].module)
        torch.nn.utils.vector_to_parameters(self._executor.state["actor/weights"][0].clone(), actor.parameters())
        dense = [layer for layer in actor.modules() if isinstance(layer, Dense)]
        layers = [(layer.weight[0].detach().numpy(), layer.bias[0, :, 0].detach().numpy()) for layer in dense]
        space: Any = self._spec.action_space
        return BehaviourPolicy(layers, space.low, space.high)

    def _collect(self, behaviour: Behaviour, most: int) -> None:
        """Store up to `most` steps of the episode in progress."""
        observations, rewards = [self._observation], []
        actions: list[Array] = []
        terminated = truncated = False
        while len(actions) < most and not (terminated or truncated):
            actions.append(behaviour(observations[-1][None], [self._random])[0])
            observation, reward, terminated, truncated, _ = self._env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        piece = Episodes.single(np.array(observations), np.array(actions), np.array(rewards), terminated)
        rows = scaled_table([RawTransitions(piece, self._spec)], self._spec, self._scaler)
        self._table[self.steps : self.steps + len(actions)] = rows
        self.steps += len(actions)
        self._observation = self._env.reset()[0] if terminated or truncated else observations[-1]

    def _update(self, updates: int) -> None:
        shape, inputs = (updates, self._algorithm.batch_size), self._executor.inputs
        drawn = draw_noise(self._algorithm.noise(self._spec), shape, self._settings.seed, "noise", self.steps)
        drawn["rows"] = self._table[torch.from_numpy(self._random.integers(self.steps, size=shape))]
        for update in range(updates):
            for key, values in drawn.items():
                inputs[key].copy_(values[update])
            self._executor.update()
