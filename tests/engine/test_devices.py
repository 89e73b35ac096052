"""Training off the CPU. Without a GPU, torch's meta device stands in: it refuses CPU tensors and read-backs."""

import attrs
import pytest
import torch

import corlbench as cb
from corlbench import api
from corlbench.engine.backend import hardware
from helpers import ALGORITHMS, episodes, make_learner, train

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
PAIRS = [("eiql", "replay"), ("td3bc", "si"), ("edac", "agem")]


def plan_on_a_gpu(seeds, **iql):
    scenario = {"seeds": seeds, "algorithms": [{"name": "iql", **iql}], "stream": {"stages": [{"data": episodes()}]}}
    (sizing,) = api.make_plan(scenario, (), (), None, None, "cuda", (), remote=True).sizings.values()
    return sizing


@pytest.mark.parametrize(
    ("name", "strategy"),
    [*((name, "naive") for name in ALGORITHMS), *(("iql", s) for s in ("si", "rwalk", "lwf", "agem"))],
)
def test_a_block_of_updates_stays_on_the_device(name, strategy, caplog):
    learner, data = make_learner(name, strategy, device="meta", mode="stacked", seeds=(0, 1)), episodes()
    learner._memory.open_stage(1, data, learner._scaler)
    learner._feed.weigh(learner._pools(), [])
    learner._feed.open_stage()
    for _ in learner._feed.block(1, 0, 2):
        learner._executor.update()
    assert learner._executor.updates == 2 and "one seed at a time" not in caplog.text


def test_a_gpu_stacks_as_many_seeds_as_fit(monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda device: 2 * 2**30)
    assert plan_on_a_gpu(40).width == 40
    large = plan_on_a_gpu(40, hidden=[1024, 1024])
    assert 1 < large.width < 40 and large.bytes < 2 * 2**30


@needs_gpu
@pytest.mark.parametrize("mode", ["plain", "stacked", "compiled"])
@pytest.mark.parametrize(("name", "strategy"), PAIRS)
def test_a_gpu_agrees_with_the_cpu(name, strategy, mode, caplog):
    expected, found = (train(make_learner(name, strategy, **setup)) for setup in ({}, {"mode": mode, "device": "cuda"}))
    for key in [key for key in expected if key.endswith(("weights", "target", "steps"))]:
        torch.testing.assert_close(found[key], expected[key], rtol=0, atol=1e-4, msg=key)
    assert not [record for record in caplog.records if record.name == "corlbench"]


@needs_gpu
@pytest.mark.parametrize("mode", ["stacked", "compiled"])
def test_an_update_is_one_graph_launch_and_waits_for_nothing(mode, monkeypatch):
    learner, launches, replay = (
        make_learner("iql", device="cuda", mode=mode, updates=100),
        [],
        torch.cuda.CUDAGraph.replay,
    )
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: launches.append(graph) or replay(graph))
    next(learner.learn(cb.Stage(1, episodes())))
    block = learner._feed.block(1, 1, 50)
    next(block)  # the block's one upload
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in block:
            learner._executor.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(launches) == 50 + 49


@needs_gpu
@pytest.mark.parametrize(("name", "strategy"), PAIRS)
def test_a_gpu_run_resumes_to_the_same_weights(name, strategy):
    unbroken, broken, resumed = (
        make_learner(name, strategy, device="cuda", mode="stacked", updates=80) for _ in range(3)
    )
    train(broken, episodes(seed=1))
    next(broken.learn(cb.Stage(2, episodes(seed=2))))
    resumed.load_state_dict(broken.state_dict())
    torch.testing.assert_close(train(resumed, episodes(seed=2), first=2), train(unbroken))


@needs_gpu
def test_a_stack_needs_no_more_memory_than_was_planned():
    sizing = plan_on_a_gpu(10)
    torch.cuda.reset_peak_memory_stats()
    setup = attrs.evolve(sizing.setup, mode="stacked", budget=cb.Budget(updates_per_stage=50))
    train(ALGORITHMS["iql"]().learner(setup), episodes())
    assert torch.cuda.max_memory_allocated() < sizing.bytes
