"""The keys of a scenario file."""

from collections import Counter
from typing import Any, Literal

import attrs

from corlbench.core.learner import Mode, Precision, Scaling
from corlbench.util.errors import InputError
from corlbench.util.names import require_name
from corlbench.util.settings import between, positive

MAX_CELLS = 100_000
TomlTable = dict[str, Any]


@attrs.frozen(kw_only=True)
class Evaluation:
    episodes: int = attrs.field(default=5, validator=between(1, 10_000))
    every: int | None = attrs.field(default=None, validator=positive)
    """Updates, or online steps, between evaluations within a stage. None evaluates only at its end."""
    probe_stage: int | None = attrs.field(default=None, validator=positive)
    """A stage on whose data Q and V are recorded at every evaluation."""
    diagnostics: bool = False
    """Whether to record the share of dormant units, the effective rank and the norm of the weights."""


@attrs.frozen(kw_only=True)
class Engine:
    precision: Literal["auto", Precision] = "auto"
    mode: Literal["auto", Mode] = "auto"
    stack_width: int | None = attrs.field(default=None, validator=positive)
    gpu_memory_gb: float | None = attrs.field(default=None, validator=positive)
    """What to plan for, where the GPUs are on other machines."""


@attrs.frozen(kw_only=True)
class Pair:
    """A row with settings of its own. It stands in for those rows of algorithms × strategies that have its names."""

    algorithm: Any
    strategy: Any = "naive"
    trials: int = attrs.field(default=0, validator=between(0))
    """How many trials of `corlbench tune` its settings won against. Tables show it."""


@attrs.frozen(kw_only=True)
class ScenarioFile:
    name: str
    description: str = ""
    seeds: int | tuple[int, ...] = 3
    algorithms: tuple[Any, ...] = ()
    strategies: tuple[Any, ...] = ("naive",)
    pairs: tuple[Pair, ...] = ()
    loggers: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ("lst", "per", "drop")
    stream: dict[str, Any]
    budget: dict[str, Any] = attrs.field(factory=dict)
    training: dict[str, Any] = attrs.field(factory=dict)
    scaling: Scaling = Scaling()
    evaluation: Evaluation = Evaluation()
    engine: Engine = Engine()

    def __attrs_post_init__(self) -> None:
        require_name(self.name, "name:")
        if isinstance(self.seeds, int) and not 1 <= self.seeds <= MAX_CELLS:
            raise InputError(f"seeds: must be from 1 to {MAX_CELLS:,}, not {self.seeds}")
        lists = {"seeds": self.seed_list, "algorithms": self.algorithms or self.pairs, "strategies": self.strategies}
        for key, items in (lists | {"metrics": self.metrics}).items():
            if not items:
                raise InputError(f"{key}: name at least one")
        if min(self.seed_list) < 0:
            raise InputError(f"seeds: must not be negative, like {min(self.seed_list)}")
        for key, items in {"seeds": self.seed_list, "metrics": self.metrics}.items():
            item, count = Counter(items).most_common(1)[0]
            if count > 1:
                raise InputError(f"{key}: {item!r} is listed twice")

    @property
    def seed_list(self) -> tuple[int, ...]:
        return tuple(range(self.seeds)) if isinstance(self.seeds, int) else self.seeds
