import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import corlbench as cb
from corlbench.envs.rollout import play
from corlbench_builtin.worlds import maze


def test_it_passes_gymnasiums_checker():
    check_env(cb.make_env(maze.ID).unwrapped, skip_render_check=True)


def test_walls_block_the_straight_line_and_the_corridor_leads_to_the_goal():
    def follow_corridor(observations):
        marks, position = np.arange(0, maze.LENGTH, 0.1), (observations[0] + 1) * 2.5
        here = marks[np.linalg.norm(maze.point_at(marks) - position, axis=1).argmin()]
        return np.clip(3 * (maze.point_at(here + 0.6) - position), -1, 1)[None]

    (straight,) = play([cb.make_env(maze.ID)], [0], lambda observations: np.array([[0.0, 1.0]]))
    (around,) = play([cb.make_env(maze.ID)], [0], follow_corridor)
    assert straight.returns.item() == -100 and straight.observations[:, 1].max() < -0.6
    assert around.terminated.item() and -45 < around.returns.item() < -30


@pytest.mark.parametrize(("leg", "starts", "finishes"), [("first", 1, 0), ("middle", 0, 0), ("last", 0, 1)])
def test_no_dataset_holds_both_the_start_and_the_goal(leg, starts, finishes):
    data = cb.data.GeneratedData(maze.ID, f"{leg}-leg", 3000).episodes(lambda *_: None)
    near_start = np.linalg.norm((data.observations + 1) * 2.5 - maze.ROUTE[0], axis=1) < 0.5
    assert (near_start.any(), data.terminated.any()) == (starts, finishes)
