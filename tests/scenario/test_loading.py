import re

import minari
import pytest
import torch

import corlbench as cb
from corlbench import api
from corlbench.plugin.registry import Registry
from corlbench.scenario.loading import load
from corlbench.scenario.overrides import parse_assignment
from helpers import PENDULUM

REGISTRY = Registry()
STAGE = '{ generate = "random", transitions = 800, shards = 2 }'


@pytest.fixture
def write(tmp_path):
    def write(text=PENDULUM, name="tiny.toml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "sedes", "unknown key 'sedes'. Did you mean 'seeds'?"),
        ("seeds = 2", 'seeds = "2"', "seeds: expected a whole number, not '2'"),
        ("seeds = 2", "seeds = 2.5", "seeds: expected a whole number, not 2.5"),
        ("seeds = 2", "seeds = true", "seeds: expected a whole number, not True"),
        ("seeds = 2", "seeds = 0", "seeds: must be from 1"),
        ("seeds = 2", "seeds = [1, 1]", "seeds: 1 is listed twice"),
        ("seeds = 2", "seeds = 60_000", "limited to 100,000"),
        ("seeds = 2", "seeds = = 2", "invalid TOML: Invalid value (at line 2"),
        ('"tiny"', '"../up"', "name: '../up' must start with a letter"),
        ('["iql"]', '["iqll"]', "algorithms: item 1: unknown algorithm 'iqll'. Did you mean 'iql'?"),
        ('["iql"]', '"iql"', "algorithms: expected a list, not 'iql'"),
        ('["iql"]', '["iql", "iql"]', "item 2: 'iql' is listed twice"),
        ('"iql"', '{ name = "iql", expectil = 0.9 }', "iql: unknown key 'expectil'. Did you mean 'expectile'?"),
        ('"iql"', '{ name = "iql", expectile = 1.5 }', "expectile: must be above 0 and below 1, not 1.5"),
        ('"iql"', '{ name = "iql", expectile = nan }', "expectile: expected a number, not nan"),
        ('"iql"', '{ name = "eiql", clone_previous = "false" }', "expected true or false, not 'false'"),
        ('"iql"', '{ name = "iql", sweep = { expectile = 0.9 } }', "sweep: expectile: expected a list"),
        ('"iql"', '{ name = "eiql", value_networks = 1_000_000_000 }', "GB of memory"),
        ('"replay"]', '"packnet"]', "iql + packnet cannot run: the strategy must be told the task"),
        ('"replay"', '"replay+ewx"', "unknown strategy 'ewx'. Did you mean 'ewc'?"),
        ('"replay"', '{ name = "replay", rank = "returns" }', "rank: unknown value 'returns'. Did you mean 'return'?"),
        ('"replay"', '{ name = "si+ewc", strength = 2 }', "ambiguous: write si.strength or ewc.strength"),
        ("seeds = 2", 'metrics = ["lts"]', "metrics: unknown metric 'lts'. Did you mean 'lst'?"),
        ("seeds = 2", 'metrics = ["nlst"]', "nlst needs normalised scores"),
        ('"datasets"', '"dataset"', "stream: kind: unknown stream kind 'dataset'. Did you mean 'datasets'?"),
        ("Pendulum-v1", "Pendulim-v1", "unknown environment 'Pendulim-v1'. Did you mean 'Pendulum-v1'?"),
        ('"Pendulum-v1"', '"Pendulum-v1"\nactions = { choices = 2 }', "Pendulum-v1 has its own"),
        ('"random"', '"rnadom"', "stages: item 1: unknown behaviour for Pendulum-v1 'rnadom'. Did you mean 'random'?"),
        ('"random"', '"gone.safetensors"', "gone.safetensors: no such file"),
        ("shards = 2", "shards = 9", "stages: item 1: 9 shards need as many episodes, and the data has 4"),
        ("transitions = 800", "transitions = 10_000_000_000_000", "GB of memory"),
        ("transitions = 800, ", "", "the key 'transitions' is missing"),
        (STAGE, '{ minari = "lab/none-v0" }', "'lab/none-v0' is not in"),
        ("updates_per_stage = 10", "updates_per_stage = -1", "budget: updates_per_stage: must be above 0, not -1"),
        ("memory_transitions = 300", "", "iql + replay cannot run: the strategy needs a memory"),
        ("hidden = [8]", "hiden = [8]", "training: unknown key 'hiden'. Did you mean 'hidden'?"),
        ("hidden = [8]", 'hidden = ["8"]', "iql: [training] hidden: item 1: expected a whole number"),
        ("[engine]", "[scaling]\nobservation_std = [1, 2]\n[engine]", "has 2 numbers, but observations have 3"),
        ("episodes = 1", "probe_stage = 3", "the stream has only 2 stages"),
    ],
)
def test_bad_input_names_the_file_place_and_cause_before_any_training(write, tmp_path, monkeypatch, old, new, message):
    def offline(name):
        raise ConnectionError

    monkeypatch.setattr(minari, "download_dataset", offline)
    monkeypatch.setattr(api, "execute", None)
    assert old in PENDULUM
    with pytest.raises(cb.InputError, match=rf"tiny\.toml: .*{re.escape(message)}"):
        cb.run(write(PENDULUM.replace(old, new, 1)), tmp_path / "out", progress=False)


