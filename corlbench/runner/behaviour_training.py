"""Training a behaviour policy online, as a stream of one online stage would."""

import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

import attrs
import gymnasium as gym
import torch

from corlbench.core.episodes import Episodes
from corlbench.core.learner import Learner, Scaling, Setup
from corlbench.core.stream import Online, Spec, Stage
from corlbench.data.behaviour import Behaviour, BehaviourPolicy, roll_out, uniform_behaviour
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.backend.hardware import one_core
from corlbench.envs.rollout import make_env
from corlbench.nn.modules import Dense
from corlbench.util.errors import InputError, at
from corlbench.util.settings import describe, positive

_CHECK_EPISODES = 10
_MEASURED_EPISODES = 50


@attrs.frozen(kw_only=True)
class PolicyTraining:
    env: str
    target_return: float | None = None
    """Stop at the first check where the policy, with its exploration noise, returns this much."""
    steps: int = attrs.field(default=1_000_000, validator=positive)
    check_every: int = attrs.field(default=10_000, validator=positive)
    seed: int = 0


def train_policy(
    settings: PolicyTraining, algorithm: Algorithm, report: Callable[[int, float], None]
) -> BehaviourPolicy:
    """Train, calling `report` with the step and mean return of each check, and measure the final policy."""
    envs = [make_env(settings.env) for _ in range(_MEASURED_EPISODES)]
    spec = Spec(envs[0].observation_space, envs[0].action_space, online_steps=(settings.steps,))
    unscaled = Scaling(observation_mean=0, observation_std=1, reward_scale=1)  # a behaviour's file holds no scales
    setup = Setup(spec=spec, seeds=(settings.seed,), scaling=unscaled, mode="compiled")
    with at(f"cannot train a policy for {settings.env}"):
        if not all(isinstance(space, gym.spaces.Box) for space in (spec.observation_space, spec.action_space)):
            raise InputError("it needs Box observations and actions")
        algorithm.check(setup)

    def played(behaviour: Behaviour, episodes: int, *purpose: int | str) -> Episodes:
        return Episodes.join(roll_out(behaviour, envs, range(episodes), settings.seed, *purpose))

    def returns(episodes: int, *purpose: int | str) -> Any:
        return played(_as_behaviour(learner, algorithm, spec), episodes, *purpose).returns

    online = Online(settings.steps, functools.partial(make_env, settings.env))
    stage = Stage(1, online, survey=lambda: played(uniform_behaviour(spec.action_space), 1, "survey"))
    with one_core():
        learner, steps, checked = algorithm.learner(setup), 0, 0
        for steps in learner.learn(stage) or ():
            if steps < settings.steps and steps // settings.check_every == checked // settings.check_every:
                continue
            mean, checked = returns(_CHECK_EPISODES, "check", steps).mean(), steps
            report(steps, mean)
            target = settings.target_return
            # Ten episodes can be lucky, so confirm on more.
            if target is not None and mean >= target and returns(_MEASURED_EPISODES, "confirm").mean() >= target:
                break
        measured = returns(_MEASURED_EPISODES, "measure")  # on episodes that had no say in stopping
    about = describe(settings) | {
        "algorithm": describe(algorithm),
        "steps_taken": steps,
        "mean_return": round(measured.mean(), 1),
        "std_return": round(measured.std(ddof=1), 1),
        "measured_episodes": _MEASURED_EPISODES,
        "corlbench": importlib.metadata.version("corlbench"),
    }
    return attrs.evolve(_as_behaviour(learner, algorithm, spec), about=about)


def _as_behaviour(learner: Learner, algorithm: Algorithm, spec: Spec) -> BehaviourPolicy:
    actor = algorithm.parts(spec)["actor"].module
    torch.nn.utils.vector_to_parameters(learner.policy_state()["tensors"]["actor/weights"][0], actor.parameters())
    dense = [layer for layer in actor.modules() if isinstance(layer, Dense)]
    layers = [(layer.weight[0].detach().numpy(), layer.bias[0, :, 0].detach().numpy()) for layer in dense]
    space: Any = spec.action_space
    return BehaviourPolicy(layers, space.low, space.high)
