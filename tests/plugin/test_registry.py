import textwrap

import pytest

import corlbench as cb
from corlbench.plugin.registry import Registry

GOOD = """
import corlbench as cb

class Mine(cb.Strategy): ...

@cb.hookimpl
def corlbench_strategies():
    return {"NAME": Mine}
"""


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    """Lay out a distribution as pip would, with an entry point."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source):
        module = f"{name}_{abs(hash(request.node.name))}"
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[corlbench]\nplugin = {module}\n")

    return install


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(3)", "SystemExit"),
        (GOOD.replace("@cb.hookimpl", ""), "lacks the decorator"),
        (GOOD.replace("corlbench_strategies", "corlbench_strategy"), "Did you mean 'corlbench_strategies'"),
        (GOOD.replace("Mine}", "Mine()}"), "must be a subclass of Strategy"),
        (GOOD.replace('{"NAME": Mine}', "[Mine]"), "must return a dict"),
        (GOOD.replace("NAME", "=1+1"), "must start with a letter"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_others_load(install, caplog, source, problem):
    install("broken", source)
    install("working", GOOD.replace("NAME", "mine"))
    registry = Registry()
    assert {"mine", "replay"} <= registry.entries["strategy"].keys()
    assert problem in registry.plugins["plugin (broken)"]
    assert "plugin (broken)" in caplog.text


def test_a_name_clash_names_both_owners(install):
    install("rival", GOOD.replace("NAME", "replay"))
    with pytest.raises(cb.InputError, match=r"'replay' .* both builtin-strategies \(corlbench\) and plugin \(rival\)"):
        Registry()


def test_a_broken_plugin_file_is_bad_input(tmp_path):
    (tmp_path / "mine.py").write_text("def broken(:")
    with pytest.raises(cb.InputError, match=r"mine.py: SyntaxError: .*line 1"):
        Registry([tmp_path / "mine.py"])
