"""A stream of datasets from several tasks, each scored in its own environment."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.streams.stage_entries import StageEntry, env_id, in_environment, in_order, offline_spec

Matrix = Literal["full", "seen", "ends"]
"""What is scored after a stage: every task, those so far, or its own. After the last, it is always every task."""
MAX_TASKS = 200


@attrs.frozen
class Task:
    name: str
    env: str
    reference: tuple[float, ...] | None


def tasks_of(
    entries: Sequence[StageEntry], env: str | None, reference: tuple[float, ...] | None
) -> tuple[list[Task], list[int]]:
    """The tasks as they first come, and each entry's. Unless they are named, each environment is a task."""
    named, stated, names = any(entry.task for entry in entries), dict[str, dict[str, Any]](), []
    for number, entry in enumerate(entries, 1):
        with cb.at(f"stages: item {number}"):
            with cb.at("env"):
                own_env = env_id(entry.env)
            if named and entry.task is None:
                raise cb.InputError("the key 'task' is missing, and other stages have one")
            if named and not re.fullmatch(r"[A-Za-z0-9][\w.-]*", str(entry.task), re.ASCII):
                raise cb.InputError(f"task: {entry.task!r} must hold only letters and digits, and then '-', '_' or '.'")
            names.append(str(entry.task or own_env or env))
            if twin := next(
                (other for other in stated if other.lower() == names[-1].lower() and other != names[-1]), None
            ):
                raise cb.InputError(f"task: {names[-1]!r} and {twin!r} differ only in letter case")
            known = stated.setdefault(names[-1], {})
            for key, value in {"env": own_env, "reference": entry.reference}.items():
                if value is not None and known.setdefault(key, value) != value:
                    raise cb.InputError(f"{key}: an earlier stage gives the task {names[-1]!r} another")
    if len(stated) > MAX_TASKS:
        raise cb.InputError(f"stages: that makes {len(stated):,} tasks, and the limit is {MAX_TASKS}")
    tasks = []
    for number, (name, known) in enumerate(stated.items(), 1):
        if (own_env := known.get("env", env)) is None:
            raise cb.InputError(f"stages: item {names.index(name) + 1}: it needs an `env`, or the stream does")
        tasks.append(Task(name if named else f"task-{number}", own_env, known.get("reference", reference)))
    return tasks, list(map(list(stated).index, names))


