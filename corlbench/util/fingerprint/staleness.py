"""Whether a loaded module still is what its file says. The file may have been edited since, or the module patched."""

import ast
import functools
import importlib.machinery
import inspect
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from corlbench.util.fingerprint import bytecode
from corlbench.util.fingerprint.sources import ModuleSource

_CONSTRUCTORS = {"array", "asarray", "tensor", "full", "zeros", "ones", "arange", "linspace", "dict", "float", "int"}
_CONSTRUCTORS |= {"float32", "float64", "sqrt", "log", "exp"}
"""Calls that can be repeated with no effect and the same result."""
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear", "sort", "fill"}


def matches(module: ModuleType, source: ModuleSource) -> bool:
    """Its functions and its constants are compared. A constant that comes from any other call is taken on trust."""
    if not isinstance(getattr(module, "__loader__", None), importlib.machinery.SourceFileLoader | None):
        return True  # its loader rewrites code, as pytest's does
    try:
        return _Comparison(module, source).holds()
    except SyntaxError:
        return False


class _Comparison:
    def __init__(self, module: ModuleType, source: ModuleSource) -> None:
        self._module, self._source, self._tree = module, source, source.tree()
        compiled = compile(source.text, source.path, "exec", dont_inherit=True)
        self._functions = {(code.co_qualname, bytecode.instructions(code)) for code in bytecode.nested(compiled)}
        self._variables = _variables(self._tree)

    def holds(self) -> bool:
        return self._block_holds(self._tree.body, vars(self._module))

    def _block_holds(self, statements: list[ast.stmt], names: Mapping[str, Any]) -> bool:
        for function in (function for value in names.values() for function in _functions_in(value)):
            code = function.__code__
            own = function.__globals__ is vars(self._module) and code.co_filename == str(self._source.path)
            if own and (code.co_qualname, bytecode.instructions(code)) not in self._functions:
                return False
        return all(self._statement_holds(statement, names) for statement in statements)

    def _statement_holds(self, statement: ast.stmt, names: Mapping[str, Any]) -> bool:
        if isinstance(statement, ast.ImportFrom):  # the other module may have been reloaded since
            origin = sys.modules.get(self._source.origin_of(statement) or "")
            return all(
                _same(names[bound], vars(origin)[alias.name])
                for alias in statement.names
                if origin is not None and alias.name in vars(origin) and alias.name not in _rebound_in(origin)
                if self._is_constant(bound := alias.asname or alias.name) and bound in names
            )
        name = _bound_by(statement)
        if name is None or not self._is_constant(name):
            return True
        if name not in names:
            return False
        value = names[name]
        if isinstance(statement, ast.ClassDef):
            return not isinstance(value, type) or self._block_holds(statement.body, vars(value))
        if isinstance(statement, ast.FunctionDef):
            defaults = getattr(value, "__defaults__", None) or ()
            return all(self._gives(*pair, names) for pair in zip(statement.args.defaults, defaults, strict=False))
        return self._gives(statement.value, value, names)  # type: ignore[attr-defined]

    def _is_constant(self, name: str) -> bool:
        return name not in self._variables and not name.startswith("__")

    def _gives(self, expression: ast.expr, value: object, names: Mapping[str, Any]) -> bool:
        for node in ast.walk(expression):
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] not in _CONSTRUCTORS:
                return True
            if isinstance(node, ast.Name) and node.id in self._variables:
                return True
        if _plain(value) is None and value is not None:
            return True
        try:
            code = compile(ast.Expression(expression), self._source.path, "eval")
            return _plain(value) == _plain(eval(code, vars(self._module) | dict(names)))
        except Exception:  # it cannot be worked out again here
            return True


def _bound_by(statement: ast.stmt) -> str | None:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return statement.name
    target = None
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
    elif isinstance(statement, ast.AnnAssign) and statement.value is not None:
        target = statement.target
    return target.id if isinstance(target, ast.Name) else None


def _variables(tree: ast.Module) -> set[str]:
    """The names whose values the module itself may change after it first binds them."""
    changed: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef):
            changed |= {name for name, count in Counter(_bindings(node)).items() if count > 1}
        elif isinstance(node, ast.Global):
            changed.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            writes, attribute = not isinstance(node.ctx, ast.Load), getattr(node, "attr", "")
            if writes or attribute in _MUTATORS:
                changed.add(ast.unparse(node.value).rpartition(".")[2].partition("[")[0])
            if writes and ast.unparse(node.value) != "self":
                changed.add(attribute)
    return changed


def _bindings(scope: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        else:
            yield from _bindings(node)


def _rebound_in(module: ModuleType) -> set[str]:
    """The globals that a module's functions assign to."""
    functions = (function for value in vars(module).values() for function in _functions_in(value))
    return {name for function in functions for name in bytecode.arguments_of(function.__code__, "STORE_GLOBAL")}


def _functions_in(value: object) -> Iterator[FunctionType]:
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, functools.cached_property):
        value = value.func
    while (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None and callable(wrapped):
        value = wrapped
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if isinstance(value, FunctionType):
        yield value


def _same(first: object, second: object) -> bool:
    return first is second or (_plain(first) is not None and _plain(first) == _plain(second))


def _plain(value: Any) -> str | None:
    """Numbers, text and collections of them as text. None for anything else."""
    if isinstance(value, bool | int | float | complex | str | bytes):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic) or type(value).__name__ == "Tensor":
        return repr(value.tolist())
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return repr([_plain(item) for item in items])
    return None
