"""A run's plan: a key for each combination, and a job for each stack of seeds still to train."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import cloudpickle

from corlbench.core.learner import Method, Setup
from corlbench.core.logger import Logger
from corlbench.core.spaces import serialise_space
from corlbench.core.stream import Assessment, Progress, Stream
from corlbench.envs.identity import registration
from corlbench.results.rows import Facts, Row, board_of, short_labels
from corlbench.runner.plan.identity import Identifier
from corlbench.runner.plan.sizing import Sizing, choose_precision, in_runs, size_all
from corlbench.scenario.combinations import Combination
from corlbench.scenario.loading import Scenario
from corlbench.scenario.schema import Evaluation
from corlbench.util.errors import at
from corlbench.util.files import digest
from corlbench.util.fingerprint.code import UserCode
from corlbench.util.fingerprint.sources import ModuleSource, pinned
from corlbench.util.wording import plural


@attrs.frozen(eq=False)
class Job:
    """A stack of seeds of one combination, through the whole stream. It is all that a worker needs."""

    key: str
    """The combination's. A cell is a key and a seed."""
    label: str
    identity: Mapping[str, Any]
    method: Method
    stream: Stream
    evaluation: Evaluation
    sizing: Sizing
    loggers: Sequence[type[Logger]] = ()
    envs: Mapping[str, Any] = attrs.field(factory=dict)
    """The registration of the stream's environment, which a script may have made in this process alone."""
    code: UserCode = attrs.field(factory=UserCode)
    """The user's files as they were when the key was made."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling imports the user's modules, which may have been edited by the time that a worker starts."""
        return _unpickled, (self.code.sources, cloudpickle.dumps(attrs.asdict(self, recurse=False)))

    def key_after(self, stages: int) -> str | None:
        """The key that it would have if the stream ended there, where such a run is the start of this one."""
        stream = self.identity["stream"]
        data = self.stream.shortened(stream["data"], stages) if self.method.continues else None
        return None if data is None else digest({**self.identity, "stream": stream | {"data": data}})

    @property
    def setup(self) -> Setup:
        return self.sizing.setup

    @property
    def title(self) -> str:
        seeds = self.setup.seeds
        listed = ", ".join(map(str, seeds)) if len(seeds) <= 5 else f"{seeds[0]} … {seeds[-1]}"
        return f"{self.label}, {plural('seed', len(seeds))} {listed}"

    @property
    def estimated_seconds(self) -> float:
        return self.sizing.seconds_per_seed() * len(self.setup.seeds)


def _unpickled(sources: Mapping[str, ModuleSource], fields: bytes) -> Job:
    with pinned(sources):
        return Job(**cloudpickle.loads(fields))


