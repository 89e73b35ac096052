"""The folders show the architecture. pyproject.toml has the order of the layers, which `lint-imports` checks."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import corlbench as cb

ROOT = Path(__file__).parents[1]
PACKAGES = {"corlbench": ROOT / "corlbench", "corlbench_builtin": ROOT / "plugins/corlbench_builtin"}


def place_of(name):
    """The folder that holds a module. One directly under a package stands for itself."""
    package, *steps = name.split(".")
    folder = PACKAGES[package]
    while steps and (folder / steps[0]).is_dir():
        folder /= steps.pop(0)
    return folder / steps[0] if folder == PACKAGES[package] and steps else folder


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] in PACKAGES:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_folder_imports_another_in_a_circle_even_for_types():
    imported = defaultdict(set)
    for folder in PACKAGES.values():
        for path in folder.rglob("*.py"):
            own = place_of(".".join(path.relative_to(folder.parent).with_suffix("").parts))
            imported[own] |= set(map(place_of, imports_of(path))) - {own}
    order = list(graphlib.TopologicalSorter(imported).static_order())  # which raises CycleError, naming the circle
    assert order.index(ROOT / "corlbench/core") < order.index(ROOT / "corlbench/engine")


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
    assert all(getattr(cb.data, name) for name in cb.data.__all__)
    assert [name for name in cb.__all__ if not (getattr(cb, name) and f"`{name}`" in manual)] == []
