"""Which modules are a user's own, what their source was when they loaded, and holding a process to that source."""

import ast
import contextlib
import functools
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import sysconfig
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

OUR_PACKAGES = ("corlbench", "corlbench_builtin")


@attrs.frozen
class ModuleSource:
    name: str
    path: Path
    text: bytes

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    def tree(self) -> ast.Module:
        return ast.parse(self.text, self.path)

    def meaning(self) -> str:
        """The code without its comments, docstrings and layout."""
        tree = self.tree()
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [statement for statement in body if not _does_nothing(statement)]
        return ast.unparse(tree)

    def imports(self) -> Iterator[str]:
        """The names that it may import, inside functions too. Some are a module's attributes, not modules."""
        for node in ast.walk(self.tree()):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from (alias.name.partition(".")[0], alias.name)
            elif isinstance(node, ast.ImportFrom) and (origin := self.origin_of(node)):
                yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
                yield from (str(name.value) for name in node.args[:1] if isinstance(name, ast.Constant))

    def origin_of(self, statement: ast.ImportFrom) -> str | None:
        package = self.name if self.is_package else self.name.rpartition(".")[0]
        try:
            return importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
        except ImportError:
            return None


def _does_nothing(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Pass)


_as_loaded: weakref.WeakKeyDictionary[ModuleType, tuple[object, ModuleSource]] = weakref.WeakKeyDictionary()
"""With each source goes the module's spec, which reloading replaces."""


def execute(module: ModuleType, source: ModuleSource) -> None:
    """Load a module from this very text. Cached bytecode would miss an edit made within the same second."""
    _as_loaded[module] = module.__spec__, source
    exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))


def source_of(name: str) -> ModuleSource | None:
    """As it was when first seen here, or else as it is on disk. None if there is no such Python file."""
    module, path = sys.modules.get(name), file_of(name)
    if module is not None and module in _as_loaded and _as_loaded[module][0] is module.__spec__:
        return _as_loaded[module][1]
    if path is None or path.suffix != ".py" or not path.is_file():
        return None
    return ModuleSource(name, path, path.read_bytes())


def remember(module: ModuleType, source: ModuleSource) -> None:
    _as_loaded[module] = module.__spec__, source


def file_of(name: str) -> Path | None:
    """Where a module is, without importing it."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec = _find(name)
        file = spec.origin if spec is not None and spec.has_location else None
    return Path(file) if isinstance(file, str) else None


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    parent, _, last = name.rpartition(".")
    if not last.isidentifier():
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not parent:
        return importlib.util.find_spec(name)
    package = _find(parent)
    folders = None if package is None else package.submodule_search_locations
    # By its last name alone, since a namespace package's spec would look for its parent among the loaded modules.
    return importlib.machinery.PathFinder.find_spec(last, list(folders)) if folders else None


def package_of(name: str) -> str:
    return name.partition(".")[0]


def is_library(name: str) -> bool:
    """Whether a module is Python's, corlbench's or part of an installed distribution. An editable one is not."""
    package = package_of(name)
    if package in OUR_PACKAGES:
        return True
    if (path := file_of(package) or file_of(name)) is None:
        return package in sys.stdlib_module_names
    path = path.resolve()
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    if package in sys.stdlib_module_names and path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return True
    top = path.parent if path.name == "__init__.py" else path
    return top.name in _installed_in(top.parent)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """What pip put in a folder, as with --target."""
    lines = (line for record in folder.glob("*.dist-info/RECORD") for line in record.read_text("utf-8").splitlines())
    return {line.partition(",")[0].partition("/")[0] for line in lines}


class _Pins(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, sources: Mapping[str, ModuleSource]) -> None:
        self._sources = sources

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if (source := self._sources.get(name)) is None:
            return None
        folders = [str(source.path.parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(
            name, source.path, loader=self, submodule_search_locations=folders
        )

    def exec_module(self, module: ModuleType) -> None:
        execute(module, self._sources[module.__name__])


@contextlib.contextmanager
def pinned(sources: Mapping[str, ModuleSource]) -> Iterator[None]:
    """Import these modules from the given text, whatever their files have come to hold."""
    sys.meta_path.insert(0, pins := _Pins(sources))
    try:
        yield
    finally:
        sys.meta_path.remove(pins)