class Plan:
    """Creating one checks everything that can be checked without fetching data."""

    def __init__(self, scenario: Scenario, device: str, repeats: int = 1) -> None:
        device = device if any(combination.method.uses_gpu for combination in scenario.combinations) else "cpu"
        self.scenario, self.device, self._repeats = scenario, device, repeats
        self.precision = choose_precision(scenario, device)
        with at(scenario.origin):
            with at("stream"):
                at_hand = [stream.check() for stream in scenario.streams]
            self.data_at_hand = all(at_hand)
            self.sizings = size_all(scenario, device, repeats)
        self._assessments: dict[int, Assessment] = {}
        self.identities: dict[Combination, dict[str, Any]] = {}
        self.keys: dict[Combination, str] = {}
        """Empty until `prepare`, because a key depends on the data."""

    def prepare(self, progress: Progress) -> None:
        with at(self.scenario.origin):
            with at("stream"):
                data = {id(stream): stream.prepare(progress) for stream in self.scenario.streams}
            if not self.data_at_hand:  # a download's size was unknown
                self.sizings = size_all(self.scenario, self.device, self._repeats)
        identifier = Identifier(self.scenario.file, self.precision)
        self.identities = {c: identifier.identity(c, data[id(c.stream)]) for c in self.sizings}
        self.keys = {combination: digest(identity) for combination, identity in self.identities.items()}
        self._code = identifier.code
        for source in self._code.stale.values():
            logging.getLogger("corlbench").warning(
                "%s is not what was imported from it. The imported code runs, in this process alone. "
                "Reload the module or restart Python to run the file as it is now.",
                source.path,
            )

    def assess(self, progress: Progress) -> None:
        """Have streams that estimate returns fit and test their estimates, which can take a minute."""
        for stream in self.scenario.streams:
            if (assessment := stream.assess(progress)) is None:
                continue
            if assessment.doubt:
                logging.getLogger("corlbench").warning("The estimates failed their self-test: %s.", assessment.doubt)
            if stream.scored_by != "environment":
                self._assessments[id(stream)] = assessment

    def outlines(self) -> list[Row]:
        """Each combination, with what is known of it before its data is at hand."""
        rows = []
        for combination in self.sizings:
            weighers = [combination.method.stage_weights, *(s.stage_weights for s in combination.strategies)]
            stages = len(combination.stream)
            weights = next((w for weigh in weighers if (w := weigh(stages)) is not None), None)
            facts = Facts(stages=stages, stage_weights=None if weights is None else tuple(weights.tolist()))
            facts = attrs.evolve(facts, stage_tasks=tuple(combination.stream.stage_tasks))
            rows.append(attrs.evolve(combination.row, facts=facts))
        return rows

    def rows(self) -> list[Row]:
        """Each combination, with all that a report needs to know of it."""
        rows, file = [], self.scenario.file
        for row, (combination, identity) in zip(self.outlines(), self.identities.items(), strict=True):
            stream, spec = combination.stream, self.sizings[combination].setup.spec
            reference = stream.reference_returns()
            facts = attrs.evolve(
                row.facts,
                key=self.keys[combination],
                board=board_of({"name": file.name, "training": file.training}, identity, reference),
                identity=identity,
                tasks=spec.tasks,
                online_steps=spec.online_steps,
                on_policy=spec.on_policy,
                horizon=spec.horizon,
                spaces=(serialise_space(spec.observation_space), serialise_space(spec.action_space)),
                scored_by=stream.scored_by,
                reference=reference,
                encoding=None if stream.encoding is None else dict(stream.encoding),
                assessment=self._assessments.get(id(stream)),
            )
            rows.append(attrs.evolve(row, facts=facts))
        return rows

    def job(self, combination: Combination, seeds: Sequence[int], label: str) -> Job:
        sizing = self.sizings[combination]
        setup = attrs.evolve(sizing.setup, seeds=tuple(seeds), stack_width=sizing.shared_width(seeds))
        return Job(
            self.keys[combination],
            label,
            self.identities[combination],
            combination.method,
            combination.stream,
            self.scenario.file.evaluation,
            attrs.evolve(sizing, setup=setup),
            self.scenario.loggers,
            {spec.id: spec for spec in map(registration, combination.stream.environments) if spec is not None},
            self._code,
        )

    def stacks(self, shard: tuple[int, int] = (1, 1)) -> list[tuple[Combination, tuple[int, ...]]]:
        """The ith of n shares of the work. Shares depend on the scenario alone, so machines need not talk."""
        distinct = {key: combination for combination, key in self.keys.items()}.values()
        lots = [(combination, lot) for combination in distinct for lot in self.sizings[combination].lots]
        lots.sort(key=lambda item: -self.sizings[item[0]].seconds_per_seed())
        own: dict[Combination, list[int]] = defaultdict(list)
        for combination, lot in lots[shard[0] - 1 :: shard[1]]:
            own[combination] += lot
        return [(c, stack) for c, seeds in own.items() for stack in in_runs(seeds, self.sizings[c].width)]

    def jobs(self, finished: Mapping[str, Collection[int]], shard: tuple[int, int] = (1, 1)) -> list[Job]:
        """What is left to do, given the finished seeds of each key, in a good order to start it."""
        jobs, labels = [], short_labels([combination.row for combination in self.keys])
        for combination, stack in self.stacks(shard):
            if seeds := [seed for seed in stack if seed not in finished[self.keys[combination]]]:
                jobs.append(self.job(combination, seeds, labels[combination.row]))
        # Longest first, so that workers finish together; but each algorithm's first job goes ahead of any
        # second one, so that workers compile different graphs instead of waiting for the same one.
        seen: Counter[int] = Counter()
        repeats = {}
        for job in sorted(jobs, key=lambda job: -job.estimated_seconds):
            repeats[job] = seen[id(job.method)] > 0
            seen[id(job.method)] += 1
        return sorted(repeats, key=repeats.__getitem__)
