"""Scenarios that are run together and ranked by one score."""

from pathlib import Path

import attrs


@attrs.frozen
class Suite:
    description: str
    scenarios: tuple[str | Path, ...] = attrs.field(converter=tuple, validator=attrs.validators.min_len(2))
    """Registered names or files. Each should rank by a normalised metric, so that their scores can be pooled."""
