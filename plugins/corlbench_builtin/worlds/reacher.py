"""A point in the unit square, and a hidden goal that circles its centre."""

import functools
from collections.abc import Callable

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
        return 0.5 + 0.45 * np.array([np.sin(angles), np.cos(angles)]).T

    def start(self, lanes: Lanes, uniform: cb.Array) -> cb.Array:
        return np.full((len(lanes.seeds), 2), 0.5)

    def step(
        self, lanes: Lanes, observations: cb.Array, actions: cb.Array, noise: cb.Array
    ) -> tuple[cb.Array, cb.Array, cb.Array]:
        noise = noise.reshape(-1, MOVES_PER_ACTION, 3)
        positions, arrived = _compiled_moves()(observations, DIRECTIONS[actions], noise, self.goals(lanes.episodes))
        return positions, GOAL_REWARD * arrived - ACTION_COST, arrived

    def oracle(self, lanes: Lanes) -> cb.Array:
        episodes, which = np.unique(lanes.episodes, return_inverse=True)
        return np.array([_best_return(goal_cells(goal)) for goal in self.goals(episodes)])[which]


@functools.cache
def _compiled_moves() -> Callable[..., tuple[cb.Array, cb.Array]]:
    import numba  # it takes half a second

    return numba.njit(cache=True)(_moves)


def _moves(starts: cb.Array, directions: cb.Array, noise: cb.Array, goals: cb.Array) -> tuple[cb.Array, cb.Array]:
    """Where an action takes each lane, and whether that is the goal. A wall or the goal ends the action."""
    positions, arrived = starts.copy(), np.zeros(len(starts), np.bool_)
    for lane in range(len(starts)):
        right = up = 0.0
        for chance, slip_right, slip_up in noise[lane]:
            right += SLIP_SIZE * slip_right if chance < SLIP_CHANCE else MOVE * directions[lane, 0]
            up += SLIP_SIZE * slip_up if chance < SLIP_CHANCE else MOVE * directions[lane, 1]
            x, y = starts[lane, 0] + right, starts[lane, 1] + up
            if max(abs(x - 0.5), abs(y - 0.5)) > 0.5:
                break
            positions[lane] = x, y
            if max(abs(x - goals[lane, 0]), abs(y - goals[lane, 1])) <= GOAL_HALF_WIDTH:
                arrived[lane] = True
                break
    return positions, arrived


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
