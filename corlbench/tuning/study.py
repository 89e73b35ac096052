"""Choosing what to try next for one row."""

from collections.abc import Mapping

from corlbench.scenario.combinations import Combination
from corlbench.scenario.schema import TomlTable
from corlbench.tuning.space import Range, space_of
from corlbench.util.errors import at
from corlbench.util.files import digest

_RANDOM_TRIALS = 5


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
        sampler = optuna.samplers.TPESampler(seed=int(digest(self.label)[:8], 16), n_startup_trials=_RANDOM_TRIALS)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self.tried: list[tuple[float, TomlTable]] = []
        self.confirmed: dict[int, float] = {}
        """The finalists' merits on fresh seeds, by their trials' numbers."""

    @property
    def best(self) -> int:
        """A trial's own merit has no say once there are finalists: it was chosen for its luck too."""
        merits = self.confirmed or {number: merit for number, (merit, _) in enumerate(self.tried)}
        return max(merits, key=merits.__getitem__)

    def finalists(self, count: int) -> list[int]:
        """The first trial and that many of the best others, or none if there is nothing to choose between."""
        distinct = {digest(self.tried[0][1]): 0}
        for number in sorted(range(len(self.tried)), key=lambda number: -self.tried[number][0]):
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
        self._trial = self._study.ask() if self.tried and self.space else None
        return self.pair({key: self._suggest(key) for key in self.space} if self._trial else {})

    def _suggest(self, key: tuple[str, str]) -> object:
        assert self._trial is not None
        name, choices = "/".join(key), self.space[key]
        if not isinstance(choices, Range):
            return choices[self._trial.suggest_categorical(name, range(len(choices)))]
        if isinstance(choices.low, int) and isinstance(choices.high, int):
            return self._trial.suggest_int(name, choices.low, choices.high, log=choices.log)
        value = self._trial.suggest_float(name, choices.low, choices.high, log=choices.log)
        return min(max(float(f"{value:.3g}"), choices.low), choices.high)

    def tell(self, pair: TomlTable, merit: float) -> None:
        if self._trial is not None:
            self._study.tell(self._trial, merit)
        self.tried.append((merit, pair))
