"""Choosing what to try next for one row."""

import math
from collections.abc import Mapping
from typing import Any

from scipy.stats import qmc

from corlbench.scenario.combinations import Combination
from corlbench.scenario.schema import TomlTable
from corlbench.tuning.space import Range, space_of
from corlbench.util.errors import at
from corlbench.util.files import digest

_PROMISING_SHARE = 0.25
_SPREAD_TRIALS = 7
"""After the first, these cover every range evenly. So few independent draws would clump, and by chance starve a row."""
_REDRAWS = 10
"""Before settings that were tried already are tried again."""


class Study:
    """One row's search. Its first trial is the row as the scenario has it."""

    def __init__(self, combination: Combination) -> None:
        import optuna

        self.label = combination.row.label
        self._variants = {"algorithm": combination.algorithm, "strategy": combination.strategy}
        with at(self.label):
            self.space = {
                (kind, key): choices for kind, own in self._variants.items() for key, choices in space_of(own).items()
            }
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = int(digest(self.label)[:8], 16)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_SPREAD_TRIALS)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        for shares in _latin_hypercube(len(self.space)):
            places = zip(self.space.items(), shares, strict=True)
            self._study.enqueue_trial({"/".join(key): _at(choices, share) for (key, choices), share in places})
        self.tried: list[tuple[float, TomlTable]] = []
        self.stopped: set[int] = set()
        """The numbers of the trials that ended after one seed."""
        self._asked: list[tuple[Any, TomlTable]] = []
        """Each pair, after Optuna's trial if that chose its settings."""
        self._first_merits: list[float] = []
        self.confirmed: dict[int, float] = {}
        """The finalists' merits on fresh seeds, by their trials' numbers."""

    @property
    def best(self) -> int:
        """A trial's own merit has no say once there are finalists: it was chosen for its luck too."""
        return max(self.confirmed, key=self.confirmed.__getitem__) if self.confirmed else self._ranked()[0]

    def _ranked(self) -> list[int]:
        return sorted(range(len(self.tried)), key=lambda number: (number in self.stopped, -self.tried[number][0]))

    def finalists(self, count: int) -> list[int]:
        """The first trial and that many of the best others, or none if there is nothing to choose between."""
        distinct = {digest(self.tried[0][1]): 0}
        for number in self._ranked():
            distinct.setdefault(digest(self.tried[number][1]), number)
        chosen = list(distinct.values())[: 1 + count]
        return chosen if len(chosen) > 1 else []

    def pair(self, chosen: Mapping[tuple[str, str], object]) -> TomlTable:
        return {
            kind: {"name": variant.name, **variant.params} | {key: v for (k, key), v in chosen.items() if k == kind}
            for kind, variant in self._variants.items()
        }

    def extremes(self) -> list[TomlTable]:
        """Pairs that show, before any training, whether the whole space is allowed."""
        pairs = []
        for key, choices in self.space.items():
            values = (choices.low, choices.high) if isinstance(choices, Range) else choices
            pairs += [self.pair({key: value}) for value in values]
        return pairs

    def ask(self) -> TomlTable:
        """Several may be asked for, and then told of in the same order."""
        from optuna.trial import TrialState

        trial, pair = None, self.pair({})
        for _ in range(_REDRAWS if self._asked and self.space else 0):
            if trial is not None:
                self._study.tell(trial, state=TrialState.FAIL)  # which counts as never tried
            trial = self._study.ask()
            pair = self.pair({key: self._suggest(trial, key) for key in self.space})
            if all(pair != earlier for _, earlier in self._asked):
                break
        self._asked.append((trial, pair))
        return pair

    def _suggest(self, trial: Any, key: tuple[str, str]) -> object:
        name, choices = "/".join(key), self.space[key]
        if not isinstance(choices, Range):
            return choices[trial.suggest_categorical(name, range(len(choices)))]
        if isinstance(choices.low, int) and isinstance(choices.high, int):
            return trial.suggest_int(name, choices.low, choices.high, log=choices.log)
        value = trial.suggest_float(name, choices.low, choices.high, log=choices.log)
        return min(max(float(f"{value:.3g}"), choices.low), choices.high)

    def is_promising(self, first_merit: float) -> bool:
        """Whether the next trial's first seed is among the best so far."""
        ahead = sum(earlier > first_merit for earlier in self._first_merits)
        self._first_merits.append(first_merit)
        return ahead < math.ceil(_PROMISING_SHARE * len(self._first_merits))

    def tell(self, merit: float, stopped: bool) -> None:
        trial, pair = self._asked[len(self.tried)]
        if trial is not None:
            self._study.tell(trial, merit)
        if stopped:
            self.stopped.add(len(self.tried))
        self.tried.append((merit, pair))


def _latin_hypercube(settings: int) -> list[list[float]]:
    """For each spread trial, how far along each setting's range it lies."""
    if not settings:
        return []
    design = qmc.LatinHypercube(settings, scramble=False, optimization="random-cd", rng=0)
    return list(design.random(_SPREAD_TRIALS).tolist())


def _at(choices: Range | list[Any], share: float) -> float:
    """The value that far along a range, or the place that far along a list."""
    if not isinstance(choices, Range):
        return int(share * len(choices))
    low, high = choices.low, choices.high
    value = low * (high / low) ** share if choices.log else low + (high - low) * share
    return round(value) if isinstance(low, int) and isinstance(high, int) else float(value)
