import json
import shutil
import threading

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import corlbench as cb
from corlbench.data import minari_io
from helpers import SPEC, episodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def buffer(steps=3, **changes):
    columns = {
        "observations": np.arange(3.0 * (steps + 1)).reshape(-1, 3),
        "actions": np.zeros((steps, 2), np.float32),
        "rewards": np.arange(float(steps)),
        "terminations": np.arange(steps) == steps - 1,
        "truncations": np.zeros(steps, bool),
    }
    return EpisodeBuffer(**columns | changes)


def create(*buffers, name="lab/logs-v0"):
    """Written by Minari itself."""
    spaces = {"observation_space": SPEC.observation_space, "action_space": SPEC.action_space}
    minari.create_dataset_from_buffers(name, list(buffers), **spaces)
    return cb.MinariData(name)


def test_a_dataset_written_by_minari_loads_whole():
    loaded = create(buffer(1), buffer(3, terminations=np.zeros(3, bool))).load()
    assert (loaded.lengths.tolist(), loaded.terminated.tolist()) == ([1, 3], [True, False])
    assert (loaded.returns.tolist(), len(loaded.observations)) == ([0, 3], 6)


def test_an_edited_dataset_is_read_again():
    data = create(buffer())
    before = data.load()
    with h5py.File(data.folder / "data/main_data.hdf5", "r+") as file:
        file["episode_0/rewards"][0] = 7
    assert (before.returns.item(), data.load().returns.item()) == (3, 10)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"observations": np.zeros((3, 3))}, r"episode 1: its 3 steps need observations of the shape \(4, 3\)"),
        ({"actions": np.zeros((3, 5))}, r"episode 1: .* actions of the shape \(3, 2\), not \(3, 5\)"),
        ({"rewards": np.array([0, np.nan, 0])}, "episode 1: step 1: rewards are NaN"),
        ({"terminations": np.array([True, False, True])}, "episode 1: step 0: the episode is marked as ended"),
    ],
)
def test_a_faulty_episode_is_named(fault, message):
    with pytest.raises(cb.InputError, match=f"'lab/logs-v0' in .*{message}"):
        create(buffer(), buffer(**fault)).load()


def test_half_written_and_cut_off_datasets_are_refused():
    with pytest.raises(cb.InputError, match="no episodes"):
        create().load()
    data = create(buffer(500), name="lab/cut-v0")
    file = data.folder / "data/main_data.hdf5"
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(cb.InputError, match="cannot be read"):
        data.load()


def test_metadata_never_runs_code(root):
    data = create(buffer())
    path = data.folder / "data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    spec = gym.envs.registration.EnvSpec("Trap-v0", "os:mkdir", kwargs={"path": str(root / "ran")})
    path.write_text(json.dumps(metadata | {"env_spec": spec.to_json()}))
    with pytest.raises(cb.InputError, match="no action_space"):
        data.load()
    assert not (root / "ran").exists()


def test_mismatched_spaces_are_refused():
    data = create(buffer())
    with pytest.raises(cb.InputError, match=r"observations have the shape \(3,\), but the environment's have \(4,\)"):
        data.check(cb.Spec(gym.spaces.Box(-1, 1, (4,)), SPEC.action_space))
    with pytest.raises(cb.InputError, match="actions lie in"):
        data.check(cb.Spec(SPEC.observation_space, gym.spaces.Box(-2, 2, (2,))))


def test_a_missing_dataset_is_downloaded_and_an_interrupted_download_leaves_nothing(root, monkeypatch):
    remote = shutil.move(create(buffer()).folder, root / ".remote")
    data = cb.MinariData("mujoco/robot/medium-v0")

    def download(name, fail=False):
        shutil.copytree(remote, minari.storage.get_dataset_path(name))
        if fail:
            raise ConnectionError("reset")

    monkeypatch.setattr(minari, "download_dataset", lambda name: download(name, fail=True))
    with pytest.raises(cb.InputError, match=r"downloading it failed \(ConnectionError: reset\)"):
        data.prepare(lambda *_: None)
    assert not data.check(SPEC)
    monkeypatch.setattr(minari, "download_dataset", download)
    data.prepare(lambda *_: None)
    assert data.load().transitions == 3


def test_an_interrupted_write_leaves_no_dataset_and_writers_can_race(monkeypatch):
    env, data = cb.make_env("Pendulum-v1"), cb.MinariData("corlbench/race-v0")
    content = episodes(actions=np.zeros((60, 1), np.float32))

    def interrupted(_):
        yield buffer()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(minari_io, "_buffers", interrupted)
        data.write(content, env, {})
    assert minari.list_local_datasets() == {}
    writers = [threading.Thread(target=data.write, args=(content, env, {})) for _ in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert data.load().content_hash() == content.content_hash()


@pytest.mark.parametrize("name", ["../escape-v0", "/etc/passwd", "lab/logs", "hf://someone/data-v0"])
def test_only_minari_ids_are_accepted(name):
    with pytest.raises(cb.InputError, match="not a Minari id"):
        cb.MinariData(name)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=12), st.integers(1, 12))
def test_shards_are_disjoint_whole_episodes_that_cover_the_data(lengths, count):
    data, count = episodes(lengths), min(count, len(lengths))
    shards = [data.shard(number, count) for number in range(count)]
    assert cb.Episodes.join(shards).content_hash() == data.content_hash()
    assert all(len(s.observations) == s.transitions + len(s) == s.lengths.sum() + len(s) for s in shards)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
