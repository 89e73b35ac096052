"""One of each of the four main kinds of plugin."""

from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import torch

import corlbench as cb


@attrs.frozen(kw_only=True)
class HuberBC(cb.Algorithm):
    """Behaviour cloning that cares less about outlying actions."""

    threshold: float = attrs.field(default=0.2, validator=cb.positive)

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        return {"actor": cb.Part("actor", cb.DeterministicActor(spec, self.hidden))}

    def schedule(self) -> cb.Schedule:
        return (cb.Fit("actor", self.loss),)

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> torch.Tensor:
        error = (nets.actor(batch.observation) - batch.action).abs()
        within = error.clamp(max=self.threshold)
        return (within * (error - within / 2)).mean(-1)


@attrs.frozen
class Newest(cb.Strategy):
    """Remember the latest episodes, and draw from them and the new data alike."""

    def priorities(self, pool: cb.Pool) -> cb.Array:
        return np.arange(len(pool.lengths))

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return np.ones(pool.lengths.sum())


def worst(records: pd.DataFrame) -> float:
    """The lowest return after any stage."""
    return cb.stage_returns(records)[1:].min()


@cb.hookimpl
def corlbench_algorithms() -> dict[str, type[cb.Method]]:
    return {"huber-bc": HuberBC}


@cb.hookimpl
def corlbench_strategies() -> dict[str, type[cb.Strategy]]:
    return {"newest": Newest}


@cb.hookimpl
def corlbench_scenarios() -> dict[str, Path]:
    return {"pendulum-example": Path(__file__).with_name("pendulum-example.toml")}


@cb.hookimpl
def corlbench_metrics() -> dict[str, cb.Metric]:
    return {"worst": cb.Metric(worst, higher_is_better=True)}
