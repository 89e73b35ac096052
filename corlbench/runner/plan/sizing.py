"""How each combination will run: its stack width, whether it is compiled, and its time and memory."""

import functools
import math
import time
from collections import Counter
from collections.abc import Sequence

import attrs
import torch

from corlbench.core.learner import Cost, Method, Mode, Precision, Setup
from corlbench.engine.backend import hardware
from corlbench.engine.batch import row_size
from corlbench.engine.strategy import needs_of
from corlbench.scenario.combinations import Combination
from corlbench.scenario.loading import Scenario
from corlbench.scenario.schema import Engine
from corlbench.util.errors import InputError, at

_PROCESS_BYTES = 600 * 2**20
USABLE_MEMORY = 0.9
_COPIES_OF_A_STAGE, _COPIES_OF_THE_MEMORY = 2, 7
"""In float32 rows: the table and temporaries; and beside those, raw rows in float64 and a checkpoint's copy."""
_HOST_COPIES_OF_WEIGHTS = 12
"""Beside a GPU: the state with its optimiser, as it is made and as a checkpoint is written."""
_CPU_STACK_WEIGHTS, _CPU_STACK_SEEDS = 120_000, 5
"""On a CPU, stacking saves overhead only until the activations outgrow the cache."""
_WORTH_A_SECOND_CORE = 2e10
"""The operations of one seed's stage that repay starting a worker."""
# Compiling costs about the first two, and saves about the last two for each update.
_COMPILER_SECONDS, _SECONDS_PER_STEP = 7.5, 7.5
_SAVED_PER_PART, _SAVED_PER_BYTE = 4e-4, 2e-10
_AFFORDABLE_SECONDS = 12
"""What a first run may lose by compiling, so that all later ones gain."""


@attrs.frozen
class Sizing:
    setup: Setup
    """With all the scenario's seeds."""
    width: int
    bytes: int
    """On its device, for one worker that trains one stack."""
    cost: Cost
    updates: int
    """Per seed, over the whole stream."""
    lot_size: int
    """The seeds that go to a shard together: a stack on a CPU with memory to spare, whatever this machine is."""
    scorer_bytes: int = _PROCESS_BYTES
    """Of a process that holds the stream and no learner."""

    @property
    def host_bytes(self) -> int:
        return self.scorer_bytes + self.width * _host_bytes_per_seed(self.setup, self.cost)

    @property
    def stacks(self) -> list[tuple[int, ...]]:
        return in_runs(self.setup.seeds, self.width)

    @property
    def lots(self) -> list[tuple[int, ...]]:
        return in_runs(self.setup.seeds, self.lot_size)

    def seconds_per_seed(self, flops_per_second: float = 50e9) -> float:
        return self.cost.seconds or self.updates * (self.cost.flops_per_update / flops_per_second + 1e-4)

    def shared_width(self, seeds: Sequence[int]) -> int:
        """The width of the stacks whose compiled code these seeds share, or 0 if they are better off with their own."""
        # What is left of a stack that was partly trained before may be far narrower.
        if tuple(seeds) not in self.stacks or self.width > len(self.setup.seeds):
            return 0
        wasted = (self.width - len(seeds)) * self.seconds_per_seed() if self.setup.device == "cpu" else 0
        return self.width if wasted < _compiling_seconds(self.cost) else 0


def _compiling_seconds(cost: Cost) -> float:
    return _COMPILER_SECONDS + _SECONDS_PER_STEP * cost.compiled_steps


def in_runs(seeds: Sequence[int], length: int) -> list[tuple[int, ...]]:
    return [tuple(seeds[start : start + length]) for start in range(0, len(seeds), length)]


def choose_precision(scenario: Scenario, device: str) -> Precision:
    wanted = scenario.file.engine.precision
    return ("bf16" if hardware.has_bf16(device) else "fp32") if wanted == "auto" else wanted


def size_all(scenario: Scenario, device: str, repeats: int = 1) -> dict[Combination, Sizing]:
    """Size every combination, refusing those that cannot work or cannot fit. `repeats` counts the runs like it."""
    sharing = Counter(map(_structure, scenario.combinations))
    with at("stream"):
        facts = {id(stream): (stream.spec, list(stream.transitions())) for stream in scenario.streams}
    sizings = {}
    for combination in scenario.combinations:
        spec, stage_sizes = facts[id(combination.stream)]
        setup = Setup(
            spec=spec,
            seeds=scenario.file.seed_list,
            stages=len(combination.stream),
            budget=combination.budget,
            scaling=scenario.file.scaling,
            strategies=combination.strategies,
            device=device if combination.method.uses_gpu else "cpu",
            precision=choose_precision(scenario, device),
        )
        with at(f"{combination.row.label} cannot run"):
            cost, uses = _checked_cost(combination.method, setup), repeats * sharing[_structure(combination)]
            sizings[combination] = _size(scenario, setup, cost, stage_sizes, uses)
    return sizings


def _structure(combination: Combination) -> str:
    """Rows that differ only in fractional numbers share their compiled code."""
    row = combination.row
    return repr(
        [row.algorithm, row.strategy, [item for item in row.settings.items() if not isinstance(item[1], float)]]
    )


