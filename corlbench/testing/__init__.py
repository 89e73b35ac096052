"""Conformance checks for plugins. `corlbench plugin check` runs them, and so can a plugin's own tests:

@pytest.mark.parametrize("check", corlbench.testing.checks("my-plugin"), ids=str)
def test_conformance(check):
    check()
"""

from corlbench.testing.catalogue import Check, Nonconformance, checks

__all__ = ["Check", "Nonconformance", "checks"]
