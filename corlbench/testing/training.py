"""Checks of algorithms and strategies."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import torch

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Scaling
from corlbench.core.stream import Policy
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.strategy import Strategy, needs_of
from corlbench.testing.blame import place_in_plugin
from corlbench.testing.subject import MEMORY, Nonconformance, Subject
from corlbench.util.errors import InputError, did_you_mean, summary

_ROUNDING = 2e-3
_FAMILIES: dict[str, dict[str, Any]] = {
    "replay": {},
    "ewc": {"samples": 8},
    "si": {},
    "lwf": {},
    "agem": {},
    "redo": {"every": 1},
    "shrink-perturb": {},
}


def _agree(first: Array, second: Array, tolerance: float) -> bool:
    return bool(np.allclose(first, second, rtol=0, atol=tolerance))


def stacks(subject: Subject) -> None:
    plain, stacked = subject.reference, subject.train(mode="stacked")
    if stacked.warnings:
        raise Nonconformance(
            f"it cannot be stacked, which is several times slower. Use torch.where for a choice. {stacked.warnings[0]}"
        )
    if not _agree(plain.actions, stacked.actions, _ROUNDING):
        raise Nonconformance(
            "stacked seeds learn something else than plain ones. Code that runs in each update is traced once, so "
            "keep what changes in `state`, not in Python values, and take random numbers from `batch.noise`"
        )


def resumes(subject: Subject) -> None:
    if not _agree(subject.reference.actions, subject.train(resumed=True).actions, 1e-7):
        raise Nonconformance(
            "a resumed run differs from an unbroken one. Keep all that it carries along in `state` (or `state_dict`), "
            "not on the object, and draw from `cb.random_generator(seed, …)`, not from a global generator"
        )


def keeps_seeds_apart(subject: Subject) -> None:
    together, alone = subject.reference.actions, subject.train(seeds=(1,)).actions
    if not _agree(together[1], alone[0], _ROUNDING if subject.job.setup.spec.on_policy else 1e-6):
        raise Nonconformance(
            "a seed learns something else alone than beside another. Share nothing between seeds, such as an "
            "attribute or a global generator; draw from `cb.random_generator(seed, …)`"
        )


def forgets_each_episode(subject: Subject) -> None:
    if not _agree(subject.reference.actions, subject.reference.again, 1e-7):
        raise Nonconformance(
            "it acts otherwise when the same episode is played again, so state leaks from one to the next. Take noise "
            "and memory from `act_in_episode`'s moment, or in an Agent, clear what it remembers in `begin`"
        )


def works_with_strategies(subject: Subject) -> None:
    """One of each family, unless it is refused for a stated reason."""
    job = subject.job
    if not isinstance(job.method, Algorithm):
        return
    for name, settings in _FAMILIES.items():
        setup = attrs.evolve(
            job.setup, seeds=(0,), mode="plain", budget=attrs.evolve(job.setup.budget, updates_per_stage=2)
        )
        setup = attrs.evolve(setup, strategies=(subject.registry.get("strategy", name)(**settings),))
        try:
            job.method.check(setup)
        except InputError:
            continue
        try:
            learner = job.method.learner(setup)
            for index in (1, 2):
                list(learner.learn(job.stream.stage(index, Policy(setup.seeds, learner.act))) or ())
        except Exception as error:
            raise Nonconformance(
                f"with the strategy {name} it raised {summary(error)}{place_in_plugin(error)}. A part that takes other "
                "inputs than its role's must declare them, as Part(..., inputs=lambda batch: (...))"
            ) from error


def stays_on_the_device(subject: Subject) -> None:
    """Torch's meta device stands in for a GPU. Its tensors hold no numbers, so the check ends where one is read."""
    job = subject.job
    if not isinstance(job.method, Algorithm):
        return
    unscaled = Scaling(observation_mean=0, observation_std=1, reward_scale=1)
    budget = attrs.evolve(job.setup.budget, updates_per_stage=2)
    setup = attrs.evolve(job.setup, device="meta", mode="plain", scaling=unscaled, budget=budget)
    try:
        learner = job.method.learner(setup)
        for index in (1, 2):
            list(learner.learn(job.stream.stage(index, Policy(setup.seeds, learner.act))) or ())
    except (RuntimeError, TypeError) as error:
        if "device" in str(error):
            raise Nonconformance(
                f"it would fail on a GPU{place_in_plugin(error)}. Make tensors on the device of those at hand, as with "
                f"`device=batch.reward.device`, and call `.cpu()` before `.numpy()`. Without a GPU: {summary(error)}"
            ) from error


def keeps_to_the_memory_budget(subject: Subject) -> None:
    job = subject.job
    if job.setup.spec.online:  # where it has no data in common with the check
        return
    if "all_data" in needs_of(job.setup.strategies):
        raise Nonconformance(
            'it needs "all_data", which ignores the budget and suits a reference row alone. Use "memory"'
        )
    held = np.concatenate([np.empty(0, np.float32), *_numbers(subject.train(seeds=(0,)).state)])
    earlier = [job.stream.stage(index, Policy((), np.asarray)).episodes for index in (1, 2)]
    rows = np.concatenate([e.observations[e.observation_of_step] for e in earlier if isinstance(e, Episodes)])
    # A trajectory that is cut short also holds the observation after its last step.
    if (kept := np.isin(rows.astype(np.float32), held).all(1).sum()) > MEMORY + 1:
        raise Nonconformance(
            f"it holds {kept} transitions of past stages, with a budget of {MEMORY}. Keep no data in its state: "
            'choose what the memory keeps with `priorities`, and read it with `sampling_weights` or "memory_batch"'
        )


def _numbers(content: object) -> Iterator[Array]:
    if isinstance(content, torch.Tensor | np.ndarray | float):
        yield np.ravel(torch.as_tensor(content).detach().float())
    elif isinstance(content, Mapping):
        yield from _numbers(list(content.values()))
    elif isinstance(content, list | tuple):
        for item in content:
            yield from _numbers(item)


def has_an_effect(subject: Subject) -> None:
    (strategy,) = subject.job.setup.strategies
    hooks = [name for name in vars(Strategy) if not name.startswith("_")]
    strays = [
        name for name, value in vars(type(strategy)).items() if callable(value) and name not in hooks and name[0] != "_"
    ]
    hints = "".join(f" The engine never calls `{name}`.{did_you_mean(name, hooks)}" for name in strays)
    assert isinstance(subject.job.method, Algorithm)
    if (strategy.does_anything or strays) and _agree(
        subject.reference.actions, subject.train(naive=True).actions, 1e-7
    ):
        raise Nonconformance(
            f"it learns exactly what `naive` does. Is its strength 0, or its state never updated?{hints}"
        )


CLAIMS: dict[str, Callable[[Subject], None]] = {
    "stacked seeds match plain ones": stacks,
    "a resumed run matches an unbroken one": resumes,
    "nothing leaks between episodes": forgets_each_episode,
    "seeds are independent": keeps_seeds_apart,
    "its tensors stay on one device": stays_on_the_device,
    "it keeps to the memory budget": keeps_to_the_memory_budget,
}
STRATEGY_CLAIMS: dict[str, Callable[[Subject], None]] = {"it changes what is learned": has_an_effect}
ALGORITHM_CLAIMS: dict[str, Callable[[Subject], None]] = {
    "it works with each family of strategies": works_with_strategies
}
