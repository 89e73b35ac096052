"""A trained policy, as `load_policy` gives it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from corlbench.core.episodes import Array
from corlbench.core.stream import Spec
from corlbench.data.logs.encoding import Encoding
from corlbench.deploy import export
from corlbench.deploy.inputs import Inputs
from corlbench.deploy.module import PolicyModule
from corlbench.util.errors import InputError
from corlbench.util.files import require_writable, write_bytes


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

    def __call__(self, observation: Any) -> Any:
        rows, single = self.inputs.rows_of(observation)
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
        return write(self.module, self.inputs.listed(), self.encoding, {"policy": self.label, "seed": self.seed})