def test_a_dataset_from_another_environment_is_refused_and_a_misspelt_id_gets_a_hint(write, monkeypatch):
    data = cb.data.GeneratedData("Hopper-v5", "random", 50)
    data.prepare(lambda *_: None)
    with pytest.raises(cb.InputError, match="it was recorded for Hopper-v5, not Pendulum-v1"):
        cb.run(write(PENDULUM.replace(STAGE, f'{{ minari = "{data.dataset.id}" }}')))
    with pytest.raises(cb.InputError, match=r"observations have the shape \(11,\), but the environment's have \(3,\)"):
        cb.run(write(PENDULUM.replace(STAGE, f'{{ minari = "{data.dataset.id}", other_env = true }}')))
    with pytest.raises(cb.InputError, match=f"Did you mean '{data.dataset.id}'"):
        cb.run(write(PENDULUM.replace(STAGE, f'{{ minari = "{data.dataset.id[:-3]}" }}')))


def test_missing_scenarios_devices_and_folders(write, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    path = write()
    for arguments, message in [
        ({"scenario": "halfcheeta-quick"}, "Did you mean 'halfcheetah-quick'"),
        ({"scenario": path.with_name("tiyn.toml")}, r"no such file. Did you mean '.*tiny.toml'"),
        ({"scenario": write(PENDULUM.encode("utf-16"), "wide.toml")}, "not UTF-8"),
        ({"scenario": path, "device": "cuda"}, "--device cuda: torch"),
        ({"scenario": path, "out": path}, "it is a file"),
        ({"scenario": path, "set": {"budgte.x": 1}}, "Did you mean 'budget'"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.run(**arguments)


def test_a_file_saved_on_windows_reads_the_same(write):
    windows = write(b"\xef\xbb\xbf" + PENDULUM.replace("\n", "\r\n").encode(), "windows.toml")
    assert load(windows, REGISTRY).file == load(write(), REGISTRY).file


def test_sweeps_composition_and_training_defaults(write):
    text = PENDULUM.replace('"iql"', '"td3bc", { name = "eiql", hidden = [4], sweep = { value_networks = [2, 3] } }')
    text = text.replace('"naive", "replay"', '{ name = "replay + ewc", rank = "return", sweep.ewc.strength = [1, 5] }')
    combinations = load(write(text.replace("hidden = [8]", "hidden = [8]\nexpectile = 0.8")), REGISTRY).combinations
    assert len(combinations) == 6
    assert (combinations[0].method.hidden, combinations[-1].method.hidden) == ((8,), (4,))
    assert (
        combinations[-1].row.label
        == "eiql + replay+ewc (hidden=[4] value_networks=3 replay.rank=return ewc.strength=5)"
    )
    assert (combinations[-1].method.expectile, combinations[-1].strategies[1].strength) == (0.8, 5.0)


def test_flags_select_and_change_what_the_file_says(write):
    text = PENDULUM.replace('"iql"', '"iql", { name = "eiql", expectile = 0.8, sweep.value_networks = [2, 3] }')
    settings = ["eiql.value_networks=7", "ewc.strength=1e3", "stream.stages.1.shards=4", "engine.precision=bf16"]
    scenario = load(
        write(text),
        REGISTRY,
        algorithms=["eiql", "awac"],
        strategies=["replay+ewc"],
        seeds=5,
        settings=dict(map(parse_assignment, settings)),
    )
    assert [combination.row.label for combination in scenario.combinations] == [
        "eiql + replay+ewc (expectile=0.8 value_networks=7 ewc.strength=1000.0)",
        "awac + replay+ewc (ewc.strength=1000.0)",
    ]
    assert (len(scenario.streams[0]), scenario.file.engine.precision, len(scenario.file.seed_list)) == (4, "bf16", 5)


def test_a_scenario_can_extend_another(write):
    write()
    child = load(write('extends = "tiny.toml"\nbudget.updates_per_stage = 99', "child.toml"), REGISTRY)
    assert child.file.name == "child"
    assert child.combinations[0].budget == cb.Budget(updates_per_stage=99, memory_transitions=300)
    with pytest.raises(cb.InputError, match="extends itself"):
        load(write('extends = "loop.toml"', "loop.toml"), REGISTRY)


def test_later_bases_win_and_paths_start_from_the_file_that_names_them(write, tmp_path):
    (tmp_path / "parts").mkdir()
    write(PENDULUM.replace('"random"', '"mine.safetensors"'), "parts/base.toml")
    write("seeds = 7", "parts/more.toml")
    child = load(write('extends = ["parts/base.toml", "parts/more.toml"]', "child.toml"), REGISTRY)
    assert child.file.seeds == 7
    assert child.streams[0].stages[0].generate == str(tmp_path / "parts/mine.safetensors")


@pytest.mark.parametrize("name", REGISTRY.entries["scenario"])
def test_every_shipped_scenario_can_be_planned(name, monkeypatch):
    monkeypatch.setattr("corlbench.engine.backend.hardware.memory_bytes", lambda device: 2**40)
    monkeypatch.setattr(cb.Algorithm, "cost", lambda self, setup: cb.Cost())
    plan = api.make_plan(name, (), (), None, None, "cpu", ())
    assert plan.scenario.file.name == name.removesuffix("-table1") and plan.scenario.file.description


def test_the_letter_case_of_names_does_not_matter(write):
    text = PENDULUM.replace('"iql"', '{ name = "IQL", expectile = 0.9 }').replace('"datasets"', '"Datasets"')
    changes = {"metrics": ["LST"], "EWC.strength": 3}
    scenario = load(write(text), REGISTRY, algorithms=["Iql"], strategies=["Replay + EWC"], settings=changes)
    assert [c.row.names for c in scenario.combinations] == [("iql", "replay+ewc", "expectile=0.9 ewc.strength=3")]
    assert list(scenario.metrics) == ["lst"]
    assert load("Recommender", REGISTRY).file.name == "recommender"


def test_a_setting_reaches_a_spaced_name_from_an_earlier_setting(write):
    scenario = load(write(), REGISTRY, settings={"strategies": ["replay + ewc"], "ewc.strength": 3})
    assert [c.row.names for c in scenario.combinations] == [("iql", "replay+ewc", "ewc.strength=3")]


def test_a_budget_in_trajectories_bounds_the_memory_estimate(write):
    def estimate(budget):
        settings = {"stream.stages.1.transitions": 1_000_000, "budget": budget}
        (sizing,) = api.make_plan(write(), (), ["replay"], None, settings, "cpu", ()).sizings.values()
        return sizing.bytes

    in_trajectories = estimate({"memory_trajectories": 5})  # Pendulum's have 200 steps
    assert in_trajectories == estimate({"memory_transitions": 1000}) < estimate({"memory_transitions": 500_000})


def test_a_pair_stands_in_for_the_rows_that_have_its_names(write):
    pairs = 'pairs = [{ algorithm = { name = "IQL", expectile = 0.9 }, strategy = { name = "replay", share = 0.2 } }]\n'

    def rows(**options):
        return [c.row.label for c in load(write(pairs + PENDULUM), Registry(), **options).combinations]

    assert rows() == ["iql + naive", "iql + replay (expectile=0.9 replay.share=0.2)"]
    assert rows(strategies=["l2"]) == ["iql + l2"]
    assert rows(strategies=["replay"], settings={"iql.expectile": 0.8}) == [
        "iql + replay (expectile=0.8 replay.share=0.2)"
    ]
