"""`corlbench list`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corlbench.cli.options import Plugins
from corlbench.util.console import print_table, stdout
from corlbench.util.errors import InputError, unknown
from corlbench.util.wording import first_line

if TYPE_CHECKING:
    from corlbench.plugin.registry import Registry

_KINDS = {"algorithms": "algorithm", "strategies": "strategy", "scenarios": "scenario", "metrics": "metric"}
_KINDS |= {"suites": "suite", "forecasters": "forecaster", "readers": "reader", "loggers": "logger"}
_TOPICS = [*_KINDS, "plugins"]


def list_names(
    topic: Annotated[str | None, typer.Argument(metavar=f"[{'|'.join(_TOPICS)}]", show_default=False)] = None,
    plugins: Plugins = None,
) -> None:
    """List what the plugins register. Naming algorithms or strategies also shows their settings."""
    if topic not in (None, *_TOPICS):
        raise unknown("topic", str(topic), _TOPICS)
    from corlbench.plugin.registry import Registry

    registry = Registry(plugins or ())
    topics = [topic] if topic else _TOPICS
    for shown in topics:
        if shown == "plugins":
            rows = [[owner, f"broken: {fault}" if fault else "loaded"] for owner, fault in registry.plugins.items()]
        else:
            entries = registry.entries[_KINDS[shown]].items()
            rows = [[name, _about(entry.value, registry, settings=bool(topic))] for name, entry in entries]
        print_table([shown, ""], rows, text_columns=2, wrap_last=True)
        if not topic:
            stdout.print()


def _about(value: Any, registry: Registry, settings: bool) -> str:
    from corlbench.core.metric import Metric
    from corlbench.core.reader import Reader
    from corlbench.core.suite import Suite
    from corlbench.scenario.loading import read
    from corlbench.util.settings import defaults, format_settings

    if isinstance(value, Path):
        try:
            return str(read(value, registry)[0].get("description", ""))
        except InputError as error:
            return f"broken: {error}"
    if isinstance(value, Suite):
        return value.description
    if isinstance(value, Reader):
        return first_line(value.read)
    if isinstance(value, Metric):
        return f"{'↑' if value.higher_is_better else '↓'} {value.description}"
    lines = [first_line(value)]
    if settings and defaults(value):
        lines.append(format_settings(defaults(value)))
    if settings and getattr(value, "search_space", None):
        lines.append(f"tunes {', '.join(value.search_space)}")
    return "\n  ".join(lines)
