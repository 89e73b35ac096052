"""What the manual's table does not refuse runs. CORLBENCH_TEST_EVERY_PAIR=1 tries all pairs, which takes minutes."""

import os

import pytest

import corlbench as cb
from combinations import ALGORITHMS, PAGE, STRATEGIES, STREAMS, method_and_setup, refusal, stream_of, table

PAIRS = [
    (name, strategy)
    for name in ALGORITHMS
    for strategy in STRATEGIES
    if strategy == "naive" or name in ("sac", "ppo", "fql", "dt") or os.environ.get("CORLBENCH_TEST_EVERY_PAIR")
]


@pytest.mark.slow
def test_the_manual_has_the_table():
    assert table() in PAGE.read_text(encoding="utf-8"), "run python tests/combinations.py"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "strategy"), PAIRS)
def test_what_is_not_refused_runs(name, strategy):
    for kind in (kind for kind in STREAMS if not refusal(name, strategy, kind)):
        method, setup = method_and_setup(name, strategy, kind)
        learner, stream = method.learner(setup), stream_of(kind)
        stream.prepare(lambda *_: None)
        for index in range(1, len(stream) + 1):
            list(
                learner.learn(
                    stream.stage(index, cb.Policy((0,), learner.act, learner.explore, None, learner.episodic))
                )
                or ()
            )
        assert not learner.diverged(), kind
        if isinstance(method, cb.Algorithm):
            assert learner.state_dict()["tensors"]["actor/variance"].any(), kind
