"""A run's plan: a key for each combination, and a job for each stack of seeds still to train."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from corlbench.errors import at
from corlbench.files import digest
from corlbench.plan.identity import Identifier
from corlbench.plan.sizing import Sizing, choose_precision, size_all
from corlbench.protocols import Method, Progress, Setup, Stream
from corlbench.scenario.combinations import Combination, short_labels
from corlbench.scenario.loading import Scenario
from corlbench.scenario.schema import Evaluation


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

    @property
    def setup(self) -> Setup:
        return self.sizing.setup

    @property
    def title(self) -> str:
        seeds = self.setup.seeds
        listed = ", ".join(map(str, seeds)) if len(seeds) <= 5 else f"{seeds[0]} … {seeds[-1]}"
        return f"{self.label}, seed{'s' * (len(seeds) > 1)} {listed}"

    @property
    def estimated_seconds(self) -> float:
        return self.sizing.seconds_per_seed() * len(self.setup.seeds)


class Plan:
    """Creating one checks everything that can be checked without fetching data."""

    def __init__(self, scenario: Scenario, device: str) -> None:
        self.scenario, self.device = scenario, device
        self.precision = choose_precision(scenario, device)
        with at(scenario.origin):
            with at("stream"):
                self.data_at_hand = all([stream.check() for stream in scenario.streams])  # noqa: C419 - check each
            self.sizings = size_all(scenario, device)
        self.identities: dict[Combination, dict[str, Any]] = {}
        self.keys: dict[Combination, str] = {}
        """Empty until `prepare`, because a key depends on the data."""

    def prepare(self, progress: Progress) -> None:
        with at(self.scenario.origin):
            with at("stream"):
                data = {id(stream): stream.prepare(progress) for stream in self.scenario.streams}
            if not self.data_at_hand:  # a download's size was unknown
                self.sizings = size_all(self.scenario, self.device)
        identifier = Identifier(self.scenario.file, self.precision)
        self.identities = {c: identifier.identity(c, data[id(c.stream)]) for c in self.sizings}
        self.keys = {combination: digest(identity) for combination, identity in self.identities.items()}

    def jobs(self, finished: Mapping[str, Collection[int]]) -> list[Job]:
        """What is left to do, given the finished seeds of each key, in a good order to start it."""
        jobs, labels = [], short_labels(self.scenario.combinations)
        for key, combination in {key: combination for combination, key in self.keys.items()}.items():
            sizing = self.sizings[combination]
            for stack in sizing.stacks:
                if seeds := tuple(seed for seed in stack if seed not in finished[key]):
                    jobs.append(
                        Job(
                            key,
                            labels[combination],
                            self.identities[combination],
                            combination.method,
                            combination.stream,
                            self.scenario.file.evaluation,
                            attrs.evolve(sizing, setup=attrs.evolve(sizing.setup, seeds=seeds)),
                        )
                    )
        # Longest first, so that workers finish together; but each algorithm's first job goes ahead of any
        # second one, so that workers compile different graphs instead of waiting for the same one.
        seen: Counter[int] = Counter()
        repeats = {}
        for job in sorted(jobs, key=lambda job: -job.estimated_seconds):
            repeats[job] = seen[id(job.method)] > 0
            seen[id(job.method)] += 1
        return sorted(repeats, key=repeats.__getitem__)
