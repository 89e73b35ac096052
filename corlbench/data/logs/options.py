"""How to read a log, where the file itself cannot say."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from corlbench.util.errors import InputError
from corlbench.util.settings import positive


@attrs.frozen(kw_only=True, eq=False)
class ReadOptions:
    """The keys of a stage that `data inspect` and `data import` take too. docs/logs.md explains each."""

    format: str | None = None
    columns: Mapping[str, Any] = attrs.field(factory=dict)
    episodes: int | str | None = None
    """Either "rows" if each row is an episode, "series" if all are one, or a number of steps to cut longer ones to."""
    time_limit: int | None = attrs.field(default=None, validator=positive)
    ids_restart: bool | None = None
    row_order: Literal["file", "time"] | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def __attrs_post_init__(self) -> None:
        is_count = isinstance(self.episodes, int) and self.episodes > 0
        if not (is_count or self.episodes in (None, "rows", "series")):
            raise InputError(f'episodes: expected "rows", "series" or a number of rows, not {self.episodes!r}')
        if self.episodes == "rows" and self.time_limit is not None:
            raise InputError('time_limit: with episodes = "rows", each episode has one step')

    def stated(self) -> dict[str, Any]:
        """Those that are set."""
        values = {field.name: getattr(self, field.name) for field in attrs.fields(ReadOptions)}
        return {name: value for name, value in values.items() if value not in (None, {})}
