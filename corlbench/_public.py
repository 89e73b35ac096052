"""The public API, which `corlbench/__init__.py` loads on first use."""

from corlbench.api import Results, run
from corlbench.data.generate import GeneratedData
from corlbench.data.minari_io import MinariData
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.batch import Batch
from corlbench.engine.memory import Pool
from corlbench.engine.networks import Nets
from corlbench.engine.schedule import Fit, Noise, Part, Role, Schedule, Snapshot, Track
from corlbench.engine.strategy import Strategy, StrategyState
from corlbench.engine.views import PartView, StageView
from corlbench.episodes import Array, Episodes, Rollouts
from corlbench.errors import InputError, at, unknown
from corlbench.forecasting import Forecaster, Weigh, scaled_times
from corlbench.hookspecs import hookimpl
from corlbench.nets import MLP, Critic, DeterministicActor, Gaussian, GaussianActor, Scalar, SquashedActor, Value
from corlbench.physics import Physics, set_physics
from corlbench.protocols import (
    Budget,
    Cost,
    Explore,
    Learner,
    Method,
    Metric,
    Policy,
    Progress,
    Scaling,
    Setup,
    Spec,
    Stage,
    Stream,
    stage_returns,
)
from corlbench.rollout import Evaluator, make_env
from corlbench.seeding import random_generator
from corlbench.settings import between, positive

__all__ = [
    "MLP",
    "Algorithm",
    "Array",
    "Batch",
    "Budget",
    "Cost",
    "Critic",
    "DeterministicActor",
    "Episodes",
    "Evaluator",
    "Explore",
    "Fit",
    "Forecaster",
    "Gaussian",
    "GaussianActor",
    "GeneratedData",
    "InputError",
    "Learner",
    "Method",
    "Metric",
    "MinariData",
    "Nets",
    "Noise",
    "Part",
    "PartView",
    "Physics",
    "Policy",
    "Pool",
    "Progress",
    "Results",
    "Role",
    "Rollouts",
    "Scalar",
    "Scaling",
    "Schedule",
    "Setup",
    "Snapshot",
    "Spec",
    "SquashedActor",
    "Stage",
    "StageView",
    "Strategy",
    "StrategyState",
    "Stream",
    "Track",
    "Value",
    "Weigh",
    "at",
    "between",
    "hookimpl",
    "make_env",
    "positive",
    "random_generator",
    "run",
    "scaled_times",
    "set_physics",
    "stage_returns",
    "unknown",
]
