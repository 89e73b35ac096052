from .api import run
from .data.generate import GeneratedData
from .data.minari_io import MinariData
from .data.minari_reading import read_minari
from .data.origin import require_same_task
from .deploy.loading import load_policy
from .deploy.policy import TrainedPolicy
from .distributions import Categorical, Distribution, Gaussian
from .engine.algorithm import Algorithm
from .engine.batch import Batch
from .engine.memory import Pool
from .engine.networks import Nets
from .engine.schedule import Fit, Noise, Part, Role, Schedule, Snapshot, Track
from .engine.strategy import Strategy, StrategyState
from .engine.views import PartView, StageView
from .episodes import Array, Episodes, Rollouts
from .errors import InputError, at, require_extra, unknown
from .forecasting import Forecaster, Weigh, scaled_times
from .hookspecs import hookimpl
from .logs.fitting import aligned, box_between, complete_spec, fitted, share_outside
from .logs.hdf5 import DatasetReader, hdf5_arrays, open_hdf5
from .logs.log import Log
from .logs.reader import Deferred, Reader, Table, require_room
from .logs.source import LogData
from .logs.splitting import Split
from .merging import make_report, merge
from .nets import MLP, CategoricalActor, Critic, DeterministicActor, GaussianActor, Scalar, SquashedActor, Value
from .physics import Physics, set_physics
from .protocols import (
    Budget,
    Cost,
    Explore,
    Learner,
    Logger,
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
from .report.outputs import Results
from .rollout import Evaluator, make_env
from .seeding import random_generator
from .settings import between, log_range, positive
from .single_seed import Agent, SingleSeed
from .spaces import serialise_space
from .tuning import tune

__version__: str

__all__ = [
    "MLP",
    "Agent",
    "Algorithm",
    "Array",
    "Batch",
    "Budget",
    "Categorical",
    "CategoricalActor",
    "Cost",
    "Critic",
    "DatasetReader",
    "Deferred",
    "DeterministicActor",
    "Distribution",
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
    "Log",
    "LogData",
    "Logger",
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
    "Reader",
    "Results",
    "Role",
    "Rollouts",
    "Scalar",
    "Scaling",
    "Schedule",
    "Setup",
    "SingleSeed",
    "Snapshot",
    "Spec",
    "Split",
    "SquashedActor",
    "Stage",
    "StageView",
    "Strategy",
    "StrategyState",
    "Stream",
    "Table",
    "Track",
    "TrainedPolicy",
    "Value",
    "Weigh",
    "aligned",
    "at",
    "between",
    "box_between",
    "complete_spec",
    "fitted",
    "hdf5_arrays",
    "hookimpl",
    "load_policy",
    "log_range",
    "make_env",
    "make_report",
    "merge",
    "open_hdf5",
    "positive",
    "random_generator",
    "read_minari",
    "require_extra",
    "require_room",
    "require_same_task",
    "run",
    "scaled_times",
    "serialise_space",
    "set_physics",
    "share_outside",
    "stage_returns",
    "tune",
    "unknown",
]
