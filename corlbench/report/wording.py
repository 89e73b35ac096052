"""Numbers as tables show them."""

import math


def mean_and_margin(mean: float, high: float, scale: float) -> str:
    """A mean ± half of its interval, to the digits that suit `scale`, the largest of its column."""
    if math.isnan(mean):
        return "–"
    decimals = 0 if scale >= 100 else 1 if scale >= 10 else 3
    return f"{mean:z,.{decimals}f}" + ("" if math.isnan(high) else f" ± {high - mean:,.{decimals}f}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
