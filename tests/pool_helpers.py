"""Datasets and pools for the tests of strategies that choose among data."""

import numpy as np

import corlbench as cb
from corlbench.engine.memory import Memory
from corlbench.engine.scaling import Scaler
from helpers import SPEC, UNSCALED, episodes


def data(reward=0.0, action=0.0, place=0.0, luck=0.1, count=30, seed=0):
    """Episodes of ten steps near a place, from a behaviour that acts near one action."""
    random = np.random.default_rng([seed, 1])
    columns = {
        "observations": place + 0.1 * random.normal(size=(11 * count, 3)),
        "actions": action + 0.1 * random.normal(size=(10 * count, 2)),
        "rewards": reward + luck * random.normal(size=10 * count),
    }
    return episodes([10] * count, **{name: column.astype(np.float32) for name, column in columns.items()})


def pool_of(*stages):
    """The last stage, after a memory of all the others."""
    memory = Memory((0,), SPEC, "cpu")
    for index, stage in enumerate(stages, 1):
        if index > 1:
            memory.close_stage([memory.pool(0, None).lottery()], cb.Budget())
        memory.open_stage(index, stage, Scaler(SPEC, UNSCALED))
    return memory.pool(0, None)


def remembered_stages(learner):
    return set(learner.state_dict()["memory"]["kept"][0]["stages"].tolist())


def mean_action(learner):
    return learner.act(np.zeros((1, 1, 3), np.float32)).mean()
