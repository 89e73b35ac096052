"""How many processes to start. No result depends on it."""

from collections.abc import Sequence

import loky

from corlbench.engine.backend import hardware
from corlbench.runner.plan.sizing import USABLE_MEMORY, Sizing

_WORKERS_PER_GPU, _CORES_PER_GPU_WORKER = 4, 4
"""While one worker compiles or changes stage, another keeps the GPU busy."""
_MOST_SCORERS = 8


def worker_count(sizings: Sequence[Sizing], requested: int | None) -> int:
    """As many workers as were asked for or suit the hardware, or fewer if memory is short."""
    if not sizings:
        return 1
    suited, fitting = loky.cpu_count(), _fitting("cpu", max(sizing.host_bytes for sizing in sizings))
    if any(sizing.setup.device == "cuda" for sizing in sizings):
        gpus = max(1, len(hardware.gpu_ids()))
        each = 1 if hardware.gpus_are_exclusive() else _fitting("cuda", max(sizing.bytes for sizing in sizings))
        suited = gpus * max(1, min(_WORKERS_PER_GPU, suited // gpus // _CORES_PER_GPU_WORKER))
        fitting = min(fitting, gpus * max(1, each))
    return max(1, min(requested or suited, fitting, len(sizings)))


def scorer_count(sizings: Sequence[Sizing], workers: int, requested: int | None) -> int:
    """The processes that each worker may start to evaluate for it. Without a GPU, `requested` limits all together."""
    cores = requested if requested and sizings[0].setup.device == "cpu" else loky.cpu_count()
    taken = workers * max(sizing.host_bytes for sizing in sizings)
    fitting = _fitting("cpu", workers * max(sizing.scorer_bytes for sizing in sizings), taken)
    return max(0, min(cores // workers - 1, fitting, _MOST_SCORERS))


def _fitting(device: str, each: int, taken: int = 0) -> int:
    return int((USABLE_MEMORY * hardware.memory_bytes(device) - taken) // each)
