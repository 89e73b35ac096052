"""Randomness keyed by purpose, so that a draw depends on neither earlier draws nor other seeds."""

import numpy as np

from corlbench.util.files import digest


def derive_seed(*key: int | str) -> int:
    """A 63-bit seed that is a function of `key` alone, such as (seed, "noise", stage, block)."""
    return int(digest(key), 16) >> 1


def random_generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))
