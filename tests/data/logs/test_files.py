import io
import json
import os
import zipfile

import h5py
import minari
import numpy as np
import pytest

import corlbench as cb
from commands import command
from helpers import episodes
from log_helpers import READERS, pendulum, read, table

DATA = pendulum(3, steps=20)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def rewards_follow_the_formula(loaded):
    cos, sin, speed = loaded.observations[loaded.observation_of_step].T
    cost = np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * loaded.actions[:, 0] ** 2
    return np.allclose(loaded.rewards, -cost, atol=1e-4)


def early_d3rlpy():
    """21 rows an episode, each with the reward that led to it, and a last episode that is cut off."""
    split = {name: np.split(values, 3) for name, values in DATA.items()}
    columns = {
        "observations": [
            np.vstack([o, n[-1]]) for o, n in zip(split["observations"], split["next_observations"], strict=True)
        ],
        "actions": [np.vstack([actions, [[0.3]]]) for actions in split["actions"]],
        "rewards": [np.append(0, rewards) for rewards in split["rewards"]],
        "terminals": [np.zeros(21)] * 3,
        "episode_terminals": [np.arange(21) == 20] * 3,
    }
    return {name: np.concatenate(pieces)[:-5] for name, pieces in columns.items()} | {"discrete_action": False}


def test_d4rl_layouts_in_hdf5_npz_and_memory(tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **DATA)
    extras = {"infos/action_log_probs": np.full(60, -1.0), "infos/qpos": np.zeros((60, 2)), "metadata/algorithm": "SAC"}
    for source in (DATA, tmp_path / "log.npz", write_hdf5(tmp_path / "log.hdf5", **DATA, **extras)):
        loaded = read(source).episodes
        assert loaded.lengths.tolist() == [20] * 3 and not loaded.terminated.any()
        assert rewards_follow_the_formula(loaded)
    assert loaded.log_probs.tolist() == [-1] * 60


def test_early_d3rlpy_files_have_their_rewards_moved_up_a_row(tmp_path):
    loaded = read(write_hdf5(tmp_path / "log.h5", **early_d3rlpy())).episodes
    assert loaded.lengths.tolist() == [20, 20, 15]
    assert rewards_follow_the_formula(loaded)


def test_d3rlpy_1_files_do_not_and_a_file_that_could_be_either_is_refused(tmp_path):
    arrays = {name: DATA[name] for name in ("observations", "actions", "rewards", "terminals")}
    arrays["episode_terminals"] = DATA["timeouts"]
    assert rewards_follow_the_formula(read(write_hdf5(tmp_path / "v1.h5", **arrays, version="1.0")).episodes)
    with pytest.raises(cb.InputError, match="do not begin with a reward of 0"):
        read(write_hdf5(tmp_path / "either.h5", **arrays))
    assert rewards_follow_the_formula(read(tmp_path / "either.h5", format="hdf5").episodes)


def test_d3rlpy_2_files(tmp_path):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": 3, "version": "2.1"}
    for number in range(3):
        arrays |= {f"{name}_{number}": np.split(DATA[name], 3)[number] for name in ("observations", "actions")}
        arrays |= {
            f"rewards_{number}": np.split(DATA["rewards"], 3)[number][:, None],
            f"terminated_{number}": number == 1,
        }
    loaded = read(write_hdf5(tmp_path / "log.h5", **arrays)).episodes
    assert loaded.lengths.tolist() == [19, 20, 19]  # as d3rlpy counts them
    assert loaded.returns == pytest.approx(DATA["rewards"].reshape(3, 20).sum(1))
    assert rewards_follow_the_formula(loaded)
    with pytest.raises(cb.InputError, match=r"episode 2: its actions need the shape \(20, 1\), not \(7, 1\)"):
        read(write_hdf5(tmp_path / "log.h5", **arrays | {"actions_2": np.zeros((7, 1))}))


