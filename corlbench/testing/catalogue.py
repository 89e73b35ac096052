"""Finding a plugin, and the checks that apply to each thing that it registers."""

import functools
import importlib
import importlib.metadata
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from corlbench.engine.backend.hardware import one_core
from corlbench.plugin.registry import Registry
from corlbench.testing import others, training
from corlbench.testing.blame import place_in_plugin
from corlbench.testing.subject import Nonconformance, Subject
from corlbench.util.errors import InputError, summary, unknown

__all__ = ["Check", "Nonconformance", "checks"]


@attrs.frozen
class Check:
    """Calling it raises Nonconformance, which names the plugin and says what to mend."""

    plugin: str
    subject: str
    claim: str
    _test: Callable[[], None]

    def __str__(self) -> str:
        return f"{self.subject}: {self.claim}"

    def __call__(self) -> None:
        try:
            with one_core():
                self._test()
        except (Nonconformance, InputError) as error:
            raise Nonconformance(f"plugin {self.plugin}: {self.subject}: {error}") from error.__cause__
        except Exception as error:
            raised = f"it raised {summary(error)}{place_in_plugin(error)}"
            raise Nonconformance(f"plugin {self.plugin}: {self.subject}: {raised}") from error


def checks(plugin: object) -> list[Check]:
    """`plugin` is a .py file, a package's folder, a module or object, or an installed package's or method's name."""
    label = os.fspath(plugin) if isinstance(plugin, str | Path) else getattr(plugin, "__name__", repr(plugin))
    registry, offered = _find(plugin)
    return [
        Check(label, f"{kind} {name}", claim, test)
        for kind, name in offered
        for claim, test in _tests(registry, kind, name)
    ]


def _tests(registry: Registry, kind: str, name: str) -> Iterator[tuple[str, Callable[[], None]]]:
    if kind in ("algorithm", "strategy"):
        subject = Subject(registry, kind, name)
        claims = training.CLAIMS | (training.STRATEGY_CLAIMS if kind == "strategy" else training.ALGORITHM_CLAIMS)
        yield from ((claim, functools.partial(test, subject)) for claim, test in claims.items())
    else:
        claim, test = others.CLAIMS.get(kind, ("it is registered", others.is_registered))
        yield claim, functools.partial(test, registry, name)


def _find(plugin: object) -> tuple[Registry, list[tuple[str, str]]]:
    if not isinstance(plugin, str | Path) or str(plugin).endswith(".py"):
        return _given([plugin])
    if (project := Path(plugin, "pyproject.toml")).is_file():
        return _given(_modules_of(project))
    registry, wanted = Registry(), _canonical(str(plugin))
    owners = [owner for owner in registry.plugins if wanted in map(_canonical, re.split(r" \(|\)", owner))]
    for owner in owners:
        if registry.plugins[owner]:
            raise InputError(f"plugin {owner} cannot be loaded: {registry.plugins[owner]}")
    everything = registry.offered_by(registry.plugins)
    if offered := registry.offered_by(owners) or [entry for entry in everything if _canonical(entry[1]) == wanted]:
        return registry, offered
    names = {name for owner in registry.plugins for name in re.split(r" \(|\)", owner) if name}
    raise InputError(f"{unknown('plugin', str(plugin), names)} Give its folder or file if it is not installed.")


def _given(plugins: list[object]) -> tuple[Registry, list[tuple[str, str]]]:
    """With the built-in plugins alone, so that an installed copy of it does not clash."""
    registry = Registry(plugins, installed=False)
    return registry, registry.offered_by(list(registry.plugins)[-len(plugins) :])


def _modules_of(project: Path) -> list[object]:
    try:
        points = tomllib.loads(project.read_text(encoding="utf-8-sig"))["project"]["entry-points"]["corlbench"]
    except (KeyError, ValueError) as error:
        raise InputError(f"{project}: it needs a table [project.entry-points.corlbench] ({summary(error)})") from None
    sys.path[:0] = [str(project.parent.resolve() / "src"), str(project.parent.resolve())]
    try:
        return [importlib.metadata.EntryPoint(name, value, "corlbench").load() for name, value in points.items()]
    except Exception as error:
        raise InputError(f"plugin {project.parent} cannot be loaded: {summary(error)}") from None


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower().removeprefix("corlbench-")
