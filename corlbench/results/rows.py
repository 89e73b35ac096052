"""A leaderboard's rows as plain data, and what to call them."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs

from corlbench.core.stream import Assessment
from corlbench.util.files import digest
from corlbench.util.settings import format_settings


@attrs.frozen(kw_only=True)
class Facts:
    """What is known of a row once its data is at hand."""

    key: str = ""
    board: str = ""
    """Rows are ranked together only if they share it."""
    identity: dict[str, Any] = attrs.field(factory=dict)
    """All that its results depend on. The key is its hash."""
    stages: int = 0
    stage_tasks: tuple[str, ...] = ()
    """The name of each stage's task, if it is scored task by task."""
    tasks: tuple[str, ...] = ()
    """As in its Spec."""
    online_steps: tuple[int, ...] = ()
    on_policy: bool = False
    horizon: int | None = None
    spaces: tuple[str, ...] = ()
    scored_by: str = ""
    reference: tuple[float, ...] | None = None
    stage_weights: tuple[float, ...] | None = None
    encoding: dict[str, Any] | None = None
    assessment: Assessment | None = None
    """Set where its returns are estimates."""

    @property
    def protocol(self) -> int:
        return self.identity.get("protocol", 1)

    @property
    def simulators(self) -> list[str]:
        """As pip takes them."""
        environments = self.identity["stream"].get("environments", ())
        return sorted({environment["simulator"] for environment in environments if "simulator" in environment})


@attrs.frozen(kw_only=True, eq=False)
class Row:
    algorithm: str
    strategy: str
    settings: dict[str, Any]
    """Those that the user stated for it, as opposed to defaults."""
    swept: tuple[str, ...] = ()
    """The swept settings of the algorithm and the strategy."""
    conditions: tuple[str, ...] = ()
    """The swept settings of the stream and the budget."""
    own_loop: bool = False
    trials: int = 0
    """How many trials of tuning chose its settings."""
    facts: Facts = Facts()

    @functools.cached_property
    def params(self) -> str:
        return format_settings(self.settings)

    @property
    def names(self) -> tuple[str, str, str]:
        return self.algorithm, self.strategy, self.params

    @property
    def label(self) -> str:
        return self.titled(self.params)

    @property
    def stated_conditions(self) -> str:
        return format_settings({key: self.settings[key] for key in self.conditions})

    @property
    def method(self) -> tuple[str, ...]:
        """The names of its algorithm and its strategies."""
        is_alone = self.own_loop and self.strategy in ("naive", "none")  # the second is the logging policy's
        return (self.algorithm,) if is_alone else (self.algorithm, *self.strategy.split("+"))

    def titled(self, params: str) -> str:
        names = f"{self.algorithm} + {self.strategy}" if len(self.method) > 1 else self.algorithm
        return f"{names} ({params})" if params else names


def board_of(scenario: Mapping[str, Any], identity: Mapping[str, Any], reference: Sequence[float] | None) -> str:
    """A hash of what must be equal for two rows to be compared."""
    stream = [_portable(identity["stream"]["data"]), reference, identity["scaling"], identity["evaluation"]["episodes"]]
    shared = [scenario["name"], stream, identity["budget"], scenario["training"]]
    if "protocol" in identity:  # rows of protocol 1 do not state it, and keep their boards
        shared += [identity["protocol"], {key: value for key, value in identity["stream"].items() if key != "data"}]
    return digest(shared)[:8]


def _portable(data: Any) -> Any:
    """Generated data differs in its last bits between machines, so it is known by its recipe."""
    if isinstance(data, dict):
        return data.get("recipe") or {key: _portable(value) for key, value in data.items()}
    return list(map(_portable, data)) if isinstance(data, list) else data


def telling_params(rows: Sequence[Row], without: Collection[str] = (), beside: Sequence[Row] = ()) -> dict[Row, str]:
    """For each row, only what tells it from others of the same names: its settings, and whether it was tuned.

    A tuned row says so unless all are tuned, counting those `beside` these, on other boards.
    """
    namesakes, all_are_tuned = defaultdict(list), all(row.trials for row in (*rows, *beside))
    for row in rows:
        namesakes[row.method, row.trials > 0].append(row)
    told: dict[Row, str] = {}
    for (_, is_tuned), group in namesakes.items():
        mark = "tuned" if is_tuned and not all_are_tuned else ""
        # Rows that were tuned for each point of a sweep differ in their settings, and are still one method.
        points = [[row.settings.get(key) for key in without] for row in group]
        is_one = is_tuned and len(set(map(repr, points))) == len(group)
        keys = set() if is_one else {key for row in group for key in row.settings} - set(without)
        varying = {key for key in keys if any(row.settings.get(key) != group[0].settings.get(key) for row in group)}
        for row in group:
            told[row] = f"{mark} {format_settings({k: v for k, v in row.settings.items() if k in varying})}".strip()
    return {row: told[row] for row in rows}


def short_labels(rows: Sequence[Row]) -> dict[Row, str]:
    return {row: row.titled(params) for row, params in telling_params(rows).items()}
