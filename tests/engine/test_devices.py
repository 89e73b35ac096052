"""Training off the CPU. Without a GPU, torch's meta device stands in: it refuses CPU tensors and read-backs."""

import attrs
import pytest
import torch

import corlbench as cb
from corlbench import api
from corlbench.engine import feed, sampling
from corlbench.engine.backend import hardware
from corlbench.engine.backend.graphs import trace, upload_constants
from corlbench.engine.weighing import DatasetSource
from helpers import ALGORITHMS, STRATEGIES, episodes, make_learner, train

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
PAIRS = [("eiql", "replay"), ("td3bc", "si"), ("edac", "agem")]


def plan_on_a_gpu(seeds, strategy="naive", **iql):
    scenario = {"seeds": seeds, "algorithms": [{"name": "iql", **iql}], "stream": {"stages": [{"data": episodes()}]}}
    scenario |= {"strategies": [strategy], "budget": {"memory_transitions": 30}}
    (sizing,) = api.make_plan(scenario, (), (), None, None, "cuda", (), remote=True).sizings.values()
    return sizing


@pytest.mark.parametrize(
    ("name", "strategy"),
    [*((name, "naive") for name in ALGORITHMS), *(("iql", s) for s in ("si", "rwalk", "lwf", "agem"))],
)
def test_a_block_of_updates_stays_on_the_device(name, strategy, caplog):
    learner = make_learner(name, strategy, device="meta", mode="stacked", seeds=(0, 1), updates=2)
    assert next(learner.learn(cb.Stage(1, episodes()))) == 2 and "one seed at a time" not in caplog.text


@attrs.frozen(kw_only=True)
class WithAConstant(ALGORITHMS["iql"]):
    def loss(self, nets, batch):
        return super().loss(nets, batch) * torch.linspace(1, 2, 16).to(batch.reward.device)


@attrs.frozen(kw_only=True)
class WithARoundTrip(ALGORITHMS["iql"]):
    def loss(self, nets, batch):
        return super().loss(nets, batch) * batch.reward.cpu().abs().to(batch.reward.device)


def test_a_constant_made_on_the_cpu_is_uploaded_once():
    rows = torch.empty(16, device="meta")
    graph = upload_constants(trace(lambda rows: rows * torch.linspace(1, 2, 16).to(rows.device), [rows]))
    assert [node.target for node in graph.graph.nodes if node.op == "call_function"] == [torch.ops.aten.mul.Tensor]


def test_a_gpu_stacks_as_many_seeds_as_fit(monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda device: 2 * 2**30)
    assert plan_on_a_gpu(40).width == 40
    large = plan_on_a_gpu(40, hidden=[1024, 1024])
    assert 1 < large.width < 40 and large.bytes < 2 * 2**30


@needs_gpu
@pytest.mark.parametrize("mode", ["plain", "stacked", "compiled"])
@pytest.mark.parametrize(("name", "strategy"), PAIRS)
def test_a_gpu_agrees_with_the_cpu(name, strategy, mode, caplog, monkeypatch):
    monkeypatch.setattr(feed, "draw_noise", lambda *arguments, device: sampling.draw_noise(*arguments))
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
    block = learner._feed.load(learner._feed.draw(DatasetSource((0,), learner._memory, learner._weights), 1, 1, 50))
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
@pytest.mark.parametrize(("cls", "warned"), [(WithAConstant, False), (WithARoundTrip, True)])
def test_a_loss_that_uses_the_cpu_still_trains(cls, warned, caplog):
    method = cls(hidden=(8, 8), batch_size=16)
    expected, found = (train(make_learner(method, mode="stacked", device=device)) for device in ("cpu", "cuda"))
    torch.testing.assert_close(found["actor/weights"], expected["actor/weights"], rtol=0, atol=1e-4)
    assert ("without a CUDA graph" in caplog.text) == warned


@needs_gpu
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_trains_on_a_gpu(strategy, caplog):
    expected, found = (train(make_learner("iql", strategy, mode="stacked", device=d)) for d in ("cpu", "cuda"))
    torch.testing.assert_close(found["actor/weights"], expected["actor/weights"], rtol=0, atol=1e-4)
    assert not [record for record in caplog.records if record.name == "corlbench"]


@needs_gpu
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_on_a_gpu_through_a_change_of_scales(name, caplog):
    learner = make_learner(name, "replay", mode="stacked", device="cuda", precision="bf16", scaling=cb.Scaling())
    wider = episodes(seed=2)
    train(
        learner, episodes(seed=1), attrs.evolve(wider, observations=9 * wider.observations, rewards=9 * wider.rewards)
    )
    assert not learner.diverged() and abs(learner.act(wider.observations[None])).max() > 0
    assert not [record for record in caplog.records if record.name == "corlbench"]


@needs_gpu
@pytest.mark.parametrize("strategy", ["naive", "rwalk", "agem"])
def test_a_stack_needs_no_more_memory_than_was_planned(strategy):
    sizing = plan_on_a_gpu(40, strategy)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    setup = attrs.evolve(sizing.setup, mode="stacked", budget=cb.Budget(updates_per_stage=50, memory_transitions=30))
    train(ALGORITHMS["iql"]().learner(setup), episodes())
    assert torch.cuda.max_memory_allocated() - before < sizing.width * sizing.cost.bytes
