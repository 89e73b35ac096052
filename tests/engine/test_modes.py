"""The fast paths against the plain mode, which runs the same code one seed at a time with ordinary autograd."""

import shutil

import attrs
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench import api
from corlbench.engine.backend import compiler, hardware, torch_private
from corlbench.nn.modules import MLP
from helpers import ALGORITHMS, STRATEGIES, algorithm, episodes, make_learner, train

OBSERVATIONS = np.random.default_rng(0).normal(size=(2, 5, 3))
TOLERANCE = 1e-5
"""On every weight after eight updates, each of which moves a weight by up to 3e-4 or more."""


def warned(caplog):
    """A fast path that fails falls back with a warning, and would then match trivially."""
    return [record.getMessage() for record in caplog.records if record.name == "corlbench"]


def assert_matches_plain(method, *strategies, tolerance=TOLERANCE, **fast_setup):
    shared = {"seeds": (3, 7), "precision": fast_setup.pop("precision", "fp32")}
    plain, fast = make_learner(method, *strategies, **shared), make_learner(method, *strategies, **shared, **fast_setup)
    expected, found = train(plain), train(fast)
    for key in [key for key in expected if key.endswith(("weights", "target", "steps"))]:
        torch.testing.assert_close(found[key], expected[key], rtol=0, atol=tolerance, msg=key)
    ids = np.broadcast_to(
        np.eye(3)[[0, 1, 2, 0, 1], : len(plain._setup.spec.tasks)], (2, 5, len(plain._setup.spec.tasks))
    )
    seen = np.concatenate([OBSERVATIONS, ids], -1)
    np.testing.assert_allclose(fast.act(seen), plain.act(seen), atol=10 * tolerance)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_algorithm_stacks(name, caplog):
    assert_matches_plain(name, mode="stacked")
    assert not warned(caplog)


@pytest.mark.parametrize("name", STRATEGIES)
def test_each_strategy_stacks(name, caplog):
    assert_matches_plain("iql", name, mode="stacked")
    assert not warned(caplog)


@pytest.mark.parametrize(
    ("name", "strategies"),
    [
        ("eiql", ("replay", "si")),
        ("td3bc", ("agem",)),
        ("bc", ("packnet", "multi-head", "generative-replay")),
        ("bc", ("separate",)),
        ("dt", ("naive",)),
    ],
)
@pytest.mark.slow
def test_compiled(name, strategies, caplog):
    assert_matches_plain(name, *strategies, mode="compiled")
    assert not warned(caplog)


def test_compiled_bf16_keeps_its_rounding_and_is_compiled_only_once(caplog, monkeypatch):
    def weights(**setup):
        return train(make_learner("bc", updates=1, **setup), episodes())["actor/momentum"]

    exact, rounded, compiled = weights(), weights(precision="bf16"), weights(precision="bf16", mode="compiled")
    assert (compiled - rounded).abs().mean() < 0.2 * (exact - rounded).abs().mean()
    monkeypatch.setattr("torch._inductor.aot_compile", None)
    assert torch.equal(weights(precision="bf16", mode="compiled", seeds=(0,)), compiled)
    assert not warned(caplog)


@pytest.mark.slow
def test_the_gpus_compiler_route_on_the_cpu(caplog, monkeypatch):
    monkeypatch.setattr(compiler, "_compile_to_library", compiler._compile_in_process)
    assert_matches_plain("bc", mode="compiled")
    assert not warned(caplog)


def test_native_bf16_stacks(monkeypatch, caplog):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    assert_matches_plain("iql", mode="stacked", precision="bf16", tolerance=3e-4)
    assert not warned(caplog)


def test_emulated_bf16_is_what_bf16_kernels_compute():
    torch.manual_seed(0)
    network, x, results = MLP(17, (64, 64), 1, members=2), torch.randn(256, 17), {}
    for network.arithmetic in ("fp32", "bf16", "emulated-bf16"):
        output = network(x)
        gradients = torch.autograd.grad(output.square().sum(), list(network.parameters()))
        assert output.dtype == torch.float32
        results[network.arithmetic] = torch.cat([output.flatten(), *(g.flatten() for g in gradients)])
    distance = {name: (values - results["bf16"]).abs().mean() for name, values in results.items()}
    assert distance["emulated-bf16"] < 0.05 * distance["fp32"]


def test_a_seed_depends_on_neither_its_stack_mates_nor_its_position():
    alone = train(make_learner("td3bc", "replay", seeds=(5,), mode="stacked"))["critic/weights"]
    stacked = train(make_learner("td3bc", "replay", seeds=(1, 5, 2), mode="stacked"))["critic/weights"]
    torch.testing.assert_close(stacked[1], alone[0], rtol=0, atol=TOLERANCE)
    assert not torch.allclose(stacked[0], stacked[1], atol=0.01)


def test_code_that_cannot_be_stacked_runs_plainly_and_says_so(caplog):
    @attrs.frozen(kw_only=True)
    class Branching(ALGORITHMS["bc"]):
        def loss(self, nets, batch):
            return super().loss(nets, batch) * (2 if batch.reward.mean() > 0 else 1)

    assert_matches_plain(Branching(hidden=(8,)), mode="compiled", tolerance=1e-7)
    assert [message[:40] for message in warned(caplog)] == ["Branching is training one seed at a time"]


def test_without_a_compiler_it_trains_uncompiled_and_says_so(caplog):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        assert_matches_plain(algorithm("bc", hidden=(5,)), mode="compiled")
        train(learner := make_learner(algorithm("bc", hidden=(5,)), mode="compiled"))
    assert learner.fell_back_to == "stacked"
    assert "uncompiled" in caplog.text


