"""Finding plugins, and what they register."""

import importlib.metadata
import logging
import pkgutil
import sys
import types
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import cloudpickle
import pluggy

from corlbench.plugin import hookspecs
from corlbench.util.code_names import PLUGIN_PREFIX, full_name
from corlbench.util.errors import InputError, summary, unknown
from corlbench.util.fingerprint.sources import ModuleSource, execute
from corlbench.util.names import require_name

log = logging.getLogger("corlbench")

# Base classes are named, not imported, so that reading a log does not wait for torch.
_ACCEPTED = {
    "corlbench_algorithms": {"algorithm": "corlbench.core.learner:Method"},
    "corlbench_strategies": {"strategy": "corlbench.engine.strategy:Strategy"},
    "corlbench_scenarios": {"scenario": "pathlib:Path", "stream kind": "corlbench.core.stream:Stream"},
    "corlbench_suites": {"suite": "corlbench.core.suite:Suite"},
    "corlbench_metrics": {"metric": "corlbench.core.metric:Metric"},
    "corlbench_looks": {"look": "corlbench.core.look:Look"},
    "corlbench_forecasters": {"forecaster": "corlbench.core.forecasting:Forecaster"},
    "corlbench_readers": {"reader": "corlbench.core.reader:Reader"},
    "corlbench_loggers": {"logger": "corlbench.core.logger:Logger"},
}
_INSTANCES = ("scenario", "suite", "metric", "look", "reader")
FOR_REPORTS = ("metrics", "looks")
"""The built-in plugins that stored results need."""


@attrs.frozen
class Registration:
    value: Any
    owner: str


class Registry:
    """All that the installed plugins and the `extra` ones (files, modules or objects) register."""

    def __init__(self, extra: Iterable[object] = (), only: Sequence[str] = (), installed: bool = True) -> None:
        """`only` names the built-in plugins that are needed, such as "readers": the others are slow to import.

        Without `installed`, other packages' plugins are left out.
        """
        self.entries: dict[str, dict[str, Registration]] = {kind: {} for kinds in _ACCEPTED.values() for kind in kinds}
        self.plugins: dict[str, str] = {}
        """Each plugin's problem, or an empty text if it loaded."""
        # pluggy's own loader stops at the first broken import and skips a repeated name in silence.
        points = importlib.metadata.entry_points(group="corlbench")
        for point in sorted(points, key=lambda point: (not _is_built_in(point), point.name)):
            if not ((not only or point.name.removeprefix("builtin-") in only) if _is_built_in(point) else installed):
                continue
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
                offered = _offerings_of_file(Path(plugin)) if isinstance(plugin, str | Path) else _offerings(plugin)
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

    def offered_by(self, owners: Collection[str]) -> list[tuple[str, str]]:
        """The kinds and names that these plugins register."""
        return [(kind, name) for kind, own in self.entries.items() for name, e in own.items() if e.owner in owners]

    def all(self, kind: str) -> dict[str, Any]:
        return {name: entry.value for name, entry in self.entries[kind].items()}

    def _add(self, owner: str, offered: list[tuple[str, str, object]]) -> None:
        for kind, name, value in offered:
            if taken := self.entries[kind].get(self.spelling(kind, name)):
                raise InputError(
                    f"the {kind} name {name!r} is registered by both {taken.owner} and {owner}. "
                    "Rename or uninstall one of them."
                )
            self.entries[kind][name] = Registration(value, owner)
        self.plugins[owner] = ""


def _is_built_in(point: importlib.metadata.EntryPoint) -> bool:
    return point.module.startswith("corlbench_builtin.")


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
    for piece in name.split("+") if hook == "corlbench_looks" and isinstance(name, str) else [name]:
        require_name(piece, "the name")
    bases = {kind: pkgutil.resolve_name(base) for kind, base in _ACCEPTED[hook].items()}
    for kind, base in bases.items():
        if isinstance(value, base) if kind in _INSTANCES else isinstance(value, type) and issubclass(value, base):
            return kind
    expected = (f"a {'' if kind in _INSTANCES else 'subclass of '}{base.__name__}" for kind, base in bases.items())
    raise InputError(f"{hook} gave {value!r} for {name!r}, which must be {' or '.join(expected)}")


def _offerings_of_file(path: Path) -> list[tuple[str, str, object]]:
    """A file needs no hook. It may hold only environments, wrappers or behaviours."""
    module = _import_file(path)
    if "gymnasium" in sys.modules:  # an entry point names the file as its author knows it
        for spec in sys.modules["gymnasium"].registry.values():
            if isinstance(spec.entry_point, str):
                spec.entry_point = full_name(spec.entry_point)
    # One that uses corlbench and no environments has surely forgotten its hook.
    text = path.read_bytes()
    has_hooks = any(name.startswith("corlbench_") for name in vars(module))
    return _offerings(module) if has_hooks or (b"corlbench" in text and b"gymnasium" not in text) else []


def _import_file(path: Path) -> types.ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    module = types.ModuleType(PLUGIN_PREFIX + path.stem)
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    execute(module, ModuleSource(module.__name__, path.resolve(), path.read_bytes()))
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it
    return module
