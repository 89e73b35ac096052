"""What is recorded of a learner beside its returns: its values on some data, its size, and its plasticity."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Setup
from corlbench.core.stream import Stage
from corlbench.engine.batch import Batch, RawTransitions, scaled_table
from corlbench.engine.executor import Executor, of_seed
from corlbench.engine.layers import dormant_share, effective_rank
from corlbench.engine.scaling import Scale, Scaler
from corlbench.engine.schedule import Role

_MEASURES = ("dormant", "rank", "norm")
_PROBE_ROWS = 2048


def probe_rows(probe: Stage, setup: Setup, scaler: Scaler) -> Tensor:
    episodes = probe.survey() if probe.survey else probe.episodes
    assert isinstance(episodes, Episodes)
    every = RawTransitions(episodes, setup.spec)
    raw = every[np.arange(0, len(every), -(-len(every) // _PROBE_ROWS))]
    return scaled_table([raw], setup.spec, scaler).to(setup.device)


def values(executor: Executor, role: Role, position: int, rows: Tensor) -> Tensor:
    """One seed's Q or V for each row, averaged over an ensemble's members."""
    name, part = next(item for item in executor.program.parts.items() if item[1].role == role)
    with torch.no_grad():
        each = executor.nets(position).call(name, *part.inputs_of(executor.program.lone_batch(rows)))
    return each.reshape(-1, len(rows)).mean(0)


def probed(executor: Executor, rows: Tensor, reward: Scale) -> dict[str, Array]:
    """The mean Q and V, in the rewards' own units."""
    program, columns = executor.program, {}
    roles: dict[str, Role] = {"probe_q": "critic", "probe_v": "value"}
    for column, role in roles.items():
        if any(part.role == role for part in program.parts.values()):
            means = [values(executor, role, position, rows).mean().item() for position in range(executor.width)]
            columns[column] = reward.unit * means + reward.origin * program.horizon
    return columns


def sizes(executor: Executor, bytes_of_rows: Array) -> dict[str, Array]:
    """The algorithm's trained weights, and the bytes that are kept of the past besides."""
    weights, kept = 0, 0
    for key, value in executor.state.items():
        part, _, slot = key.partition("/")
        if slot == "weights" and part not in executor.program.strategies_parts:
            weights += value[0].numel()
        elif slot.startswith(("weights", "snapshot", "strategy")):
            kept += value[0].nbytes
    return {"weights": np.full(executor.width, weights), "stored_bytes": kept + bytes_of_rows}


def diagnose(executor: Executor, batches: Sequence[Batch]) -> dict[str, Array]:
    """Columns such as "dormant_actor", for the first part of each role, on each seed's rows if it has any."""
    parts = reversed(list(executor.program.parts.items()))
    columns: dict[str, Array] = {}
    for role, name in sorted({part.role: name for name, part in parts if part.role != "aux"}.items()):
        measured = np.full((executor.width, len(_MEASURES)), np.nan)
        for position, own in enumerate(measured):
            part = executor.program.view(name, of_seed(executor.state, position), nets=executor.nets(position))
            own[2] = part.weights.norm().item()
            layers = part.activations(batches[position]) if batches else []
            if layers and layers[-1].isfinite().all():
                own[:2] = dormant_share(layers), effective_rank(layers[-1])
        columns |= {f"{measure}_{role}": column for measure, column in zip(_MEASURES, measured.T, strict=True)}
    return columns
