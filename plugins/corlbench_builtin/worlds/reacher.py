"""A point in the unit square, and a hidden goal that circles its centre."""

import functools

import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.worlds.world import Lanes, World

DIRECTIONS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
MOVE, MOVES_PER_ACTION, HORIZON = 0.045, 3, 13
SLIP_CHANCE, SLIP_SIZE = 0.25, 0.045 / 1.415
GOAL_HALF_WIDTH, GOAL_REWARD, ACTION_COST = 0.025, 100.0, 0.5

_CELLS_PER_MOVE = 5
_CELL = MOVE / _CELLS_PER_MOVE
_GRID = 0.5 + _CELL * np.arange(-int(0.5 / _CELL), int(0.5 / _CELL) + 1)


class Reacher(World):
    """An action is three moves. Each may slip, and then goes up and to the right instead."""

    horizon = HORIZON
    noise_size = 3 * MOVES_PER_ACTION

    def __init__(self, speed: float) -> None:
        super().__init__(speed)
        self.observation_space = gym.spaces.Box(0, 1, (2,), np.float64)
        self.action_space = gym.spaces.Discrete(len(DIRECTIONS))

    def goals(self, episodes: cb.Array) -> cb.Array:
        angles = 0.001 * self.speed * episodes
        return 0.5 + 0.45 * np.stack([np.sin(angles), np.cos(angles)], -1)

    def start(self, lanes: Lanes, uniform: cb.Array) -> cb.Array:
        return np.full((len(lanes.seeds), 2), 0.5)

    def step(
        self, lanes: Lanes, observations: cb.Array, actions: cb.Array, noise: cb.Array
    ) -> tuple[cb.Array, cb.Array, cb.Array]:
        noise = noise.reshape(-1, MOVES_PER_ACTION, 3)
        moves = np.where(noise[..., :1] < SLIP_CHANCE, SLIP_SIZE * noise[..., 1:], MOVE * DIRECTIONS[actions, None])
        path = observations[:, None] + moves.cumsum(1)
        inside = np.logical_and.accumulate((np.abs(path - 0.5) <= 0.5).all(2), 1)  # a wall ends the action
        at_goal = inside & (np.abs(path - self.goals(lanes.episodes)[:, None]) <= GOAL_HALF_WIDTH).all(2)
        arrived = at_goal.any(1)
        last = np.where(arrived, at_goal.argmax(1), inside.sum(1) - 1)
        positions = np.where(inside[:, :1], path[np.arange(len(path)), last], observations)
        return positions, GOAL_REWARD * arrived - ACTION_COST, arrived

    def oracle(self, lanes: Lanes) -> cb.Array:
        episodes, which = np.unique(lanes.episodes, return_inverse=True)
        return np.array([_best_return(goal_cells(goal)) for goal in self.goals(episodes)])[which]


def goal_cells(goal: cb.Array) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(np.flatnonzero(np.abs(_GRID - centre) <= GOAL_HALF_WIDTH).tolist()) for centre in goal)


def action_values(cells: tuple[tuple[int, ...], ...]) -> list[cb.Array]:
    """Q [action, x, y] for each step, by dynamic programming on a grid that holds every unslipped path."""
    size = len(_GRID)
    goal = np.zeros((size, size), bool)
    goal[np.ix_(*cells)] = True
    # Along each axis, a slip is a matrix of chances between cells. What a row lacks hits the wall.
    offsets = _GRID - _GRID[:, None]
    near_edge, far_edge = np.clip([offsets - _CELL / 2, offsets + _CELL / 2], 0, SLIP_SIZE)
    slip = ((far_edge - near_edge) / SLIP_SIZE).astype(np.float32)
    corners = _CELLS_PER_MOVE * (1 + DIRECTIONS)
    walled = np.zeros((len(DIRECTIONS), *[size + 2 * _CELLS_PER_MOVE] * 2), "f")

    def after_move(values: cb.Array) -> cb.Array:
        walled[:, _CELLS_PER_MOVE:-_CELLS_PER_MOVE, _CELLS_PER_MOVE:-_CELLS_PER_MOVE] = values
        moved = np.stack([own[x : x + size, y : y + size] for own, (x, y) in zip(walled, corners, strict=True)])
        return (1 - SLIP_CHANCE) * moved + SLIP_CHANCE * (slip @ values @ slip.T)

    blocked = 1 - after_move(np.ones((size, size), "f"))
    later, tables = np.zeros((size, size), "f"), []
    for _ in range(HORIZON):
        values = later
        for _ in range(MOVES_PER_ACTION):
            values = after_move(np.where(goal, GOAL_REWARD, values)) + blocked * later
        tables.append(values - ACTION_COST)
        later = tables[-1].max(0)
    return tables[::-1]


@functools.cache
def _best_return(cells: tuple[tuple[int, ...], ...]) -> float:
    return float(action_values(cells)[0][:, len(_GRID) // 2, len(_GRID) // 2].max())
