"""Finding plugins, and what they register."""

import importlib.metadata
import logging
import re
import sys
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import cloudpickle
import pluggy

from corlbench import hookspecs
from corlbench.engine.strategy import Strategy
from corlbench.errors import InputError, summary, unknown
from corlbench.forecasting import Forecaster
from corlbench.protocols import Method, Metric, Stream

log = logging.getLogger("corlbench")

# Names end up in CSV cells, folder names and LaTeX, and "+" and "." have meanings of their own.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
NAME_RULE = "must start with a letter and hold only letters, digits, '-' and '_'"

_ACCEPTED: dict[str, dict[str, type]] = {
    "corlbench_algorithms": {"algorithm": Method},
    "corlbench_strategies": {"strategy": Strategy},
    "corlbench_scenarios": {"scenario": Path, "stream kind": Stream},
    "corlbench_metrics": {"metric": Metric},
    "corlbench_forecasters": {"forecaster": Forecaster},
}


@attrs.frozen
class Entry:
    value: Any
    owner: str


class Registry:
    """All that the installed plugins and the `extra` ones (files, modules or objects) register."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.entries: dict[str, dict[str, Entry]] = {kind: {} for kinds in _ACCEPTED.values() for kind in kinds}
        self.plugins: dict[str, str] = {}
        """Each plugin's problem, or an empty text if it loaded."""
        # pluggy's own loader stops at the first broken import and skips a repeated name in silence.
        for point in sorted(importlib.metadata.entry_points(group="corlbench"), key=lambda point: point.name):
            owner = f"{point.name} ({point.dist.name})" if point.dist else point.name
            try:
                offered = _offerings(point.load())
            except (Exception, SystemExit) as error:
                self.plugins[owner] = _problem(error)
                log.warning("The plugin %s is broken and was skipped: %s", owner, self.plugins[owner])
            else:
                self._add(owner, offered)
        for plugin in extra:
            owner = str(plugin) if isinstance(plugin, str | Path) else getattr(plugin, "__name__", repr(plugin))
            try:
                offered = _offerings(_import_file(Path(plugin)) if isinstance(plugin, str | Path) else plugin)
            except Exception as error:
                raise InputError(f"plugin {owner}: {_problem(error)}") from None
            self._add(owner, offered)

    def spelling(self, kind: str, name: str) -> str:
        """The registered name that differs from `name` at most in letter case, or else `name` itself."""
        return next((known for known in self.entries[kind] if known.lower() == name.lower()), name)

    def get(self, kind: str, name: str) -> Any:
        name = self.spelling(kind, name)
        if name not in self.entries[kind]:
            raise unknown(kind, name, self.entries[kind])
        return self.entries[kind][name].value

    def _add(self, owner: str, offered: list[tuple[str, str, object]]) -> None:
        for kind, name, value in offered:
            if taken := self.entries[kind].get(self.spelling(kind, name)):
                raise InputError(
                    f"the {kind} name {name!r} is registered by both {taken.owner} and {owner}. "
                    "Rename or uninstall one of them."
                )
            self.entries[kind][name] = Entry(value, owner)
        self.plugins[owner] = ""


def _problem(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else summary(error)


def _offerings(plugin: object) -> list[tuple[str, str, object]]:
    """Call a plugin's hooks and check what they return, as (kind, name, value)."""
    if isinstance(plugin, type):
        raise InputError("it is a class; point at a module or an instance")
    manager = pluggy.PluginManager("corlbench")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    hooks = [caller.name for caller in manager.get_hookcallers(plugin) or ()]
    for name in dir(plugin):
        if name in _ACCEPTED and name not in hooks:
            raise InputError(f"{name} lacks the decorator @corlbench.hookimpl")
    if not hooks:
        raise InputError(f"it implements none of the hooks {', '.join(_ACCEPTED)}")
    offered = []
    for hook in hooks:
        if hook not in _ACCEPTED:
            raise unknown("hook", hook, _ACCEPTED)
        results = getattr(manager.hook, hook)()
        if not (results and isinstance(results[0], Mapping)):
            raise InputError(f"{hook} must return a dict from names to what they stand for")
        offered += [(_kind(hook, name, value), name, value) for name, value in results[0].items()]
    return offered


def _kind(hook: str, name: object, value: object) -> str:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise InputError(f"the name {name!r} {NAME_RULE}")
    for kind, base in _ACCEPTED[hook].items():
        wants_instance = base in (Path, Metric)
        if isinstance(value, base) if wants_instance else isinstance(value, type) and issubclass(value, base):
            return kind
    expected = (f"a {'' if b in (Path, Metric) else 'subclass of '}{b.__name__}" for b in _ACCEPTED[hook].values())
    raise InputError(f"{hook} gave {value!r} for {name!r}, which must be {' or '.join(expected)}")


def _import_file(path: Path) -> types.ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    module = types.ModuleType(f"corlbench_plugin_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    # Compiled here, because cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), module.__file__, "exec"), module.__dict__)
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it
    return module
