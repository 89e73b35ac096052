"""Putting labels such as episode ids and batch names in their natural order."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from corlbench.core.episodes import Array

_DECIMAL = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


def label_ranks(labels: Sequence[Any], otherwise: Array) -> Array:
    """Each label's place in order: by the numbers in them if only those differ, and as in `otherwise` if not."""
    if not isinstance(labels[0], str):
        return _ranks(np.array(labels))
    if all(map(_DECIMAL.fullmatch, labels)):
        return _ranks(np.array([float(label.replace(",", ".")) for label in labels]))
    pieces = [re.split(r"(\d+)", label.casefold()) for label in labels]
    if len({tuple(own[::2]) for own in pieces}) > 1:
        return _ranks(otherwise)
    numbers = [[int(digits) for digits in own[1::2]] for own in pieces]
    return np.argsort(sorted(range(len(labels)), key=lambda label: numbers[label]))


def _ranks(values: Array) -> Array:
    return np.argsort(np.argsort(values, kind="stable"))
