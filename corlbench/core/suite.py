"""Scenarios that are run together and ranked by one score."""

from collections.abc import Sequence
from pathlib import Path

import attrs


@attrs.frozen
class Suite:
    description: str
    scenarios: Sequence[str | Path] = attrs.field(validator=attrs.validators.min_len(2))
    """Registered names or files. Each should rank by a normalised metric, so that their scores can be pooled."""