@attrs.frozen(eq=False)
class TaskStream(cb.Stream):
    tasks: Sequence[Task]
    sources: Sequence[tuple[int, cb.Stream]]
    """For each entry of `stages`: its task's number, and a stream of its shards alone."""
    order: tuple[int, ...] | None
    task_ids: bool
    matrix: Matrix

    def __len__(self) -> int:
        return len(self._visits)

    @functools.cached_property
    def spec(self) -> cb.Spec:
        specs = {self.tasks[task].name: source.spec for task, source in self.sources}
        (first_name, first), *others = specs.items()
        for name, other in others:
            if other.action_space != first.action_space or other.action_limits is not None:
                raise _mismatch("actions", {first_name: first.action_space, name: other.action_space})
            if not _alike(first.observation_space, other.observation_space):
                raise _mismatch("observations", {first_name: first.observation_space, name: other.observation_space})
        steps = tuple(sum(source.spec.online_steps) for _, source, _ in self._visits)
        horizon = max(own.horizon or 0 for own in specs.values())
        spec = attrs.evolve(first, horizon=horizon, online_steps=steps if any(steps) else ())
        if not self.task_ids:
            return spec
        with_ids = gym.spaces.Box(-np.inf, np.inf, (first.observation_size + len(self.tasks),), np.float64)
        return attrs.evolve(spec, observation_space=with_ids, tasks=tuple(task.name for task in self.tasks))

    @property
    def encoding(self) -> Mapping[str, Any]:
        return attrs.asdict(self._encoding)

    @property
    def environments(self) -> Sequence[str]:
        return list(dict.fromkeys(task.env for task in self.tasks))

    @property
    def stage_tasks(self) -> Sequence[str]:
        return [self.tasks[task].name for task, _, _ in self._visits]

    @property
    def columns(self) -> Sequence[str]:
        return ["return", "task", "stage_task", "success", *(["score"] if self._has_references else [])]

    def check(self) -> bool:
        _ = self.spec  # mismatched spaces are refused before any data is made
        return all([source.check() for _, source in self.sources])  # noqa: C419 - each must be checked

    def prepare(self, progress: cb.Progress) -> Mapping[str, Any]:
        described = {id(source): source.prepare(progress)["stages"] for _, source in self.sources}
        return {
            "tasks": [attrs.asdict(task) for task in self.tasks],
            "task_ids": self.task_ids,
            "matrix": self.matrix,
            "stages": [{"task": task, "data": described[id(source)][i - 1]} for task, source, i in self._visits],
        }

    def transitions(self) -> Sequence[int]:
        sizes = {id(source): source.transitions() for _, source in self.sources}
        return [sizes[id(source)][index - 1] for _, source, index in self._visits]

    def stage(self, index: int, policy: cb.Policy) -> cb.Stage:
        task, source, own_index = self._visits[index - 1]
        stage = attrs.evolve(source.stage(own_index, policy), index=index)
        if not self.task_ids:  # for all that the learner knows, each stage has a new task
            return attrs.evolve(stage, task=index - 1)
        if not isinstance(online := stage.episodes, cb.Online):
            return cb.Stage(index, self._data_with_id(stage.episodes, task), task)

        def make_env() -> gym.Env[Any, Any]:
            env = online.make_env()
            flat = functools.partial(gym.spaces.flatten, env.observation_space)
            return gym.wrappers.TransformObservation(
                env, lambda seen: self._with_id(np.asarray(flat(seen)), task), self.spec.observation_space
            )

        survey: Any = stage.survey
        return cb.Stage(index, cb.Online(online.steps, make_env), task, lambda: self._data_with_id(survey(), task))

    def _data_with_id(self, episodes: Any, task: int) -> cb.Episodes:
        rows = episodes.observations.reshape(len(episodes.observations), -1)
        return attrs.evolve(episodes, observations=self._with_id(rows, task))

    def evaluate(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        so_far = [task for task, _, _ in self._visits[: max(index, 1)]]
        wanted = {"full": range(len(self.tasks)), "seen": sorted(set(so_far)), "ends": so_far[-1:]}
        return self._scores(wanted["full" if index == len(self) else self.matrix], index, policy, episodes)

    def evaluate_within(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        return self._scores([self._visits[index - 1][0]], index, policy, episodes)

    def _scores(self, tasks: Sequence[int], index: int, policy: cb.Policy, episodes: int) -> dict[str, cb.Array]:
        pieces, shape = [], (len(policy.seeds), episodes)
        for task in tasks:
            columns = self._evaluators[task].outcomes(self._playing(task, policy), episodes)
            if self._has_references:
                low, high = self.tasks[task].reference or ()
                columns["score"] = 100 * (columns["return"] - low) / (high - low)
            labels = {"task": self.tasks[task].name, "stage_task": self.stage_tasks[index - 1] if index else ""}
            pieces.append(columns | {k: np.full(shape, v) for k, v in {"episode": range(episodes), **labels}.items()})
        return {name: np.hstack([piece[name] for piece in pieces]) for name in pieces[0]}

    def _playing(self, task: int, policy: cb.Policy) -> cb.Policy:
        def act(observations: cb.Array) -> cb.Array:
            return policy.act(self._with_id(observations.reshape(*observations.shape[:2], -1), task))

        return in_environment(attrs.evolve(policy, act=act) if self.task_ids else policy, self._encoding)

    def _with_id(self, rows: cb.Array, task: int) -> cb.Array:
        ids = np.zeros((*rows.shape[:-1], len(self.tasks)), np.float32)
        ids[..., task] = 1
        return np.concatenate([rows, ids], -1)

    @property
    def _has_references(self) -> bool:
        return all(task.reference for task in self.tasks)

    @functools.cached_property
    def _encoding(self) -> cb.data.Encoding:
        return cb.data.spaces_of([], offline_spec(cb.make_env(self.tasks[0].env)))[1]

    @functools.cached_property
    def _evaluators(self) -> list[cb.Evaluator]:
        """Together they hold no more simulators than one would."""
        return [cb.Evaluator(task.env, max(1, cb.Evaluator.SIDE_BY_SIDE // len(self.tasks))) for task in self.tasks]

    @functools.cached_property
    def _visits(self) -> list[tuple[int, cb.Stream, int]]:
        shards = [(task, source, index + 1) for task, source in self.sources for index in range(len(source))]
        return in_order(shards, self.order)


def _alike(first: gym.Space[Any], second: gym.Space[Any]) -> bool:
    """The bounds of readings may differ. Learners take no notice of them."""
    if isinstance(first, gym.spaces.Box) and isinstance(second, gym.spaces.Box):
        return first.shape == second.shape
    if isinstance(first, gym.spaces.Dict) and isinstance(second, gym.spaces.Dict):
        return list(first) == list(second) and all(_alike(first[key], second[key]) for key in first)
    return first == second


def _mismatch(what: str, spaces: Mapping[str, gym.Space[Any]]) -> cb.InputError:
    both = " and ".join(f"{name} has {space}" for name, space in spaces.items())
    return cb.InputError(f"stages: all tasks need the same {what}{', with bounds' * (what == 'actions')}, but {both}")
