# ruff: noqa: I001 - grouped by what they are for

# Running a benchmark
from .api import run as run
from .suites import SuiteResults as SuiteResults, run_suite as run_suite
from .tuning.search import tune as tune
from .report.reporting import make_report as make_report
from .report.merging import merge as merge
from .report.outputs import Results as Results
from .deploy.loading import load_policy as load_policy
from .deploy.policy import TrainedPolicy as TrainedPolicy

# Any plugin
from .plugin.hookspecs import hookimpl as hookimpl
from .core.episodes import Array as Array, Episodes as Episodes
from .util.errors import InputError as InputError, at as at, require_extra as require_extra, unknown as unknown
from .engine.backend.hardware import one_core as one_core
from .util.seeding import random_generator as random_generator
from .util.settings import between as between, log_range as log_range, positive as positive

# An algorithm
from .engine.algorithm import Algorithm as Algorithm, OnPolicyAlgorithm as OnPolicyAlgorithm
from .engine.schedule import (
    Fit as Fit,
    Noise as Noise,
    Part as Part,
    Reach as Reach,
    Role as Role,
    Schedule as Schedule,
    Snapshot as Snapshot,
    Track as Track,
)
from .engine.batch import Batch as Batch, Window as Window
from .engine.acting import Acting as Acting, Moment as Moment
from .engine.nets import Nets as Nets
from .nn.modules import (
    MLP as MLP,
    CategoricalActor as CategoricalActor,
    Critic as Critic,
    DeterministicActor as DeterministicActor,
    GaussianActor as GaussianActor,
    Linear as Linear,
    Scalar as Scalar,
    SquashedActor as SquashedActor,
    Value as Value,
)
from .nn.distributions import Categorical as Categorical, Distribution as Distribution, Gaussian as Gaussian

# A strategy
from .engine.strategy import Strategy as Strategy, StrategyState as StrategyState
from .engine.layers import Layer as Layer
from .engine.pool import Pool as Pool
from .engine.views import PartView as PartView, PastView as PastView, StageView as StageView

# A method with a training loop of its own
from .core.learner import (
    Budget as Budget,
    Cost as Cost,
    Learner as Learner,
    Method as Method,
    Player as Player,
    Scaling as Scaling,
    Setup as Setup,
)
from .engine.single_seed import Agent as Agent, SingleSeed as SingleSeed

# A stream. The package `data` has what reads, generates and checks datasets.
from .core.stream import (
    Assessment as Assessment,
    Episodic as Episodic,
    Explore as Explore,
    Online as Online,
    Policy as Policy,
    Progress as Progress,
    Spec as Spec,
    Stage as Stage,
    Stream as Stream,
)
from .core.episodes import Rollouts as Rollouts
from .envs.rollout import Evaluator as Evaluator, make_env as make_env
from .envs.settings import EnvSettings as EnvSettings
from .envs.physics import set_physics as set_physics
from .data.logs.log_data import LogData as LogData
from . import data as data

# A suite, a metric, a forecaster, a reader or a logger
from .core.look import Look as Look
from .core.suite import Suite as Suite
from .core.metric import Metric as Metric, stage_returns as stage_returns
from .core.forecasting import Forecaster as Forecaster, Weigh as Weigh, scaled_times as scaled_times
from .core.reader import Reader as Reader
from .core.logger import Logger as Logger

__version__: str
