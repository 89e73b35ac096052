"""Signs of lost plasticity."""

from collections.abc import Sequence

import numpy as np

from corlbench.core.episodes import Array
from corlbench.engine.batch import Batch
from corlbench.engine.executor import Executor, of_seed
from corlbench.engine.layers import dormant_share, effective_rank

_MEASURES = ("dormant", "rank", "norm")


def diagnose(executor: Executor, batches: Sequence[Batch]) -> dict[str, Array]:
    """Columns such as "dormant_actor", for the first part of each role, on each seed's rows if it has any."""
    parts = reversed(list(executor.program.parts.items()))
    columns: dict[str, Array] = {}
    for role, name in sorted({part.role: name for name, part in parts if part.role != "aux"}.items()):
        measured = np.full((len(executor.state["has_snapshot"]), len(_MEASURES)), np.nan)
        for position, own in enumerate(measured):
            part = executor.program.view(name, of_seed(executor.state, position), nets=executor.nets(position))
            own[2] = part.weights.norm().item()
            layers = part.activations(batches[position]) if batches else []
            if layers and layers[-1].isfinite().all():
                own[:2] = dormant_share(layers), effective_rank(layers[-1])
        columns |= {f"{measure}_{role}": values for measure, values in zip(_MEASURES, measured.T, strict=True)}
    return columns
