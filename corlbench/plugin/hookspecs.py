"""The hooks. Each returns a mapping from names to what they stand for."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from corlbench.core.forecasting import Forecaster
    from corlbench.core.learner import Method
    from corlbench.core.logger import Logger
    from corlbench.core.look import Look
    from corlbench.core.metric import Metric
    from corlbench.core.reader import Reader
    from corlbench.core.stream import Stream
    from corlbench.core.suite import Suite
    from corlbench.engine.strategy import Strategy

hookspec = pluggy.HookspecMarker("corlbench")
hookimpl = pluggy.HookimplMarker("corlbench")


@hookspec
def corlbench_algorithms() -> Mapping[str, type[Method]]:
    """Subclasses of `Algorithm`, or of `Method` for a learner with a loop of its own."""
    raise NotImplementedError


@hookspec
def corlbench_strategies() -> Mapping[str, type[Strategy]]:
    """Subclasses of `Strategy`."""
    raise NotImplementedError


@hookspec
def corlbench_scenarios() -> Mapping[str, Path | type[Stream]]:
    """Scenario files to run by name, and subclasses of `Stream` to use as a `kind` of stream."""
    raise NotImplementedError


@hookspec
def corlbench_suites() -> Mapping[str, Suite]:
    """Instances of `Suite`."""
    raise NotImplementedError


@hookspec
def corlbench_metrics() -> Mapping[str, Metric]:
    """Instances of `Metric`."""
    raise NotImplementedError


@hookspec
def corlbench_looks() -> Mapping[str, Look]:
    """Instances of `Look`."""
    raise NotImplementedError


@hookspec
def corlbench_forecasters() -> Mapping[str, type[Forecaster]]:
    """Subclasses of `Forecaster`."""
    raise NotImplementedError


@hookspec
def corlbench_readers() -> Mapping[str, Reader]:
    """Instances of `Reader`."""
    raise NotImplementedError


@hookspec
def corlbench_loggers() -> Mapping[str, type[Logger]]:
    """Subclasses of `Logger`."""
    raise NotImplementedError
