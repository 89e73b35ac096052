"""Hashing a class, a function or a value, with all the user's code that it reaches."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import attrs
import numpy as np

from corlbench.util.files import digest
from corlbench.util.fingerprint import bytecode, sources
from corlbench.util.fingerprint.sources import OUR_PACKAGES, ModuleSource, package_of
from corlbench.util.fingerprint.staleness import matches

_SAYS_NOTHING = {"__doc__", "__module__", "__qualname__", "__firstlineno__", "__dict__", "__weakref__", "_abc_impl"}
_SAYS_NOTHING |= {"__slotnames__", "__annotations__", "__annotate_func__", "__annotations_cache__", "__attrs_props__"}


def is_built_in(code: object) -> bool:
    return package_of(getattr(code, "__module__", None) or "") in OUR_PACKAGES


@attrs.define
class UserCode:
    """Hashes code for one run, and gathers the files that it saw on the way.

    Code in a file is known by its syntax tree and those of all the local modules that it imports. Code that has no
    such file, as in a notebook or a script, is known by its bytecode and the values that it uses.
    """

    sources: dict[str, ModuleSource] = attrs.field(factory=dict)
    """The text that workers must load, by module."""
    stale: dict[str, ModuleSource] = attrs.field(factory=dict)
    """Modules whose loaded code is not what their file says, so that no other process can load it."""

    def hash(self, code: object) -> str:
        """The package that defines `code` counts as the user's, even if it is installed."""
        return digest(_Walk(self, package_of(getattr(code, "__module__", None) or "")).describe(code))

    def hash_of_settings(self, value: object) -> str:
        return digest(_Walk(self, "").describe(value))

    def source(self, name: str) -> ModuleSource | None:
        """The text that a module was or will be loaded from, if that is known."""
        if name not in self.sources and name not in self.stale and (source := sources.source_of(name)):
            module = sys.modules.get(name)
            if module is None:
                self.sources[name] = source
            elif matches(module, source):
                self.sources[name] = source
                sources.remember(module, source)
            else:
                self.stale[name] = source
        return self.sources.get(name)


class _Walk:
    def __init__(self, code: UserCode, own_package: str) -> None:
        self._code, self._own_package = code, own_package
        self._modules: set[str] = set()
        self._seen: dict[int, tuple[int, object]] = {}
        """Each object's number. It is kept alive, so that its id is not used again."""

    def describe(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if type(value) is tuple:
            return [self.describe(item) for item in value]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, ModuleType):
            return self._module(value.__name__) or value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        return self._object(value)

    def _is_library(self, module: str) -> bool:
        package = package_of(module)
        return package in OUR_PACKAGES or (package != self._own_package and sources.is_library(module))

    def _module(self, name: str) -> list[Any]:
        if name in self._modules or name == "__main__" or self._is_library(name):
            return []
        self._modules.add(name)
        if (source := self._code.source(name)) is not None:
            return [self._file(source)]
        if name in self._code.stale:
            return [self._namespace({k: v for k, v in vars(sys.modules[name]).items() if not k.startswith("__")})]
        path = sources.file_of(name)  # a compiled extension
        return [self.describe(path.read_bytes())] if path is not None and path.is_file() else []

    def _file(self, source: ModuleSource) -> Any:
        try:
            meaning, imported = source.meaning(), list(source.imports())
        except SyntaxError:  # in a module that is not loaded, and may never be
            return self.describe(source.text)
        return [meaning, *(described for name in imported for described in self._module(name))]

    def _definition(self, code: type | FunctionType) -> Any:
        module = code.__module__ or ""
        if module != "__main__" and self._is_library(module):
            made_here = isinstance(code, FunctionType) and code.__closure__  # a decorator's wrapper
            wrapped = self.describe(getattr(code, "__wrapped__", None)) if made_here else None
            return [package_of(module), code.__qualname__, _version(code), wrapped]
        found: object = sys.modules.get(module)
        for name in code.__qualname__.split("."):
            found = getattr(found, name, None)
        if module != "__main__" and found is code and self._code.source(module) is not None:
            versions = [_version(base) for base in getattr(code, "__mro__", ())]
            return [code.__qualname__, versions, self._module(module)]
        if isinstance(code, type):
            own = {name: value for name, value in vars(code).items() if name not in _SAYS_NOTHING}
            return [code.__name__, self.describe(code.__bases__), self._namespace(own)]
        return self._function(code)

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        if code.co_filename.startswith("<attrs generated"):  # it follows from the fields
            return None
        names = bytecode.arguments_of(code, "LOAD_GLOBAL", "LOAD_NAME")
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        imported = bytecode.arguments_of(code, "IMPORT_NAME")
        imported += [f"{module}.{name}" for module in imported for name in bytecode.arguments_of(code, "IMPORT_FROM")]
        return [
            bytecode.instructions(code),
            self.describe((function.__defaults__, function.__kwdefaults__, *map(_content, function.__closure__ or ()))),
            self._namespace(used),
            [described for name in imported for described in self._module(name)],
        ]

    def _namespace(self, names: Mapping[str, Any]) -> Any:
        return [[name, self.describe(names[name])] for name in sorted(names)]

    def _object(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if isinstance(value, Mapping):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(digest(_Walk(self._code, self._own_package).describe(item)) for item in value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return [value.shape, str(value.dtype), self.describe(value.tobytes())]
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return self.describe(value.detach().cpu().double().numpy())
        return [self.describe(type(value)), self.describe(_parts_of(value))]


def _parts_of(value: Any) -> Any:
    """What an object is made of."""
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return value.func
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if callable(wrapped := getattr(value, "__wrapped__", None)):
        return wrapped
    try:
        reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except Exception:  # such as an open file or a lock
        return None
    return reduced if isinstance(reduced, str) else (*reduced[1:3], *(list(rest or ()) for rest in reduced[3:5]))


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not bound yet
        return None


def _version(code: object) -> object:
    version = getattr(code, "version", None)
    return version if isinstance(version, int | str) else None