@pytest.mark.parametrize("name", ["log.h5", "log.npz", "log.parquet"])
def test_a_truncated_file_is_refused_and_left_alone(tmp_path, name):
    write_hdf5(tmp_path / "log.h5", **DATA), np.savez(tmp_path / "log.npz", **DATA)
    table().to_parquet(tmp_path / "log.parquet")
    cut = (tmp_path / name).read_bytes()[:-300]
    (tmp_path / name).write_bytes(cut)
    with pytest.raises(cb.InputError, match=f"{name}: cannot be read; it may be damaged or cut off"):
        read(tmp_path / name)
    assert (tmp_path / name).read_bytes() == cut


def test_arrays_of_unequal_length_and_nan_are_named():
    with pytest.raises(cb.InputError, match=r"'rewards' has 59 rows, but .* has 60"):
        read(DATA | {"rewards": DATA["rewards"][1:]})
    with pytest.raises(cb.InputError, match="episode 2, row 45, column 'rewards': it is empty or NaN"):
        read(DATA | {"rewards": np.where(np.arange(60) == 45, np.nan, 0)})


def test_episodes_made_by_hand_are_checked():
    assert read(episodes([1, 1, 3])).episodes.content_hash() == episodes([1, 1, 3]).content_hash()
    with pytest.raises(cb.InputError, match="3 episodes of these lengths need 8 observations, not 5"):
        read(episodes([1, 1, 3], observations=np.zeros((5, 3))))


def test_a_pickle_in_an_archive_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "log.npz", **DATA | {"rewards": np.array([Trap()] * 60)})
    with pytest.raises(cb.InputError, match="'rewards' holds pickled objects"):
        read(tmp_path / "log.npz")
    assert not (tmp_path / "ran").exists()


def test_data_in_other_files_is_not_read(tmp_path):
    (tmp_path / "private").write_bytes(bytes(480))
    with h5py.File(write_hdf5(tmp_path / "log.h5", **DATA), "r+") as file:
        del file["rewards"]
        file.create_dataset("rewards", (60,), "f8", external=str(tmp_path / "private"))
    with pytest.raises(cb.InputError, match="rewards is stored in another file"):
        read(tmp_path / "log.h5")


def test_a_file_that_declares_more_than_memory_holds_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**13,)})
    with h5py.File(tmp_path / "log.h5", "w") as file, zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        for name in DATA:
            file.create_dataset(name, (10**13,), "f4", chunks=True)
            archive.writestr(f"{name}.npy", header.getvalue())
    for name in ("log.h5", "log.npz"):
        with pytest.raises(cb.InputError, match="declares 60,000,000,000,000 numbers"):
            read(tmp_path / name)


def test_an_edited_file_is_read_again_but_not_in_the_middle_of_a_run(tmp_path):
    path = write_hdf5(tmp_path / "log.h5", **DATA)
    in_use = cb.LogData(file=path, readers=READERS)
    before = in_use.log().episodes.returns
    write_hdf5(path, **DATA | {"rewards": np.ones(60)})
    assert in_use.log().episodes.returns.tolist() == before.tolist()
    assert read(path).episodes.returns.tolist() == [20] * 3


def test_inspect_import_and_minari_agree(tmp_path):
    table().assign(site="north").to_csv(tmp_path / "week 1.csv", index=False)
    facts = json.loads(command("data", "inspect", tmp_path / "week 1.csv", "--json").stdout)
    assert [facts[key] for key in ("episodes", "transitions", "mean_return", "truncated")] == [3, 11, 1233.75, 1]
    done = command("data", "import", tmp_path / "week 1.csv")
    assert (done.stdout, "not imported: site" in done.stderr) == ("logs/week-1-v0\n", True)
    dataset = minari.load_dataset("logs/week-1-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, 11)
    assert dataset[1].observations[:, 0].tolist() == [100, 101, 102] and dataset[1].truncations.tolist() == [
        False,
        True,
    ]
    assert (
        read(cb.data.MinariData("logs/week-1-v0").folder).episodes.content_hash()
        == read(table()).episodes.content_hash()
    )
    again = command("data", "import", tmp_path / "week 1.csv")
    assert (again.returncode, "exists already" in again.stderr) == (2, True)
