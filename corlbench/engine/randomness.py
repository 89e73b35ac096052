"""Seeding the global generators for code that draws from them."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from corlbench.util.seeding import derive_seed


@contextlib.contextmanager
def seeded_globals(*key: int | str) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's generators by `key`, and put the caller's back afterwards."""
    generators = [torch.default_generator, *torch.cuda.default_generators]
    python, numpy, states = random.getstate(), np.random.get_state(), [one.get_state() for one in generators]
    seed = derive_seed(*key)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
