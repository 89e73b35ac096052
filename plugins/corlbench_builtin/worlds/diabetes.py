"""Choosing a day's insulin ratios for a patient whose physiology drifts between two others'."""

import functools
import itertools

import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.worlds import patient
from corlbench_builtin.worlds.world import Lanes, World

LOW, HIGH = np.array([3.0, 5.0]), np.array([30.0, 50.0])
# Chance; the time's mean, deviation and bounds in hours; the mean and deviation of the grams.
MEALS = [
    (0.95, 7, 1, 5, 9, 45, 10),
    (0.3, 9.5, 0.5, 9, 10, 10, 5),
    (0.95, 12, 1, 10, 14, 70, 10),
    (0.3, 15, 0.5, 14, 16, 10, 5),
    (0.95, 18, 1, 16, 20, 80, 10),
    (0.3, 21.5, 0.5, 20, 23, 10, 5),
]
_ORACLE_BLENDS = np.linspace(0, 1, 21)


class Diabetes(World):
    """The action is (CR, CF): grams of carbohydrate, and mg/dL of excess glucose, per unit of insulin."""

    def __init__(self, speed: float) -> None:
        super().__init__(speed)
        self.observation_space = gym.spaces.Discrete(1)
        self.action_space = gym.spaces.Box(LOW.astype(np.float32), HIGH.astype(np.float32))

    def blends(self, episodes: cb.Array) -> cb.Array:
        """The share of the first patient."""
        return 0.5 + 0.5 * np.cos(0.003 * self.speed * episodes)

    def step(
        self, lanes: Lanes, observations: cb.Array, actions: cb.Array, noise: cb.Array
    ) -> tuple[cb.Array, cb.Array, cb.Array]:
        rewards = map(reward, lanes.seeds.tolist(), self.blends(lanes.episodes), actions.clip(LOW, HIGH), strict=True)
        return observations, np.array(list(rewards)), np.ones(len(actions), bool)

    def oracle(self, lanes: Lanes) -> cb.Array:
        pairs = zip(lanes.seeds.tolist(), self.blends(lanes.episodes), strict=True)
        return np.array([np.interp(blend, _ORACLE_BLENDS, _best_rewards(seed)) for seed, blend in pairs])


def simulate(seed: int, blend: float, action: cb.Array) -> cb.Array:
    shares = np.array([blend, 1 - blend])
    return patient.simulator()(shares @ patient.PARAMETERS, shares @ patient.INITIAL_STATES, *day(seed), *action)


def reward(seed: int, blend: float, action: cb.Array) -> float:
    readings = simulate(seed, blend, action)[1].reshape(-1, patient.INTERVAL).mean(1)
    risk = 10 * (1.509 * (np.log(readings) ** 1.084 - 5.381)) ** 2
    return 2 * (26.5 - risk.mean())


@functools.lru_cache(maxsize=1024)
def day(seed: int) -> tuple[cb.Array, cb.Array]:
    """The grams announced each minute, and the sensor's noise each interval. A seed lives the same day throughout."""
    from scipy.interpolate import CubicSpline

    random, meals = cb.random_generator(seed, "day"), np.zeros(patient.MINUTES)
    for chance, hour, hour_std, earliest, latest, grams, grams_std in MEALS:
        if random.random() < chance:
            time = random.normal(hour, hour_std)
            while not earliest <= time <= latest:
                time = random.normal(hour, hour_std)
            meals[round(60 * time)] += max(round(random.normal(grams, grams_std)), 0)
    knots = np.arange(0, patient.MINUTES + 1, 15)
    wander = list(itertools.accumulate(random.normal(size=len(knots)), lambda last, new: 0.7 * (last + new)))
    noise = -5.47 + 15.9574 * np.sinh((np.array(wander) + 0.5444) / 1.6898)
    return meals, CubicSpline(knots, noise)(np.arange(0, patient.MINUTES + 1, patient.INTERVAL))


def best_reward(seed: int, blend: float) -> float:
    """Search a grid of actions, and then finer ones around the best. Doses go as 1/action, so they are even in that."""
    limits = 1 / HIGH, 1 / LOW
    low, high = limits
    best, centre = -np.inf, low
    for points in (8, 5, 5, 5, 5):
        for point in itertools.product(*np.linspace(low, high, points).T):
            if (value := reward(seed, blend, 1 / np.array(point))) > best:
                best, centre = value, np.array(point)
        spacing = (high - low) / (points - 1)
        low, high = np.clip([centre - spacing, centre + spacing], *limits)
    return best


@functools.lru_cache(maxsize=1024)
def _best_rewards(seed: int) -> list[float]:
    return [best_reward(seed, blend) for blend in _ORACLE_BLENDS]
