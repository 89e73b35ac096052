"""How often the 95% intervals hold the truth on one-step logs: python estimate_coverage.py [LOGS]"""

import os
import sys
import tempfile

import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.estimates.evidence import Evidence
from corlbench_builtin.estimates.scoring import Scoring

ROWS, PRICES = 2000, np.arange(1, 6)


def chance_of_sale(wealth, price):
    return 1 / (1 + np.exp(1.5 * (price - 3 - 2 * wealth)))


def priced(random, continuous):
    """The seller leans to high prices for the wealthy. Return the contexts, actions, prices and probabilities."""
    wealth = random.uniform(-1, 1, ROWS)
    if continuous:
        noise = random.normal(size=ROWS)
        prices = 3 + wealth + noise
        return wealth, prices[:, None], prices, np.exp(-(noise**2) / 2) / np.sqrt(2 * np.pi)
    chances = np.exp(0.4 * wealth[:, None] * PRICES)
    chances /= chances.sum(1, keepdims=True)
    actions = (random.random((ROWS, 1)) > chances.cumsum(1)).sum(1)
    return wealth, actions, PRICES[actions], chances[np.arange(ROWS), actions]


def coverage(logs, continuous, with_probabilities):
    rules = [lambda wealth: np.round(2.5 + wealth), lambda wealth: 0 * wealth + 3, lambda wealth: 0 * wealth + 2]
    grid = np.linspace(-1, 1, 10_001)
    truths = np.array([(rule(grid) * chance_of_sale(grid, rule(grid))).mean() for rule in rules])

    def act(seen):
        prices = np.stack([rule(own[:, 0]) for rule, own in zip(rules, seen, strict=True)])
        return prices[..., None] if continuous else prices.astype(int) - 1

    spec = cb.Spec(gym.spaces.Box(-1, 1), gym.spaces.Box(-9, 9) if continuous else gym.spaces.Discrete(len(PRICES)))
    hits, ones = [], np.ones(ROWS, int)
    for random in map(np.random.default_rng, range(logs)):
        wealth, actions, prices, chances = priced(random, continuous)
        rewards = prices * (random.random(ROWS) < chance_of_sale(wealth, prices))
        log_probs = np.log(chances) if with_probabilities else None
        log = cb.Episodes(wealth.repeat(2)[:, None], actions, rewards, ones, ones > 0, log_probs)
        found = Scoring(Evidence.of(spec, [log], 0.2)).columns(cb.Policy((0, 1, 2), act))
        hits.append(np.abs(found["estimate"] - truths) < 1.96 * found["estimate_error"])
    return np.mean(hits)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, cb.one_core():
        os.environ["CORLBENCH_CACHE"] = scratch
        for continuous, with_probabilities in [(False, True), (False, False), (True, True)]:
            share = coverage(int(sys.argv[1]) if sys.argv[1:] else 100, continuous, with_probabilities)
            print(f"continuous={continuous} probabilities={with_probabilities}: {share:.1%}", flush=True)
