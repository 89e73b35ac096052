"""Keeping a stack's state true to the data's own units while the scales move."""

from collections.abc import Iterable

import torch
from torch import Tensor

from corlbench.engine.executor import Executor, of_seed
from corlbench.engine.pool import Pool
from corlbench.engine.rescaling import Rescaling
from corlbench.engine.scaling import Scaler


def copies_of_weights(executor: Executor) -> set[str]:
    """The keys of the strategies' tensors that now equal their part's weights."""
    return {
        key
        for name in executor.program.parts
        for key, value in executor.state.items()
        if key.startswith(f"{name}/strategy") and _same(value, executor.state[f"{name}/weights"])
    }


def carry_over(executor: Executor, rescaling: Rescaling, copies: set[str], positions: Iterable[int]) -> None:
    """Rewrite these seeds' networks, and the `copies` that strategies keep of them."""
    for position in positions:
        state, nets = of_seed(executor.state, position), executor.nets(position)
        for name, part in executor.program.parts.items():
            if not rescaling.affects(part.role):
                continue
            network = executor.program.called_by_role(name, nets.network(name))
            training = {f"{name}/weights", f"{name}/target"}
            kept = {f"{name}/snapshot", *(key for key in copies if key.startswith(f"{name}/"))}
            for key in (training | kept) & state.keys():
                state[key].copy_(rescaling.carry(network, part.role, state[key], key in training))
            # Adam's averages are of gradients in the old units. Its count of steps stays, so that it takes the long
            # first steps that it would take on meeting wider data under fixed scales.
            state[f"{name}/momentum"].zero_()
            state[f"{name}/variance"].zero_()


def take_aim(executor: Executor, position: int, pool: Pool, scaler: Scaler) -> None:
    """Put the return that an algorithm aims at into the present units."""
    acting, task = executor.program.acts, pool.current_task if executor.program.spec.tasks else 0
    assert acting is not None and acting.aim is not None
    scale, record = scaler.of(task).reward, executor.state["records"][position, task]
    seen = [pool.returns[~pool.remembered].max(), pool.lengths[~pool.remembered].max()]
    record.copy_(torch.maximum(record, record.new_tensor(seen)))
    aim = record[0] if acting.aim == "best" else acting.aim
    executor.state["aims"][position, task] = (aim - record[1] * scale.origin.item()) * scale.factor.item()


def _same(first: Tensor, second: Tensor) -> bool:
    """Whether they are equal for any seed. Weights that are all 0 cannot be told from other zeros."""
    return first.shape == second.shape and not first.is_meta and bool(((first == second).all(1) & second.any(1)).any())
