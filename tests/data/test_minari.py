import json
import shutil
import threading

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import corlbench as cb
from corlbench import api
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
    return cb.data.MinariData(name)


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
        cb.data.fitted(data.log(), cb.Spec(gym.spaces.Box(-1, 1, (4,)), SPEC.action_space), "the environment's")
    with pytest.raises(cb.InputError, match="actions lie in"):
        cb.data.fitted(data.log(), cb.Spec(SPEC.observation_space, gym.spaces.Box(-2, 2, (2,))), "the environment's")


def test_a_missing_dataset_is_downloaded_and_an_interrupted_download_leaves_nothing(root, monkeypatch):
    remote = shutil.move(create(buffer()).folder, root / ".remote")
    data = cb.data.MinariData("mujoco/robot/medium-v0")

    def download(name, fail=False):
        shutil.copytree(remote, minari.storage.get_dataset_path(name))
        if fail:
            raise ConnectionError("reset")

    monkeypatch.setattr(minari, "download_dataset", lambda name: download(name, fail=True))
    with pytest.raises(cb.InputError, match=r"downloading it failed \(ConnectionError: reset\)"):
        data.prepare(lambda *_: None)
    assert not data.at_hand
    monkeypatch.setattr(minari, "download_dataset", download)
    data.prepare(lambda *_: None)
    assert data.load().transitions == 3


def test_an_interrupted_write_leaves_no_dataset_and_writers_can_race(monkeypatch):
    spec, data = SPEC, cb.data.MinariData("corlbench/race-v0")
    content = episodes()

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(minari_io, "as_hdf5", interrupted)
        data.write(content, spec, {})
    assert minari.list_local_datasets() == {}
    writers = [threading.Thread(target=data.write, args=(content, spec, {})) for _ in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert data.load().content_hash() == content.content_hash()


@pytest.mark.parametrize("name", ["../escape-v0", "/etc/passwd", "lab/logs", "hf://someone/data-v0"])
def test_only_minari_ids_are_accepted(name):
    with pytest.raises(cb.InputError, match="not a Minari id"):
        cb.data.MinariData(name)


def test_episodes_beyond_the_metadata_mean_an_interrupted_write():
    data = create(buffer(), buffer())
    with h5py.File(data.folder / "data/main_data.hdf5", "r+") as file:
        file.copy("episode_1", "episode_2")
    with pytest.raises(cb.InputError, match="holds 3 episodes, but its metadata says 2"):
        data.load()


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_dict_observations_follow_the_order_of_the_space(storage):
    space = gym.spaces.Dict([("speed", gym.spaces.Box(-9, 9, (2,))), ("gear", gym.spaces.Discrete(3, start=1))])
    observations = {"gear": np.array([1, 3, 2]), "speed": np.arange(6, dtype=np.float32).reshape(3, 2)}
    episode = buffer(2, observations=observations, actions=np.array([1, 0]))
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("lab/keys-v0", [episode], data_format=storage, **spaces)
    fitted = cb.data.fitted(cb.data.MinariData("lab/keys-v0").log(), cb.Spec(**spaces), "its")
    each = [{key: values[step] for key, values in observations.items()} for step in range(3)]
    assert fitted.observations.tolist() == [gym.spaces.flatten(space, one).tolist() for one in each]
    assert fitted.actions.tolist() == [1, 0]


def planned(env, **stage):
    stream = {"env": env, "stages": [{"minari": "lab/walks-v0", **stage}]}
    return api.make_plan({"algorithms": ["bc"], "stream": stream}, (), (), None, None, "cpu", ()).scenario.streams[0]


def recorded_on(name, **options):
    env = gym.make(name) if isinstance(name, str) else name
    sizes = {"observations": (4, *env.observation_space.shape), "actions": (3, *env.action_space.shape)}
    episode = buffer(**{key: np.zeros(shape, np.float32) for key, shape in sizes.items()})
    minari.create_dataset_from_buffers("lab/walks-v0", [episode], env=env, **options)


def test_a_dataset_of_another_robot_is_refused_unless_that_is_meant():
    recorded_on("Walker2d-v5")
    with pytest.raises(cb.InputError, match=r"lab/walks-v0.*recorded for Walker2d-v5, not HalfCheetah-v5.*other_env"):
        planned("HalfCheetah-v5")
    assert len(planned("Walker2d-v5")) == len(planned("HalfCheetah-v5", other_env=True)) == 1


def test_a_dataset_is_scored_in_the_environment_that_it_names_for_that():
    recorded_on("Pendulum-v1", eval_env=gym.make("Pendulum-v1", g=3.0))
    with pytest.raises(cb.InputError, match=r"with g = 3.0, and Pendulum-v1 has 10.0"):
        planned("Pendulum-v1")


def test_settings_that_change_nothing_pass_and_a_datasets_reference_returns_count():
    recorded_on(gym.make("Pendulum-v1", g=10.0, render_mode="rgb_array"), ref_min_score=-1200, ref_max_score=-150)
    assert planned("Pendulum-v1").reference_returns() == (-1200, -150)
