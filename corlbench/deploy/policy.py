"""A trained policy, as `load_policy` gives it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array
from corlbench.core.stream import Episodic, Spec
from corlbench.data.logs.encoding import Encoding
from corlbench.deploy import export
from corlbench.deploy.inputs import Inputs
from corlbench.deploy.module import PolicyModule
from corlbench.util.errors import InputError
from corlbench.util.files import require_writable, write_bytes


@attrs.define
class InPlay:
    """The episodes that a policy which samples or remembers is in the middle of: one for each row of a batch."""

    _episodic: Episodic
    _stack: int
    _next_key: int = 0
    _rows: int = 0

    def reset(self, seed: int | None) -> None:
        self._next_key, self._rows = self._next_key if seed is None else seed, 0

    def advance(self, rows: int, reward: Any) -> None:
        if self._episodic.remembers and self._rows:
            if reward is None or rows != self._rows:
                raise InputError(
                    f"this policy remembers its episodes, and is in the middle of {self._rows}. Give it an "
                    "observation and the last step's `reward` for each, or call its reset() to begin anew"
                )
            if np.size(reward) not in (1, rows) or not np.isfinite(reward).all():
                raise InputError(f"reward: expected a finite number for each of {rows} episodes, not {reward}")
        if rows == self._rows:
            self._episodic.observe(np.full((self._stack, rows), 0 if reward is None else reward, np.float64))
        else:
            self._episodic.begin(np.tile(self._next_key + np.arange(rows), (self._stack, 1)))
            self._next_key, self._rows = self._next_key + rows, rows


@attrs.frozen(eq=False)
class TrainedPolicy:
    """Call it with one observation or a batch: as arrays, or as a DataFrame or dict of the log's columns."""

    label: str
    seed: int
    spec: Spec
    encoding: Encoding
    _act: Callable[[Array], Array]
    """From rows to decoded actions."""
    module: PolicyModule | None = None
    """None for a method with a training loop of its own."""
    _in_play: InPlay | None = None

    def reset(self, seed: int | None = None) -> None:
        """Begin new episodes. A policy that samples takes its noise from `seed`."""
        if self._in_play:
            self._in_play.reset(seed)

    def __call__(self, observation: Any, reward: Any = None) -> Any:
        """A policy that remembers needs the last step's reward, except at an episode's first."""
        rows, single = self.inputs.rows_of(observation)
        if self._in_play:
            self._in_play.advance(len(rows), reward)
        actions, choices = self._act(rows), self.encoding.choices
        actions = actions.astype(self.spec.action_space.dtype) if choices is None else choices.in_words(actions)
        return actions[0] if single else actions

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.spec.observation_space, self.encoding.readings)

    @property
    def columns(self) -> list[str]:
        """The log's columns that it reads, in the order that an array must have them."""
        return [] if self.encoding.readings is None else [column.name for column in self.encoding.readings.columns]

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write ONNX to a name that ends in .onnx, and a torch.export program to one that ends in .pt2."""
        path = Path(path)
        if path.suffix not in (".onnx", ".pt2"):
            raise InputError(f"{path}: the name must end in .onnx (ONNX) or .pt2 (torch.export)")
        require_writable(path.parent)
        write_bytes(path, self.serialised(path.suffix))

    def serialised(self, suffix: str) -> bytes:
        """What `export` writes to a name with this ending."""
        if self.module is None:
            raise InputError(f"{self.label} has a training loop of its own, so its networks cannot be exported")
        write = export.as_onnx if suffix == ".onnx" else export.as_program
        inputs = [*self.inputs.listed(), *self.module.further_inputs]
        outputs = ["action", "next_carry"] if self.module.acting and self.module.acting.carry else ["action"]
        names = [*(own.name for own in inputs), *outputs]
        if suffix == ".onnx" and (twice := next((name for name in names if names.count(name) > 1), None)):
            raise InputError(
                f"an input is named {twice!r}, and so is one of the export's own. Rename that column in the log"
            )
        return write(self.module, inputs, self.encoding, {"policy": self.label, "seed": self.seed})