def test_any_torch_module_can_be_a_part(caplog):
    @attrs.frozen(kw_only=True)
    class Ordinary(ALGORITHMS["bc"]):
        def parts(self, spec):
            layers = [torch.nn.Linear(3, 8), torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Linear(8, 2)]
            return {"actor": cb.Part("actor", torch.nn.Sequential(*layers))}

    assert_matches_plain(Ordinary(), "ewc", mode="stacked")
    assert not warned(caplog)


def test_a_swept_number_reuses_the_compiled_code_and_still_counts(caplog, monkeypatch):
    assert_matches_plain(algorithm("bc", hidden=(6,)), STRATEGIES["l2"](strength=3.0), mode="compiled")
    monkeypatch.setattr("torch._inductor.aot_compile", None)
    assert_matches_plain(
        algorithm("bc", hidden=(6,), learning_rate=7e-3), STRATEGIES["l2"](strength=50.0), mode="compiled"
    )
    assert not warned(caplog)


def test_code_that_writes_in_place_keeps_its_meaning(caplog):
    class Doubling(cb.Strategy):
        def gradient(self, part, state, gradient):
            kept, changed = gradient.tanh(), gradient.tanh()
            changed.mul_(-1)
            return kept - changed

    assert_matches_plain("bc", Doubling(), mode="stacked")
    assert not warned(caplog)


def test_fp32_products_are_exact_to_fp32_whichever_library_makes_them():
    first, second = torch.randn(2, 2, 256, 256, generator=torch.Generator().manual_seed(0))
    with hardware.one_core():
        errors = [
            (product(first, second) - first.double() @ second.double()).abs().max()
            for product in (torch.bmm, lambda a, b: torch.stack([a[0] @ b[0], a[1] @ b[1]]))
        ]
    assert max(errors) < 1e-3  # bf16 would be off by about 0.1


@pytest.mark.parametrize(
    ("name", "updates", "mode"), [("bc", 2_000, "stacked"), ("iql", 500, "stacked"), ("iql", 5_000, "compiled")]
)
def test_only_a_budget_that_repays_it_is_compiled(name, updates, mode):
    stream = {"stages": [{"data": episodes()}]}
    scenario = {
        "seeds": 1,
        "algorithms": [{"name": name, "hidden": [64, 64]}],
        "stream": stream,
        "budget": {"updates_per_stage": updates},
    }
    (sizing,) = api.make_plan(scenario, (), (), None, None, "cpu", ()).sizings.values()
    assert sizing.setup.mode == mode


def planned_setups(seeds, rows, updates):
    scenario = {
        "seeds": seeds,
        "algorithms": [{"name": "iql", "hidden": [64, 64], "sweep": {"expectile": [0.7, 0.9][:rows]}}],
        "stream": {"stages": [{"data": episodes()}]},
        "budget": {"updates_per_stage": updates},
    }
    plan = api.make_plan(scenario, (), (), None, None, "cpu", ())
    plan.prepare(lambda *_: None)
    return [job.setup for job in plan.jobs(dict.fromkeys(plan.keys.values(), ()))]


@pytest.mark.parametrize(
    ("seeds", "rows", "updates", "sizes"),
    [
        (10, 1, 2000, [5, 5]),
        (31, 1, 2000, [4] * 7 + [3]),
        (7, 2, 2000, [4, 3]),
        (5, 2, 2000, [5]),
        (5, 1, 2000, [3, 2]),  # for a second core
        (5, 1, 20, [5]),
    ],
)
def test_any_number_of_seeds_makes_wide_stacks_that_share_one_shape(seeds, rows, updates, sizes):
    setups = planned_setups(seeds, rows, updates)
    assert sorted(len(setup.seeds) for setup in setups) == sorted(sizes * rows)
    assert {setup.stack_width for setup in setups} == {sizes[0]}


def test_a_long_run_compiles_again_rather_than_train_a_spare_place():
    assert {(len(setup.seeds), setup.stack_width) for setup in planned_setups(7, 2, 200_000)} == {(4, 4), (3, 0)}


@pytest.mark.slow
def test_a_short_stack_runs_the_full_ones_code_and_gives_the_same_weights(monkeypatch):
    method = algorithm("bc", hidden=(4,))
    full = train(make_learner(method, mode="compiled", seeds=(3, 7)))
    monkeypatch.delattr(torch_private, "build_library")
    short = make_learner(method, mode="compiled", seeds=(3,), stack_width=2)
    torch.testing.assert_close(train(short), {key: value[:1] for key, value in full.items()}, rtol=0, atol=0)
    assert short.fell_back_to is None


def test_a_plugin_can_ask_for_torchs_precision(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    before = torch.get_float32_matmul_precision()
    with hardware.one_core():
        assert torch.get_float32_matmul_precision() == "medium"
    assert torch.get_float32_matmul_precision() == before


@pytest.mark.slow
def test_a_damaged_library_is_compiled_again(caplog, monkeypatch, tmp_path):
    method = algorithm("bc", hidden=(4,))
    monkeypatch.setenv("CORLBENCH_CACHE", str(tmp_path / "first"))
    train(make_learner(method, mode="compiled", seeds=(3, 7)))
    # A copy, since the process has the original loaded.
    (library,) = shutil.copytree(tmp_path / "first", tmp_path / "second").glob("compiled/*.so")
    library.write_bytes(library.read_bytes()[:5000])
    monkeypatch.setenv("CORLBENCH_CACHE", str(tmp_path / "second"))
    assert_matches_plain(method, mode="compiled")
    assert not warned(caplog) and library.stat().st_size > 5000