def _checked_cost(method: Method, setup: Setup) -> Cost:
    try:
        method.check(setup)
        return method.cost(setup)
    except InputError:
        raise
    except Exception:  # a plugin's fault fails its own cells, with a traceback, and spares the others
        return Cost()


def _size(scenario: Scenario, setup: Setup, cost: Cost, stage_sizes: list[int], uses: int) -> Sizing:
    engine, seeds = scenario.file.engine, len(setup.seeds)
    fixed = _PROCESS_BYTES + _data_bytes(setup, stage_sizes)
    most = _most_seeds(engine, "cpu", fixed, _host_bytes_per_seed(setup, cost))
    if setup.device != "cpu":
        most = min(most, _most_seeds(engine, setup.device, fixed, cost.bytes))
    on_a_cpu = _most_on_a_cpu(setup, cost, len(scenario.combinations))
    if setup.device == "cpu":
        most = min(most, on_a_cpu)
    # Neither choice depends on what is cached or on the number of workers, because stack width and mode alter
    # the last bits, and a resumed run must repeat them.
    width = engine.stack_width or _even_width(seeds, most)
    updates = cost.updates or setup.budget.updates_per_stage * setup.stages
    turns = math.ceil(uses * math.ceil(seeds / width) / 2)  # on two cores, where one waits while the other compiles
    saved = turns * updates * (_SAVED_PER_PART * cost.parts + _SAVED_PER_BYTE * cost.bytes * width)
    loss = _compiling_seconds(cost) - saved
    automatic: Mode = "compiled" if cost.parts and loss < _AFFORDABLE_SECONDS else "stacked"
    mode = automatic if engine.mode == "auto" else engine.mode
    lot_size = engine.stack_width or _even_width(seeds, on_a_cpu)
    return Sizing(attrs.evolve(setup, mode=mode), width, fixed + width * cost.bytes, cost, updates, lot_size, fixed)


def _host_bytes_per_seed(setup: Setup, cost: Cost) -> int:
    return cost.bytes if setup.device == "cpu" else min(cost.bytes, 4 * _HOST_COPIES_OF_WEIGHTS * cost.weights)


def _most_seeds(engine: Engine, device: str, fixed: int, per_seed: int) -> int:
    """That fit in a device's memory together. Too few are refused."""
    stated = device == "cuda" and engine.gpu_memory_gb
    available = USABLE_MEMORY * (1e9 * stated if stated else hardware.memory_bytes(device))
    if (needed := fixed + per_seed * (engine.stack_width or 1)) > available:
        hint = ". If the GPU that will run it has more, set engine.gpu_memory_gb" if device == "cuda" else ""
        raise InputError(
            f"it needs about {needed / 1e9:,.1f} GB of memory ({fixed / 1e9:,.1f} GB for data and the process), "
            f"and this {device} can give {available / 1e9:,.1f} GB{hint}"
        )
    return int((available - fixed) // max(per_seed, 1))


def _most_on_a_cpu(setup: Setup, cost: Cost, rows: int) -> int:
    seeds = len(setup.seeds)
    if cost.stack or not cost.weights:
        return cost.stack or seeds
    most = min(_CPU_STACK_SEEDS, max(1, _CPU_STACK_WEIGHTS // cost.weights))
    leaves_a_core_idle = rows == 1 and seeds <= most and not setup.spec.online
    if leaves_a_core_idle and cost.flops_per_update * setup.budget.updates_per_stage > _WORTH_A_SECOND_CORE:
        return math.ceil(seeds / 2)
    return most


def _even_width(seeds: int, most: int) -> int:
    """Starting a stack costs about as much as a spare place in the last one."""
    return min(range(min(most, seeds), 0, -1), key=lambda width: math.ceil(seeds / width) + -seeds % width)


def _data_bytes(setup: Setup, stage_sizes: list[int]) -> int:
    if not stage_sizes:
        return 0
    needs, total = needs_of(setup.strategies), sum(stage_sizes)
    remembered = total if "memory" in needs else 0
    if "all_data" not in needs:
        in_trajectories = (setup.budget.memory_trajectories or total) * (setup.spec.horizon or total)
        remembered = min(remembered, setup.budget.memory_transitions or total, in_trajectories)
    # Datasets as loaded may be in float64, but do not repeat each observation and action as rows do.
    rows = total + _COPIES_OF_A_STAGE * max(stage_sizes) + _COPIES_OF_THE_MEMORY * remembered
    return 4 * row_size(setup.spec) * rows


@functools.cache
def training_flops(device: str, precision: Precision) -> float:
    """The rate at which one worker trains, taken as two thirds of a quick measure of matrix products."""
    device = device if torch.cuda.is_available() else "cpu"  # a login node has no GPU to measure
    dtype = torch.bfloat16 if hardware.arithmetic_for(precision, device) == "bf16" else torch.float32
    matrices = torch.ones(8 if device == "cpu" else 256, 256, 256, device=device, dtype=dtype)
    timings = []
    with hardware.one_core(device):
        for _ in range(10):
            start = time.perf_counter()
            torch.bmm(matrices, matrices)[0, 0, 0].item()
            timings.append(time.perf_counter() - start)
    return 2 / 3 * (2 * matrices.numel() * 256) / min(timings)
