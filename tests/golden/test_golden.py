"""Built-ins are keyed by version, so a change of their results without a new version would give stale rows."""

import json

import pytest

from golden_cases import STORED, agree, cases

CASES, VALUES = cases(), json.loads(STORED.read_text())


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_its_version_gave(name):
    case, stored = CASES[name], VALUES.get(name)
    if stored is None and " on mujoco " in name:
        pytest.skip("no values are stored for this simulator; `python tests/golden_cases.py` adds them")
    assert stored and stored["version"] == case.version, "store its values with `python tests/golden_cases.py`"
    assert agree(case.values(), stored["values"]), (
        f"{name} gives other results than it did. Raise its `version`, or undo the change. "
        "If the change is to corlbench itself, raise PROTOCOL instead"
    )


def test_the_values_tell_the_built_ins_apart():
    """Two that gave the same values could be swapped unnoticed."""
    learners = {name: own["values"] for name, own in VALUES.items() if name.startswith(("algorithm", "strategy"))}
    alike = [(a, b) for a in learners for b in learners if a < b and agree(learners[a], learners[b])]
    assert alike == [("algorithm iql", "strategy naive")]
